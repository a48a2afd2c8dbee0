"""Bracketed array literals: JSON, C initializers, and printed Python, numpy and torch arrays."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

from neurun_viz.core.inputs.text_numbers import TRUNCATED_ARRAY_HINT, Locator, format_location
from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.errors import InputError

# Not the brackets of a C declarator (x[2]) or of a column name (time [s]).
_ARRAY_START = re.compile(
    r"(?:(?:^|(?<=[=(:]))[ \t]*(?=\[)|(?=\{))"
    r"""(?=[\s\[{(]{1,999}(?:"?[+-]?\.?[0-9]|-?(?:nan|inf|true|false|null|none)|[\w.]+\())""",
    re.IGNORECASE | re.MULTILINE,
)
_TUPLE_START = re.compile(r"\s*\([\s(]*[+-]?\.?[0-9][^()]*,")
_CALL = re.compile(r"[A-Za-z][\w.]{0,40}\(|, *[a-z_]+=[^,)\n]+|[()]")
_BRACKET = re.compile(r"[\[\]{}]")
_UNBRACKETED_NUMBER = re.compile(r"(?:^|(?<=[\]}]))[ \t,;]*[+-]?\.?[0-9].*", re.MULTILINE)


@dataclass(frozen=True)
class ArrayLiteral:
    cells: list[str]
    dims: Dims
    locate: Locator


def parse_literal(text: str, path: Path) -> ArrayLiteral | None:
    """Return the only bracketed array in `text`, or None if there is none."""
    if _TUPLE_START.match(text) or ("[(" in text and not re.search(r"\w\(", text)):
        text = text.replace("(", "[").replace(")", "]")
    spans = _find_arrays(text, path) if "[" in text or "{" in text else []
    if not spans:
        return None
    # Consecutive arrays, as a loop prints them, are the rows of one array.
    gaps = (text[end:start] for (_, end), (start, _) in pairwise(spans))
    if any(_CALL.sub("", gap).strip(" \t\n,") for gap in gaps):
        raise InputError(f"{path}: expected 1 array, got {len(spans)}", hint="Remove the others.")
    start, end = spans[0][0], spans[-1][1]
    locate_offset = partial(format_location, path, text)
    if outside := _UNBRACKETED_NUMBER.search(text, 0, start) or _UNBRACKETED_NUMBER.search(text, end):
        raise InputError(f"{locate_offset(outside.start())}: {outside[0].strip()[:40]!r} is outside the brackets")

    cells: list[str] = []
    first_row: tuple[int, int] | None = None
    # For each open bracket, the number of lists inside it so far; and for each depth, the first such count.
    child_counts, sizes = [0], Counter[int]()
    offset = start
    for bracket in _BRACKET.finditer(text, start, end):
        content, offset = text[offset : bracket.start()], bracket.end()
        content = _CALL.sub("", content) if "(" in content or ")" in content else content
        is_row = bracket[0] in "]}" and not child_counts[-1]
        if not is_row and (value := content.strip(" \t\n,")):
            hint = TRUNCATED_ARRAY_HINT if "..." in value else None
            raise InputError(f"{locate_offset(offset)}: expected a bracket, got {value[:40]!r}", hint=hint)
        if bracket[0] in "[{":
            child_counts[-1] += 1
            child_counts.append(0)
            continue
        size, depth = child_counts.pop(), len(child_counts)
        if is_row:
            row = _split_row(content)
            cells += row
            size, first_row = len(row), first_row or (depth, len(row))
        if size != sizes.setdefault(depth, size) or (is_row and first_row != (depth, size)):
            raise InputError(
                f"{locate_offset(offset)}: a list has length {size:,}, unlike the earlier lists",
                hint="Give all rows the same length and nesting depth.",
            )

    def locate(index: int) -> str:
        return f"{locate_offset(max(text.find(cells[index].strip(), start), start))}, element {index + 1:,}"

    leading_dims = (len(spans),) if len(spans) > 1 else ()
    return ArrayLiteral(cells, (*leading_dims, *(sizes[depth] for depth in sorted(sizes))), locate)


def _find_arrays(text: str, path: Path) -> list[tuple[int, int]]:
    """Return the start and end offsets of the outermost arrays."""
    spans: list[tuple[int, int]] = []
    match = _ARRAY_START.search(text)
    while match:
        depth = 0
        for bracket in _BRACKET.finditer(text, match.end()):
            depth += 1 if bracket[0] in "[{" else -1
            if not depth:
                break
        else:
            raise InputError(f"{format_location(path, text, match.end())}: a bracket is not closed")
        spans.append((match.end(), end := bracket.end()))
        # Another row may follow on the same line, as in [1, 2], [3, 4].
        match = re.compile(r"[\s,]*(?=[\[{])").match(text, end) or _ARRAY_START.search(text, end)
    return spans


def _split_row(content: str) -> list[str]:
    content = content.strip().removesuffix(",").replace('"', "")
    return content.split(",") if "," in content else content.replace(";", " ").split()
