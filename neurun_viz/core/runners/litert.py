"""LiteRT with its reference kernels, preserving every tensor."""

from collections.abc import Mapping, Sequence
from typing import Any

from neurun_viz.core.formats.pipeline import PipelineModel
from neurun_viz.core.ir import Model
from neurun_viz.core.runners.base import Runner
from neurun_viz.core.runners.pipeline_steps import list_pipeline_steps
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.worker import convert_library_errors


def create_litert_runner(model: Model, operands: Sequence[int]) -> Runner:
    """`operands` is unused, because LiteRT preserves all tensors."""
    if isinstance(model, PipelineModel):
        return LiteRtPipelineRunner(model)
    if not model.main:
        return LiteRtRunner()
    name, entry = next((name, entry) for name, entry in model.signatures.items() if entry.graph == model.main)
    return LiteRtRunner(model.main, (name, {index: key for key, index in entry.inputs.items()}))


class LiteRtRunner:
    def __init__(self, graph_index: int = 0, signature: tuple[str, dict[int, str]] | None = None) -> None:
        """`signature` is its name, and its input names by operand index."""
        self._graph_index, self._signature = graph_index, signature

    def load(self, contents: list[bytes]) -> None:
        (self._content,) = contents
        self.reset_state()

    def reset_state(self) -> None:
        with convert_library_errors():
            from ai_edge_litert import interpreter

            self._interpreter = interpreter.Interpreter(
                model_content=self._content,
                experimental_op_resolver_type=interpreter.OpResolverType.BUILTIN_REF,
                experimental_preserve_all_tensors=True,
            )
        self._is_allocated = False

    def invoke(self, inputs: Mapping[int, Array]) -> None:
        interpreter = self._interpreter
        if self._signature is not None:
            name, input_names = self._signature
            arguments = {input_names[index]: value for index, value in inputs.items()}
            with convert_library_errors():
                self._signature_runner = interpreter.get_signature_runner(name)
                self._signature_runner(**arguments)
            return
        with convert_library_errors():
            details = interpreter.get_input_details()
        resized = [d["index"] for d in details if tuple(d["shape"]) != inputs[d["index"]].shape]
        with convert_library_errors():
            for index in resized:
                interpreter.resize_tensor_input(index, inputs[index].shape)
                self._is_allocated = False
            if not self._is_allocated:
                interpreter.allocate_tensors()
                self._is_allocated = True
            for index, value in inputs.items():
                interpreter.set_tensor(index, value)
            interpreter.invoke()

    def get_value(self, index: int) -> Array | None:
        with convert_library_errors():
            try:
                return self._interpreter.get_tensor(index, self._graph_index)
            except ValueError:
                return None

    def invoke_positional(self, arguments: Sequence[Any]) -> list[Array | None]:
        with convert_library_errors():
            inputs, outputs = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        self.invoke({detail["index"]: value for detail, value in zip(inputs, arguments, strict=True)})
        return [self.get_value(detail["index"]) for detail in outputs]


class LiteRtPipelineRunner:
    """One interpreter for each model of an nnpackage."""

    def __init__(self, model: PipelineModel) -> None:
        self._steps = list_pipeline_steps(model.graph, list(model.stages))
        self._runners = [LiteRtRunner() for _ in model.stages]
        self._values: dict[int | None, Any] = {}

    def load(self, contents: list[bytes]) -> None:
        for runner, content in zip(self._runners, contents, strict=True):
            runner.load([content])

    def reset_state(self) -> None:
        for runner in self._runners:
            runner.reset_state()

    def invoke(self, inputs: Mapping[int, Array]) -> None:
        self._values = dict(inputs.items())
        for step in self._steps:
            arguments = [self._values[index] for index in step.inputs]
            if isinstance(step.action, int):
                results = self._runners[step.action].invoke_positional(arguments)
            else:
                results = [step.action.apply(*arguments)]
            self._values.update(zip(step.outputs, results, strict=True))

    def get_value(self, index: int) -> object:
        return self._values.get(index)
