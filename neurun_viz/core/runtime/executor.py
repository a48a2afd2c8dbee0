"""Runs a Plan one operation at a time, in its planned arenas."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from neurun_viz.core.compiler.plan import Plan
from neurun_viz.core.ir import Operand
from neurun_viz.core.ops.control import Call, Control, ControlResult
from neurun_viz.core.ops.state import RunState, format_variable_name
from neurun_viz.core.runtime.checks import check_broadcast_size, check_broadcastable, check_live_bytes
from neurun_viz.core.runtime.execution_settings import configure_execution
from neurun_viz.core.runtime.frame import Caller, Frame, SavedFrame
from neurun_viz.core.runtime.interventions import Interventions
from neurun_viz.core.runtime.memory import Memory
from neurun_viz.core.runtime.program import Instruction, Program, to_result_sequence
from neurun_viz.core.runtime.steps import Location, Step, StepId, StopError, ValueKey
from neurun_viz.core.support.arrays import Array, make_read_only
from neurun_viz.core.support.errors import KernelError, ModelError, convert_kernel_error, log_error
from neurun_viz.core.support.limits import check_allocation_limit
from neurun_viz.core.support.text import format_dims

# Short loops skip the forecast, and the start of an overlong loop can still be stepped through.
_STEPS_BEFORE_FORECAST = 4096


@dataclass(frozen=True)
class Checkpoint:
    invocation: int
    frames: tuple[SavedFrame, ...]
    variables: Mapping[str, Array]
    called_steps: int
    inner_iterations: int


def get_initial_value(variable: Operand) -> Array:
    """Return a variable tensor's value before its first update: the file's data, or zero."""
    if variable.constant is not None:
        return variable.constant.value
    dims = variable.shape.static_dims
    if dims is None:
        raise ModelError(f"variable %{variable.file_index} has no static shape")
    check_allocation_limit(dims, variable.dtype.numpy.itemsize)
    # LiteRT resets int8 variables to their zero point, and all others to zero bytes.
    quantization = variable.quantization if variable.dtype.label == "int8" else None
    zero = quantization.zero_point if quantization else 0
    if not -128 <= zero <= 127:
        raise ModelError(f"int8 variable %{variable.file_index}: zero point {zero} is out of range")
    return make_read_only(np.full(dims, zero, variable.dtype.numpy))


class Executor:
    """Call `invoke`, or `begin_invocation` and then `step` until `finished` within `configure_execution`."""

    def __init__(
        self, plan: Plan, *, fusion: bool = True, seed: int = 0, interventions: Interventions | None = None
    ) -> None:
        self.plan = plan
        self.interventions = interventions or Interventions()
        self.invocation = -1
        self.finished = True
        """Whether the latest invocation has reached its end."""
        self.variables: dict[str, Array] = {}
        self.notes: dict[ValueKey, str] = {}
        self._fusion = fusion
        self._seed = seed
        self._frames: list[Frame] = []
        self._callers: tuple[Location, ...] = ()
        self._memories: dict[tuple[int, int], Memory] = {}
        self._called_steps = 0
        self._inner_iterations = 0
        self._unchecked_bytes = 0
        self._check_interval_bytes = plan.model.limits.run_bytes >> 4

    @property
    def step_id(self) -> StepId:
        """The ID of the next step."""
        frames = self._frames
        if len(frames) == 1:
            return StepId(self.invocation, frames[0].program.stacks[frames[0].position])
        return StepId(self.invocation, (*self._callers, frames[-1].location) if frames else ())

    def invoke(self, inputs: Mapping[int, Array]) -> list[Array]:
        with configure_execution(self.plan.model.limits):
            self.begin_invocation(inputs)
            while not self.finished:
                self.step()
            return self.get_outputs()

    def get_outputs(self) -> list[Array]:
        """Return the outputs of the graph that has just finished."""
        frame = self._frames[-1]
        graph = frame.program.graph
        return [frame.memory.detach(self._read_operand(frame, graph.operands[index])) for index in graph.outputs]

    def begin_invocation(self, inputs: Mapping[int, Array], graph: int | None = None) -> Step:
        """Start the next invocation of `graph`, by default the main graph. Variables persist."""
        graph = self.plan.model.main if graph is None else graph
        step = Step(StepId(self.invocation + 1, ()), graph, None, {})
        copied_inputs = {index: make_read_only(np.array(value, order="C")) for index, value in inputs.items()}
        frame = self._create_frame(graph, copied_inputs, [], step)
        self._commit_variables(step, {})
        self._set_frames([frame])
        self.invocation += 1
        self._called_steps = self._inner_iterations = 0
        return step

    def step(self) -> Step:
        """Run one operation, or enter or leave a graph. A StopError leaves the state unchanged."""
        start_time = perf_counter()
        top_frame = self._frames[-1]
        frame = self._frames[-2] if self._callers and top_frame.is_at_end else top_frame
        graph = frame.program.graph
        step = Step(self.step_id, graph.index, None, {})
        state = RunState(self.variables, self._seed)
        try:
            instruction = frame.program[frame.position]
            if frame is top_frame:
                self._run_instruction(frame, instruction, state, step)
            else:
                assert top_frame.caller is not None
                control, call, inputs = top_frame.caller
                explicit_inputs = inputs[: len(inputs) - instruction.operation.capture_count]
                outcome = control.resume(call, self.get_outputs(), explicit_inputs, state)
                self._apply_outcome(self._frames[:-1], control, outcome, inputs, step)
            if state.written or self.interventions.patches:
                self._commit_variables(step, state.written)
        except Exception as error:
            operation = graph.operations[frame.program.order[frame.position]]
            label = f"{self.plan.model.get_graph_prefix(graph.index)}{operation}"
            log_error(error)
            raise StopError(label, graph.index, operation, convert_kernel_error(error)) from error
        self.finished = not self._callers and frame.is_at_end
        step.seconds = perf_counter() - start_time
        return step

    def replace_value(self, index: int, value: Array) -> None:
        """Replace the value of the outermost graph's operand `index`, if it is live."""
        if index in self._frames[0].values:
            self._frames[0].values[index] = value

    def create_checkpoint(self) -> Checkpoint:
        frames = tuple(frame.save() for frame in self._frames)
        return Checkpoint(self.invocation, frames, dict(self.variables), self._called_steps, self._inner_iterations)

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        frames: list[Frame] = []
        for saved in checkpoint.frames:
            frames.append(saved.restore(self._get_memory(saved.frame.program, frames)))
        self._set_frames(frames)
        self.invocation, self._called_steps = checkpoint.invocation, checkpoint.called_steps
        self._inner_iterations = checkpoint.inner_iterations
        self.variables = dict(checkpoint.variables)

    def _run_instruction(self, frame: Frame, instruction: Instruction, state: RunState, step: Step) -> None:
        operation, edits = instruction.operation, self.interventions
        if edits.supplied and (supplied := edits.get_supplied_outputs(step.step_id, step.graph, operation)):
            return self._complete_operation(frame, instruction, supplied, step)
        if instruction.fault is not None:
            raise ModelError(instruction.fault)
        if instruction.is_in_place and all(map(frame.is_in_arena, operation.inputs)):
            slot = frame.memory.get_slot(instruction.site.get_output().index)
            assert slot is not None
            return self._complete_operation(frame, instruction, (slot.view,), step, in_place=True)
        inputs: list[Any] = [None if o is None else self._read_operand(frame, o) for o in instruction.inputs]
        if operation.type in edits.functions:
            results = edits.call_registered_function(step.step_id, operation, inputs)
            return self._complete_operation(frame, instruction, results, step)
        kernel = instruction.prepare_kernel(inputs)
        if not callable(kernel):
            detached_inputs = [None if value is None else frame.memory.detach(value) for value in inputs]
            outcome = kernel.start(detached_inputs[: len(detached_inputs) - operation.capture_count], state)
            return self._apply_outcome(self._frames, kernel, outcome, detached_inputs, step)
        if instruction.broadcasts:
            check_broadcast_size(inputs)
        try:
            result = (
                instruction.fold_constants(kernel, inputs, state) if instruction.is_folded else kernel(inputs, state)
            )
        except ValueError:
            # Checked only after a failure, so that valid steps pay nothing. `axis` overrides numpy's rule.
            if instruction.broadcasts and "axis" not in operation.attributes:
                check_broadcastable(inputs)
            raise
        return self._complete_operation(frame, instruction, to_result_sequence(result), step)

    def _read_operand(self, frame: Frame, operand: Operand) -> Array:
        value = frame.values.get(operand.index)
        if value is not None:
            return value if value.flags.c_contiguous else value.copy()
        if operand.is_variable:
            value = self.variables.get(format_variable_name(frame.program.graph.index, operand.file_index))
            return get_initial_value(operand) if value is None else value
        if operand.constant is not None:
            edited = self.interventions.constants
            value = edited.get((frame.program.graph.index, operand.file_index)) if edited else None
            return operand.constant.value if value is None else value
        if (dims := operand.shape.static_dims) and 0 in dims and operand.definition is None:
            return np.empty(dims, operand.dtype.numpy)
        raise ModelError(f"%{operand.file_index} has no value yet")

    def _complete_operation(
        self, frame: Frame, instruction: Instruction, results: Sequence[Any], step: Step, in_place: bool = False
    ) -> None:
        """Store `results`. All are checked first, so that an invalid one leaves the frame unchanged."""
        writes = step.writes
        for slot, output in enumerate(instruction.outputs):
            if output is not None:
                value = frame.memory.detach(output.check_result(results[slot] if slot < len(results) else None))
                writes[output.ref] = value
                self._unchecked_bytes += value.nbytes
                if output.dims is not None and value.shape != output.dims and output.operand.origin is None:
                    self._record_shape_mismatch(step.graph, output.operand, value)
        if self._unchecked_bytes > self._check_interval_bytes:
            self._check_memory_limit()
        edited = self._apply_patches(step) if self.interventions.patches else ()
        for output in instruction.outputs:
            if output is not None:
                value = writes[output.ref]
                # A slot shared with sub-tensors, which may still be live, must not be overwritten.
                if instruction.is_in_place != in_place or output.ref in edited:
                    frame.values[output.index] = value
                else:
                    frame.store_value(output.index, value)
        for index in instruction.releases:
            frame.values.pop(index, None)
        frame.position += 1
        step.operation = instruction.operation

    def _apply_outcome(
        self, frames: list[Frame], control: Control, outcome: ControlResult, inputs: Sequence[Any], step: Step
    ) -> None:
        """Enter the next subgraph of the control operation in `frames[-1]`, or complete the operation."""
        frame = frames[-1]
        instruction = frame.program[frame.position]
        if not isinstance(outcome, Call):
            self._complete_operation(frame, instruction, outcome, step)
            if not frame.loop_depth:
                self._inner_iterations = 0
            return self._set_frames(frames)
        limits = self.plan.model.limits
        limits.check("iterations", outcome.iteration, "iterations of this loop")
        limits.check("nesting", len(frames), "depth of calls")
        callee = self.plan.graphs[outcome.graph].graph
        called_steps = self._called_steps + len(callee.operations) + 1
        limits.check("steps", called_steps, "steps in the loops and calls of one frame")
        if len(outcome.arguments) != len(callee.inputs):
            raise KernelError(f"g{callee.index}: expected {len(callee.inputs)} inputs, got {len(outcome.arguments)}")
        captured = inputs[len(inputs) - instruction.operation.capture_count :]
        bound = dict(zip(callee.inputs, outcome.arguments, strict=True))
        for index in callee.inputs[: outcome.scalar_count]:
            if (rank := callee.operands[index].shape.rank) is not None:
                bound[index] = bound[index].reshape((1,) * rank)
        bound.update((index, captured[position]) for index, position in callee.captures.items())
        values = {index: frame.memory.detach(np.asarray(v)) for index, v in bound.items() if v is not None}
        callee_frame = self._create_frame(outcome.graph, values, frames, step)
        body = instruction.operation.subgraphs.get("body")
        callee_frame.caller = Caller(control, outcome, inputs)
        callee_frame.loop_depth = frame.loop_depth + (body is not None)
        frames = [*frames, callee_frame]
        self._count_call(frames, called_steps, is_inner_iteration=frame.loop_depth > 0 and outcome.graph == body)
        return self._set_frames(frames)

    def _count_call(self, frames: list[Frame], called_steps: int, *, is_inner_iteration: bool) -> None:
        """Forecast the remaining work each time the step count doubles, and when a nest reaches its limit."""
        inner_iterations = self._inner_iterations + is_inner_iteration
        has_doubled = called_steps.bit_length() > self._called_steps.bit_length()
        is_nest_at_limit = self._inner_iterations <= self.plan.model.limits.nested_iterations < inner_iterations
        if is_nest_at_limit or (has_doubled and called_steps >= _STEPS_BEFORE_FORECAST):
            from neurun_viz.core.runtime.step_forecast import check_forecast

            check_forecast(self.plan, frames, self.interventions, called_steps, inner_iterations)
        self._called_steps, self._inner_iterations = called_steps, inner_iterations

    def _check_memory_limit(self) -> None:
        """Check the total size of the arenas, live values and variables against `run_bytes`."""
        arenas = (arena for memory in self._memories.values() for arena in memory.arenas.values())
        live = (value for frame in self._frames for value in frame.values.values())
        folded = (value for frame in self._frames for value in frame.program.iter_folded_values())
        check_live_bytes(self.plan.model.limits, (*arenas, *live, *folded, *self.variables.values()))
        self._unchecked_bytes = 0

    def _create_frame(self, graph: int, values: Mapping[int, Array], outer_frames: list[Frame], step: Step) -> Frame:
        program = Program.get_cached(self.plan, graph, self._fusion)
        memory = self._get_memory(program, outer_frames)
        step.entered = graph
        step.writes.update(((graph, index), value) for index, value in values.items())
        self._apply_patches(step)
        return Frame(program, memory, {index: step.writes[graph, index] for index in values})

    def _get_memory(self, program: Program, outer_frames: Sequence[Frame]) -> Memory:
        # A recursive graph needs separate arenas at each depth.
        key = program.graph.index, sum(frame.program is program for frame in outer_frames)
        if key not in self._memories:
            self._memories[key] = Memory(program.plan, program.regions)
        return self._memories[key]

    def _set_frames(self, frames: list[Frame]) -> None:
        self._frames = frames
        self.finished = not frames or (len(frames) == 1 and frames[0].is_at_end)
        self._callers = tuple(frame.location for frame in frames[:-1])

    def _apply_patches(self, step: Step) -> list[ValueKey]:
        patches = [p for p in self.interventions.patches.get(step.step_id, ()) if p.key in step.writes]
        for patch in patches:
            step.writes[patch.key] = patch.apply(step.writes[patch.key])
        return [patch.key for patch in patches]

    def _commit_variables(self, step: Step, written: dict[str, Array]) -> None:
        for patch in self.interventions.patches.get(step.step_id, ()):
            if isinstance(patch.key, str):
                written[patch.key] = patch.values
        for name, value in written.items():
            step.writes[name] = self.variables[name] = make_read_only(value)

    def _record_shape_mismatch(self, graph: int, operand: Operand, value: Array) -> None:
        self.notes[graph, operand.index] = (
            f"{self.plan.model.get_graph_prefix(graph)}%{operand.index} is declared {operand.shape.dims_text} "
            f"but has shape {format_dims(value.shape)}, so it is allocated outside the arena"
        )
