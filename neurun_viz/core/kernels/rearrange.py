"""Data movement kernels: reshape, concatenate, split, tile and transpose."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit

FULL_SLICE = slice(None)

_MIN_COPY_ELEMENTS = 4096
_MAX_SHORT_AXIS = 4


def to_int_list(values: Array) -> list[int]:
    """Flatten a tensor of sizes, axes or indices to a list."""
    if values.dtype.kind not in "iu" and values.size:
        raise KernelError(f"sizes, axes and indices must be integers, got {values.dtype}")
    return values.tolist() if values.ndim == 1 else values.ravel().tolist()


def to_int(value: Array, description: str) -> int:
    if value.size != 1:
        raise KernelError(f"{description} must be one integer, got {value.size} elements")
    return to_int_list(value)[0]


def normalize_axes(axes: Sequence[int], rank: int) -> list[int]:
    normalized = [normalize_axis_index(axis, rank) for axis in axes]
    if len(set(normalized)) != len(normalized):
        raise KernelError(f"axes {list(axes)} contain a duplicate")
    return normalized


def reshape(x: Array, dims: Sequence[int]) -> Array:
    # numpy treats any negative size as -1.
    if dims and min(dims) < -1:
        raise KernelError(f"shape {list(dims)} has a negative size")
    return x.reshape(dims)


def unsqueeze(x: Array, axes: Sequence[int]) -> Array:
    if len(axes) == 1:
        axis = normalize_axis_index(axes[0], x.ndim + 1)
        return x[(FULL_SLICE,) * axis + (None, ...)]
    dims = list(x.shape)
    for axis in sorted(normalize_axes(axes, x.ndim + len(axes))):
        dims.insert(axis, 1)
    return x.reshape(dims)


def squeeze(x: Array, axes: Sequence[int]) -> Array:
    """If `axes` is empty, remove every axis of size 1."""
    if not axes:
        return x.squeeze()
    return x.squeeze(tuple({normalize_axis_index(axis, x.ndim) for axis in axes}))


def concatenate(parts: Sequence[Array], axis: int) -> Array:
    element_count = 0
    for part in parts:
        element_count += part.size
    check_allocation_limit((element_count,), parts[0].itemsize)
    return np.concatenate(parts, axis)


def stack(parts: Sequence[Array], axis: int) -> Array:
    return concatenate([unsqueeze(part, (axis,)) for part in parts], axis)


def split(x: Array, sizes: Sequence[int], axis: int) -> tuple[Array, ...]:
    axis = normalize_axis_index(axis, x.ndim)
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise KernelError(f"cannot split axis {axis} of size {x.shape[axis]} into {list(sizes)}")
    leading, start, parts = (FULL_SLICE,) * axis, 0, []
    for size in sizes:
        parts.append(x[(*leading, slice(start, start + size))])
        start += size
    return tuple(parts)


def split_evenly(x: Array, count: int, axis: int) -> tuple[Array, ...]:
    return split(x, [x.shape[normalize_axis_index(axis, x.ndim)] // count] * count, axis)


def broadcast_to(dims: Sequence[int], value: Array) -> Array:
    check_allocation_limit(dims, value.itemsize)
    if value.ndim > len(dims):
        raise KernelError(f"shape {list(value.shape)} does not broadcast to {list(dims)}")
    result = np.empty(dims, value.dtype)
    result[...] = value
    return result


def broadcast_dims(first: Sequence[int], second: Sequence[int]) -> Dims:
    dims = [1] * (len(first) - len(second)) + list(second)
    for axis, size in enumerate(first, len(dims) - len(first)):
        if dims[axis] == 1:
            dims[axis] = size
        elif size not in (1, dims[axis]):
            raise KernelError(f"shapes {list(first)} and {list(second)} do not broadcast")
    return tuple(dims)


def tile(x: Array, repeats: Sequence[int]) -> Array:
    if len(repeats) != x.ndim:
        raise KernelError(f"expected {x.ndim} repeats, got {len(repeats)}")
    if min(repeats, default=0) < 0:
        raise KernelError(f"repeats must be non-negative, got {list(repeats)}")
    dims = [size * count for size, count in zip(x.shape, repeats, strict=True)]
    check_allocation_limit(dims, x.itemsize)
    return np.tile(x, repeats) if math.prod(dims) else np.empty(dims, x.dtype)


def reverse_sequences(x: Array, lengths: Array, time_axis: int, batch_axis: int) -> Array:
    """Reverse the first `lengths[b]` time steps of each batch entry b."""
    axes = normalize_axes((batch_axis, time_axis), x.ndim)
    batches = np.moveaxis(x, axes, (0, 1))
    count, steps = batches.shape[:2]
    if lengths.shape != (count,) or ((lengths < 0) | (lengths > steps)).any():
        raise KernelError(f"expected {count} sequence lengths in [0, {steps}]")
    step, ends = np.arange(steps), lengths[:, None]
    sources = np.where(step < ends, ends - 1 - step, step)
    return np.moveaxis(batches[np.arange(count)[:, None], sources], (0, 1), axes)


def transpose(x: Array, order: Sequence[int]) -> Array:
    transposed = x.transpose(order)
    if x.size < _MIN_COPY_ELEMENTS or transposed.flags.c_contiguous:
        return transposed
    source = transposed.squeeze()
    if source.shape[-1] > _MAX_SHORT_AXIS or source.strides[-2] == source.strides[-1] * source.shape[-1]:
        return transposed
    # numpy's inner loop runs over the last axis, and is slow if that axis is short.
    result = np.empty(source.shape, x.dtype)
    for index in range(source.shape[-1]):
        result[..., index] = source[..., index]
    return result.reshape(transposed.shape)


def bitcast(x: Array, dtype: np.dtype[np.generic]) -> Array:
    """A narrower `dtype` appends an axis, and a wider one removes the last axis."""
    if dtype.itemsize == x.itemsize:
        return x.view(dtype)
    if dtype.itemsize < x.itemsize:
        return x.reshape(*x.shape, 1).view(dtype)
    return x.view(dtype).squeeze(-1)
