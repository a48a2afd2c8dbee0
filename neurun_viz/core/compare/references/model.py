"""Another model as the reference, run on the same real-valued inputs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neurun_viz.core.compare.base.graph_structure import get_family
from neurun_viz.core.compare.base.model_run import ModelRun
from neurun_viz.core.compare.base.tensor import ComparedTensor
from neurun_viz.core.compare.pairing.pair import Pair
from neurun_viz.core.compare.pairing.strategies import pair_operands
from neurun_viz.core.compare.references.base import InputReader, Reference, create_lazy_frames
from neurun_viz.core.compare.references.input_adapter import InputAdapter
from neurun_viz.core.compiler.plan import Plan
from neurun_viz.core.inputs import PreparedInputs
from neurun_viz.core.inputs.conversion import get_valid_quantization
from neurun_viz.core.ir import Model, Operand
from neurun_viz.core.replay.invocations import Frame, Invocations
from neurun_viz.core.runtime import Interventions
from neurun_viz.core.support.diagnostics import Diagnostic
from neurun_viz.core.support.errors import InputError, NeurunError, UnknownNameError


class ModelReference(Reference):
    kind = "model"

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.name, self._plan = plan.model.name, plan
        self._feedback: dict[int, int] = {}

    def prepare_inputs(self, model: Model, read_inputs: InputReader) -> PreparedInputs:
        """Prepare the inputs for the model with more quantized inputs, which specify their range."""
        sides = sorted((model, self._plan.model), key=lambda side: -len(_find_quantized_inputs(side)))
        try:
            source_model, inputs = sides[0], _prepare_model_inputs(sides[0], read_inputs)
        except (InputError, UnknownNameError) as error:
            try:
                source_model, inputs = sides[1], _prepare_model_inputs(sides[1], read_inputs)
            except InputError, UnknownNameError:
                raise error from None
        target_model = sides[source_model is sides[0]]
        adapter = InputAdapter(source_model, target_model, inputs.frames[0])
        convert = adapter.round_source_inputs if source_model is model else adapter.convert_inputs
        frames = create_lazy_frames(len(inputs.frames), lambda frame_index: convert(inputs.frames[frame_index]))
        random = inputs.random if source_model is model else {adapter.target_indices.get(i, -1) for i in inputs.random}
        prefix = "" if source_model is model else "the reference's "
        notes = (
            *(replace(note, location=f"{prefix}{note.location}") for note in inputs.diagnostics),
            *adapter.describe_conversions(inputs.frames[0]),
        )
        return PreparedInputs(frames, notes, frozenset(random))

    def start_sample(self, run: ModelRun) -> None:
        self._adapter = adapter = InputAdapter(run.plan.model, self._plan.model, run.invocations[0][0])
        provided = run.invocations
        frames = create_lazy_frames(
            len(provided),
            lambda frame_index: adapter.convert_inputs({**provided[frame_index][0], **provided.initial_state}),
        )
        invocations = Invocations(frames, self._feedback, {})
        invocations.resets = run.invocations.resets
        self.run = ModelRun(self._plan, invocations, Interventions(), run.budget, run.seed)

    def sync_frame(self, run: ModelRun) -> None:
        self._reference_run.goto_frame(run.frame)

    def find_pairs(self, run: ModelRun) -> list[Pair]:
        runs = self._run_with_random_inputs(run) or (run, self._reference_run)
        pairs = pair_operands(*runs, self._adapter.get_pairs())
        reference_indices = {pair.model_index: pair.reference_index for pair in pairs}
        outputs = self._reference_run.graph.outputs
        for index, position in run.invocations.feedback.items():
            source = reference_indices.get(run.graph.outputs[position])
            if source not in outputs or index not in reference_indices:
                key = run.graph.keys[run.graph.outputs[position]]
                raise NeurunError(f"{key} is fed back, but no output of {self.name} is paired with it")
            self._feedback[reference_indices[index]] = outputs.index(source)
        return pairs

    def get_tensor(self, index: int) -> ComparedTensor | None:
        return self._reference_run.get_tensor(index)

    def find_unpaired_keys(self, pairs: Sequence[Pair]) -> list[str]:
        paired, run = {pair.reference_index for pair in pairs}, self._reference_run
        return [run.graph.keys[index] for index in run.structure.computed_operands if index not in paired]

    def _run_with_random_inputs(self, run: ModelRun) -> tuple[ModelRun, ModelRun] | None:
        """Return runs with random values for all-zero inputs, which would make distinct operands equal."""
        frame, random, has_zeros = run.get_inputs(), np.random.default_rng(run.seed), False
        for index in frame:
            tensor = run.get_tensor(index)
            if tensor and tensor.is_real and tensor.stored.size > 1 and not tensor.real.any():
                noise = ComparedTensor.from_real_values(tensor.operand, random.random(tensor.stored.shape, np.float32))
                frame[index], has_zeros = noise.convert_for_operand(tensor.operand), True
        if not has_zeros:
            return None
        model_run = _run_single_frame(run, frame)
        reference_run = _run_single_frame(self._reference_run, self._adapter.convert_inputs(frame))
        return None if model_run.failure or reference_run.failure else (model_run, reference_run)

    @property
    def _reference_run(self) -> ModelRun:
        assert self.run is not None
        return self.run


def _run_single_frame(original: ModelRun, inputs: Frame) -> ModelRun:
    interventions = replace(original.interventions, cached_results={})
    run = ModelRun(original.plan, Invocations([inputs], {}, {}), interventions, original.budget // 2, original.seed)
    run.goto_frame(0)
    return run


def _find_quantized_inputs(model: Model) -> dict[int, Operand]:
    """Map each quantized input to its operand, and each input that is only quantized to the result of that."""
    graph, quantized_inputs = model.graph, {}
    for index in graph.inputs:
        operand = graph.operands[index]
        consumers = [graph.operations[use.operation] for use in operand.uses]
        if operand.dtype.is_float and len(consumers) == 1 and get_family(consumers[0]) == "quantize":
            operand = next((graph.operands[i] for i in consumers[0].outputs if i is not None), operand)
        if get_valid_quantization(operand):
            quantized_inputs[index] = operand
    return quantized_inputs


def _prepare_model_inputs(model: Model, read_inputs: InputReader) -> PreparedInputs:
    """Read the inputs, and scale random floats that the model quantizes to the quantized range."""
    inputs, operands = read_inputs(model), model.graph.operands
    scaled_inputs, notes = {}, list(inputs.diagnostics)
    for index, quantized in _find_quantized_inputs(model).items():
        if quantized.index != index and index in inputs.random:
            unit = inputs.frames[0][index]
            low, high = ComparedTensor(quantized, unit).real_range
            scaled = ComparedTensor.from_real_values(operands[index], low + unit * (high - low))
            rounded = ComparedTensor(quantized, scaled.convert_for_operand(quantized))
            scaled_inputs[index] = rounded.convert_for_operand(operands[index])
            message = f"scaled to its quantized range, {low:.4g} to {high:.4g}"
            notes.append(Diagnostic(message, location=model.graph.keys[index]))
    frames = create_lazy_frames(len(inputs.frames), lambda frame_index: {**inputs.frames[frame_index], **scaled_inputs})
    return replace(inputs, frames=frames, diagnostics=tuple(notes))
