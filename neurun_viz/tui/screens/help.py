"""The help screen, generated from the command table."""

import textwrap
from collections.abc import Iterator
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType

from neurun_viz.core.console.command_table import GROUPS, Command
from neurun_viz.core.console.session import COMMANDS, Session
from neurun_viz.tui.screens.modal import Modal
from neurun_viz.tui.styled_text import CommandRequested, Row, Span, TextPane, measure_row, wrap_row

_MAX_WIDTH, _FRAME_WIDTH, _SUMMARY_COLUMN = 130, 6, 40
_INTRODUCTION = (
    "▶ runs next   ✓ has run   ● breakpoint   ✎ edited   ✗ cannot run",
    "Tab moves between panes, arrows move within one, and most items are clickable.",
    "Each command has a key, a name for the : console, and an entry in the Ctrl-P palette.",
)


class HelpScreen(Modal[str]):
    DEFAULT_CSS = """
    HelpScreen { align: center middle; }
    HelpScreen TextPane { width: 130; max-width: 100%; height: 92%; border: round $accent; padding: 0 1; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [("escape,q,question_mark", "dismiss")]

    def compose(self) -> ComposeResult:
        lines = TextPane()
        lines.border_title, lines.border_subtitle = "Help", "Esc closes"
        yield lines

    def on_resize(self) -> None:
        width = min(_MAX_WIDTH, self.size.width) - _FRAME_WIDTH
        rows = [row for line in _INTRODUCTION for row in wrap_row([Span(line)], width)]
        for group in GROUPS:
            rows += [[], [Span(group.capitalize(), "accent")]]
            entries = [command for command in COMMANDS if command.group == group]
            rows += [row for command in entries for row in _build_command_rows(command, width)]
        self.query_one(TextPane).set_rows(rows)

    def on_command_requested(self, message: CommandRequested) -> None:
        message.stop()
        self.dismiss(message.line)


def _build_command_rows(command: Command[Session], width: int) -> Iterator[Row]:
    """The summary has its own column, and starts on the next row if the usage overlaps that column."""
    column = min(_SUMMARY_COLUMN, width * 2 // 5)
    usage_spans = [
        Span(f"{command.key_label:<10}", "key", command.name),
        Span(command.name, "strong", command.name),
        Span(f" {command.usage}".rstrip(), "muted", command.name),
    ]
    if measure_row(usage_spans) >= column:
        yield usage_spans
        usage_spans = []
    for line in textwrap.wrap(command.summary, max(10, width - column)):
        yield [*usage_spans, Span(" " * (column - measure_row(usage_spans)) + line)]
        usage_spans = []
