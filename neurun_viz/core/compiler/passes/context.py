"""The Pass type and the context in which a pass runs."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from neurun_viz.core.compiler.plan import ChangeKind, GraphPlan, PassChange, State
from neurun_viz.core.compiler.settings import CompilerSettings
from neurun_viz.core.ir import Model, Operation
from neurun_viz.core.support.text import escape_unprintable


class UnsupportedGraphError(Exception):
    """The target does not support the graph, which is interpreted instead."""


@dataclass
class PassContext:
    """The state of one pass over all graphs of the model."""

    model: Model
    settings: CompilerSettings
    layout: str
    """The model's layout."""
    graph: int = 0
    """The index of the current graph."""
    changes: list[PassChange] = field(default_factory=list)
    counters: Counter[str] = field(default_factory=Counter)
    """Counters for the pass summary."""

    @property
    def prefix(self) -> str:
        return self.model.get_graph_prefix(self.graph)

    def format_operation(self, operation: Operation) -> str:
        return self.prefix + escape_unprintable(str(operation))

    def report(
        self, effect: ChangeKind, description: str, *, operation: int | None = None, operand: int | None = None
    ) -> None:
        self.changes.append(PassChange(effect, self.graph, operation, operand, description))


@dataclass(frozen=True)
class Pass:
    name: str
    state: State
    run: Callable[[GraphPlan, PassContext], GraphPlan]
    summarize: Callable[[PassContext], str]


def define_pass(
    name: str, state: State, summarize: Callable[[PassContext], str]
) -> Callable[[Callable[[GraphPlan, PassContext], GraphPlan]], Pass]:
    return lambda run: Pass(name, state, run, summarize)
