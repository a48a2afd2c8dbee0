"""The Debugger: a run of a Plan that can be navigated, inspected and edited."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from neurun_viz.core.compiler.plan import Plan
from neurun_viz.core.debug.edits import Edit, EditList, ResetEdit, build_supply_edit, build_value_edit
from neurun_viz.core.debug.navigator import Navigator
from neurun_viz.core.debug.stops import Stop
from neurun_viz.core.inputs import InputOptions, PreparedInputs, convert_inputs
from neurun_viz.core.inputs.audio_model import infer_feedback
from neurun_viz.core.replay.history import DEFAULT_BUDGET
from neurun_viz.core.replay.initializer_defaults import bind_first_frame, get_defaults
from neurun_viz.core.replay.invocations import (
    Inputs,
    Invocations,
    build_initial_state,
    convert_frames,
    resolve_feedback,
)
from neurun_viz.core.replay.timeline import NamedValue, NoValueError, Timeline
from neurun_viz.core.runtime import Interventions
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.tensors.values import get_real_values

_MAX_SHAPE_NOTES = 4


class Debugger(Navigator):
    """`inputs` maps keys to values; a list of such mappings is a sequence of frames. `feedback` maps an
    output to the input that it feeds in the next frame.
    """

    def __init__(
        self,
        plan: Plan,
        inputs: Inputs | Sequence[Inputs] | PreparedInputs | None = None,
        *,
        feedback: Mapping[str, str] | None = None,
        history_bytes: int = DEFAULT_BUDGET,
        seed: int = 0,
    ) -> None:
        self._unbound_model = plan.model
        prepared = convert_frames(plan.model, inputs, seed)
        feedback = feedback or infer_feedback(plan.model, prepared.random, bool(prepared.last_frame_fill))
        plan = bind_first_frame(plan, prepared.frames, feedback.values())
        feedback_indices = resolve_feedback(plan, feedback)
        state, self.inputs = build_initial_state(plan.model, prepared, feedback_indices)
        invocations = Invocations(self.inputs.frames, feedback_indices, state)
        invocations.defaults = get_defaults(plan.model, plan.model.graph.inputs)
        super().__init__(Timeline(plan, invocations, Interventions(), history_bytes, seed))
        self.edits = EditList()

    @property
    def notes(self) -> list[str]:
        """The notes of the loader, the input conversions and the executor."""
        shape_notes = [*self.timeline.history.executor.notes.values()]
        if (omitted_count := len(shape_notes) - _MAX_SHAPE_NOTES) > 1:
            shape_notes[_MAX_SHAPE_NOTES:] = [f"{omitted_count:,} more operands differ from their declared shapes"]
        return [*self.plan.model.notes, *self.inputs.notes, *shape_notes]

    def value(self, operand: str) -> Array:
        """Return the read-only stored value of an operand, by key or %INDEX, or of a variable by name."""
        return self._get_named_value(operand).value

    def real(self, operand: str) -> Array:
        """Like `value`, but a quantized operand is dequantized."""
        named_value = self._get_named_value(operand)
        return get_real_values(named_value.operand, named_value.value)

    @property
    def outputs(self) -> dict[str, Array]:
        return {key: self.value(key) for key in map(self.names.get_key, self.timeline.output_refs)}

    def variables(self) -> dict[str, Array]:
        """Return variable tensors by key, and resource variables by name."""
        return {name: self.value(name) for name in self.timeline.list_variable_names()}

    def set(self, operand: str, values: ArrayLike, index: Any = ...) -> str:
        """Change an operand or variable, or its slice `index`, and recompute the dependent steps.

        Integers are stored unchanged; real values for a quantized operand are quantized.
        Returns a description of the edit.
        """
        return self._add_edit(build_value_edit(self.timeline, self._get_named_value(operand), values, index))

    def supply(self, operand: str, values: ArrayLike, *, always: bool = False) -> str:
        """Provide an operation's output instead of running it. Returns a description of the edit.

        If that operation is next and `always` is false, `values` applies once; otherwise at every execution.
        """
        return self._add_edit(build_supply_edit(self.timeline, self.names.find_operand(operand), values, always))

    def reset_variables(self) -> str:
        """Reset the variables to their initial values at the start of the next frame."""
        next_frame = self.frame + 1
        return self._add_edit(ResetEdit(f"frame {next_frame} starts with reset variables", None, next_frame))

    def undo(self) -> str:
        """Revert the latest edit."""
        step_id = self.timeline.step_id
        edit = self.edits.undo(self.timeline)
        self._run_to_step(step_id)
        return f"undone: {edit.description}"

    def invoke(self, inputs: Inputs | None = None, *, signature: str | None = None) -> Stop | None:
        """Append and run a frame with `inputs`, by default the previous ones. Variables persist."""
        invocations, model = self.timeline.invocations, self._unbound_model
        entry = model.with_signature(signature) if signature else model
        graph = None if entry.main == model.main else entry.main
        frame = invocations.get_latest_inputs(graph) if inputs is None else None
        if frame is None:
            frame = convert_inputs(entry, inputs or {}, InputOptions(seed=self.timeline.seed)).frames[0]
        if defaults := get_defaults(model, frame.keys() - self.plan.model.graph.inputs):
            edited = self.timeline.interventions.constants
            invocations.defaults |= {i: edited.get((model.main, i), v) for i, v in defaults.items()}
            self.switch_plan(self.plan.bind({index: value.shape for index, value in defaults.items()}))
        invocations.append(frame, graph)
        return self.run()

    def switch_plan(self, plan: Plan) -> None:
        """Continue from the same position with `plan`, another compilation of the same model."""
        previous, step_id = self.timeline, self.timeline.get_source_step_id()
        # Operations that the compiler inserted are gone, and the new Plan may reuse their indices.
        self.breakpoints = {
            number: entry
            for number, entry in self.breakpoints.items()
            if all(self.names.get_operation(ref).origin is None for ref in entry.operations)
        }
        budget = previous.history.budget
        self.timeline = Timeline(plan, previous.invocations, previous.interventions, budget, previous.seed)
        self._run_to_step(step_id)

    def _add_edit(self, edit: Edit) -> str:
        step_id = self.timeline.step_id
        self.edits.add(self.timeline, edit)
        self._run_to_step(step_id)
        return edit.description

    def _get_named_value(self, name: str) -> NamedValue:
        try:
            return self.timeline.get_named_value(name)
        except NoValueError as error:
            if self.stopped is None or self.stopped.kind != "failure":
                raise
            raise NoValueError(error.message, hint=self.stopped.message) from error
