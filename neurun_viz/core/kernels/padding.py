"""Padding and dilation. Negative pads crop."""

from collections.abc import Sequence

import numpy as np

from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError, UnsupportedError
from neurun_viz.core.support.limits import check_allocation_limit


def pad_constant(x: Array, pads_begin: Sequence[int], pads_end: Sequence[int], value: Array | None = None) -> Array:
    """`value` defaults to zero."""
    dims = _compute_padded_dims(x, pads_begin, pads_end)
    if value is None:
        result = np.zeros(dims, x.dtype)
    else:
        # A string `value` may be longer than the itemsize of `x`.
        result = np.empty(dims, np.result_type(x, value) if x.dtype.kind in "SU" else x.dtype)
        result[...] = value.reshape(())
    cropped = _crop(x, pads_begin, pads_end)
    if cropped.size:
        interior = [
            slice(start, start + size) if start > 0 else slice(size)
            for start, size in zip(pads_begin, cropped.shape, strict=True)
        ]
        result[tuple(interior)] = cropped
    return result


def pad_with_mode(x: Array, pads_begin: Sequence[int], pads_end: Sequence[int], mode: str) -> Array:
    """Pad with elements of `x`. `mode` is edge, wrap, reflect or symmetric."""
    dims = _compute_padded_dims(x, pads_begin, pads_end)
    if 0 in dims:
        return np.empty(dims, x.dtype)
    x = _crop(x, pads_begin, pads_end)
    if not x.size:
        raise KernelError(f"cannot pad an empty tensor in mode {mode!r}")
    for axis, (begin, end) in enumerate(zip(pads_begin, pads_end, strict=True)):
        if begin > 0 or end > 0:
            size = x.shape[axis]
            head = x.take(map_padded_indices(np.arange(-begin, 0), size, mode), axis)
            tail = x.take(map_padded_indices(np.arange(size, size + end), size, mode), axis)
            x = np.concatenate((head, x, tail), axis)
    return x


def map_padded_indices(indices: Array, size: int, mode: str) -> Array:
    """Map out-of-range `indices` into [0, size) according to the padding `mode`."""
    if mode == "edge":
        return np.minimum(np.maximum(indices, 0), size - 1)
    if mode == "wrap":
        return indices % size
    if mode == "reflect":
        period = max(2 * size - 2, 1)
        return np.minimum(indices % period, -indices % period)
    if mode == "symmetric":
        return np.minimum(indices % (2 * size), (-1 - indices) % (2 * size))
    raise UnsupportedError(f"unsupported padding mode {mode!r}")


def dilate(x: Array, dilations: Sequence[int], value: Array) -> Array:
    """Insert dilation − 1 copies of `value` between adjacent elements."""
    if len(dilations) != x.ndim or min(dilations, default=1) < 1:
        raise KernelError(f"expected {x.ndim} positive dilations, got {list(dilations)}")
    dims = [max((size - 1) * step + 1, 0) for size, step in zip(x.shape, dilations, strict=True)]
    check_allocation_limit(dims, x.itemsize)
    result = np.full(dims, value.reshape(()), x.dtype)
    result[tuple(slice(None, None, step) for step in dilations)] = x
    return result


def _compute_padded_dims(x: Array, pads_begin: Sequence[int], pads_end: Sequence[int]) -> list[int]:
    if not len(pads_begin) == len(pads_end) == x.ndim:
        raise KernelError(f"expected {2 * x.ndim} pads for rank {x.ndim}, got {len(pads_begin) + len(pads_end)}")
    dims = [begin + size + end for begin, size, end in zip(pads_begin, x.shape, pads_end, strict=True)]
    if dims and min(dims) < 0:
        raise KernelError(f"negative pads {[*pads_begin, *pads_end]} exceed input shape {list(x.shape)}")
    check_allocation_limit(dims, x.itemsize)
    return dims


def _crop(x: Array, pads_begin: Sequence[int], pads_end: Sequence[int]) -> Array:
    if min((0, *pads_begin, *pads_end)) == 0:
        return x
    spans = zip(pads_begin, pads_end, strict=True)
    return x[tuple(slice(max(-begin, 0), end if end < 0 else None) for begin, end in spans)]
