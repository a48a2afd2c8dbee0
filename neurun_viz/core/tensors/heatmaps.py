"""Heatmaps, contact sheets and sparklines of a tensor."""

import math
from dataclasses import dataclass

import numpy as np

from neurun_viz.core.ir import Domain, Operand
from neurun_viz.core.kernels.precision import upcast_to_native
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.tensors.slicing import Index
from neurun_viz.core.tensors.statistics import require_channel_axis
from neurun_viz.core.tensors.values import format_number, get_real_values, is_numeric

_BARS = " ▁▂▃▄▅▆▇█"
SHADES = "·░▒▓█"


@dataclass(frozen=True)
class Heatmap:
    cells: Array
    """Real values, two-dimensional. A cell that covers several elements has their mean."""
    low: float
    high: float
    """`low` and `high` are the finite minimum and maximum, which define the color scale."""


def get_default_plane(operand: Operand, dims: Dims) -> Index:
    """Return H and W of a feature map, O and I of a filter, or else the last two axes longer than 1."""
    shape = operand.shape.with_dims(dims)
    long_axes = [axis for axis, size in enumerate(dims) if size != 1]
    plane_axis_names = "OI" if shape.domain is Domain.FILTER else "HW"
    named_axes = [axis for axis in long_axes if shape.axes and shape.axes[axis] in plane_axis_names]
    free_axes = named_axes if len(named_axes) == 2 else long_axes[-2:] or [len(dims) - 1]
    return tuple(slice(None) if axis in free_axes or not size else 0 for axis, size in enumerate(dims))


def build_heatmap(operand: Operand, stored: Array, index: Index, rows: int, columns: int) -> Heatmap:
    """Downsample the slice at `index` to at most `rows` × `columns`. Leading axes are stacked as rows."""
    plane = _read_real_slice(operand, stored, index)
    plane = plane.reshape(-1, plane.shape[-1]) if plane.ndim else plane.reshape(1, 1)
    return Heatmap(_downsample(plane, rows, columns), *_compute_finite_range(plane))


def build_contact_sheet(operand: Operand, stored: Array, index: Index, rows: int, columns: int) -> list[Heatmap]:
    """Return one heatmap per channel, all on one color scale. `index` fixes the other axes."""
    axis = require_channel_axis(operand, stored.ndim)
    if stored.size == stored.shape[axis]:
        raise NeurunError("each channel has only one element", hint="Use heatmap to show them all.")
    slices = [slice(entry, entry + 1) if isinstance(entry, int) else entry for entry in index]
    slices[axis] = slice(None)
    if operand.shape.domain in (Domain.FILTER, Domain.DEPTHWISE_FILTER) and len(operand.shape.axes) == stored.ndim:
        slices = [
            slice(0, 1) if name == "I" and name_axis != axis else slice(None)
            for name_axis, name in enumerate(operand.shape.axes)
        ]
    channels = np.moveaxis(_read_real_slice(operand, stored, tuple(slices)), axis, 0)
    width = next((size for size in reversed(channels.shape[1:]) if size != 1), 1)
    tiles = _downsample(channels.reshape(len(channels), -1, width), rows, columns)
    low, high = _compute_finite_range(channels)
    return [Heatmap(tile, low, high) for tile in tiles]


def format_shades(image: Heatmap) -> list[str]:
    """Render each cell as two shade characters; ! marks NaN and Inf."""
    span = image.high - image.low or 1.0
    shade_indices = np.nan_to_num((image.cells - image.low) / span * len(SHADES), posinf=0, neginf=0)
    characters = np.array([*SHADES])[shade_indices.astype(int).clip(0, len(SHADES) - 1)]
    return ["".join(mark * 2 for mark in row) for row in np.where(np.isfinite(image.cells), characters, "!")]


def format_shade_legend(image: Heatmap, digits: int) -> str:
    low, high = format_number(image.low, digits), format_number(image.high, digits)
    return f"{SHADES[0]} {low} to {SHADES[-1]} {high}"


def format_sparkline(heights: Array) -> str:
    """Return one bar character per height. Every nonzero height is visible."""
    top = float(heights.max(initial=0)) or 1.0
    return "".join(_BARS[math.ceil(height / top * (len(_BARS) - 1))] for height in heights.tolist())


def _read_real_slice(operand: Operand, stored: Array, index: Index) -> Array:
    if not is_numeric(stored):
        raise NeurunError(f"cannot draw a heatmap of non-numeric dtype {operand.dtype}")
    real = upcast_to_native(np.asarray(get_real_values(operand, stored, index)))
    if not real.size:
        raise NeurunError("cannot draw a heatmap of an empty slice")
    if real.dtype.kind == "c":
        return np.abs(real)
    return real if real.dtype.kind == "f" else real.astype(np.float64)


def _compute_finite_range(values: Array) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    if math.isfinite(low) and math.isfinite(high):
        return low, high
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def _downsample(planes: Array, rows: int, columns: int) -> Array:
    """Each cell is the mean of the elements that it covers, so a NaN or Inf among them propagates."""
    for axis, max_size in ((-1, columns), (-2, rows)):
        size = planes.shape[axis]
        if size > max_size:
            edges = np.arange(max_size + 1) * size // max_size
            with np.errstate(invalid="ignore", over="ignore"):
                sums = np.add.reduceat(planes, edges[:-1], axis, np.float64)
            planes = sums / np.diff(edges).reshape(-1, *[1] * (-1 - axis))
    return planes.astype(np.float64)
