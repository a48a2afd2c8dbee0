"""Pooling of any rank and layout. Windows are separable, so they are reduced one axis at a time."""

import math
from functools import reduce

import numpy as np

from neurun_viz.core.kernels.window import WindowGeometry
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit, check_mac_limit


def reduce_windows(x: Array, geometry: WindowGeometry, first_axis: int, combine: np.ufunc, fill: float) -> Array:
    x = geometry.pad(x, first_axis, fill)
    axes = zip(geometry.kernel_shape, geometry.strides, geometry.dilations, geometry.output_shape, strict=True)
    for axis, (kernel_size, stride, dilation, count) in enumerate(axes, first_axis):
        leading = (slice(None),) * axis
        check_mac_limit(x.size // max(x.shape[axis], 1) * count * kernel_size)
        if count == 1:
            x = combine.reduce(x[(*leading, slice(0, kernel_size * dilation, dilation))], axis, x.dtype, keepdims=True)
        else:
            starts = range(0, kernel_size * dilation, dilation)
            x = reduce(combine, (x[(*leading, slice(s, s + count * stride, stride))] for s in starts))
    return x


def get_dtype_min(x: Array) -> float:
    return np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -math.inf


def count_window_elements(geometry: WindowGeometry, count_include_pad: bool) -> Array:
    """Count the elements in each window. Elements beyond the padding are never counted."""
    counts = []
    for axis, size in enumerate(geometry.input_shape):
        pad_begin, dilation = geometry.pads_begin[axis], geometry.dilations[axis]
        low, high = (-pad_begin, size + geometry.pads_end[axis]) if count_include_pad else (0, size)
        starts = np.arange(geometry.output_shape[axis]) * geometry.strides[axis] - pad_begin
        first, stop = (np.clip(-((starts - edge) // dilation), 0, geometry.kernel_shape[axis]) for edge in (low, high))
        counts.append(stop - first)
    return reduce(np.multiply.outer, counts)


def divide_rounding(total: Array, count: Array) -> Array:
    """Integer division, rounded to nearest with ties away from zero."""
    if not count.all():
        raise KernelError("a pooling window contains only padding")
    return np.sign(total) * ((np.abs(total) + count // 2) // count)


def locate_maxima(x: Array, maxima: Array, geometry: WindowGeometry, column_major: bool) -> Array:
    """For each window of channels-first `x`, the flat index of its first maximum."""
    plane = math.prod(geometry.input_shape)
    flat_indices = np.arange(plane).reshape(geometry.input_shape, order="F" if column_major else "C")
    sources = geometry.view_windows(geometry.pad(flat_indices, 0, -1), 0)
    windows = geometry.view_windows(geometry.pad(x, 2, 0), 2)
    indices = np.full(maxima.shape, -1)
    for tap in geometry.list_taps()[::-1]:
        values, source = windows[(..., *tap)], sources[(..., *tap)]
        np.copyto(indices, source, where=((values == maxima) | (values != values)) & (source >= 0))
    planes = np.arange(x.shape[0] * x.shape[1]).reshape(x.shape[:2] + (1,) * flat_indices.ndim)
    return indices + planes * plane


def unpool(x: Array, indices: Array, shape: Dims) -> Array:
    """Scatter `x` to the flat `indices` of a zero tensor of `shape`."""
    check_allocation_limit(shape, x.itemsize)
    result = np.zeros(shape, x.dtype)
    if indices.shape != x.shape or ((indices < 0) | (indices >= result.size)).any():
        raise KernelError(f"indices must have shape {list(x.shape)} and values in [0, {result.size})")
    result.reshape(-1)[indices.ravel()] = x.ravel()
    return result
