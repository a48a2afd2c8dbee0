"""A model's run, frame by frame, and a rerun in which values can be replaced."""

from collections.abc import Iterator
from functools import cached_property

from neurun_viz.core.compare.base.graph_structure import GraphStructure
from neurun_viz.core.compare.base.tensor import ComparedTensor
from neurun_viz.core.compiler.plan import Plan
from neurun_viz.core.replay.invocations import Invocations
from neurun_viz.core.replay.timeline import Timeline
from neurun_viz.core.runtime import Executor, Interventions, StepId, StopError, configure_execution
from neurun_viz.core.support.arrays import Array


class ModelRun:
    """Paused at the end of a frame. Stores up to `budget` bytes of values, and recomputes the rest."""

    def __init__(
        self, plan: Plan, invocations: Invocations, interventions: Interventions, budget: int, seed: int
    ) -> None:
        self.plan = plan.bind({index: value.shape for index, value in invocations[0][0].items()})
        self.graph = self.plan.model.graph
        self.invocations, self.interventions = invocations, interventions
        self.budget, self.seed = budget, seed
        self.failure: StopError | None = None
        self.initial_variables: dict[str, Array]
        """The variables at the start of the frame."""
        self._rewind()

    @cached_property
    def structure(self) -> GraphStructure:
        key = GraphStructure, self.graph.index
        if key not in self.plan.cache:
            self.plan.cache[key] = GraphStructure(self.plan)
        return self.plan.cache[key]

    @property
    def frame(self) -> int:
        return self._timeline.history.executor.invocation

    @property
    def step_id(self) -> StepId:
        return self._timeline.step_id

    def goto_frame(self, frame: int) -> None:
        """Run to the end of `frame`. If an operation cannot run, stop there and set `failure`."""
        if frame < self.frame:
            self._rewind()
        timeline, executor, self.failure = self._timeline, self._timeline.history.executor, None
        with configure_execution(self.plan.model.limits):
            try:
                while self.frame < frame or not executor.finished:
                    is_starting = executor.finished
                    timeline.advance()
                    if is_starting:
                        timeline.discard_earlier_frames()
                        self.initial_variables = dict(executor.variables)
            except StopError as error:
                self.failure = error

    def get_tensor(self, index: int) -> ComparedTensor | None:
        """Return None for a sequence, or for an operand that has not been computed."""
        value = self._timeline.get_value((self.graph.index, index))
        return None if value is None or value.dtype.hasobject else ComparedTensor(self.graph.operands[index], value)

    def get_inputs(self) -> dict[int, Array]:
        """Return the current frame's inputs, including feedback values."""
        values = {index: self._timeline.get_value((self.graph.index, index)) for index in self.graph.inputs}
        return {index: value for index, value in values.items() if value is not None}

    def _rewind(self) -> None:
        self._timeline = Timeline(self.plan, self.invocations, self.interventions, self.budget, self.seed)
        self.initial_variables = {}


class Rerun:
    """Repeats a run's current frame. It has its own variables, so replaced values affect later frames."""

    def __init__(self, run: ModelRun) -> None:
        self.run = run
        self._executor = Executor(run.plan, seed=run.seed, interventions=run.interventions)
        self._executor.variables = dict(run.initial_variables)

    def iterate_results(self) -> Iterator[tuple[int, ComparedTensor]]:
        """Yield the inputs, then each result of the main graph. Call within `configure_execution`."""
        executor, graph = self._executor, self.run.graph
        executor.invocation = self.run.frame - 1
        if self.run.frame in self.run.invocations.resets:
            executor.variables = {}
        step = executor.begin_invocation(self.run.get_inputs())
        while True:
            for key, value in step.writes.items():
                if not isinstance(key, str) and key[0] == graph.index and key[1] in graph.operands:
                    yield key[1], ComparedTensor(graph.operands[key[1]], value)
            if executor.finished:
                return
            try:
                step = executor.step()
            except StopError:
                return

    def replace_value(self, index: int, tensor: ComparedTensor) -> None:
        """Replace the result that was just yielded, for the operations that follow."""
        self._executor.replace_value(index, tensor.convert_for_operand(self.run.graph.operands[index]))
