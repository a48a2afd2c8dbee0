"""Parsers and completion choices for the arguments that several commands share."""

import io
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from neurun_viz.core.console.session import Session
from neurun_viz.core.debug.expressions import Expression, is_reserved
from neurun_viz.core.replay.names import is_operand_label
from neurun_viz.core.replay.timeline import NamedValue
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.tensors.values import make_placeholder_operand


def parse_count(text: str, default: int = 1) -> int:
    if text and not (text.isascii() and text.isdigit()):
        raise NeurunError(f"expected a non-negative integer, got {text!r}")
    return int(text) if text else default


def get_next_cyclic[T](items: Sequence[T], current: T, offset: int = 1) -> T:
    """Return the item `offset` positions after `current`, wrapping around; the first if it is absent."""
    return items[(items.index(current) + offset) % len(items)] if current in items else items[0]


def split_path(text: str) -> tuple[Path, str]:
    """Return the leading path in `text`, which is quoted if it has spaces, and the remaining text."""
    rest = io.StringIO(text)
    lexer = shlex.shlex(rest, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        word = lexer.get_token()
    except ValueError as error:
        raise NeurunError(f"cannot parse path {text!r}: {error}") from error
    return Path(word or "").expanduser(), rest.read().strip()


def parse_path(text: str) -> Path:
    """Parse all of `text` as one path, so that spaces need no quotes."""
    return split_path(text)[0] if text.startswith(("'", '"')) else Path(text).expanduser()


def parse_expression(session: Session, text: str) -> Expression:
    """Parse `text`. A single key, with or without an index, needs no backticks."""
    name, bracket, index = (text, "", "") if _is_name(session, text) else text.partition("[")
    if "`" not in name and _is_name(session, name):
        return Expression(_quote_name(name) + bracket + index, session.names if bracket else None)
    return Expression(text, session.names)


def resolve_value(session: Session, text: str) -> tuple[NamedValue, Any]:
    """Return the value that `text` names and the index into it. Empty `text` means the selected value."""
    if not text:
        return session.get_selected_value(), ...
    if _is_name(session, text):
        return session.timeline.get_named_value(text), ...
    parsed, cursor = parse_expression(session, text), session.selection.operation
    target = parsed.resolve_target(session.timeline, cursor)
    # An item of a sequence is a separate array, so it is evaluated instead of indexed.
    if target is not None and (target[1] is ... or not target[0].value.dtype.hasobject):
        tensor, index = target
        try:
            tensor.value[index]
        except (IndexError, TypeError, ValueError) as error:
            raise NeurunError(f"{text}: {error}") from error
        return target
    value = evaluate_array(session, parsed)
    return NamedValue(text, make_placeholder_operand(text, value), value), ...


def evaluate_array(session: Session, parsed: Expression) -> Array:
    result = parsed.evaluate(session.timeline, session.selection.operation)
    if callable(result) and not isinstance(result, type):
        raise NeurunError(f"{parsed.text} is a function", hint="Call it with ().")
    try:
        value = np.asarray(result)
    except ValueError as error:
        raise NeurunError(f"{parsed.text} is not an array: {error}") from error
    # An object that is not an array, such as a dtype, is converted to a string.
    return value if isinstance(result, np.ndarray) or not value.dtype.hasobject else np.asarray(str(result))


def list_operands(session: Session) -> Iterator[str]:
    yield from ("out", "in0", "real(")
    for key in (*session.names.keys, *session.timeline.list_variable_names()):
        if key.isprintable() and "`" not in key:
            yield key if is_operand_label(key) else _quote_name(key)


def _is_name(session: Session, text: str) -> bool:
    return text in session.names.keys or session.timeline.is_resource(text)


def _quote_name(name: str) -> str:
    return name if name.isidentifier() and not is_reserved(name) else f"`{name}`"


def list_operations(session: Session) -> list[str]:
    """Exclude names that could call a function if completed into a breakpoint condition."""
    names = (*session.names.operation_types, *session.names.keys)
    return [name for name in names if name.isprintable() and not re.search(r"[()`\s]", name)]
