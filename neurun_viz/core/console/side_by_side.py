"""The difference display: a value beside the reference's value."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neurun_viz.core.compare.base.metrics import measure_error
from neurun_viz.core.compare.base.tensor import ComparedTensor
from neurun_viz.core.compare.results import format_decibels
from neurun_viz.core.console.displays import format_slice_title, get_displayed_index
from neurun_viz.core.console.session import Session
from neurun_viz.core.replay.timeline import NamedValue
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.text import format_table
from neurun_viz.core.tensors.heatmaps import Heatmap, build_heatmap, format_shade_legend, format_shades
from neurun_viz.core.tensors.slicing import Index, format_index
from neurun_viz.core.tensors.values import format_number, is_numeric

TITLES = ("model", "reference", "difference")


@dataclass(frozen=True)
class SideBySide:
    actual: NamedValue
    expected: NamedValue

    def __post_init__(self) -> None:
        if not (is_numeric(self.actual.value) and self.actual.value.size):
            raise NeurunError(f"{self.actual.name} contains no numeric data")

    @cached_property
    def tensors(self) -> tuple[ComparedTensor, ComparedTensor, ComparedTensor]:
        """In the order of TITLES."""
        a, b = (ComparedTensor(side.operand, side.value) for side in (self.actual, self.expected))
        with np.errstate(all="ignore"):
            result_dtype = np.result_type(a.real, b.real, np.float32)
            is_same = (a.real == b.real) | ((a.real != a.real) & (b.real != b.real))
            difference = np.where(is_same, 0, a.real.astype(result_dtype) - b.real)
            return a, b, ComparedTensor.from_real_values(a.operand, difference)

    def find_worst_element(self) -> Dims:
        magnitudes = _compute_magnitudes(self.tensors[2].stored)
        return tuple(map(int, np.unravel_index(np.argmax(magnitudes), magnitudes.shape)))

    def format_summary(self) -> str:
        error = measure_error(*self.tensors[:2])
        if error.is_zero:
            return "equal to the reference"
        if error.nonfinite_count:
            return f"{error.nonfinite_count:,} NaN or Inf on one side only"
        largest = format_number(error.max_error, 3)
        return f"SQNR {format_decibels(error.relative_error)}, max {largest}, cos {error.cosine:.4f}"

    def build_heatmaps(self, index: Index, rows: int, columns: int) -> list[Heatmap]:
        """Return heatmaps in the order of TITLES. The first two share one color scale."""
        a, b, difference = (build_heatmap(t.operand, t.stored, index, rows, columns) for t in self.tensors)
        low, high = min(a.low, b.low), max(a.high, b.high)
        return [replace(a, low=low, high=high), replace(b, low=low, high=high), difference]

    def format_differences(self, index: Index, row_count: int) -> list[str]:
        """Tabulate the `row_count` elements of the slice that have the largest absolute difference."""
        dims = self.actual.value.shape
        slices = tuple(slice(entry, entry + 1) if isinstance(entry, int) else entry for entry in index)
        magnitudes = _compute_magnitudes(self.tensors[2].stored[slices])
        flat = -magnitudes.ravel()
        top = np.sort(np.argpartition(flat, row_count)[:row_count]) if flat.size > row_count else np.arange(flat.size)
        rows = [["", "model", "ref", "diff"]]
        for flat_index in top[np.argsort(flat[top], kind="stable")]:
            slice_coordinates = np.unravel_index(flat_index, magnitudes.shape) if dims else ()
            element = tuple(
                range(size)[part][offset] for size, part, offset in zip(dims, slices, slice_coordinates, strict=True)
            )
            rows.append([format_index(element), *(format_number(t.real[element], 4) for t in self.tensors)])
        return format_table(rows, right_aligned={1, 2, 3})


def format_side_by_side(session: Session) -> list[str]:
    tensor = session.get_selected_value()
    comparison = SideBySide(tensor, session.require_comparison().get_reference_value(tensor))
    index = get_displayed_index(session.selection, tensor)
    images = comparison.build_heatmaps(index, 12, 12)
    width = max(len(TITLES[2]), 2 * images[0].cells.shape[1])
    columns = [[title, *format_shades(image)] for title, image in zip(TITLES, images, strict=True)]
    scales = [format_shade_legend(image, 3) for image in images[1:]]
    return [
        f"{format_slice_title(tensor, index)}; {comparison.format_summary()}",
        *("  ".join(part.ljust(width) for part in parts).rstrip() for parts in zip(*columns, strict=True)),
        f"values {scales[0]}; difference {scales[1]}",
        *comparison.format_differences(index, 8),
    ]


def _compute_magnitudes(difference: Array) -> Array:
    return np.nan_to_num(np.abs(difference), nan=np.inf, posinf=np.inf)
