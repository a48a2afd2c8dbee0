"""LiteRT's NHWC resize kernels, with the rounding of its reference implementation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from neurun_viz.core.kernels.fixed_point import round_half_away
from neurun_viz.core.kernels.interpolation import Taps, interpolate_axis
from neurun_viz.core.support.arrays import Array

_FIXED_POINT_ONE = 1 << 10
"""int8 and int16 images are sampled at coordinates with 10 fractional bits."""
_BLOCK_ELEMENTS = 1 << 16
_MAX_BLOCK_ROWS = 32
_FLOAT32_BITS = 24


class AxisSampler(NamedTuple):
    """Maps the output coordinates of one axis to input coordinates."""

    input_size: int
    output_size: int
    align_corners: bool
    half_pixel_centers: bool

    def compute_nearest_indices(self) -> Array:
        centers = np.arange(self.output_size, dtype=np.float32) + (0.5 if self.half_pixel_centers else 0)
        rounding = round_half_away if self.align_corners else np.floor
        return np.minimum(rounding(centers * self._get_scale()).astype(np.intp), self.input_size - 1)

    def compute_float_taps(self) -> Taps:
        pixels, scale = np.arange(self.output_size, dtype=np.float32), self._get_scale()
        return self._compute_taps((pixels + 0.5) * scale - 0.5 if self.half_pixel_centers else pixels * scale)

    def compute_fixed_point_taps(self) -> Taps:
        input_span, output_span = self._get_spans()
        step = (_FIXED_POINT_ONE * input_span + output_span // 2) // output_span
        first = step // 2 - _FIXED_POINT_ONE // 2 if self.half_pixel_centers else 0
        return self._compute_taps((np.arange(self.output_size) * step + first) / _FIXED_POINT_ONE)

    def _get_spans(self) -> tuple[int, int]:
        inset = int(self.align_corners and self.output_size > 1)
        return self.input_size - inset, self.output_size - inset

    def _get_scale(self) -> np.float32:
        input_span, output_span = self._get_spans()
        return np.float32(input_span) / np.float32(output_span)

    def _compute_taps(self, coordinates: Array) -> Taps:
        neighbors = np.stack([np.floor(coordinates), np.ceil(coordinates)]).clip(0, self.input_size - 1)
        fraction = coordinates - neighbors[0]
        return Taps(neighbors.astype(np.intp), np.stack([1 - fraction, fraction]))


def resize_nearest(x: Array, rows: AxisSampler, columns: AxisSampler) -> Array:
    return x.take(columns.compute_nearest_indices(), 2).take(rows.compute_nearest_indices(), 1)


def resize_bilinear(x: Array, rows: AxisSampler, columns: AxisSampler) -> Array:
    if x.dtype.kind == "f":
        return interpolate_axis(interpolate_axis(x, columns.compute_float_taps(), 2), rows.compute_float_taps(), 1)
    signed = x.dtype.kind == "i"
    row_taps, column_taps = (
        axis.compute_fixed_point_taps() if signed else axis.compute_float_taps() for axis in (rows, columns)
    )
    # One extra bit covers the rounding term 0.5, or weights outside the image.
    bits = 8 * x.itemsize + 1 + _count_fractional_bits(row_taps.weights) + _count_fractional_bits(column_taps.weights)
    result = np.empty((len(x), rows.output_size, columns.output_size, x.shape[3]), x.dtype)
    for image, resized in zip(x, result, strict=True):
        if signed or bits <= _FLOAT32_BITS:
            exact_type = np.float32 if bits <= _FLOAT32_BITS else np.float64
            _interpolate_exact(image.astype(exact_type), row_taps, column_taps, resized)
        else:
            _interpolate_in_order(image, row_taps, column_taps, resized)
    return result


def _count_fractional_bits(weights: Array) -> int:
    """Return the fractional bit count that represents all `weights` exactly, at most _FLOAT32_BITS."""
    scaled = weights * float(1 << _FLOAT32_BITS)
    if (scaled != np.floor(scaled)).any():
        return _FLOAT32_BITS
    union = int(np.bitwise_or.reduce(scaled.astype(np.int64), None)) | 1 << _FLOAT32_BITS
    return _FLOAT32_BITS + 1 - (union & -union).bit_length()


def _interpolate_exact(image: Array, row_taps: Taps, column_taps: Taps, result: Array) -> None:
    """All sums are exact in the dtype of `image`, so BLAS may compute them in any order."""
    signed = result.dtype.kind == "i"
    resized_rows = interpolate_axis(image if signed else image + 0.5, column_taps, 1).reshape(len(image), -1)
    for block in _iter_row_blocks(result):
        indices = row_taps.indices[:, block]
        first, count = indices.min(), indices.shape[1]
        matrix = np.zeros((count, indices.max() + 1 - first), image.dtype)
        for sources, weights in zip(indices, row_taps.weights[:, block], strict=True):
            matrix[np.arange(count), sources - first] += weights
        sums = matrix @ resized_rows[first : first + matrix.shape[1]]
        if signed:
            sums += np.copysign(0.5, sums)
        result[block] = sums.reshape(count, *result.shape[1:])


def _interpolate_in_order(image: Array, row_taps: Taps, column_taps: Taps, result: Array) -> None:
    """Each float32 product and sum is rounded, so the order of operations follows LiteRT's kernel."""
    column_weights = np.repeat(column_taps.weights[..., None], image.shape[2], 2)
    for block in _iter_row_blocks(result):
        rows = image[row_taps.indices[:, block]] * row_taps.weights[:, block, None, None]
        sums = np.zeros(result[block].shape, np.float32)
        for columns, weights in zip(column_taps.indices, column_weights, strict=True):
            for row in rows:
                term = row.take(columns, 1)
                term *= weights
                sums += term
        sums += 0.5
        result[block] = sums


def _iter_row_blocks(image: Array) -> Iterator[slice]:
    """Yield row ranges that fit in the CPU cache."""
    height = min(_BLOCK_ELEMENTS // max(image[0].size, 1) + 1, _MAX_BLOCK_ROWS)
    return (slice(top, top + height) for top in range(0, len(image), height))
