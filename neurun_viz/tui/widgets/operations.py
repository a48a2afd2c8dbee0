"""The list of operations."""

from functools import partial
from typing import ClassVar

from rich.cells import cell_len, set_cell_size
from rich.style import Style
from textual.binding import BindingType

from neurun_viz.core.ops import registry
from neurun_viz.core.render import palette
from neurun_viz.core.support.arrays import LazySequence
from neurun_viz.core.support.text import escape_unprintable
from neurun_viz.tui.content import ScreenContent
from neurun_viz.tui.styled_text import CommandRequested, Row, Span, TextPane

_MAX_OFFSET = 10**9


class OperationList(TextPane):
    BINDINGS: ClassVar[list[BindingType]] = [
        ("up", "move(-1)"),
        ("down", "move(1)"),
        ("pageup", "page(-1)"),
        ("pagedown", "page(1)"),
        ("home", f"move({-_MAX_OFFSET})"),
        ("end", f"move({_MAX_OFFSET})"),
    ]

    def __init__(self, *, id: str) -> None:
        super().__init__(id=id)
        self._cursor: tuple[int, int] | None = None

    def update(self, content: ScreenContent) -> None:
        self.set_rows(LazySequence(len(content.operation_order), partial(self._build_row, content)))
        selected = content.marks.selected_operation
        if selected is not None and selected[0] == content.graph and selected[1] in content.operation_order:
            cursor = content.graph, content.operation_order.index(selected[1])
            if cursor != self._cursor:
                self._cursor = cursor
                self.scroll_to_row(cursor[1], margin=3)

    def action_move(self, rows: int) -> None:
        self.post_message(CommandRequested(f"{'down' if rows > 0 else 'up'} {abs(rows)}"))

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(1, self.size.height - 1))

    def _build_row(self, content: ScreenContent, row_index: int) -> Row:
        plan, marks = content.snapshot.graphs[content.graph], content.marks
        operation = plan.graph.operations[content.operation_order[row_index]]
        ref = content.graph, operation.index
        if ref == marks.current:
            status = Span("▶", "accent")
        elif ref in marks.done:
            status = Span("✓", "success")
        else:
            status = Span("✗" if registry.find_definition(operation) is None else " ", "error")
        is_edited = any((content.graph, index) in marks.edited for index in operation.outputs if index is not None)
        label = f"{content.plan.model.get_graph_prefix(content.graph)}#{operation.index}"
        flag = Span("●" if ref in marks.breakpoints else "✎" if is_edited else " ", "error", f"toggle {label}")

        width = self.painted_width - 2
        placement = plan.placements.get(operation.index)
        annotation = Span("")
        if marks.overlay is not None:
            if (overlay_value := marks.overlay.operation_values.get(ref)) is not None:
                background, foreground = palette.get_heat_colors(overlay_value.level)
                annotation = Span(f" {overlay_value.text} "[: width // 2], Style(color=foreground, bgcolor=background))
        elif placement is not None and len(content.plan.target.backends) > 1:
            annotation = Span(f" {escape_unprintable(placement.backend)}", "muted")
        digits = len(str(plan.graph.next_operation_index - 1)) + 1
        text = f"{f'#{operation.index}':>{digits}} {escape_unprintable(operation.type)}"
        available_width = width - cell_len(annotation.text)
        if cell_len(text) > available_width:
            text = set_cell_size(text, max(0, available_width - 1)) + "…"
        else:
            text = set_cell_size(text, available_width)
        style = "selected" if ref == marks.selected_operation else "muted" if operation.origin is not None else ""
        command = f"select {label}"
        return [
            status._replace(command=command),
            flag,
            Span(text, style, command),
            annotation._replace(command=command),
        ]
