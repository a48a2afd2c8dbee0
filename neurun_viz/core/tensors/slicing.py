"""Parses and formats indices: numpy syntax, or named axes as in C=3, H=0:4."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import NeurunError, UnknownNameError

Index = tuple[int | slice, ...]

_SLICE = re.compile(r"(-?\d+)?\s*:\s*(-?\d+)?\s*(?::\s*(-?\d+)?)?")


@dataclass(frozen=True)
class SelectedSlice:
    """An index, with the name and shape of the value that it was selected for."""

    index: Index
    value_name: str
    value_shape: Dims

    def applies_to(self, name: str, shape: Dims) -> bool:
        """True for any value of the same shape, and for the same value while `index` is in bounds."""
        return shape == self.value_shape or (name == self.value_name and is_in_bounds(self.index, shape))


def is_in_bounds(index: Index, shape: Dims) -> bool:
    """Return whether `index` has one entry per axis and selects at least one element."""
    return len(index) == len(shape) and all(
        bool(range(size)[entry]) if isinstance(entry, slice) else entry < size
        for entry, size in zip(index, shape, strict=True)
    )


def parse_index(text: str, dims: Dims, axes: str = "") -> Index:
    """Return one entry per axis. Integers are checked against `dims` and made non-negative."""
    parts = [part.strip() for part in text.strip().removeprefix("[").removesuffix("]").split(",")]
    by_position = [part for part in parts if part and "=" not in part]
    if "..." in by_position:
        ellipsis_position = by_position.index("...")
        by_position[ellipsis_position : ellipsis_position + 1] = [":"] * (len(dims) - len(by_position) + 1)
    if len(by_position) > len(dims):
        raise NeurunError(f"too many indices: expected at most {len(dims)}, got {len(by_position)}")
    entries = dict(enumerate(by_position))
    for name, separator, entry in (part.partition("=") for part in parts):
        if separator:
            entries[_parse_axis(name.strip(), len(dims), axes)] = entry.strip()
    return tuple(
        _parse_entry(entries.get(axis, ":"), size, axes[axis] if axes else str(axis)) for axis, size in enumerate(dims)
    )


def parse_element(text: str, dims: Dims, axes: str = "") -> Dims:
    """Return the coordinates of one element. Axes of size 1 may be omitted."""
    index = parse_index(text, dims, axes)
    if any(isinstance(entry, slice) and size != 1 for entry, size in zip(index, dims, strict=True)):
        raise NeurunError(f"expected one element (an integer for each of {len(dims)} axes), got {text!r}")
    return tuple(0 if isinstance(entry, slice) else entry for entry in index)


def find_first_true(mask: Array) -> Dims:
    return tuple(map(int, np.unravel_index(np.argmax(mask), np.shape(mask))))


def format_index(index: Any, axes: str = "") -> str:
    """[0,:,:,3], or with axis names [N=0,C=3]."""
    entries = [_format_entry(entry) for entry in (index if isinstance(index, tuple) else (index,))]
    if axes and len(axes) == len(entries):
        entries = [f"{axis}={entry}" for axis, entry in zip(axes, entries, strict=True) if entry != ":"] or [":"]
    return f"[{','.join(entries)}]"


def _format_entry(entry: Any) -> str:
    if isinstance(entry, slice):
        ends = ["" if end is None else str(end) for end in (entry.start, entry.stop, entry.step)]
        return ":".join(ends).removesuffix(":")
    return "..." if entry is ... else str(entry) if getattr(entry, "ndim", 0) == 0 else "<array>"


def _parse_axis(name: str, rank: int, axes: str) -> int:
    axis_map = {str(axis): axis for axis in range(rank)} | {letter: axis for axis, letter in enumerate(axes)}
    if name.upper() not in axis_map:
        raise UnknownNameError("axis", name, axes or axis_map)
    return axis_map[name.upper()]


def _parse_entry(text: str, size: int, axis: str) -> int | slice:
    if match := _SLICE.fullmatch(text):
        start, stop, stride = (None if part is None else int(part) for part in match.groups())
        if stride == 0:
            raise NeurunError(f"slice {text}: step cannot be zero")
        return slice(start, stop, stride)
    if not re.fullmatch(r"-?\d+", text):
        raise NeurunError(f"axis {axis}: expected an integer or a slice such as 2:8, got {text!r}")
    if not -size <= int(text) < size:
        raise NeurunError(f"index {text} is out of bounds for axis {axis} with size {size}")
    return int(text) % size
