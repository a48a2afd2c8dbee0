"""The invocations of a run: the inputs of each frame, and the feedback from the previous frame."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from neurun_viz.core.compiler.plan import Plan
from neurun_viz.core.inputs import InputOptions, PreparedInputs, convert_inputs
from neurun_viz.core.ir import Model
from neurun_viz.core.replay.names import NameResolver
from neurun_viz.core.runtime import Executor, Step
from neurun_viz.core.support.arrays import Array, make_read_only
from neurun_viz.core.support.diagnostics import Note, attach_location, group_by_location
from neurun_viz.core.support.errors import InputError
from neurun_viz.core.support.text import format_dims
from neurun_viz.core.tensors.values import is_quantized

type Inputs = Mapping[str, ArrayLike]
type Frame = Mapping[int, Array]
type Feedback = Mapping[int, int]
"""For an input of the main graph, the position of the output that feeds it."""


class Invocations:
    def __init__(self, frames: Sequence[Frame], feedback: Feedback, initial_state: Frame) -> None:
        """`initial_state` has the values of the inputs in `feedback` before any output exists."""
        self._frames = frames
        self.initial_state = initial_state
        self.feedback = feedback
        self._added: list[tuple[Frame, int | None]] = []
        self.resets: set[int] = set()
        """Invocations that start with reset variables."""
        self.defaults: dict[int, Array] = {}
        """The values of promoted initializers, for the frames that omit them."""

    def __len__(self) -> int:
        return len(self._frames) + len(self._added)

    def __getitem__(self, index: int) -> tuple[Frame, int | None]:
        """Return the inputs, and the graph index unless it is the main graph."""
        frame_count = len(self._frames)
        inputs, graph = (self._frames[index], None) if index < frame_count else self._added[index - frame_count]
        missing = {key: value for key, value in self.defaults.items() if key not in inputs}
        return ({**inputs, **missing} if missing else inputs), graph

    def append(self, inputs: Frame, graph: int | None) -> None:
        self._added.append((inputs, graph))

    def get_latest_inputs(self, graph: int | None) -> Frame | None:
        known = [(self._frames[len(self._frames) - 1], None), *self._added]
        return next((inputs for inputs, graph_index in reversed(known) if graph_index == graph), None)

    def advance(self, executor: Executor) -> Step:
        """Execute one step. At the end of an invocation, start the next one."""
        if not executor.finished:
            return executor.step()
        invocation = executor.invocation + 1
        inputs, graph = self[invocation]
        if invocation in self.resets:
            executor.variables = {}
        if self.feedback and graph is None:
            if not invocation or invocation in self.resets or self[invocation - 1][1] is not None:
                inputs = {**inputs, **self.initial_state}
            else:
                outputs = executor.get_outputs()
                inputs = {**inputs, **{index: outputs[position] for index, position in self.feedback.items()}}
        return executor.begin_invocation(inputs, graph)


def convert_frames(
    model: Model, inputs: Inputs | Sequence[Inputs] | PreparedInputs | None, seed: int
) -> PreparedInputs:
    if isinstance(inputs, PreparedInputs):
        return inputs
    options = InputOptions(seed=seed)
    if inputs is None or isinstance(inputs, Mapping):
        return convert_inputs(model, inputs or {}, options)
    if not isinstance(inputs, Sequence) or not inputs or not all(isinstance(i, Mapping) for i in inputs):
        raise InputError("inputs: expected a mapping {key: array}, or a non-empty list of such mappings")
    converted = [convert_inputs(model, frame, options) for frame in inputs]
    return replace(converted[0], frames=[frame for prepared in converted for frame in prepared.frames])


def resolve_feedback(plan: Plan, feedback: Mapping[str, str]) -> Feedback:
    names, graph = NameResolver(plan), plan.model.graph
    positions = {}
    for output, target in feedback.items():
        source, destination = names.find_operand(output), names.find_operand(target)
        prefix = f"cannot feed {output!r} back to {target!r}"
        is_main = source[0] == destination[0] == graph.index
        if not (is_main and source[1] in graph.outputs and destination[1] in graph.inputs):
            raise InputError(f"{prefix}: expected an output and an input of the main graph")
        result, state = names.get_operand(source), names.get_operand(destination)
        if (result.dtype, result.quantization) != (state.dtype, state.quantization):
            types = (f"{o.dtype} ({o.quantization})" if o.quantization else f"{o.dtype}" for o in (result, state))
            raise InputError(f"{prefix}: dtype and quantization must match, got {' and '.join(types)}")
        # Sizes may differ, as those of a growing cache do.
        if len({result.shape.rank, state.shape.rank} - {None}) > 1:
            raise InputError(f"{prefix}: ranks differ, {result.shape.dims_text} and {state.shape.dims_text}")
        positions[state.index] = graph.outputs.index(result.index)
    return positions


def build_initial_state(model: Model, inputs: PreparedInputs, feedback: Feedback) -> tuple[Frame, PreparedInputs]:
    """Return the initial values of the feedback inputs, and `inputs` with updated diagnostics.

    Inputs that were not provided start from zero, since random state would affect all frames.
    """
    state = {index: value for index, value in inputs.frames[0].items() if index in feedback}
    diagnostics = group_by_location(inputs.diagnostics)
    for index, position in feedback.items():
        if index not in state:
            continue
        operand, key = model.graph.operands[index], model.graph.keys[index]
        notes: list[Note] = [note for note in diagnostics.get(key, []) if note.code != "repeated_value"]
        if index in inputs.random and operand.dtype.bits and not operand.is_constant:
            dims, zero = state[index].shape, np.asarray(0)
            if operand.quantization is not None and is_quantized(operand):
                zero = operand.quantization.broadcast_parameters(dims)[1]
            state[index] = make_read_only(np.full(dims, zero, operand.dtype.numpy))
            notes = ["no value provided, using zeros", f"{operand.dtype} {format_dims(dims)}"]
        notes.append(f"after the first frame, {model.graph.keys[model.graph.outputs[position]]}")
        inputs = inputs.override_diagnostics(attach_location(notes, key))
    return state, inputs
