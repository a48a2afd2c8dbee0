"""ONNX Resize. Coordinates are float32, as in ONNX Runtime, because their rounding selects the pixels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neurun_viz.core.kernels.fixed_point import round_half_away
from neurun_viz.core.kernels.interpolation import (
    LINEAR,
    Filter,
    Taps,
    cast_to_indices,
    find_neighbors,
    interpolate_axis,
)
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import UnsupportedError

CROP = "tf_crop_and_resize"

_TIE_TOLERANCE = 1e-6
"""A fractional part within this tolerance of 0.5 is a tie."""
_NEAREST_MODES: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.floor(x) + (x - np.floor(x) - 0.5 > _TIE_TOLERANCE),
    "round_prefer_ceil": lambda x: np.floor(x) + (x - np.floor(x) - 0.5 >= -_TIE_TOLERANCE),
}
_FILTER_BITS = 22
_BILINEAR_BITS = 10


class ResizeAxis(NamedTuple):
    """The resize parameters of one axis. `start` and `end` are the normalized ROI bounds."""

    axis: int
    input_size: int
    output_size: int
    scale: float
    start: float = 0.0
    end: float = 1.0

    def compute_coordinates(self, transformation: str) -> Array:
        """Return the input coordinate of each output index."""
        indices, scale = np.arange(self.output_size, dtype=np.float32), np.float32(self.scale)
        input_span, output_span = np.float32(self.input_size - 1), np.float32(max(self.output_size - 1, 1))
        start, end = np.float32(self.start), np.float32(self.end)
        match transformation:
            case "pytorch_half_pixel" if self.output_size == 1:
                return indices
            case "half_pixel" | "pytorch_half_pixel":
                return (indices + 0.5) / scale - 0.5
            case "half_pixel_symmetric":
                offset = np.float32(self.input_size / 2) * (1 - self.output_size / (scale * self.input_size))
                return (offset + (indices.astype(np.float64) + 0.5) / scale - 0.5).astype(np.float32)
            case "tf_half_pixel_for_nn":
                return (indices + 0.5) / scale
            case "asymmetric":
                return indices / scale
            case "align_corners":
                return indices * input_span / output_span
            case "tf_crop_and_resize" if self.output_size == 1:
                return indices + 0.5 * (start + end) * input_span
            case "tf_crop_and_resize":
                return start * input_span + indices * (end - start) * input_span / output_span
        raise UnsupportedError(f"unsupported coordinate_transformation_mode {transformation!r}")


def resize_nearest(x: Array, resize_axes: Sequence[ResizeAxis], transformation: str, nearest_mode: str | None) -> Array:
    """If `nearest_mode` is None (before opset 11), use floor to upsample and ceil to downsample."""
    if nearest_mode is not None and nearest_mode not in _NEAREST_MODES:
        raise UnsupportedError(f"unsupported nearest_mode {nearest_mode!r}")
    for resize_axis in _sort_by_cost(resize_axes):
        round_coordinates = _NEAREST_MODES[nearest_mode or ("ceil" if resize_axis.scale < 1 else "floor")]
        indices = cast_to_indices(round_coordinates(resize_axis.compute_coordinates(transformation)))
        x = x.take(indices, resize_axis.axis, mode="clip")
    return x


@dataclass(frozen=True)
class Interpolator:
    filter: Filter
    transformation: str
    antialias: bool = False
    exclude_outside: bool = False

    def resize(self, x: Array, resize_axes: Sequence[ResizeAxis]) -> Array:
        if self.antialias and self.transformation != CROP:
            resize_axes = [axis for axis in resize_axes if axis.output_size != axis.input_size]
        if x.dtype.kind in "iu":
            return self._resize_integers(x, resize_axes)
        for resize_axis in _sort_by_cost(resize_axes):
            x = interpolate_axis(x, self._compute_taps(resize_axis), resize_axis.axis)
        return x

    def _compute_taps(self, resize_axis: ResizeAxis) -> Taps:
        coordinates = resize_axis.compute_coordinates(self.transformation)
        if self.antialias:
            return self._compute_antialiased_taps(coordinates, resize_axis)
        indices, weights = self.filter.compute_taps(coordinates)
        clamped = indices.clip(0, resize_axis.input_size - 1)
        if self.exclude_outside:
            weights *= clamped == indices
            weights *= _compute_inverse_sum(weights)
        return Taps(clamped, weights)

    def _compute_antialiased_taps(self, coordinates: Array, resize_axis: ResizeAxis) -> Taps:
        """Downsampling widens the filter. 8-bit results depend on the order of the float32 operations."""
        filter_scale = max(1 / np.float32(resize_axis.scale), np.float32(1))
        centers, support = coordinates + 0.5, self.filter.radius * filter_scale
        indices = find_neighbors(coordinates, math.ceil(support))
        distances = (indices.astype(np.float32) - centers + 0.5) * (1 / filter_scale)
        weights = self.filter.weight_function(np.abs(distances))
        clamped = indices.clip(0, resize_axis.input_size - 1)
        weights *= (indices + 0.5 > centers - support) & (indices + 0.5 <= centers + support)
        if self.exclude_outside:
            weights *= clamped == indices
        # Weights of out-of-range indices are added to the edge element.
        merged, destinations = np.zeros_like(weights), (clamped - clamped[0], np.arange(len(coordinates)))
        for part in (clamped == indices, clamped != indices):
            np.add.at(merged, destinations, weights * part)
        sources = np.minimum(clamped[0] + np.arange(len(weights))[:, None], clamped[-1])
        return Taps(sources, merged * _compute_inverse_sum(weights))

    def _resize_integers(self, x: Array, resize_axes: Sequence[ResizeAxis]) -> Array:
        """ONNX does not specify the rounding, so this follows ONNX Runtime where it has a kernel."""
        limits = np.iinfo(x.dtype)
        if self.antialias:
            for resize_axis in reversed(resize_axes):
                rounded = _interpolate_integers(x, self._compute_taps(resize_axis), resize_axis.axis)
                x = rounded.clip(limits.min, limits.max).astype(x.dtype)
            return x
        axes = {resize_axis.axis for resize_axis in resize_axes}
        if self.filter is LINEAR and x.ndim >= 2:
            if axes <= {x.ndim - 2, x.ndim - 1}:
                return self._resize_bilinear_truncated(x, resize_axes, x.ndim - 2, fixed_point=False)
            if axes <= {1, 2} and x.ndim == 4:
                return self._resize_bilinear_truncated(x, resize_axes, 1, fixed_point=x.itemsize == 1)
        real = self.resize(x.astype(np.float64), resize_axes)
        return np.rint(real).clip(limits.min, limits.max).astype(x.dtype)

    def _resize_bilinear_truncated(
        self, x: Array, resize_axes: Sequence[ResizeAxis], axis: int, fixed_point: bool
    ) -> Array:
        """Resize `axis` and the next axis together, truncating toward zero."""
        coordinates = {index: np.arange(x.shape[index], dtype=np.float32) for index in (axis, axis + 1)}
        for resize_axis in resize_axes:
            coordinates[resize_axis.axis] = resize_axis.compute_coordinates(self.transformation)
        row_taps, column_taps = (_compute_bilinear_taps(coordinates[i], x.shape[i], fixed_point) for i in coordinates)
        total = np.zeros((), np.float32)
        for rows, row_weights in zip(*row_taps, strict=True):
            for columns, column_weights in zip(*column_taps, strict=True):
                weights = np.outer(row_weights, column_weights)
                pixels = x.take(rows, axis).take(columns, axis + 1).astype(weights.dtype)
                total = total + pixels * weights.reshape(weights.shape + (1,) * (x.ndim - axis - 2))
        return total.astype(x.dtype)


def _interpolate_integers(x: Array, taps: Taps, axis: int) -> Array:
    if x.itemsize > 1:
        return round_half_away(interpolate_axis(x.astype(np.float64), taps, axis))
    fixed = Taps(taps.indices, round_half_away(taps.weights * (1 << _FILTER_BITS)))
    return (interpolate_axis(x.astype(np.int32), fixed, axis) + (1 << _FILTER_BITS - 1)) >> _FILTER_BITS


def _compute_inverse_sum(weights: Array) -> Array:
    total = weights.cumsum(0)[-1]
    return 1 / np.where(total == 0, 1, total)


def _compute_bilinear_taps(coordinates: Array, size: int, fixed_point: bool) -> Taps:
    clamped = coordinates.clip(0, size - 1)
    if fixed_point:
        clamped = np.floor(clamped.astype(np.float64) * (1 << _BILINEAR_BITS)) / (1 << _BILINEAR_BITS)
    pair = np.minimum(find_neighbors(clamped, 1), size - 1)
    return Taps(pair, np.where(pair[0] == pair[1], 0.5, np.abs(clamped - pair[::-1].astype(clamped.dtype))))


def extrapolate(resized: Array, resize_axes: Sequence[ResizeAxis], value: float) -> Array:
    """Write `value` wherever the ROI is outside the input."""
    for resize_axis in resize_axes:
        shape = (-1,) + (1,) * (resized.ndim - resize_axis.axis - 1)
        coordinates = resize_axis.compute_coordinates(CROP).reshape(shape)
        outside = (coordinates < 0) | (coordinates > resize_axis.input_size - 1)
        resized = np.where(outside, np.array(value).astype(resized.dtype), resized)
    return resized


def _sort_by_cost(resize_axes: Sequence[ResizeAxis]) -> list[ResizeAxis]:
    """Downsample first to bound intermediate sizes, then upsample the slow last axis before the others."""
    return sorted(resize_axes, key=lambda s: (0, s.axis) if s.output_size < s.input_size else (1, -s.axis))
