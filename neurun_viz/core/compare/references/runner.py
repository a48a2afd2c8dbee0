"""Another runtime as the reference."""

from neurun_viz.core.compare.base.model_run import ModelRun
from neurun_viz.core.compare.base.tensor import ComparedTensor, find_permutations
from neurun_viz.core.compare.pairing.pair import Pair
from neurun_viz.core.compare.references.base import Reference
from neurun_viz.core.ir import DataType, Model
from neurun_viz.core.runners.base import RunnerProcess
from neurun_viz.core.runners.registry import get_runtime

_UNSIZED_TENSOR_TYPES = (DataType.STRING, DataType.UNKNOWN)


class RunnerReference(Reference):
    kind = "runtime"

    def __init__(self, name: str, model: Model) -> None:
        super().__init__()
        self.name, self._model = name, model
        self._runtime, self._runner = get_runtime(name, model), RunnerProcess(name, model)

    def start_sample(self, run: ModelRun) -> None:
        graph = run.graph
        self._frame, self._graph = -1, graph
        # A runtime need not compute an unused result.
        used = (
            graph.operands[i] for i in run.structure.computed_operands if graph.operands[i].uses or i in graph.outputs
        )
        self._operands = [o.index for o in used if o.dtype.bits or o.dtype in _UNSIZED_TENSOR_TYPES]
        if self._runner.is_loaded:
            self._runner.reset_state()
        else:
            self._runner.load(self._runtime.create_runner(self._model, self._operands))

    def sync_frame(self, run: ModelRun) -> None:
        target_frame = run.frame
        if target_frame < self._frame or not self._runner.is_loaded:
            self.start_sample(run)
        for frame in range(self._frame + 1, target_frame + 1):
            run.goto_frame(frame)
            if frame in run.invocations.resets:
                self._runner.reset_state()
            self._runner.invoke(run.get_inputs())
            self._frame = frame

    def find_pairs(self, run: ModelRun) -> list[Pair]:
        pairs = []
        for index in self._operands:
            if (actual := run.get_tensor(index)) is not None and (expected := self.get_tensor(index)) is not None:
                shapes_match = None in find_permutations(expected.stored.shape, actual.stored.shape)
                pairs.append(Pair(index, index, "key", shapes_match=shapes_match))
        return pairs

    def get_tensor(self, index: int) -> ComparedTensor | None:
        value, operand = self._runner.get_value(index), self._graph.operands[index]
        if value is None or (operand.dtype.bits and value.dtype != operand.dtype.numpy):
            return None
        return ComparedTensor(operand, value)

    def close(self) -> None:
        self._runner.close()
