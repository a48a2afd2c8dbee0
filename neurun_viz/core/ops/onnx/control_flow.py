"""If, Loop, Scan and SequenceMap."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from neurun_viz.core.ir import DataType
from neurun_viz.core.kernels.sequences import make_sequence
from neurun_viz.core.ops.control import Branch, Call, Control, ControlResult, read_condition
from neurun_viz.core.ops.registry import ONNX
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.state import RunState
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError, UnsupportedError
from neurun_viz.core.support.limits import check_allocation_limit


class ScanHistory(NamedTuple):
    """Per-iteration outputs as an immutable linked list, so appending copies nothing."""

    values: Sequence[Array]
    previous: ScanHistory | None

    def collect_outputs(self) -> list[tuple[Array, ...]]:
        """Return each output's values in iteration order."""
        rows = []
        entry: ScanHistory | None = self
        while entry is not None:
            rows.append(entry.values)
            entry = entry.previous
        return list(zip(*reversed(rows), strict=True))


def _add_iteration(call: Call, values: Sequence[Array]) -> ScanHistory:
    if values:
        check_allocation_limit((call.iteration + 1, sum(value.nbytes for value in values)), 1)
    return ScanHistory(values, call.carried)


def _stack_outputs(values: Sequence[Array], axis: int = 0) -> Array:
    if len(shapes := {value.shape for value in values}) > 1:
        raise KernelError(f"scan output: expected one shape in all iterations, got {sorted(shapes)}")
    check_allocation_limit((len(values), *values[0].shape), values[0].itemsize)
    return np.stack(values, axis)


def _make_empty(site: Site, slot: int, axis: int = 0) -> Array:
    """Return the scan output of zero iterations, with its declared dtype and shape."""
    if not site.has_output(slot):
        return np.empty(0)
    output = site.get_output(slot)
    if output.dtype is DataType.UNKNOWN:
        raise UnsupportedError(f"scan output {slot} has zero iterations and no declared type")
    dims = [size if isinstance(size, int) else 0 for size in output.shape.dims or (0,)]
    dims[axis] = 0
    return np.empty(dims, str if output.dtype is DataType.STRING else output.dtype.numpy)


def _require_count(results: Sequence[Array], expected: int) -> None:
    if len(results) < expected:
        raise KernelError(f"body: expected {expected} outputs, got {len(results)}")


@dataclass(frozen=True)
class Loop(Control):
    """As in ONNX Runtime, the body's `cond` output ends the loop even if the `cond` input is omitted."""

    site: Site
    body: int

    def start(self, inputs: Sequence[Any], state: RunState) -> ControlResult:
        (trip_count, condition), values = [*inputs, None, None][:2], inputs[2:]
        condition = np.array(True) if condition is None else condition
        if self._should_continue(0, trip_count, condition):
            return self._make_call(0, condition, values, None)
        scan_slots = range(len(values), len(self.site.operation.outputs))
        return [*values, *(_make_empty(self.site, slot) for slot in scan_slots)]

    def resume(self, call: Call, results: Sequence[Array], inputs: Sequence[Any], state: RunState) -> ControlResult:
        end = len(call.arguments) - 1
        _require_count(results, max(end, len(self.site.operation.outputs) + 1))
        values, history = results[1:end], _add_iteration(call, results[end:])
        if self._should_continue(call.iteration + 1, inputs[0] if inputs else None, results[0]):
            return self._make_call(call.iteration + 1, results[0], values, history)
        return [*values, *map(_stack_outputs, history.collect_outputs())]

    def _make_call(
        self, iteration: int, condition: Array, values: Sequence[Array], history: ScanHistory | None
    ) -> Call:
        arguments = (np.array(iteration, np.int64), condition, *values)
        return Call(self.body, arguments, iteration, history, scalar_count=2)

    @staticmethod
    def _should_continue(iteration: int, trip_count: Array | None, condition: Array) -> bool:
        return read_condition(condition) and (trip_count is None or iteration < trip_count.item())


@dataclass(frozen=True)
class Scan(Control):
    """Axes and directions have one entry per scan input or scan output."""

    site: Site
    body: int
    input_axes: Sequence[int]
    input_directions: Sequence[int]
    output_axes: Sequence[int]
    output_directions: Sequence[int]

    def start(self, inputs: Sequence[Any], state: RunState) -> ControlResult:
        states = inputs[: -len(self.input_axes)]
        sequences = self._get_scan_inputs(inputs)
        if len({len(x) for x in sequences}) > 1:
            raise KernelError(f"scan inputs: expected equal lengths, got {[len(x) for x in sequences]}")
        if len(sequences[0]):
            return Call(self.body, (*states, *(x[0, ...] for x in sequences)))
        axes = enumerate(self.output_axes, len(states))
        return [*states, *(_make_empty(self.site, slot, axis) for slot, axis in axes)]

    def resume(self, call: Call, results: Sequence[Array], inputs: Sequence[Any], state: RunState) -> ControlResult:
        count = len(inputs) - len(self.input_axes)
        _require_count(results, count + len(self.output_axes))
        states, history = results[:count], _add_iteration(call, results[count:])
        sequences, step = self._get_scan_inputs(inputs), call.iteration + 1
        if step < len(sequences[0]):
            return Call(self.body, (*states, *(x[step, ...] for x in sequences)), step, history)
        outputs = zip(history.collect_outputs(), self.output_axes, self.output_directions, strict=False)
        return [*states, *(_stack_outputs(rows[:: -1 if reverse else 1], axis) for rows, axis, reverse in outputs)]

    def _get_scan_inputs(self, inputs: Sequence[Array]) -> list[Array]:
        """Return views of the scan inputs with the scan axis first."""
        sequences = zip(inputs[-len(self.input_axes) :], self.input_axes, self.input_directions, strict=True)
        return [_move_axis_first(x, axis)[:: -1 if reverse else 1] for x, axis, reverse in sequences]


def _move_axis_first(x: Array, axis: int) -> Array:
    return np.moveaxis(x, axis, 0) if normalize_axis_index(axis, x.ndim) else x


@dataclass(frozen=True)
class BatchedScan(Control):
    """Scan-8: scans axis 1 of each batch item, up to its `sequence_lens` entry.

    `Call.carried` is (batch index, step, history of that item, history of the finished items).
    """

    body: int
    directions: Sequence[int]

    def start(self, inputs: Sequence[Any], state: RunState) -> ControlResult:
        sequences = inputs[-len(self.directions) :]
        if len({x.shape[:2] for x in sequences}) > 1 or len({len(x) for x in inputs if x is not None}) > 1:
            raise KernelError(f"inputs: batch or sequence sizes differ in {[np.shape(x) for x in inputs]}")
        lengths = [self._get_length(inputs, item) for item in range(len(sequences[0]))]
        if not lengths or not 0 < min(lengths) <= max(lengths) <= sequences[0].shape[1]:
            raise KernelError(f"sequence_lens: expected 1 to {sequences[0].shape[1]}, got {lengths}")
        return self._make_call(inputs, 0, self._get_states(inputs, 0), (0, 0, None, None))

    def resume(self, call: Call, results: Sequence[Array], inputs: Sequence[Any], state: RunState) -> ControlResult:
        item, step, history, finished = call.carried
        count = len(inputs) - 1 - len(self.directions)
        _require_count(results, count)
        states, history = results[:count], ScanHistory(results[count:], history)
        if step + 1 < self._get_length(inputs, item):
            return self._make_call(inputs, call.iteration + 1, states, (item, step + 1, history, finished))
        batch, max_length = inputs[-1].shape[:2]
        padded = [(*rows, *[np.zeros_like(rows[0])] * (max_length - len(rows))) for rows in history.collect_outputs()]
        finished = ScanHistory([*states, *map(_stack_outputs, padded)], finished)
        if item + 1 < batch:
            initial = self._get_states(inputs, item + 1)
            return self._make_call(inputs, call.iteration + 1, initial, (item + 1, 0, None, finished))
        return [_stack_outputs(items) for items in finished.collect_outputs()]

    def _make_call(self, inputs: Sequence[Any], iteration: int, states: Sequence[Array], carried: Any) -> Call:
        item, step = carried[:2]
        last = self._get_length(inputs, item) - 1
        sequences = zip(inputs[-len(self.directions) :], self.directions, strict=True)
        slices = [x[item, last - step if reverse else step, ...] for x, reverse in sequences]
        return Call(self.body, (*states, *slices), iteration, carried)

    def _get_states(self, inputs: Sequence[Any], item: int) -> list[Array]:
        return [x[item, ...] for x in inputs[1 : -len(self.directions)]]

    @staticmethod
    def _get_length(inputs: Sequence[Any], item: int) -> int:
        return int(inputs[-1].shape[1] if inputs[0] is None else inputs[0][item])


@dataclass(frozen=True)
class SequenceMap(Control):
    """The body receives one element of each sequence input, and tensor inputs unchanged."""

    body: int
    output_count: int

    def start(self, inputs: Sequence[Any], state: RunState) -> ControlResult:
        if inputs[0].dtype != object or len({len(x) for x in inputs if x.dtype == object}) > 1:
            raise KernelError("input 0 must be a sequence, and all sequence inputs must have its length")
        return self._make_call(inputs, 0, None) if len(inputs[0]) else [make_sequence(())] * self.output_count

    def resume(self, call: Call, results: Sequence[Array], inputs: Sequence[Any], state: RunState) -> ControlResult:
        history = _add_iteration(call, results)
        if call.iteration + 1 < len(inputs[0]):
            return self._make_call(inputs, call.iteration + 1, history)
        return [make_sequence(values) for values in history.collect_outputs()]

    def _make_call(self, inputs: Sequence[Array], index: int, history: ScanHistory | None) -> Call:
        return Call(self.body, [x[index] if x.dtype == object else x for x in inputs], index, history)


def _resolve_list(name: str, values: Sequence[int], count: int) -> Sequence[int]:
    if values and len(values) != count:
        raise KernelError(f"{name}: expected {count} entries, got {len(values)}")
    return values or (0,) * count


def _count_states(site: Site, num_scan_inputs: int, leading: int = 0) -> int:
    count = len(site.operation.inputs) - site.operation.capture_count - leading - num_scan_inputs
    if num_scan_inputs < 1 or not 0 <= count <= len(site.operation.outputs):
        raise KernelError(f"num_scan_inputs={num_scan_inputs} is inconsistent with the input and output counts")
    return count


@ONNX.control("If")
def if_(site: Site) -> Control:
    return Branch(site.get_subgraph("then"), site.get_subgraph("else"))


@ONNX.control("Loop")
def loop(site: Site) -> Control:
    return Loop(site, site.get_subgraph("body"))


@ONNX.control("Scan", since=8)
def scan_8(site: Site, *, num_scan_inputs: int, directions: Sequence[int] = ()) -> Control:
    _count_states(site, num_scan_inputs, leading=1)
    return BatchedScan(site.get_subgraph("body"), _resolve_list("directions", directions, num_scan_inputs))


@ONNX.control("Scan", since=9)
def scan(
    site: Site,
    *,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Control:
    output_count = len(site.operation.outputs) - _count_states(site, num_scan_inputs)
    return Scan(
        site,
        site.get_subgraph("body"),
        _resolve_list("scan_input_axes", scan_input_axes, num_scan_inputs),
        _resolve_list("scan_input_directions", scan_input_directions, num_scan_inputs),
        _resolve_list("scan_output_axes", scan_output_axes, output_count),
        _resolve_list("scan_output_directions", scan_output_directions, output_count),
    )


@ONNX.control("SequenceMap", since=17)
def sequence_map(site: Site) -> Control:
    return SequenceMap(site.get_subgraph("body"), len(site.operation.outputs))
