"""A position in a run, and the values that are visible at it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

from neurun_viz.core.compiler.plan import Plan
from neurun_viz.core.ir import DataType, Operand, OperandRef, OperationRef
from neurun_viz.core.ops.state import HIDDEN_PREFIX, RunState, format_variable_name
from neurun_viz.core.replay.history import History
from neurun_viz.core.replay.invocations import Invocations
from neurun_viz.core.replay.names import NameResolver, is_operand_label
from neurun_viz.core.runtime import Executor, Interventions, Step, StepId, configure_execution
from neurun_viz.core.runtime.executor import get_initial_value
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.tensors.values import make_placeholder_operand


class NoValueError(NeurunError):
    """The operand exists, but has no value at this point of the run."""


@dataclass(frozen=True)
class NamedValue:
    """An operand or variable with its value."""

    name: str
    """The argument that `Debugger.value` accepts for it."""
    operand: Operand
    value: Array
    ref: OperandRef | None = None

    @property
    def axes(self) -> str:
        return self.operand.shape.with_dims(self.value.shape).axes


@dataclass(frozen=True)
class ExecutedOperations:
    """An immutable snapshot of the operations that were executed before a position."""

    positions: Sequence[Mapping[int | None, int]]
    """For each graph, the position of each operation in the execution order."""
    reached: Mapping[int, int]

    def __contains__(self, ref: Any) -> bool:
        graph, operation_index = ref
        return graph in self.reached and self.positions[graph].get(operation_index, math.inf) < self.reached[graph]


class Timeline:
    """`time` is the number of executed steps; the first step only binds the inputs."""

    def __init__(
        self, plan: Plan, invocations: Invocations, interventions: Interventions, budget: int, seed: int
    ) -> None:
        self.plan = plan
        self.names = NameResolver(plan)
        self.invocations = invocations
        self.interventions = interventions
        self.seed = seed
        self.history = History(
            lambda: Executor(plan, seed=seed, interventions=interventions), invocations.advance, budget
        )
        self.time = 0
        with configure_execution(plan.model.limits):
            self.advance()

    @property
    def step_id(self) -> StepId:
        return self.history.get_step_id(self.time)

    @property
    def last_step(self) -> Step:
        return self.history.steps[self.time - 1]

    @property
    def finished(self) -> bool:
        """Whether the position is the end of the last invocation."""
        executor = self.history.executor
        is_last = executor.finished and executor.invocation + 1 >= len(self.invocations)
        return is_last and self.time == len(self.history.steps)

    @property
    def next_operation(self) -> OperationRef | None:
        """The next step's operation; at the end of a subgraph, the calling operation."""
        for location in reversed(self.step_id.stack):
            if location.operation is not None:
                return location.graph, location.operation
        return None

    @property
    def output_refs(self) -> list[OperandRef]:
        """The outputs of this frame's entry graph, which a signature may have selected."""
        graph = self.plan.model.graphs[self.step_id.stack[0].graph]
        return [(graph.index, index) for index in graph.outputs]

    @cached_property
    def positions(self) -> list[dict[int | None, int]]:
        """For each graph, the position of each operation in the execution order; None is the end."""
        return [{index: position for position, index in enumerate((*plan.order, None))} for plan in self.plan.graphs]

    def get_executed_operations(self) -> ExecutedOperations:
        reached = {
            graph: positions[None]
            for graph, positions in enumerate(self.positions)
            if self._find_activation_start(graph, self.time) is not None
        }
        reached |= {graph: self.positions[graph][operation] for graph, operation, _ in self.step_id.stack}
        return ExecutedOperations(self.positions, reached)

    @contextmanager
    def seek_temporarily(self, time: int) -> Iterator[None]:
        """Set the position to `time` for the duration of the block."""
        previous_time, self.time = self.time, time
        try:
            yield
        finally:
            self.time = previous_time

    def advance(self) -> None:
        """Advance by one step. Call within `configure_execution`."""
        if self.time == len(self.history.steps):
            self.history.run_step()
        self.time += 1

    def rewind(self, time: int) -> None:
        """Discard all steps from `time` on, so that they run again."""
        self.history.truncate(time)
        self.time = min(self.time, time)
        if cached_results := self.interventions.cached_results:
            for step_id in cached_results.keys() - {step.step_id for step in self.history.steps}:
                del cached_results[step_id]

    def apply_registered_functions(self) -> None:
        """Rewind to the first step that a newly registered function affects."""
        functions = self.interventions.get_new_functions()
        self.rewind(self.find_first_step(lambda ref: self.names.get_operation(ref).type in functions))
        self.interventions.functions.update(functions)

    def find_first_step(self, predicate: Callable[[OperationRef], bool]) -> int:
        """Return the first step that starts an operation matching `predicate`, or the step count."""
        for step_index, step in enumerate(self.history.steps):
            for graph, operation_index, _ in step.step_id.stack[-1:]:
                if operation_index is not None and predicate((graph, operation_index)):
                    return step_index
        return len(self.history.steps)

    def get_source_step_id(self) -> StepId:
        """Return the current step ID, advanced past any operations that the compiler inserted."""
        invocation, (*callers, top) = self.step_id
        plan = self.plan.graphs[top.graph]
        remaining = plan.order[self.positions[top.graph][top.operation] :]
        original = next((index for index in remaining if plan.graph.operations[index].origin is None), None)
        return StepId(invocation, (*callers, top._replace(operation=original)))

    def discard_earlier_frames(self) -> None:
        """Call just after an invocation has begun."""
        self.history.discard_earlier_steps()
        self.interventions.cached_results.clear()
        self.time = 1

    def find_invocation_start(self) -> int:
        """Return the index of the step that began the invocation."""
        return self.history.find_invocation_start(self.last_step.step_id.invocation)

    def iter_invocation_steps(self) -> Iterator[Step]:
        return map(self.history.steps.__getitem__, range(self.find_invocation_start(), self.time))

    def iter_activation_steps(self, graph: int) -> Iterator[Step]:
        """Yield the steps that completed an operation in this invocation's latest activation of `graph`."""
        if (entry := self._find_activation_start(graph, self.time)) is None:
            return iter(())
        later_steps = map(self.history.steps.__getitem__, range(entry, self.time))
        graph_steps = (step for step in later_steps if step.graph == graph and step.operation is not None)
        return islice(graph_steps, len(self.plan.graphs[graph].order))

    def find_write_step(self, ref: OperandRef, time: int | None = None) -> int | None:
        """Return the step that wrote the operand, within the latest activation of its graph."""
        time = time or self.time
        index, entry = self.history.find_last_write(ref, time), self._find_activation_start(ref[0], time)
        return None if index is None or entry is None or index < entry else index

    def _find_activation_start(self, graph: int, time: int) -> int | None:
        """Return the last step before `time` that entered `graph`, unless it is in an earlier invocation."""
        entry, steps = self.history.find_last_entry(graph, time), self.history.steps
        is_current = entry is not None and steps[entry].step_id.invocation == steps[time - 1].step_id.invocation
        return entry if is_current else None

    def get_value(self, ref: OperandRef, time: int | None = None) -> Array | None:
        """Return the operand's value at `time`, or None if it has none yet."""
        operand = self.names.get_operand(ref)
        if operand.is_variable:
            value = self.get_variable(format_variable_name(ref[0], operand.file_index), time)
            return get_initial_value(operand) if value is None else value
        if operand.constant is not None:
            return self.interventions.constants.get((ref[0], operand.file_index), operand.constant.value)
        index = self.find_write_step(ref, time)
        return None if index is None else self.history.get_written_value(ref, index)

    def get_named_value(self, name: str) -> NamedValue:
        """Look up a resource variable by name, or an operand by key or index."""
        if not self.is_resource(name):
            return self.get_operand_value(self.names.find_operand(name))
        if (value := self.get_variable(name)) is None:
            raise NoValueError(f"the variable {name} has no value yet")
        operand, declared = make_placeholder_operand(name, value), self.names.resources.get(name)
        if declared and declared.dtype is operand.dtype and declared.shape.is_compatible(value.shape):
            operand = replace(operand, shape=declared.shape, quantization=declared.quantization)
        return NamedValue(name, operand, value)

    def get_operand_value(self, ref: OperandRef, time: int | None = None) -> NamedValue:
        names = self.names
        operand, label = names.get_operand(ref), names.format_operand(ref)
        if (value := self.get_value(ref, time)) is None:
            writer = operand.definition
            reason = "" if writer is None else f": {names.format_operation((ref[0], writer))} has not run"
            raise NoValueError(f"{label} has no value yet{reason}")
        return NamedValue(label, operand, value, ref)

    def is_resource(self, name: str) -> bool:
        """If a variable and its handle have the same `name`, it refers to the variable."""
        if name in self.names.keys:
            is_handle = self.names.get_operand(self.names.keys[name]).dtype is DataType.RESOURCE
            return is_handle and name in self.names.resources
        is_written = self.history.find_last_write(name, len(self.history.steps)) is not None
        return (is_written and not is_operand_label(name)) or name in self.names.resources

    def list_variable_names(self) -> list[str]:
        """List the initialized variables: tensors by key, and resource variables and tables by name."""
        resources = (n for n in self.history.list_variable_names() if not n.startswith(HIDDEN_PREFIX))
        return [
            *map(self.names.get_key, self.names.variable_tensors),
            *(name for name in resources if self.is_resource(name) and self.get_variable(name) is not None),
        ]

    def get_variable(self, name: str, time: int | None = None) -> Array | None:
        time = time or self.time
        index = self.history.find_last_write(name, time)
        current_invocation = self.history.steps[time - 1].step_id.invocation
        if index is None:
            return None
        write_invocation = self.history.steps[index].step_id.invocation
        was_reset = any(write_invocation < reset <= current_invocation for reset in self.invocations.resets)
        return None if was_reset else self.history.get_written_value(name, index)

    def find_completion_step(self, ref: OperationRef) -> int | None:
        """Return the step that completed the operation, within the latest activation of its graph."""
        output = next((index for index in self.names.get_operation(ref).outputs if index is not None), None)
        if output is not None:
            return self.find_write_step((ref[0], output))
        entry, steps = self._find_activation_start(ref[0], self.time), self.history.steps
        for index in range(self.time - 1, self.time if entry is None else entry, -1):
            operation = steps[index].operation
            if operation is not None and (steps[index].graph, operation.index) == ref:
                return index
        return None

    def get_inputs(self, ref: OperationRef) -> list[Array | None]:
        """Return the values that the operation read, or the current values if it has not run."""
        time = self.find_completion_step(ref)
        inputs = self.names.get_operation(ref).inputs
        return [None if index is None else self.get_value((ref[0], index), time) for index in inputs]

    def get_outputs(self, ref: OperationRef) -> list[Array | None]:
        outputs = self.names.get_operation(ref).outputs
        return [None if index is None else self.get_value((ref[0], index)) for index in outputs]

    def get_run_state(self, ref: OperationRef) -> RunState:
        """Return the variables as the operation read them, for evaluating it again."""
        time = self.find_completion_step(ref)
        values = {name: self.get_variable(name, time) for name in self.history.list_variable_names()}
        return RunState({name: value for name, value in values.items() if value is not None}, self.seed)
