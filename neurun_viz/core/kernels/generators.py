"""Generates ranges, one-hot encodings, diagonals and triangular matrices."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit


def generate_range(start: Array, limit: Array, delta: Array, quotient_type: type[np.floating]) -> Array:
    """Like np.arange, but accumulates a float `delta` by repeated addition, as LiteRT and ONNX Runtime do.

    `quotient_type` is the precision of the element count, which differs between the runtimes.
    """
    if not start.size == limit.size == delta.size == 1 or not delta.item():
        raise KernelError("start, limit and delta must be scalars, and delta must be nonzero")
    first, last, step = start.item(), limit.item(), delta.item()
    if start.dtype.kind in "iu":
        count = max(-((first - last) // step), 0)
        check_allocation_limit((count,), 8)
        return (np.arange(count) * step + first).astype(start.dtype, copy=False)
    count = max(int(np.ceil((quotient_type(last) - quotient_type(first)) / quotient_type(step))), 0)
    check_allocation_limit((count,), start.itemsize)
    terms = np.full(count, step, start.dtype)
    terms[:1] = first
    return np.add.accumulate(terms)


def one_hot(indices: Array, depth: int, axis: int, on_value: Array, off_value: Array) -> Array:
    """An index outside [0, depth) yields `off_value` for every class."""
    if depth < 0:
        raise KernelError(f"depth must be non-negative, got {depth}")
    check_allocation_limit((max(indices.size, 1), depth), max(on_value.itemsize, 8))
    axis = normalize_axis_index(axis, indices.ndim + 1)
    classes = np.arange(depth).reshape((depth,) + (1,) * (indices.ndim - axis))
    return np.where(np.expand_dims(indices, axis) == classes, on_value.reshape(()), off_value.reshape(()))


def set_diagonal(matrices: Array, diagonal: Array) -> Array:
    expected = (*matrices.shape[:-2], min(matrices.shape[-2], matrices.shape[-1]))
    if diagonal.shape != expected:
        raise KernelError(f"diagonal: expected shape {list(expected)}, got {list(diagonal.shape)}")
    result = matrices.copy()
    indices = np.arange(expected[-1])
    result[..., indices, indices] = diagonal
    return result


def trilu(matrices: Array, offset: int, upper: bool) -> Array:
    """Zero the elements below (if `upper`) or above the diagonal at `offset`."""
    rows, columns = matrices.shape[-2:]
    if not matrices.size:
        return matrices
    offset = min(max(offset, -rows - 1), columns + 1)
    return np.triu(matrices, offset) if upper else np.tril(matrices, offset)
