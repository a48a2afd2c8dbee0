"""The base class of every screen that opens above the panes."""

from textual.await_complete import AwaitComplete
from textual.screen import ModalScreen


class Modal[Result](ModalScreen[Result]):
    def dismiss(self, result: Result | None = None) -> AwaitComplete:
        """A double click or a repeated key queues a second dismissal, which would pop the screen below."""
        return super().dismiss(result) if self.is_active else AwaitComplete()
