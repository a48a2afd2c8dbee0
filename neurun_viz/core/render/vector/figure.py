"""The display list for SVG, PNG and PDF output. Coordinates are in points, with y increasing downward."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from neurun_viz.core.render import palette
from neurun_viz.core.render.labels import measure_text_width

Point = tuple[float, float]


class Pen(NamedTuple):
    color: str
    width: float = 1
    dashed: bool = False


class Rect(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    fill: str | None
    pen: Pen | None = None
    radius: float = 0

    def expand(self, margin: float, fill: str | None, pen: Pen | None = None) -> Rect:
        width, height = self.width + 2 * margin, self.height + 2 * margin
        return Rect(self.x - margin, self.y - margin, width, height, fill, pen, self.radius + margin)


class Stroke(NamedTuple):
    points: list[Point]
    pen: Pen
    curved: bool = False
    """If true, `points` is a start point followed by cubic Bézier segments."""


class Polygon(NamedTuple):
    points: list[Point]
    fill: str


class Text(NamedTuple):
    x: float
    y: float
    """The baseline."""
    text: str
    size: float = 11
    color: str = palette.FOREGROUND
    bold: bool = False
    anchor: Literal["start", "middle", "end"] = "start"

    @property
    def width(self) -> float:
        return measure_text_width(self.text, self.size, self.bold)


@dataclass
class Figure:
    """A group of shapes. Figures nest only a few levels: page, panel, node."""

    width: float = 0
    height: float = 0
    x: float = 0
    y: float = 0
    parts: list[Rect | Stroke | Polygon | Text | Figure] = field(default_factory=list)
    id: str = ""
    link: str = ""
    """The id of the hyperlink target."""
    tooltip: str = ""

    def add_parts(self, *parts: Rect | Stroke | Polygon | Text | Figure) -> None:
        """Add `parts` without growing."""
        self.parts += parts

    def add_text(self, text: Text) -> float:
        """Add start-anchored `text`, grow to contain it, and return its right edge."""
        self.parts.append(text)
        end = text.x + text.width
        self.width, self.height = max(self.width, end), max(self.height, text.y + text.size * 0.35)
        return end

    def add_child(self, figure: Figure, x: float, y: float) -> None:
        figure.x, figure.y = x, y
        self.parts.append(figure)
        self.width, self.height = max(self.width, x + figure.width), max(self.height, y + figure.height)


def build_arrowhead(x: float, y: float, color: str) -> Polygon:
    """The arrowhead points down, with its tip at (x, y)."""
    return Polygon([(x, y), (x - 3.6, y - 8), (x + 3.6, y - 8)], color)


def format_operation_id(graph: int, operation: int) -> str:
    return f"g{graph}-operation{operation}"
