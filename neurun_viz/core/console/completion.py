"""Tab completion for the console."""

import glob
import re
from itertools import islice
from pathlib import Path

from neurun_viz.core.console.session import COMMANDS, Session
from neurun_viz.core.support.errors import NeurunError

_MAX_COMPLETIONS = 200
_LAST_WORD = re.compile(r"`[^`]*$|[^\s(),=*+<>]*$")


def complete_line(session: Session, line: str) -> list[str]:
    """Return the completed lines that start with `line`."""
    if " " not in line.lstrip():
        return [command.name for command in COMMANDS if command.name.startswith(line.strip().lower())]
    try:
        command, argument = COMMANDS.parse_line(line)
    except NeurunError:
        return []
    if command.is_path and " " not in argument:
        return [line.removesuffix(argument) + path for path in _complete_path(argument)]
    if command.choices is None:
        return []
    word = _LAST_WORD.findall(line)[0]
    matches = (c for c in command.choices(session) if c.lower().startswith((word.lower(), f"`{word.lower()}")))
    return [line.removesuffix(word) + choice for choice in islice(matches, _MAX_COMPLETIONS)]


def _complete_path(prefix: str) -> list[str]:
    matches = glob.iglob(glob.escape(prefix) + "*")  # noqa: PTH207 - the completion must keep what was typed
    paths = filter(str.isprintable, islice(matches, _MAX_COMPLETIONS))
    return sorted(f"{path}/" if Path(path).is_dir() else path for path in paths)
