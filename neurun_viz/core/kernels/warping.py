"""GridSample, AffineGrid and RoiAlign on channels-first images."""

import itertools
import math

import numpy as np

from neurun_viz.core.kernels.interpolation import LINEAR, Filter, Taps, cast_to_indices, interpolate_axis
from neurun_viz.core.kernels.padding import map_padded_indices
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.limits import check_allocation_limit


def sample_grid(x: Array, grid: Array, filter: Filter | None, padding_mode: str | None, align_corners: bool) -> Array:
    """`grid` has coordinates in [−1, 1], last axis first. If `filter` is None, use the nearest pixel.

    A `padding_mode` of None pads with zeros.
    """
    batch, channels, *sizes = x.shape
    points = grid.reshape(batch, math.prod(grid.shape[1:-1]), len(sizes))
    check_allocation_limit((batch, channels, points.shape[1]), x.itemsize)
    neighbors = []
    for axis, size in enumerate(sizes):
        shifted = points[..., -1 - axis] + 1
        coordinates = shifted / 2 * (size - 1) if align_corners else (shifted * size - 1) / 2
        if filter:
            indices, weights = filter.compute_taps(coordinates)
        else:
            indices, weights = cast_to_indices(np.rint(coordinates))[None], np.ones_like(coordinates)[None]
        mapped = map_padded_indices(indices, size, padding_mode or "edge")
        is_valid = np.ones(mapped.shape, bool) if padding_mode else mapped == indices
        neighbors.append(list(zip(mapped * math.prod(sizes[axis + 1 :]), weights, is_valid, strict=True)))
    pixels = x.reshape(batch, channels, math.prod(sizes))
    total = np.zeros((batch, channels, points.shape[1]), x.dtype)
    for corner in itertools.product(*neighbors):
        offsets, axis_weights, flags = zip(*corner, strict=True)
        flat, weight, in_bounds = np.sum(offsets, 0), np.prod(axis_weights, 0), np.all(flags, 0)
        for image in range(batch):
            term = pixels[image].take(flat[image], 1)
            term[:, ~in_bounds[image]] = 0
            total[image] += term * weight[image] if filter else term
    return total.reshape(batch, channels, *grid.shape[1:-1])


def affine_grid(transforms: Array, sizes: Dims, align_corners: bool) -> Array:
    """Apply each of `transforms` to the normalized center of each pixel."""
    check_allocation_limit((len(transforms) + 1, *(max(size, 1) for size in sizes), len(sizes) + 1), 8)
    axis_coordinates = [np.linspace(-1, 1, n) if align_corners else (2 * np.arange(n) + 1) / n - 1 for n in sizes]
    points = np.stack([*np.meshgrid(*axis_coordinates, indexing="ij")[::-1], np.ones(sizes)], -1)
    transformed = points.reshape(-1, len(sizes) + 1).astype(transforms.dtype) @ transforms.mT
    return transformed.reshape(len(transforms), *sizes, len(sizes))


def roi_align(image: Array, start: Array, size: Array, bins: Dims, sampling_ratio: int, use_max: bool) -> Array:
    """Average the bilinear samples in each bin. A `sampling_ratio` of 0 takes about one sample per pixel.

    `use_max` takes the maximum of the weighted neighbors, as ONNX's reference and ONNX Runtime do.
    """
    counts = [sampling_ratio if sampling_ratio > 0 else math.ceil(size[axis] / bins[axis]) for axis in (0, 1)]
    if min(counts) < 1:
        return np.zeros((len(image), *bins), image.dtype)
    check_allocation_limit(
        (len(image) + 8, bins[0], counts[0], max(bins[1] * counts[1], image.shape[2])), image.itemsize
    )
    row_taps, column_taps = (
        _compute_bin_taps(start[a], size[a] / bins[a], bins[a], counts[a], image.shape[a + 1]) for a in (0, 1)
    )
    if not use_max:
        rows, columns = (Taps(p, w / count) for (p, w), count in zip((row_taps, column_taps), counts, strict=True))
        return interpolate_axis(interpolate_axis(image, rows, 1), columns, 2)
    pixels = image[:, row_taps.indices[:, :, None, None], column_taps.indices]
    return (pixels * (row_taps.weights[:, :, None, None] * column_taps.weights)).max((1, 3))


def _compute_bin_taps(start: Array, width: Array, bins: int, sample_count: int, size: int) -> Taps:
    """Return the two neighbors of each sample, by bin."""
    offsets = (np.arange(sample_count, dtype=width.dtype)[:, None] + 0.5) * width / sample_count
    coordinates = start + np.arange(bins, dtype=width.dtype) * width + offsets
    indices, weights = LINEAR.compute_taps(coordinates.clip(0, size - 1))
    weights *= (coordinates >= -1) & (coordinates <= size)
    return Taps(indices.clip(0, size - 1).reshape(-1, bins), weights.reshape(-1, bins))
