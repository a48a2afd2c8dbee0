"""Convolution of any rank, grouping and layout, as matrix products over cache-sized blocks."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import DTypeLike

from neurun_viz.core.kernels.window import Window, WindowGeometry, compute_geometry, get_spatial_shape
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit, check_mac_limit

Epilogue = Callable[[Array, Array], None]
"""Takes a block of accumulators, one row per output position, and writes that part of the output."""

_BLOCK_ELEMENTS = 1 << 18
"""Elements per block of patches or accumulators. Python overhead dominates for smaller blocks."""
_CACHE_ELEMENTS = 1 << 16
"""The element count that fits in the L2 cache together with its intermediate results."""
_MIN_POSITIONS = 256
"""BLAS repacks the weights for each product; this many positions amortize that cost."""


def count_groups(channels: int, weights_shape: Dims, groups: int | None) -> int:
    """Validate `channels` against the (O, I, ...) `weights_shape`. Infers `groups` if it is None."""
    output_channels, input_channels = weights_shape[:2]
    groups = channels // max(input_channels, 1) if groups is None else groups
    if groups < 1 or channels != groups * input_channels or output_channels % groups:
        raise KernelError(
            f"{channels} input channels do not match {output_channels} filters of {input_channels} channels"
            + (f" in {groups} groups" if groups > 1 else "")
        )
    return groups


class Convolution:
    """Convolution with floating-point (O, I, *kernel) weights, packed once for any input shape."""

    def __init__(self, weights: Array, window: Window, groups: int | None, channels_last: bool) -> None:
        self._shape, self._dtype = weights.shape, weights.dtype
        self._window, self._groups, self._channels_last = window, groups, channels_last
        output_channels, depth = len(weights), math.prod(weights.shape[1:])
        if channels_last:
            self._matrix = np.moveaxis(weights, 1, -1).reshape(output_channels, depth).T
            # BLAS is faster on a contiguous matrix, but for large weights the copy costs more than it saves.
            if weights.size <= _CACHE_ELEMENTS or weights.shape[1] == 1:
                self._matrix = np.ascontiguousarray(self._matrix)
        else:
            self._matrix = np.ascontiguousarray(weights).reshape(output_channels, depth)

    def __call__(self, x: Array) -> Array:
        if self._channels_last:
            return self.convolve_with_epilogue(x, 0, lambda block, out: np.copyto(out, block), self._dtype)
        geometry = compute_geometry(self._window, get_spatial_shape(x.shape, False), self._shape[2:])
        groups = count_groups(x.shape[1], self._shape, self._groups)
        result = _allocate_output((len(x), self._shape[0], *geometry.output_shape), self._dtype, self._shape)
        if result.size:
            padded = geometry.pad(x.astype(self._dtype, copy=False), 2, 0)
            for image, out in zip(padded, result, strict=True):
                self._convolve_channels_first(image, geometry, groups, out)
        return result

    def convolve_with_epilogue(self, x: Array, fill: int, epilogue: Epilogue, dtype: DTypeLike) -> Array:
        """Convolve channels-last `x`, padded with `fill`, and apply `epilogue` to each block while cached."""
        geometry = compute_geometry(self._window, get_spatial_shape(x.shape, True), self._shape[2:])
        groups = count_groups(x.shape[-1], self._shape, self._groups)
        output_channels = self._shape[0]
        result = _allocate_output((len(x), *geometry.output_shape, output_channels), dtype, self._shape)
        if not result.size:
            return result
        if self._shape[1] == 1 and groups > 1 and x.ndim == 4:
            x = x if output_channels == groups else x.repeat(output_channels // groups, -1)
            blocks = self._convolve_depthwise_channels_last(geometry.pad(x, 1, fill), geometry)
        else:
            blocks = self._convolve_channels_last(geometry.pad(x, 1, fill), geometry, groups)
        rows, start = result.reshape(-1, output_channels), 0
        for accumulators in blocks:
            epilogue(accumulators, rows[start : start + len(accumulators)])
            start += len(accumulators)
        return result

    def _convolve_channels_last(self, padded: Array, geometry: WindowGeometry, groups: int) -> Iterator[Array]:
        depth, output_channels = self._matrix.shape
        windows = geometry.view_windows(padded, 1)
        if geometry.padded_shape == geometry.output_shape and groups == 1:
            windows = windows.reshape(1, -1, depth)
            positions: Dims = windows.shape[1:2]
        else:
            positions = geometry.output_shape
        for image in windows:
            for block, _ in _iter_blocks(positions, max(depth * groups, output_channels)):
                patches = _copy_contiguous(image[block]).astype(self._dtype, copy=False)
                if groups == 1:
                    yield self._multiply(patches.reshape(-1, depth))
                else:
                    split = patches.reshape(-1, math.prod(geometry.kernel_shape), groups, self._shape[1])
                    left = split.transpose(2, 0, 1, 3).reshape(groups, -1, depth)
                    right = self._matrix.reshape(depth, groups, -1).swapaxes(0, 1)
                    yield (left @ right).swapaxes(0, 1).reshape(-1, output_channels)

    def _multiply(self, patches: Array) -> Array:
        if self._matrix.flags.c_contiguous or len(patches) > _MIN_POSITIONS // 4:
            return patches @ self._matrix
        return np.ascontiguousarray((self._matrix.T @ patches.T).T)

    def _convolve_depthwise_channels_last(self, padded: Array, geometry: WindowGeometry) -> Iterator[Array]:
        """Merges width and channels into one long axis, on which einsum is fast."""
        (height, width), (kernel_height, kernel_width) = geometry.output_shape, geometry.kernel_shape
        (stride_y, stride_x), (dilation_y, dilation_x) = geometry.strides, geometry.dilations
        channels = self._shape[0]
        taps = self._matrix.reshape(*geometry.kernel_shape, 1, channels).repeat(width, 2)
        taps = taps.reshape(*geometry.kernel_shape, -1)
        step = max(_BLOCK_ELEMENTS // (width * channels), 1)
        for image in padded:
            for top in range(0, height, step):
                count = min(step, height - top)
                input_rows = image[top * stride_y : (top + count - 1) * stride_y + (kernel_height - 1) * dilation_y + 1]
                if stride_x == 1:
                    input_rows = input_rows.astype(self._dtype, copy=False)
                    tap_stride = input_rows.strides[1] * dilation_x
                else:
                    row_stride, pixel_stride, item_stride = input_rows.strides
                    byte_strides = (row_stride, pixel_stride * dilation_x, pixel_stride * stride_x, item_stride)
                    shape = (len(input_rows), kernel_width, width, channels)
                    columns = np.ndarray(shape, input_rows.dtype, input_rows, 0, byte_strides)
                    input_rows = _copy_contiguous(columns).astype(self._dtype, copy=False)
                    tap_stride = input_rows.strides[1]
                row_stride = input_rows.strides[0]
                byte_strides = (row_stride * stride_y, row_stride * dilation_y, tap_stride, input_rows.itemsize)
                windows = np.ndarray((count, *taps.shape), input_rows.dtype, input_rows, 0, byte_strides)
                yield np.einsum("hijc,ijc->hc", windows, taps).reshape(-1, channels)

    def _convolve_channels_first(self, padded: Array, geometry: WindowGeometry, groups: int, out: Array) -> None:
        rank, (output_channels, depth) = len(geometry.kernel_shape), self._matrix.shape
        matrices = self._matrix.reshape(groups, output_channels // groups, depth)
        accumulators = out.reshape(groups, output_channels // groups, -1)
        if geometry.padded_shape == geometry.output_shape:
            np.matmul(matrices, padded.reshape(groups, depth, accumulators.shape[2]), out=accumulators)
            return
        is_small = padded[0].size * depth <= 4 * _BLOCK_ELEMENTS
        if self._shape[:2] == (groups, 1) and groups > 1 and max(geometry.strides) == 1 and is_small:
            self._convolve_depthwise_channels_first(padded, geometry, out)
            return
        kernel_first = (0, *range(rank + 1, 2 * rank + 1), *range(1, rank + 1))
        windows = geometry.view_windows(padded, 1).transpose(kernel_first)
        for block, flat in _iter_blocks(geometry.output_shape, depth * groups // 2):
            patches = _copy_contiguous(windows[(slice(None),) * (rank + 1) + block])
            np.matmul(matrices, patches.reshape(groups, depth, flat.stop - flat.start), out=accumulators[..., flat])

    def _convolve_depthwise_channels_first(self, padded: Array, geometry: WindowGeometry, out: Array) -> None:
        """Each tap reads the flattened plane at an offset. Outputs that wrap around a row are discarded."""
        channel_stride, *byte_strides = padded.strides
        last_offset = sum((size - 1) * step for size, step in zip(geometry.output_shape, byte_strides, strict=True))
        length, taps = last_offset // padded.itemsize + 1, self._matrix.shape[1]
        shifts = (step * dilation for step, dilation in zip(byte_strides, geometry.dilations, strict=True))
        shape = (len(padded), *geometry.kernel_shape, length)
        strides = (channel_stride, *shifts, padded.itemsize)
        shifted = np.ndarray(shape, padded.dtype, padded, 0, strides)
        count = max(_CACHE_ELEMENTS // (taps * length), 1)
        for first in range(0, len(padded), count):
            block = slice(first, first + count)
            accumulators = self._matrix[block, None] @ shifted[block].reshape(-1, taps, length)
            output_strides = (accumulators.strides[0], *byte_strides)
            out[block] = np.ndarray(out[block].shape, accumulators.dtype, accumulators, 0, output_strides)


class FilterBank(Convolution):
    """Long single-channel filters, whose sums suffer cancellation that a logarithm often amplifies.

    Channels-last inputs use the summation order of LiteRT's reference kernel. ONNX Runtime's order
    depends on the CPU, so channels-first inputs are accumulated in float64.
    """

    def __init__(self, weights: Array, window: Window, groups: int | None, channels_last: bool) -> None:
        super().__init__(weights if channels_last else weights.astype(np.float64), window, groups, channels_last)
        self._result_type = weights.dtype

    @staticmethod
    def is_applicable(weights_shape: Dims, groups: int | None) -> bool:
        _, channels, *kernel_shape = weights_shape
        return groups in (1, None) and channels == 1 and math.prod(kernel_shape) == max(kernel_shape) >= 64

    def __call__(self, x: Array) -> Array:
        return super().__call__(x).astype(self._result_type, copy=False)

    def _multiply(self, patches: Array) -> Array:
        return np.einsum("kp,ko->op", np.ascontiguousarray(patches.T), self._matrix).T


def _allocate_output(shape: Dims, dtype: DTypeLike, weights_shape: Dims) -> Array:
    check_allocation_limit(shape, np.dtype(dtype).itemsize)
    check_mac_limit(math.prod(shape) * math.prod(weights_shape[1:]))
    return np.empty(shape, dtype)


def _iter_blocks(positions: Dims, width: int) -> Iterator[tuple[tuple[int | slice, ...], slice]]:
    """Yield consecutive blocks of output positions, each as an N-d index and as a flat slice."""
    block_size = max(_BLOCK_ELEMENTS // max(width, 1), _MIN_POSITIONS)
    axis = next(axis for axis in range(len(positions)) if math.prod(positions[axis + 1 :]) <= 2 * block_size)
    size, inner = positions[axis], math.prod(positions[axis + 1 :])
    step = -(-size // max(size * inner // block_size, 1))
    start = 0
    for outer in np.ndindex(positions[:axis]) if axis else [()]:
        for first in range(0, size, step):
            stop = start + min(step, size - first) * inner
            yield (*outer, slice(first, first + step)), slice(start, stop)
            start = stop


def _copy_contiguous(view: Array) -> Array:
    """Copy to C order. Each contiguous run is copied as one void item, to avoid numpy's inner loop."""
    if view.flags.c_contiguous:
        return view
    axis, run = view.ndim, view.itemsize
    while view.strides[axis - 1] == run or view.shape[axis - 1] == 1:
        axis -= 1
        run *= view.shape[axis]
    runs = view.reshape(*view.shape[:axis], -1).view(f"V{run}") if run > view.itemsize else view
    return runs.copy().view(view.dtype).reshape(view.shape)
