"""Rows of styled, clickable text: the base of every pane except the graph."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.cells import cell_len, chop_cells
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

# Not component classes, which Textual would restyle for every pane whenever the focus or the size changes.
_STYLES = {
    "muted": "$foreground 62%",
    "strong": "bold",
    "accent": "bold $text-accent",
    "link": "$text-primary",
    "success": "$text-success",
    "warning": "$text-warning",
    "error": "bold $text-error",
    "selected": "bold reverse $text-primary",
    "key": "bold $text-accent",
}


class Span(NamedTuple):
    text: str
    """Never parsed as markup. The caller must escape control characters."""
    style: str | Style = ""
    command: str = ""
    """The console command that a click executes."""


Row = Sequence[Span]


@dataclass
class CommandRequested(Message):
    line: str


def to_rows(lines: Iterable[str], style: str = "") -> list[Row]:
    return [[Span(line, style)] for line in lines]


def measure_row(row: Row) -> int:
    return sum(cell_len(span.text) for span in row)


def wrap_row(row: Row, width: int) -> Iterator[Row]:
    """Wrap at word boundaries, indenting continuation rows. `rich.text.Text.wrap` cannot indent."""
    if measure_row(row) <= width or width < 8:
        yield row
        return
    line: list[Span] = []
    for word in _split_words(row, width - 2):
        if measure_row([*line, *word[:-1]]) + cell_len(word[-1].text.rstrip()) > width:
            yield line
            line = [Span("  ")]
        line += word
    yield line


def _split_words(row: Row, max_width: int) -> Iterator[list[Span]]:
    """Yield each word with its trailing spaces. A word can have several spans, as name=value does."""
    word: list[Span] = []
    for span in row:
        for text in re.findall(r"\S+ *| +", span.text):
            for piece in chop_cells(text, max_width):
                if word and (word[-1].text.endswith(" ") or measure_row(word) + cell_len(piece.rstrip()) > max_width):
                    yield word
                    word = []
                word.append(span._replace(text=piece))
    yield word


class StyledScrollView(ScrollView):
    """Renders spans as strips in the theme's colors."""

    DEFAULT_CSS = """
    StyledScrollView {
        overflow: hidden auto;
        scrollbar-size: 1 1;
        background: $background;
    }
    """
    ALLOW_SELECT = False

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.painted_width = 0
        """Cached for one repaint, because Textual recomputes the size on each access."""
        self._styles: dict[str | Style, Style] = {}

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._styles = {}

    def render_lines(self, crop: Region) -> list[Strip]:
        self.painted_width = self.scrollable_size.width
        return super().render_lines(crop)

    def render_row(self, row: Row, left: int = 0) -> Strip:
        segments = [Segment(span.text, self._resolve_style(span.style)) for span in row]
        return Strip(segments).crop_extend(left, left + self.painted_width, self._resolve_style(""))

    def _resolve_style(self, style: str | Style) -> Style:
        if style not in self._styles:
            if isinstance(style, Style):
                self._styles[style] = self.rich_style + style
            else:
                parsed = self.app.stylesheet.parse_style(_STYLES[style] if style else "")
                self._styles[style] = (self.visual_style + parsed).rich_style
        return self._styles[style]


class TextPane(StyledScrollView):
    def __init__(self, *, id: str | None = None, focusable: bool = True) -> None:
        super().__init__(id=id)
        self.can_focus = focusable
        self.rows: Sequence[Row] = ()
        """The rows after wrapping."""
        self._unwrapped_rows: Sequence[Row] = ()
        self._wraps = False

    def set_rows(self, rows: Sequence[Row], *, wraps: bool = False) -> None:
        if isinstance(rows, list) and (rows, wraps) == (self._unwrapped_rows, self._wraps):
            return
        self._unwrapped_rows, self._wraps = rows, wraps
        self._layout_rows()

    def scroll_to_row(self, y: int, margin: int = 0) -> None:
        height = self.scrollable_size.height
        margin = min(margin, max(0, height - 1) // 2)
        top = min(max(self.scroll_offset.y, y + margin + 1 - height), y - margin)
        self.scroll_to(y=max(0, top), animate=False, immediate=True, force=True)

    def render_line(self, y: int) -> Strip:
        left, top = self.scroll_offset
        return self.render_row(self.rows[top + y] if top + y < len(self.rows) else (), left)

    def on_resize(self) -> None:
        self._layout_rows()

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is None or (y := offset.y + self.scroll_offset.y) >= len(self.rows):
            return
        x = offset.x + self.scroll_offset.x
        for span in self.rows[y]:
            if (x := x - cell_len(span.text)) < 0:
                if span.command:
                    self.post_message(CommandRequested(span.command))
                return

    def _layout_rows(self) -> None:
        # One column is reserved for the scrollbar, so that its appearance does not rewrap the rows.
        width = (self.size.width or self.app.size.width) - 1
        rows = self._unwrapped_rows
        self.rows = [line for row in rows for line in wrap_row(row, width)] if self._wraps else rows
        scrolls_horizontally = isinstance(self.rows, list) and self.styles.overflow_x != "hidden"
        content_width = max(map(measure_row, self.rows), default=0) if scrolls_horizontally else 0
        self.virtual_size = Size(content_width, len(self.rows))
        self.refresh()
