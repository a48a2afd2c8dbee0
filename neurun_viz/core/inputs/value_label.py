"""Identifies a value in error messages."""

from dataclasses import dataclass

from neurun_viz.core.support.errors import InputError
from neurun_viz.core.support.text import escape_unprintable


@dataclass(frozen=True)
class ValueLabel:
    destination: str
    """The operand that receives the value, such as input 'image'."""
    source: str | None = None
    """The file that provides the value."""

    def __str__(self) -> str:
        return f"{self.destination} ({self.source})" if self.source else self.destination

    def make_error(self, expected: object, actual: object, hint: str | None = None) -> InputError:
        origin = f" from {self.source}" if self.source else ""
        message = f"{self.destination}: expected {expected}, got {actual}{origin}"
        return InputError(escape_unprintable(message), hint=hint or None)
