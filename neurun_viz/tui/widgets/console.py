"""The console's input line, with history and completion."""

import os
from dataclasses import dataclass
from typing import ClassVar

from textual import events
from textual.binding import BindingType
from textual.message import Message
from textual.widgets import Input

from neurun_viz.core.support.text import escape_unprintable


class ConsoleInput(Input):
    BINDINGS: ClassVar[list[BindingType]] = [("up", "recall(-1)"), ("down", "recall(1)"), ("tab", "complete")]

    @dataclass
    class CompletionRequested(Message):
        line: str

    def __init__(self, *, id: str) -> None:
        super().__init__(id=id, compact=True, select_on_focus=False, placeholder="a command; Tab completes, Esc closes")
        self.cursor_blink = False
        self._history: list[str] = []
        self._history_index = 0

    def start_line(self, text: str) -> None:
        self._history_index = len(self._history)
        self._set_line(text)

    async def handle_input(self, event: events.Event) -> None:
        """Apply a key or a paste before the next event arrives, regardless of the focus."""
        self.screen.set_focus(self)
        if isinstance(event, events.Paste):
            self.replace(escape_unprintable(" ".join(event.text.splitlines())), *self.selection)
        elif isinstance(event, events.Key) and event.is_printable and event.character:
            self.replace(event.character, *self.selection)
        elif isinstance(event, events.Key) and (active := self.screen.active_bindings.get(event.key)):
            await self.app.run_action(active.binding.action, active.node)

    def finish_line(self) -> str:
        """Return the line and add it to the history."""
        line = self.value.strip()
        if line and self._history[-1:] != [line]:
            self._history.append(line)
        return line

    def apply_completions(self, requested_line: str, lines: list[str]) -> None:
        """Extend the line to the common prefix of `lines`, unless it has changed since the request."""
        if self.value == requested_line and lines:
            is_command = len(lines) == 1 and " " not in lines[0]
            prefix = f"{lines[0]} " if is_command else os.path.commonprefix(lines)  # noqa: RUF071 - not paths
            self._set_line(max(prefix, requested_line, key=len))

    def action_recall(self, offset: int) -> None:
        self._history_index = max(0, min(len(self._history), self._history_index + offset))
        self._set_line([*self._history, ""][self._history_index])

    def action_complete(self) -> None:
        self.post_message(self.CompletionRequested(self.value))

    def _set_line(self, text: str) -> None:
        self.value = text
        self.cursor_position = len(text)
