"""The parameters of a diagram: View for the layout, Marks for the debugger state."""

from collections.abc import Container
from dataclasses import dataclass, replace

from neurun_viz.core.analysis.overlay import Overlay
from neurun_viz.core.compiler.plan import State
from neurun_viz.core.ir import Model, OperandRef, OperationRef
from neurun_viz.core.render.scene.elements import Zoom


@dataclass(frozen=True)
class View:
    """All parameters that affect the layout."""

    state: State | str | None = None
    """A state, its name, or the name of a single pass. None is the plan's last state."""
    graph: int | None = None
    """A graph index. None selects the main graph; exports then append all other graphs."""
    span: tuple[int, int] | None = None
    """The first and last operation index of a range in execution order."""
    around: int | None = None
    """An operation index: draw the operations within `radius` edges of it."""
    radius: int = 2
    fold: int | None = None
    """Fold name scopes at this depth and collapse repeated blocks. 0 only collapses repeats."""
    expanded_folds: frozenset[str] = frozenset()
    zoom: Zoom | None = None
    """None is NORMAL, or COMPACT in a small pane."""
    timeline: bool | None = None
    """True draws only the lifetimes or the memory map, False only the graph, None the state's default."""

    def get_graph_index(self, model: Model) -> int:
        return model.main if self.graph is None else self.graph

    def should_show_lifetimes(self, state: State | None) -> bool:
        """With a single diagram, LINEARIZED defaults to lifetimes and other states to the graph."""
        return state is State.LINEARIZED if self.timeline is None else self.timeline

    def toggle_fold(self, fold: str) -> View:
        """Return a copy with `fold` expanded, or collapsed if it was expanded."""
        return replace(self, expanded_folds=self.expanded_folds ^ {fold})


@dataclass(frozen=True)
class Marks:
    """The debugger state drawn over a layout. It does not affect the layout."""

    current: OperationRef | None = None
    """The operation that runs next."""
    selected_operation: OperationRef | None = None
    selected_operand: OperandRef | None = None
    done: Container[OperationRef] = frozenset()
    breakpoints: Container[OperationRef] = frozenset()
    edited: Container[OperandRef] = frozenset()
    overlay: Overlay | None = None


DEFAULT_VIEW = View()
NO_MARKS = Marks()
