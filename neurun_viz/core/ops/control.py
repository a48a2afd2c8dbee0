"""Control flow operations, as state machines that the executor can pause, copy and resume."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from neurun_viz.core.ops.state import RunState
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError


@dataclass(frozen=True)
class Call:
    """A request to run `graph` on `arguments`, then resume the operation with the results."""

    graph: int
    arguments: Sequence[Array]
    iteration: int = 0
    carried: Any = None
    """Loop state for `resume`. Checkpoints share it, so it must not be mutated."""
    scalar_count: int = 0
    """The number of leading scalar arguments, which are reshaped to the rank that the graph declares."""


ControlResult = Call | Sequence[Array]
"""The next call, or the operation's outputs."""


class Control(ABC):
    """`inputs` excludes captured values, which the executor binds. All arrays may be retained."""

    @abstractmethod
    def start(self, inputs: Sequence[Any], state: RunState) -> ControlResult: ...

    def resume(self, call: Call, results: Sequence[Array], inputs: Sequence[Any], state: RunState) -> ControlResult:
        return results


@dataclass(frozen=True)
class FunctionCall(Control):
    """An operation that is defined by a graph: an ONNX function or a composite's decomposition."""

    graph: int

    def start(self, inputs: Sequence[Any], state: RunState) -> ControlResult:
        # The graph has no input for an omitted optional argument.
        return Call(self.graph, [value for value in inputs if value is not None])


@dataclass(frozen=True)
class Branch(Control):
    """Input 0 is the condition; the remaining inputs are the arguments of the selected graph."""

    then_graph: int
    else_graph: int

    def start(self, inputs: Sequence[Any], state: RunState) -> ControlResult:
        return Call(self.then_graph if read_condition(inputs[0]) else self.else_graph, inputs[1:])


def read_condition(condition: Array | None) -> bool:
    if condition is None:
        raise KernelError("the condition is missing")
    if condition.size != 1 or condition.dtype != bool:
        raise KernelError(f"condition: expected 1 bool element, got {condition.size} of type {condition.dtype}")
    return bool(condition.item())
