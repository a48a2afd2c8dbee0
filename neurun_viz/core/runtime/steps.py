"""Execution positions, step records and step failures."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from neurun_viz.core.ir import OperandRef, Operation
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import NeurunError

ValueKey = OperandRef | str
"""An operand, or the name of a variable."""


class Location(NamedTuple):
    """One frame of the call stack."""

    graph: int
    operation: int | None
    """The index of the next operation; None at the end of the graph."""
    iteration: int


class StepId(NamedTuple):
    """Identifies a step of a run on any target. An empty stack is the start of the invocation."""

    invocation: int
    stack: tuple[Location, ...]

    @property
    def is_end(self) -> bool:
        return len(self.stack) == 1 and self.stack[0].operation is None


@dataclass(slots=True)
class Step:
    step_id: StepId
    graph: int
    operation: Operation | None
    """The operation that the step completed; None if it only entered a graph."""
    writes: dict[ValueKey, Array]
    """Read-only arrays that alias no arena."""
    entered: int | None = None
    """The graph that it entered, whose inputs are among the writes."""
    seconds: float = 0.0
    metric_cache: dict[object, Any] | None = None
    """Cached metrics of its results. They are retained when the history evicts `writes`."""


class StopError(NeurunError):
    """An operation failed with `error`. The state is unchanged, so the step can be retried."""

    def __init__(self, label: str, graph: int, operation: Operation, error: NeurunError) -> None:
        super().__init__(f"{label} cannot run: {error}")
        self.graph = graph
        self.operation = operation
        self.error = error
