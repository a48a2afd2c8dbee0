"""Transposed convolution: each input element adds a scaled copy of the kernel to the output."""

import math

import numpy as np

from neurun_viz.core.kernels.window import Window, WindowGeometry, compute_effective_kernel_shape
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit, check_mac_limit


def compute_transposed_geometry(
    window: Window, input_shape: Dims, kernel_shape: Dims, output_padding: Dims = (), output_shape: Dims = ()
) -> WindowGeometry:
    """Return the forward convolution's geometry, whose `input_shape` is the transposed one's output."""
    rank = len(kernel_shape)
    strides, dilations, pads = window.resolve_attributes(rank)
    extra = output_padding or (0,) * rank
    if len(input_shape) != rank or len(extra) != rank or len(output_shape) not in (0, rank):
        raise KernelError(f"input, output_padding and output_shape must have {rank} spatial axes")
    axes = []
    for axis, effective_size in enumerate(compute_effective_kernel_shape(kernel_shape, dilations)):
        full_size = (input_shape[axis] - 1) * strides[axis] + effective_size + extra[axis]
        if output_shape:
            size = output_shape[axis]
        elif window.padding == "EXPLICIT":
            size = full_size - pads[axis] - pads[axis + rank]
        else:
            size = min(input_shape[axis] * strides[axis], full_size)
        if size < 1:
            raise KernelError(f"output size along spatial axis {axis} must be positive, got {size}")
        if window.padding == "EXPLICIT" and not output_shape:
            axes.append((size, pads[axis], pads[axis + rank]))
        else:
            axes.append((size, *window.split_padding(max(full_size - size, 0))))
    result, pads_begin, pads_end = zip(*axes, strict=True)
    return WindowGeometry(result, kernel_shape, strides, dilations, pads_begin, pads_end, input_shape)


def convolve_transposed(x: Array, weights: Array, geometry: WindowGeometry, groups: int) -> Array:
    """`x` is channels-first, and `weights` has shape (I, O, *kernel)."""
    batch, channels = x.shape[:2]
    if channels != len(weights) or groups < 1 or channels % groups:
        raise KernelError(f"{channels} input channels do not match {len(weights)} filters in {groups} groups")
    output_channels, positions = weights.shape[1] * groups, math.prod(geometry.output_shape)
    check_allocation_limit((batch, output_channels, *geometry.padded_shape), weights.itemsize)
    check_allocation_limit((batch, output_channels, *geometry.kernel_shape, positions), weights.itemsize)
    check_mac_limit(batch * positions * weights.size)
    left = weights.reshape(groups, channels // groups, -1).swapaxes(1, 2)
    right = x.astype(weights.dtype, copy=False).reshape(batch, groups, channels // groups, positions)
    contributions = (left @ right).reshape(batch, output_channels, *geometry.kernel_shape, *geometry.output_shape)
    padded = np.zeros((batch, output_channels, *geometry.padded_shape), weights.dtype)
    windows = geometry.view_windows(padded, 2)
    for tap in np.ndindex(geometry.kernel_shape):
        windows[(..., *tap)] += contributions[(slice(None), slice(None), *tap)]
    crop = (slice(b, b + size) for b, size in zip(geometry.pads_begin, geometry.input_shape, strict=True))
    return padded[(slice(None), slice(None), *crop)]
