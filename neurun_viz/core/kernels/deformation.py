"""Samples a feature map at data-dependent coordinates: deformable convolution and ROI pooling."""

import itertools
import math

import numpy as np

from neurun_viz.core.kernels.fixed_point import round_half_away
from neurun_viz.core.kernels.window import WindowGeometry
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit


def sample_deformed(x: Array, offsets: Array, mask: Array | None, geometry: WindowGeometry, groups: int) -> Array:
    """Interpolate `x` linearly at each offset tap. Returns shape (N, channels × taps, *output)."""
    batch, channels = x.shape[:2]
    taps, rank = geometry.list_taps(), len(geometry.input_shape)
    expected_shape = (batch, groups * len(taps) * rank, *geometry.output_shape)
    if offsets.shape != expected_shape:
        raise KernelError(f"offsets: expected shape {list(expected_shape)}, got {list(offsets.shape)}")
    if channels % groups:
        raise KernelError(f"channel count {channels} is not divisible by {groups} offset groups")
    check_allocation_limit((batch, channels, len(taps), *geometry.output_shape), x.itemsize)
    positions = np.indices(geometry.output_shape).reshape(rank, -1).T
    shifts = np.moveaxis(offsets.reshape(batch, groups, len(taps), rank, -1), 3, -1)
    points = geometry.get_input_coordinates(positions, taps[:, None])[0].astype(x.dtype) + shifts
    floor = np.floor(points)
    fraction, planes = points - floor, x.reshape(batch, groups, channels // groups, -1)
    samples = np.zeros((*planes.shape[:3], len(taps) * len(positions)), x.dtype)
    for corner in itertools.product((0, 1), repeat=rank):
        coordinates = floor + corner
        in_bounds = ((coordinates >= 0) & (coordinates < geometry.input_shape)).all(-1).reshape(batch, groups, 1, -1)
        indices = tuple(np.moveaxis(coordinates.astype(np.int64), -1, 0))
        flat = np.ravel_multi_index(indices, geometry.input_shape, "clip")
        weight = np.where(corner, fraction, 1 - fraction).prod(-1).reshape(in_bounds.shape)
        samples += np.where(in_bounds, np.take_along_axis(planes, flat.reshape(in_bounds.shape), -1) * weight, 0)
    if mask is not None:
        samples *= mask.reshape(batch, groups, 1, samples.shape[-1])
    return samples.reshape(batch, channels * len(taps), *geometry.output_shape)


def max_pool_rois(x: Array, regions: Array, pooled_shape: Dims, scale: float) -> Array:
    """Each row of `regions` is (batch index, x1, y1, x2, y2). An empty bin yields 0."""
    shape = (len(regions), x.shape[1], *pooled_shape)
    check_allocation_limit(shape, x.itemsize)
    result = np.zeros(shape, x.dtype)
    for region, out in zip(regions, result, strict=True):
        if not 0 <= region[0] < len(x):
            raise KernelError(f"ROI batch index {region[0]:g} is out of range for batch size {len(x)}")
        left, top, right, bottom = (int(edge) for edge in round_half_away(region[1:] * scale))
        bins = _compute_bins(top, bottom, pooled_shape[0]), _compute_bins(left, right, pooled_shape[1])
        for (row, rows), (column, columns) in itertools.product(*bins):
            values = x[int(region[0]), :, rows, columns]
            if values.size:
                out[:, row, column] = values.max((1, 2))
    return result


def _compute_bins(first: int, last: int, count: int) -> list[tuple[int, slice]]:
    size = np.float32(max(last - first + 1, 1)) / np.float32(count)
    return [
        (index, slice(max(first + math.floor(size * index), 0), max(first + math.ceil(size * (index + 1)), 0)))
        for index in range(count)
    ]
