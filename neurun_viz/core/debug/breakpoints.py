"""The breakpoint types and their syntax."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from neurun_viz.core.analysis.findings import Finding
from neurun_viz.core.analysis.nonfinite import find_nonfinite_output, find_origin
from neurun_viz.core.analysis.operation_metrics import compute_saturation
from neurun_viz.core.debug.expressions import Expression
from neurun_viz.core.ir import OperandRef, OperationRef
from neurun_viz.core.kernels.precision import upcast_to_native
from neurun_viz.core.ops import registry
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.replay.names import NameResolver, is_operation_label
from neurun_viz.core.replay.timeline import NoValueError, Timeline
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import NeurunError, UnknownNameError
from neurun_viz.core.tensors.slicing import find_first_true, format_index
from neurun_viz.core.tensors.statistics import format_percentage
from neurun_viz.core.tensors.values import format_number, is_float

KEYWORDS = ("nan", "fp16", "saturation", "if")
DEFAULT_SATURATION = 0.05
# The smallest magnitude that rounds to infinity in float16.
_FLOAT16_OVERFLOW = 65520.0


class Breakpoint(ABC):
    text: str
    operations: frozenset[OperationRef] = frozenset()
    """The operations that it applies to; empty if it can stop anywhere."""

    @abstractmethod
    def check(self, timeline: Timeline) -> Finding | None:
        """Return a Finding if the run must stop at the timeline's current position."""


@dataclass(frozen=True)
class OperationBreakpoint(Breakpoint):
    """Stops before one of `operations` runs."""

    text: str
    operations: frozenset[OperationRef]

    def check(self, timeline: Timeline) -> Finding | None:
        graph, operation_index, _ = timeline.step_id.stack[-1]
        if operation_index is None or (ref := (graph, operation_index)) not in self.operations:
            return None
        return Finding(ref, f"breakpoint before {timeline.names.format_operation(ref)}")


class ResultBreakpoint(Breakpoint):
    """Stops after one of the file's operations has run."""

    def check(self, timeline: Timeline) -> Finding | None:
        step = timeline.last_step
        if step.operation is None or step.operation.origin is not None:
            return None
        return self.check_result(timeline, (step.graph, step.operation.index))

    @abstractmethod
    def check_result(self, timeline: Timeline, ref: OperationRef) -> Finding | None: ...


class NanBreakpoint(ResultBreakpoint):
    text = "nan"

    def check(self, timeline: Timeline) -> Finding | None:
        return super().check(timeline) or (find_nonfinite_output(timeline) if timeline.step_id.is_end else None)

    def check_result(self, timeline: Timeline, ref: OperationRef) -> Finding | None:
        return find_origin(timeline, ref)


class Float16OverflowBreakpoint(ResultBreakpoint):
    text = "fp16"

    def check_result(self, timeline: Timeline, ref: OperationRef) -> Finding | None:
        for operand, stored in _iter_results(timeline, ref):
            if not is_float(stored):
                continue
            value = upcast_to_native(stored)
            overflows = np.isfinite(value) & (np.abs(value) >= _FLOAT16_OVERFLOW)
            if overflows.any():
                element = find_first_true(overflows)
                count = np.count_nonzero(overflows)
                message = (
                    f"{timeline.names.format_operation(ref)} would overflow float16: "
                    f"{timeline.names.format_operand(operand)}{format_index(element)} = "
                    f"{format_number(value[element])}, the first of {count:,} beyond ±65504"
                )
                return Finding(ref, message, operand, element)
        return None


@dataclass(frozen=True)
class SaturationBreakpoint(ResultBreakpoint):
    text: str
    threshold: float

    def check_result(self, timeline: Timeline, ref: OperationRef) -> Finding | None:
        # Data movement cannot clip.
        if registry.get_kind(timeline.names.get_operation(ref)) is Kind.MOVEMENT:
            return None
        for operand, _ in _iter_results(timeline, ref):
            saturated = compute_saturation(timeline, operand)
            if saturated is not None and saturated > self.threshold:
                message = (
                    f"{timeline.names.format_operation(ref)} saturates: {format_percentage(saturated)} of "
                    f"{timeline.names.format_operand(operand)} is at a limit of its range"
                )
                return Finding(ref, message, operand)
        return None


@dataclass(frozen=True)
class ConditionalBreakpoint(ResultBreakpoint):
    """A condition on `out` or `in0` is tested at each operation; any other stops on becoming true."""

    text: str
    condition: Expression
    operations: frozenset[OperationRef]

    def check_result(self, timeline: Timeline, ref: OperationRef) -> Finding | None:
        if self.operations and ref not in self.operations:
            return None
        label = timeline.names.format_operation(ref)
        if self.condition.uses_operation_slots and any(not v.size for _, v in _iter_results(timeline, ref)):
            return None
        try:
            if not self._evaluate_condition(timeline, ref) or self._was_true_before(timeline, ref):
                return None
        except NeurunError as error:
            return Finding(ref, f"the condition failed after {label}: {error}")
        return Finding(ref, f"{self.condition.text} is true after {label}")

    def _evaluate_condition(self, timeline: Timeline, ref: OperationRef) -> bool:
        try:
            return bool(np.any(self.condition.evaluate(timeline, ref)))
        except NoValueError:
            return False
        except (TypeError, ValueError) as error:
            raise NeurunError(f"{self.condition.text} cannot be converted to bool") from error

    def _was_true_before(self, timeline: Timeline, ref: OperationRef) -> bool:
        """Evaluate after the previous source operation of this frame; False if there is none."""
        if self.operations or self.condition.uses_operation_slots:
            return False
        steps = timeline.history.steps
        for step_index in range(timeline.time - 2, timeline.find_invocation_start(), -1):
            if (operation := steps[step_index].operation) is not None and operation.origin is None:
                with timeline.seek_temporarily(step_index + 1):
                    return self._evaluate_condition(timeline, ref)
        return False


def parse_breakpoint(text: str, names: NameResolver) -> Breakpoint:
    text = text.strip()
    keyword, _, argument = text.partition(" ")
    if text.lower() in ("nan", "inf"):
        return NanBreakpoint()
    if text.lower() in ("fp16", "float16"):
        return Float16OverflowBreakpoint()
    if keyword.lower() == "saturation":
        threshold = _parse_fraction(argument.strip()) if argument else DEFAULT_SATURATION
        return SaturationBreakpoint(f"saturation {format_percentage(threshold)}", threshold)
    if match := re.fullmatch(r"(?:(.+?)\s+)?if\b\s*(.*)", text):
        if not match[2]:
            raise NeurunError("the condition is missing", hint="For example: if out.max() > 6")
        operations = _find_operations(match[1], names) if match[1] else frozenset()
        return ConditionalBreakpoint(text, Expression(match[2], names), operations)
    return OperationBreakpoint(text, _find_operations(text, names))


def _find_operations(text: str, names: NameResolver) -> frozenset[OperationRef]:
    """Match `text` as an index, an exact type, an exact name or a search pattern, in that order."""
    if is_operation_label(text):
        return frozenset([names.find_operation(text)])
    matches = names.search(text) if text else []
    if not matches:
        raise UnknownNameError("operation, type or name", text, [*KEYWORDS, *names.operation_types, *names.keys])
    type_matches = [ref for ref in matches if names.get_operation(ref).type.lower() == text.lower()]
    if not type_matches and text in names.keys and names.get_operand(names.keys[text]).definition is not None:
        return frozenset([names.find_operation(text)])
    return frozenset(type_matches or matches)


def _parse_fraction(text: str) -> float:
    match = re.fullmatch(r">?\s*(\d+\.?\d*|\.\d+)\s*(%?)", text)
    fraction = float(match[1]) / (100 if match[2] else 1) if match else 1.0
    if fraction >= 1:
        raise NeurunError(
            f"saturation threshold: expected a fraction below 1, got {text!r}", hint="Write it as 5% or 0.05."
        )
    return fraction


def _iter_results(timeline: Timeline, ref: OperationRef) -> Iterator[tuple[OperandRef, Array]]:
    for index in timeline.names.get_operation(ref).outputs:
        if index is not None and (value := timeline.get_value((ref[0], index))) is not None:
            yield (ref[0], index), value
