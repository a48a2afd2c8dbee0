"""A slice of any rank and size as rows and columns. Only the visible elements are read."""

import cmath
import math
from operator import contains
from typing import Any

import numpy as np
from rich.cells import cell_len, set_cell_size

from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.text import escape_unprintable
from neurun_viz.core.tensors.values import format_number, get_real_values, is_float, is_numeric, is_quantized
from neurun_viz.tui.content import InspectedValue
from neurun_viz.tui.styled_text import Span

# Widths of a real value, by what else is in the row. Any float fits in 7 columns, to one digit.
_SINGLE_COLUMN_WIDTH, _GRID_WIDTH, _QUANTIZED_GRID_WIDTH = 13, 8, 7
_TEXT_WIDTH = 31
_MAX_MEASURED_ELEMENTS = 50_000


def _compute_integer_width(inspected: InspectedValue) -> int:
    """Return the width of the dtype's limits, or of the actual range for a small tensor of a wide dtype."""
    dtype, value = inspected.tensor.operand.dtype, inspected.tensor.value
    if not dtype.is_integer:
        return len("False")
    is_measured = dtype.bits > 16 and 0 < value.size <= _MAX_MEASURED_ELEMENTS
    extremes = (value.min(), value.max(), max(value.shape, default=0)) if is_measured else dtype.value_range
    return max(len(str(number)) for number in extremes)


class SliceTable:
    """The slice's last axis maps to columns, unless it is the only one; the other axes map to rows."""

    def __init__(self, inspected: InspectedValue) -> None:
        self.inspected = inspected
        operand, value = inspected.tensor.operand, inspected.tensor.value
        self._ranges = [
            range(entry, entry + 1) if isinstance(entry, int) else range(size)[entry]
            for entry, size in zip(inspected.index, value.shape, strict=True)
        ]
        free_axes = [axis for axis, entry in enumerate(inspected.index) if isinstance(entry, slice)]
        self._column_axis = free_axes[-1] if len(free_axes) > 1 else None
        self._row_axes = [axis for axis in free_axes if axis != self._column_axis]
        self.column_count = 1 if self._column_axis is None else len(self._ranges[self._column_axis])
        self.row_count = math.prod(len(self._ranges[axis]) for axis in self._row_axes) if self.column_count else 0
        last_label = ",".join(str(value.shape[axis] - 1) for axis in self._row_axes)
        self.label_width = max(len(self._format_axis_names()), len(last_label)) + 1
        integer_width = _compute_integer_width(inspected)
        self._stored_width = integer_width + 1 if is_quantized(operand) else 0
        if self._stored_width or is_float(value):
            grid_width = _QUANTIZED_GRID_WIDTH if self._stored_width else _GRID_WIDTH
            width = _SINGLE_COLUMN_WIDTH if self._column_axis is None else grid_width
            self._real_width = 2 * width + 3 if value.dtype.kind == "c" else width
        else:
            self._real_width = integer_width if is_numeric(value) else _TEXT_WIDTH
        self.cell_width = self._stored_width + 1 + self._real_width

    def get_element(self, row: int, column: int) -> Dims:
        row_offsets = np.unravel_index(row, [len(self._ranges[axis]) for axis in self._row_axes])
        offsets = dict(zip((*self._row_axes, self._column_axis), (*map(int, row_offsets), column), strict=True))
        return tuple(entries[offsets.get(axis, 0)] for axis, entries in enumerate(self._ranges))

    def locate_element(self, element: Dims) -> tuple[int, int]:
        if not self.row_count or not all(map(contains, self._ranges, element, strict=True)):
            return 0, 0
        offsets = list(map(range.index, self._ranges, element, strict=True))
        row = 0
        for axis in self._row_axes:
            row = row * len(self._ranges[axis]) + offsets[axis]
        return row, 0 if self._column_axis is None else offsets[self._column_axis]

    def build_header(self, columns: range) -> list[Span]:
        if self._column_axis is not None:
            numbers = (str(self._ranges[self._column_axis][column]) for column in columns)
            titles = [n.rjust(self._stored_width or self.cell_width).ljust(self.cell_width) for n in numbers]
        else:
            titles = [f"{'int':>{self._stored_width}} real"] if self._stored_width else []
        return [Span(self._format_axis_names().ljust(self.label_width) + "".join(titles), "muted")]

    def build_row(self, row: int, columns: range, cursor: int | None) -> list[Span]:
        operand, value, labels = self.inspected.tensor.operand, self.inspected.tensor.value, self.inspected.labels
        elements = [self.get_element(row, column) for column in columns]
        label = ",".join(str(elements[0][axis]) for axis in self._row_axes)
        spans = [Span(f"{label:>{self.label_width - 1}} ", "muted")]
        index: Any = (*(np.array(axis) for axis in zip(*elements, strict=True)), ...)
        stored, real = np.atleast_1d(value[index], get_real_values(operand, value, index))
        for column, stored_element, number in zip(columns, stored, real, strict=True):
            text = self._format_to_fit(number)
            style = ""
            if is_numeric(value):
                style = "error" if not cmath.isfinite(number) else "muted" if number == 0 else ""
            padding = " " * (self._real_width - cell_len(text))
            if self._stored_width:
                stored_text = format_number(stored_element).rjust(self._stored_width)
                spans.append(Span(stored_text, "selected" if column == cursor else "link"))
            padded = f" {text}{padding}" if self._stored_width else f" {padding}{text}"
            spans.append(Span(padded, "selected" if column == cursor else style))
        is_vector = self._column_axis is None and bool(self._row_axes)
        if is_vector and len(labels) == value.shape[self._row_axes[0]] == value.size:
            spans.append(Span(f"  {escape_unprintable(labels[elements[0][self._row_axes[0]]])}", "muted"))
        return spans

    def _format_to_fit(self, element: Any) -> str:
        """Reduce a number's precision until it fits; only strings are truncated."""
        for digits in range(7 if self._column_axis is None else 4, 0, -1):
            if cell_len(text := format_number(element, digits)) <= self._real_width:
                return text
        return set_cell_size(text, self._real_width - 1) + "…"

    def _format_axis_names(self) -> str:
        axes = self.inspected.tensor.axes
        if not axes:
            return ""
        column_label = "" if self._column_axis is None else f"╲{axes[self._column_axis]}"
        return ",".join(axes[axis] for axis in self._row_axes) + column_label
