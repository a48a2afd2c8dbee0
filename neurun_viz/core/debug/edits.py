"""User edits of a run. Each rewinds the history to the first step that it affects."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurun_viz.core.debug.assignment import assign_values, convert_supplied_value
from neurun_viz.core.ir import OperandRef
from neurun_viz.core.ops.state import format_variable_name
from neurun_viz.core.replay.timeline import NamedValue, Timeline
from neurun_viz.core.runtime import Patch, StepId, ValueKey
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import InputError, NeurunError
from neurun_viz.core.tensors.slicing import format_index


@dataclass(frozen=True, eq=False)
class Edit(ABC):
    description: str
    operand: OperandRef | None
    """The file's operand, even if the user named the compiler's clone of it."""

    @abstractmethod
    def find_first_step(self, timeline: Timeline) -> int:
        """Return the index of the first recorded step that it affects, or else the step count."""

    @abstractmethod
    def install(self, timeline: Timeline) -> None: ...


@dataclass(frozen=True, eq=False)
class ValueEdit(Edit):
    """New values for a constant, a variable or the result of one step."""

    patch: Patch

    def find_first_step(self, timeline: Timeline) -> int:
        return 0 if self.patch.step_id is None else _find_step_index(timeline, self.patch.step_id)

    def install(self, timeline: Timeline) -> None:
        if self.patch.step_id is not None:
            timeline.interventions.patches.setdefault(self.patch.step_id, []).append(self.patch)
        elif self.operand is not None and (before := timeline.get_value(self.operand)) is not None:
            timeline.interventions.constants[self.operand] = self.patch.apply(before)


@dataclass(frozen=True, eq=False)
class SupplyEdit(Edit):
    """An output value that replaces its operation's execution, at one step or at all."""

    operand: OperandRef
    step_id: StepId | None
    value: Array

    def find_first_step(self, timeline: Timeline) -> int:
        if self.step_id is not None:
            return _find_step_index(timeline, self.step_id)
        producer = self.operand[0], timeline.names.get_operand(self.operand).definition
        return timeline.find_first_step(lambda ref: ref == producer)

    def install(self, timeline: Timeline) -> None:
        timeline.interventions.supplied[self.step_id, self.operand] = self.value


@dataclass(frozen=True, eq=False)
class ResetEdit(Edit):
    frame: int

    def find_first_step(self, timeline: Timeline) -> int:
        return timeline.history.find_invocation_start(self.frame)

    def install(self, timeline: Timeline) -> None:
        timeline.invocations.resets.add(self.frame)


class EditList(list[Edit]):
    """The edits of a run, oldest first."""

    @property
    def operands(self) -> frozenset[OperandRef]:
        return frozenset(edit.operand for edit in self if edit.operand is not None)

    def add(self, timeline: Timeline, edit: Edit) -> None:
        self.append(edit)
        self._reinstall_edits(timeline, edit)

    def undo(self, timeline: Timeline) -> Edit:
        if not self:
            raise NeurunError("no edit to undo")
        edit = self.pop()
        self._reinstall_edits(timeline, edit)
        return edit

    def _reinstall_edits(self, timeline: Timeline, changed: Edit) -> None:
        timeline.rewind(changed.find_first_step(timeline))
        interventions = timeline.interventions
        interventions.constants, interventions.supplied, interventions.patches = {}, {}, {}
        timeline.invocations.resets.clear()
        for edit in self:
            edit.install(timeline)


def build_value_edit(timeline: Timeline, subject: NamedValue, values: ArrayLike, index: Any) -> ValueEdit:
    operand, steps = subject.operand, timeline.history.steps
    ref = subject.ref and (subject.ref[0], operand.file_index)
    label = subject.name if ref is None else timeline.names.format_operand(ref)
    edited, description = assign_values(operand, subject.value, index, values, label)
    assigned = np.asarray(edited[index])
    if ref is None or operand.is_variable:
        # Skip compiler-inserted steps, which another target would not have.
        step = next(s for s in reversed(steps[: timeline.time]) if s.operation is None or s.operation.origin is None)
        patch = Patch(subject.name if ref is None else format_variable_name(*ref), step.step_id, ..., edited)
    elif operand.is_constant:
        patch = Patch(ref, None, index, assigned)
    else:
        patch = Patch(ref, steps[timeline.find_write_step(ref) or 0].step_id, index, assigned)
    index_text = "" if index is ... else format_index(index)
    scope = _describe_scope(timeline, patch.key, patch.step_id)
    return ValueEdit(f"set {label}{index_text}{scope} {description}", ref, patch)


def build_supply_edit(timeline: Timeline, named_ref: OperandRef, values: ArrayLike, always: bool) -> SupplyEdit:
    ref = named_ref[0], timeline.names.get_operand(named_ref).file_index
    operand, label = timeline.names.get_operand(ref), timeline.names.format_operand(ref)
    if operand.definition is None:
        raise InputError(f"no operation writes {label}", hint="Use set, or provide it as an input.")
    converted = convert_supplied_value(operand, values, label)
    (invocation, stack), step_id = timeline.get_source_step_id(), None
    for depth, location in enumerate(stack, 1):
        if not always and location[:2] == (ref[0], operand.definition):
            step_id = StepId(invocation, stack[:depth])
    scope = _describe_scope(timeline, ref, step_id)
    description = "" if converted.is_unchanged else f": {converted.description}"
    return SupplyEdit(f"supplied {label}{scope}{description}", ref, step_id, converted.value)


def _describe_scope(timeline: Timeline, key: ValueKey, step_id: StepId | None) -> str:
    """Return a qualifier for an edit of one step, if its operand may be written again."""
    may_recur = not isinstance(key, str) and (len(timeline.invocations) > 1 or key[0] != timeline.plan.model.main)
    return " for this step only" if step_id is not None and may_recur else ""


def _find_step_index(timeline: Timeline, step_id: StepId) -> int:
    steps = timeline.history.steps
    later = range(timeline.history.find_invocation_start(step_id.invocation), len(steps))
    return next((index for index in later if steps[index].step_id == step_id), len(steps))
