"""Converts the cells of a text file to numbers."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import InputError

DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+(?:e[+-]?[0-9]+)?", re.IGNORECASE)
MISSING_VALUE = re.compile(r"|n/?a|<na>|null|none|[?.-]|--|#n/a|#[a-z/0]+[!?]|#{2,}", re.IGNORECASE)
TRUNCATED_ARRAY_HINT = "The printed array is truncated; save all its elements."

_INTEGER = re.compile(r"([+-]?(?:0x[0-9a-f]+|[0-9]+))u?l{0,2}", re.IGNORECASE)
_FLOAT = re.compile(r"([+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity|nan))f?", re.IGNORECASE)
_THOUSANDS_COMMA = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
_BOOLEANS = {"true": 1, "false": 0}
_MAX_CELL_LENGTH = 400

type Locator = Callable[[int], str]
"""Describes the position in the file of the cell with this index."""


def format_location(path: Path, text: str, offset: int) -> str:
    return f"{path}, line {text.count('\n', 0, offset) + 1}"


def parse_number(cell: str) -> int | float | None:
    """Parse a decimal, hexadecimal, boolean or C literal. Returns None for anything else."""
    cell = cell.strip()
    if len(cell) > _MAX_CELL_LENGTH:
        return None
    if match := _INTEGER.fullmatch(cell):
        return int(match[1], 16 if "x" in cell.lower() else 10)
    if match := _FLOAT.fullmatch(cell):
        return float(match[1])
    return float(cell.replace(",", ".")) if DECIMAL_COMMA.fullmatch(cell) else _BOOLEANS.get(cell.lower())


def parse_cells(cells: Sequence[str], locate: Locator) -> tuple[Array, list[str]]:
    """Return a flat array, of integers if every cell is written as one, and notes."""
    text = "".join(cells)
    # numpy, like Python, would read the identifier 1_2 as 12.
    if "_" not in text:
        with suppress(ValueError, OverflowError):
            return np.array(cells, np.float64 if re.search("[.eEnN]", text) else np.int64), []
    numbers = [parse_number(cell) for cell in cells]
    if None in numbers:
        index = numbers.index(None)
        raise _make_cell_error(cells[index].strip(), locate(index))
    comma_indices = [index for index, cell in enumerate(cells) if "," in cell]
    may_be_thousands = all(_THOUSANDS_COMMA.fullmatch(cells[index].strip()) for index in comma_indices)
    if comma_indices and ("." in text or may_be_thousands):
        index = comma_indices[0]
        raise InputError(
            f"{locate(index)}: the comma in {cells[index]!r} may mark decimals or thousands",
            hint="Write decimals with a point, and no thousands separators.",
        )
    is_integer = all(isinstance(number, int) for number in numbers)
    integer_type = np.uint64 if max(number or 0 for number in numbers) >= 2**63 else np.int64
    try:
        array = np.array(numbers, integer_type if is_integer else np.float64)
    except OverflowError as error:
        index = max(range(len(numbers)), key=lambda index: abs(numbers[index] or 0))
        raise InputError(f"{locate(index)}: {cells[index][:40]} needs more than 64 bits") from error
    return array, ["commas read as decimal points"] if comma_indices else []


def _make_cell_error(cell: str, location: str) -> InputError:
    if MISSING_VALUE.fullmatch(cell):
        return InputError(
            f"{location}: a value is missing" + (f" ({cell!r})" if cell else ""),
            hint="Fill in the cell, or write nan to pass NaN to the model.",
        )
    hint = TRUNCATED_ARRAY_HINT if "..." in cell else None
    return InputError(f"{location}: {cell[:40]!r} is not a number", hint=hint)
