"""The command table, from which keys, palette entries, completion and help are derived."""

import importlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from neurun_viz.core.support.errors import UnknownNameError
from neurun_viz.core.support.text import escape_unprintable

GROUPS = ("running", "selection", "breakpoints", "display", "data", "edit", "compare", "graph", "interface")
"""The modules of `commands`, in the order that help lists them."""


@dataclass
class Reply:
    summary: Sequence[str] = ()
    """The lines for an interface whose panes show the session's state. Control characters are escaped."""
    value: Any = None
    """For Python callers: the array, Stop or paths that the text describes."""
    format_full_text: Callable[[], Iterable[str]] | None = None
    """None if `summary` is the full text. It is deferred because it may read a whole tensor."""

    def __post_init__(self) -> None:
        self.summary = tuple(map(escape_unprintable, self.summary))

    @cached_property
    def lines(self) -> tuple[str, ...]:
        """The full text. Control characters are escaped."""
        return tuple(map(escape_unprintable, self.format_full_text() if self.format_full_text else self.summary))

    def __str__(self) -> str:
        return "\n".join(self.lines)


type Handler[S] = Callable[[S, str], Reply | str | list[str] | None]
type ChoiceProvider[S] = Callable[[S], Iterable[str]]


@dataclass(frozen=True)
class Command[S]:
    name: str
    usage: str
    """The argument syntax, for display only."""
    summary: str
    group: str
    handler: Handler[S]
    keys: Sequence[str] = ()
    """Characters, or Textual's names for other keys."""
    aliases: Sequence[str] = ()
    footer: str | None = None
    """The label in the footer; None omits the command there."""
    is_required: bool = False
    """Whether the argument is required."""
    is_path: bool = False
    """Whether the first argument is a path."""
    prompts: bool = False
    """Whether the key opens the console for an optional argument too."""
    choices: ChoiceProvider[S] | None = None

    @property
    def key_label(self) -> str:
        return " ".join(key if len(key) == 1 else key.title().replace("+", "-") for key in self.keys)


class CommandTable[S]:
    """The commands of a session of type S, in the order of GROUPS."""

    def __init__(self, handler_package: str) -> None:
        self._handler_package = handler_package
        self._registered: list[Command[S]] = []

    def __iter__(self) -> Iterator[Command[S]]:
        return iter(self._commands)

    def register[F: Handler[Any]](self, signature: str, summary: str = "", **options: Any) -> Callable[[F], F]:
        """`signature` is "NAME USAGE", and `options` are the optional fields of Command.

        `summary` defaults to the handler's docstring. The handler's module is the group.
        """

        def add_handler(handler: F) -> F:
            name, _, usage = signature.partition(" ")
            group = handler.__module__.rpartition(".")[2]
            text = summary or " ".join((handler.__doc__ or "").split())
            self._registered.append(Command(name, usage, text, group, handler, **options))
            return handler

        return add_handler

    def get_command(self, name: str) -> Command[S]:
        for command in self:
            if name.lower() in (command.name, *command.aliases):
                return command
        raise UnknownNameError("command", name, (command.name for command in self))

    def parse_line(self, line: str) -> tuple[Command[S], str]:
        """Return the command that `line` starts with, and its argument."""
        name, *rest = line.split(maxsplit=1) or [""]
        return self.get_command(name), "".join(rest).strip()

    @cached_property
    def _commands(self) -> list[Command[S]]:
        for group in GROUPS:
            importlib.import_module(f"{self._handler_package}.{group}")
        return sorted(self._registered, key=lambda command: GROUPS.index(command.group))
