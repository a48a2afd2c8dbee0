"""The grid of elements, with its cursor."""

from dataclasses import dataclass
from typing import ClassVar

from textual import events
from textual.binding import BindingType
from textual.geometry import Size
from textual.message import Message
from textual.strip import Strip

from neurun_viz.core.replay.timeline import NamedValue
from neurun_viz.core.support.arrays import Dims
from neurun_viz.tui.content import InspectedValue
from neurun_viz.tui.inspector.table import SliceTable
from neurun_viz.tui.styled_text import CommandRequested, StyledScrollView

_MAX_OFFSET = 10**12


class Grid(StyledScrollView, can_focus=True):
    """The header and row labels are fixed. It scrolls horizontally by columns, following the cursor."""

    BINDINGS: ClassVar[list[BindingType]] = [
        ("up", "move(-1, 0)"),
        ("down", "move(1, 0)"),
        ("left", "move(0, -1)"),
        ("right", "move(0, 1)"),
        ("pageup", "page(-1)"),
        ("pagedown", "page(1)"),
        ("home", f"move({-_MAX_OFFSET}, {-_MAX_OFFSET})"),
        ("end", f"move({_MAX_OFFSET}, {_MAX_OFFSET})"),
        ("enter", "explain"),
    ]

    @dataclass
    class Moved(Message):
        tensor: NamedValue
        element: Dims

    def __init__(self, *, id: str) -> None:
        super().__init__(id=id)
        self.table: SliceTable | None = None
        self._cursor = 0, 0
        self._first_column = 0

    def update(self, inspected: InspectedValue | None) -> None:
        previous, table = self.table, SliceTable(inspected) if inspected else None
        self.table, self.virtual_size = table, Size(0, table.row_count + 1 if table else 0)
        if table is not None:
            cell = table.locate_element(table.inspected.element)
            is_same_value = previous and previous.inspected.tensor.value is table.inspected.tensor.value
            if not is_same_value or cell != self._cursor:
                self._set_cursor(*cell)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        table, row = self.table, self.scroll_offset.y + y - 1
        if table is None or row >= table.row_count or not table.row_count:
            return self.render_row(())
        columns = range(self._first_column, min(table.column_count, self._first_column + self._visible_columns))
        if y == 0:
            return self.render_row(table.build_header(columns))
        return self.render_row(table.build_row(row, columns, self._cursor[1] if row == self._cursor[0] else None))

    def action_move(self, rows: int, columns: int) -> None:
        if self.table is not None and self.table.row_count:
            self._set_cursor(self._cursor[0] + rows, self._cursor[1] + columns)
            self.post_message(self.Moved(self.table.inspected.tensor, self.table.get_element(*self._cursor)))

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(1, self.size.height - 1), 0)

    def action_explain(self) -> None:
        self.post_message(CommandRequested("explain"))

    def on_resize(self) -> None:
        self._set_cursor(*self._cursor)

    def on_click(self, event: events.Click) -> None:
        offset, table = event.get_content_offset(self), self.table
        if offset is not None and table is not None and offset.y:
            column = self._first_column + max(0, offset.x - table.label_width) // table.cell_width
            self.action_move(self.scroll_offset.y + offset.y - 1 - self._cursor[0], column - self._cursor[1])
            if event.chain == 2:
                self.action_explain()

    def on_mouse_scroll_left(self) -> None:
        self.action_move(0, -1)

    def on_mouse_scroll_right(self) -> None:
        self.action_move(0, 1)

    @property
    def _visible_columns(self) -> int:
        assert self.table is not None
        return max(1, (self.size.width - 1 - self.table.label_width) // self.table.cell_width)

    def _set_cursor(self, row: int, column: int) -> None:
        if self.table is None:
            return
        row = max(0, min(self.table.row_count - 1, row))
        column = max(0, min(self.table.column_count - 1, column))
        self._cursor = row, column
        self._first_column = min(max(self._first_column, column + 1 - self._visible_columns), column)
        top = min(max(self.scroll_offset.y, row + 2 - self.size.height), row)
        self.scroll_to(y=top, animate=False, immediate=True, force=True)
        self.refresh()
