"""A section of a terminal diagram: text runs with a semantic role, which the TUI maps to a style."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from neurun_viz.core.render.labels import measure_cell_width
from neurun_viz.core.render.scene.elements import SceneNode


class CellRole(Enum):
    BORDER = auto()
    TITLE = auto()
    DETAIL = auto()
    PILL = auto()
    LINK = auto()
    LINE = auto()
    LABEL = auto()
    BLOCK = auto()
    BLOCK_LABEL = auto()
    PROBLEM = auto()


class TextRun(NamedTuple):
    x: int
    width: int
    text: str
    role: CellRole
    color: str = ""
    node: int | None = None
    operand: int | None = None
    subgraph: int | None = None


class Box(NamedTuple):
    """A node's bounding box. The first and last title cells inside the border are reserved for marks."""

    x: int
    y: int
    width: int
    height: int
    border: int = 0
    free_width: int = 0
    """Free cells to the right of the title."""


@dataclass
class Tile:
    rows: list[list[TextRun]] = field(default_factory=list)
    """The runs of each row, sorted by column and not overlapping."""
    nodes: list[SceneNode] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    width: int = 0
    axis: int | None = None
    """The column to align with the axis of other tiles; None aligns left."""

    def add_text(
        self,
        x: int,
        y: int,
        text: str,
        role: CellRole,
        color: str = "",
        *,
        node: int | None = None,
        operand: int | None = None,
        subgraph: int | None = None,
    ) -> int:
        """Add a text run and return the column after it."""
        self.rows += [[] for _ in range(y + 1 - len(self.rows))]
        width = measure_cell_width(text)
        if width:
            self.rows[y].append(TextRun(x, width, text, role, color, node, operand, subgraph))
        return x + width

    def finish(self) -> Tile:
        """Sort the runs, and translate the tile so that its leftmost run starts at column 0."""
        left = min((run.x for row in self.rows for run in row), default=0)
        self.rows = [
            sorted((TextRun(run.x - left, *run[1:]) for run in row), key=lambda run: run.x) for row in self.rows
        ]
        self.boxes = [box._replace(x=box.x - left) for box in self.boxes]
        self.width = max((row[-1].x + row[-1].width for row in self.rows if row), default=0)
        self.axis = None if self.axis is None else self.axis - left
        return self

    def to_lines(self) -> list[str]:
        lines = []
        for row in self.rows:
            line, end = "", 0
            for run in row:
                line += " " * (run.x - end) + run.text
                end = run.x + run.width
            lines.append(line.rstrip())
        return lines
