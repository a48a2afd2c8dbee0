"""Notes and warnings as data, so that no code has to match the text of a message."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from neurun_viz.core.support.text import escape_unprintable

type Severity = Literal["note", "warning"]
type DiagnosticCode = Literal["values_unchanged", "repeated_value"]


@dataclass(frozen=True)
class Diagnostic:
    message: str
    severity: Severity = "note"
    code: DiagnosticCode | None = None
    location: str | None = None
    """The input, operand or file that `message` refers to."""
    hint: str | None = None

    def __str__(self) -> str:
        prefix = None if self.severity == "note" else self.severity
        text = ": ".join(filter(None, (self.location, prefix, self.message)))
        return f"{text} ({self.hint})" if self.hint else text


type Note = Diagnostic | str
"""A string is a Diagnostic with only a message."""


def make_warning(message: str) -> Diagnostic:
    return Diagnostic(message, "warning")


def attach_location(notes: Iterable[Note], location: str) -> list[Diagnostic]:
    return [replace(Diagnostic(note) if isinstance(note, str) else note, location=location) for note in notes]


def group_by_location(diagnostics: Iterable[Diagnostic]) -> dict[str | None, list[Diagnostic]]:
    groups: dict[str | None, list[Diagnostic]] = {}
    for diagnostic in diagnostics:
        groups.setdefault(diagnostic.location, []).append(diagnostic)
    return groups


def format_diagnostics(diagnostics: Iterable[Diagnostic]) -> list[str]:
    """Return one line for each location."""
    return [
        escape_unprintable("; ".join(map(str, [first, *(replace(other, location=None) for other in rest)])))
        for first, *rest in group_by_location(diagnostics).values()
    ]
