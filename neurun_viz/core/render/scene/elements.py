"""The scene elements shared by the vector and terminal renderers. All text in them is sanitized.

They are pickled to the layout worker, so this module must have no heavy imports.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple

from neurun_viz.core.render import palette

Effect = Literal["added", "removed", "changed"]
NodeKind = Literal["operation", "fold", "terminal", "stub"]

EFFECT_SIGNS: dict[Effect, str] = {"added": "+", "removed": "−", "changed": "~"}


class Zoom(IntEnum):
    OVERVIEW = 0
    """Index and type."""
    COMPACT = 1
    """Also the backend, and shapes and types on edges."""
    NORMAL = 2
    """Also main attributes, weight shapes and axis names."""
    FULL = 3
    """Also names, every attribute, quantization and the reason for each placement."""

    def shift(self, steps: int) -> Zoom:
        return Zoom(max(Zoom.OVERVIEW, min(Zoom.FULL, self + steps)))


class Detail(NamedTuple):
    """A key-value line below a node's title."""

    key: str
    value: str
    is_problem: bool = False
    subgraph: int | None = None

    def __str__(self) -> str:
        return f"{self.key} {self.value}".strip()


@dataclass(frozen=True, slots=True)
class SceneNode:
    kind: NodeKind
    title: str
    color: str
    identifier: str = ""
    """The prefix of the title, such as #12 or %40."""
    details: tuple[Detail, ...] = ()
    operations: tuple[int, ...] = ()
    """The operation index, or all indices in the fold."""
    operand: int | None = None
    target_operation: int | None = None
    """For a stub, the index of the operation at the other end of the edge."""
    fold_key: str | None = None
    """The fold's key in View.expanded_folds."""
    region: str = ""
    """The backend and its layout."""
    effect: Effect | None = None
    has_problem: bool = False
    tooltip: str = ""

    @property
    def is_endpoint(self) -> bool:
        return self.kind in ("terminal", "stub")

    @property
    def heading(self) -> str:
        return f"{self.identifier} {self.title}".strip()

    @property
    def signed_heading(self) -> str:
        """The heading, prefixed with symbols for the states that color also shows."""
        signs = (EFFECT_SIGNS[self.effect] if self.effect else "") + ("✗" if self.has_problem else "")
        return f"{signs}{'⊞' if self.kind == 'fold' else ''} {self.heading}".lstrip()

    @property
    def border_color(self) -> str:
        if self.has_problem:
            return palette.ERROR
        return palette.EFFECTS[self.effect] if self.effect else self.color


@dataclass(frozen=True, slots=True)
class Edge:
    """`tail` and `head` index the band's nodes, and tail < head."""

    tail: int
    head: int
    operand: int | None
    label: str = ""
    note: str = ""
    """Compiler information about the operand, such as its arena offset."""
    effect: Effect | None = None

    @property
    def signed_label(self) -> str:
        return f"{EFFECT_SIGNS[self.effect]} {self.label}" if self.effect and self.label else self.label

    @property
    def lines(self) -> list[str]:
        return [line for line in (self.signed_label, self.note) if line]

    @property
    def color(self) -> str:
        """Empty if no pass affected the edge."""
        return palette.EFFECTS[self.effect] if self.effect else ""


@dataclass
class Band:
    """A range of operations that is laid out independently. Stubs replace edges to other bands."""

    zoom: Zoom
    title: str = ""
    nodes: list[SceneNode] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)

    def add_node(self, node: SceneNode) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1
