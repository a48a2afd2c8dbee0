"""Traces a NaN or an infinity back, across subgraphs, to its source."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from neurun_viz.core.ir import OperandRef, Operation
from neurun_viz.core.kernels.precision import upcast_to_native
from neurun_viz.core.replay.timeline import NamedValue, Timeline
from neurun_viz.core.runtime import Step
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.tensors.values import is_float

ElementPredicate = Callable[[Array], Array]
"""Returns the mask of the NaNs or the infinities in a float array."""


@dataclass(frozen=True)
class NonFiniteOperand:
    ref: OperandRef
    named_value: NamedValue
    step: int | None
    """The step that wrote it; None for a constant or a variable."""
    operation: Operation | None
    """The source operation that computed it; None if it was only provided, copied or forwarded."""


def is_nan(value: Array) -> Array:
    return np.isnan(upcast_to_native(value))


def is_infinite(value: Array) -> Array:
    return np.isinf(upcast_to_native(value))


def is_unbounded(value: Array) -> Array:
    """TFLite's ADD, SUB, MUL and DIV clamp an infinity to the largest float, as masks often do."""
    is_ieee = value.dtype.kind == "f" and value.itemsize > 1
    return np.abs(value) >= np.finfo(value.dtype).max if is_ieee else is_infinite(value)


def contains_match(value: Array | None, predicate: ElementPredicate) -> bool:
    return value is not None and is_float(value) and bool(predicate(value).any())


def trace_source(
    timeline: Timeline, ref: OperandRef, time: int | None, predicate: ElementPredicate
) -> Iterator[NonFiniteOperand]:
    """Yield the operands that match `predicate`, from `ref` back to the source, along one path."""
    while True:
        named_value = timeline.get_operand_value(ref, time)
        is_stored = named_value.operand.is_constant or named_value.operand.is_variable
        step_index = None if is_stored else timeline.find_write_step(ref, time)
        if step_index is None:
            yield NonFiniteOperand(ref, named_value, None, None)
            return
        step = timeline.history.steps[step_index]
        operation = step.operation
        is_computed = operation is not None and operation.origin is None and not operation.subgraphs
        yield NonFiniteOperand(ref, named_value, step_index, operation if is_computed else None)
        sources = {
            r: v
            for r in _iter_sources(timeline, step)
            if contains_match(v := timeline.get_value(r, step_index), predicate)
        }
        if not sources:
            return
        unchanged = (r for r, v in sources.items() if v is not None and _is_equal(v, named_value.value))
        ref, time = next(unchanged, next(iter(sources))), step_index


def _iter_sources(timeline: Timeline, step: Step) -> Iterator[OperandRef]:
    """Yield the operands that `step` may have read: an exited subgraph's ports, and its inputs."""
    for graph, operation_index, _ in reversed(step.step_id.stack):
        if operation_index is not None:
            inputs = timeline.names.get_operation((graph, operation_index)).inputs
            yield from ((graph, index) for index in inputs if index is not None)
            return
        exited_graph = timeline.plan.model.graphs[graph]
        yield from ((graph, index) for index in (*exited_graph.outputs, *exited_graph.inputs))


def _is_equal(left: Array, right: Array) -> bool:
    return np.array_equal(upcast_to_native(left), upcast_to_native(right), equal_nan=True)
