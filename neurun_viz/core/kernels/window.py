"""Sliding window geometry, for convolution and pooling of any rank."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit

Padding = Literal["EXPLICIT", "SAME_UPPER", "SAME_LOWER"]


@dataclass(frozen=True)
class WindowGeometry:
    """A Window resolved for an input shape. Each field has one entry per spatial axis."""

    input_shape: Dims
    kernel_shape: Dims
    strides: Dims
    dilations: Dims
    pads_begin: Dims
    pads_end: Dims
    output_shape: Dims

    @cached_property
    def padded_shape(self) -> Dims:
        """Includes a last window that extends beyond the padding."""
        effective_shape = compute_effective_kernel_shape(self.kernel_shape, self.dilations)
        axes = zip(self.output_shape, self.strides, effective_shape, strict=True)
        covered = [(count - 1) * stride + effective_size for count, stride, effective_size in axes]
        return tuple(max(r, s + b) for r, s, b in zip(covered, self.input_shape, self.pads_begin, strict=True))

    def pad(self, x: Array, first_axis: int, fill: float) -> Array:
        """Return a C-contiguous `x` whose spatial axes are padded with `fill` to `padded_shape`."""
        if self.padded_shape == self.input_shape:
            return np.ascontiguousarray(x)
        shape = (*x.shape[:first_axis], *self.padded_shape, *x.shape[first_axis + len(self.input_shape) :])
        check_allocation_limit(shape, x.itemsize)
        padded = np.empty(shape, x.dtype)
        inner = [slice(None)] * first_axis
        for size, begin in zip(self.input_shape, self.pads_begin, strict=True):
            padded[(*inner, slice(begin))] = padded[(*inner, slice(begin + size, None))] = fill
            inner.append(slice(begin, begin + size))
        padded[tuple(inner)] = x
        return padded

    def view_windows(self, padded: Array, first_axis: int) -> Array:
        """Return a strided view whose spatial axes are replaced by (*output_shape, *kernel_shape)."""
        stop = first_axis + len(self.input_shape)
        byte_strides = padded.strides[first_axis:stop]
        shape = (*padded.shape[:first_axis], *self.output_shape, *self.kernel_shape, *padded.shape[stop:])
        strides = (
            *padded.strides[:first_axis],
            *(step * stride for step, stride in zip(byte_strides, self.strides, strict=True)),
            *(step * dilation for step, dilation in zip(byte_strides, self.dilations, strict=True)),
            *padded.strides[stop:],
        )
        return np.ndarray(shape, padded.dtype, padded, 0, strides)

    def list_taps(self) -> Array:
        """Return the coordinates of the kernel elements, one per row."""
        check_allocation_limit((*self.kernel_shape, len(self.kernel_shape)), 8)
        return np.indices(self.kernel_shape).reshape(len(self.kernel_shape), -1).T

    def get_input_coordinates(self, position: ArrayLike, tap: ArrayLike) -> tuple[Array, Array]:
        """Return the input coordinates of `tap` at an output `position`, and whether they are in bounds."""
        coordinates = np.asarray(position) * self.strides + np.asarray(tap) * self.dilations - self.pads_begin
        return coordinates, ((coordinates >= 0) & (coordinates < self.input_shape)).all(-1)


@dataclass(frozen=True)
class Window:
    """Sliding window attributes. An empty tuple selects the default for every axis."""

    strides: Dims = ()
    dilations: Dims = ()
    padding: Padding = "EXPLICIT"
    pads: Dims = ()
    """All begin pads, then all end pads, as in ONNX."""
    ceil_mode: bool = False
    """Keep a last window that extends beyond the padding."""
    keep_first_window: bool = False
    """Keep the first window if it exceeds the padded input by less than a stride."""

    def __post_init__(self) -> None:
        if min((*self.strides, *self.dilations), default=1) < 1:
            raise KernelError(f"strides {self.strides} and dilations {self.dilations} must be positive")
        if min(self.pads, default=0) < 0:
            raise KernelError(f"pads must be non-negative, got {self.pads}")

    def resolve_attributes(self, rank: int) -> tuple[Dims, Dims, Dims]:
        """Return strides, dilations and pads for `rank` spatial axes, with defaults applied."""
        strides, dilations = self.strides or (1,) * rank, self.dilations or (1,) * rank
        pads = self.pads or (0,) * (2 * rank)
        if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank):
            raise KernelError(f"strides {strides}, dilations {dilations} or pads {pads} do not match rank {rank}")
        return strides, dilations, pads

    def split_padding(self, total: int) -> tuple[int, int]:
        """Split `total` into begin and end pads. SAME_UPPER adds an odd remainder at the end."""
        half = total // 2
        return (half, total - half) if self.padding == "SAME_UPPER" else (total - half, half)


def compute_effective_kernel_shape(kernel_shape: Dims, dilations: Dims) -> Dims:
    return tuple((size - 1) * dilation + 1 for size, dilation in zip(kernel_shape, dilations, strict=True))


@lru_cache(maxsize=1024)
def compute_geometry(window: Window, input_shape: Dims, kernel_shape: Dims) -> WindowGeometry:
    rank = len(kernel_shape)
    if len(input_shape) != rank or min(kernel_shape, default=0) < 1:
        raise KernelError(f"invalid kernel shape {list(kernel_shape)} for spatial shape {list(input_shape)}")
    strides, dilations, pads = window.resolve_attributes(rank)
    axes = []
    for axis, effective_size in enumerate(compute_effective_kernel_shape(kernel_shape, dilations)):
        size, stride = input_shape[axis], strides[axis]
        if window.padding == "EXPLICIT":
            begin, end = pads[axis], pads[axis + rank]
            excess = size + begin + end - effective_size
            rounds_up = window.ceil_mode or (window.keep_first_window and excess < 0)
            count = (-(-excess // stride) if rounds_up else excess // stride) + 1
            if window.ceil_mode and (count - 1) * stride >= size + begin:
                count -= 1  # No window may start in the padding at the end.
            if count < 0:
                padded_size = excess + effective_size
                raise KernelError(f"effective kernel size {effective_size} exceeds padded input size {padded_size}")
        else:
            count = -(-size // stride)
            begin, end = window.split_padding(max((count - 1) * stride + effective_size - size, 0))
        axes.append((begin, end, count))
    pads_begin, pads_end, output_shape = zip(*axes, strict=True)
    return WindowGeometry(input_shape, kernel_shape, strides, dilations, pads_begin, pads_end, output_shape)


def get_spatial_shape(shape: Dims, channels_last: bool) -> Dims:
    return shape[1:-1] if channels_last else shape[2:]
