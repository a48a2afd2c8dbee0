"""Gather and scatter kernels."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit


def normalize_indices(indices: Array, size: int, *, allow_negative: bool) -> Array:
    """Check bounds and return non-negative indices. Negative `indices` are valid only if `allow_negative`."""
    if indices.dtype.kind not in "iu":
        raise KernelError(f"indices must be integers, got {indices.dtype}")
    if not indices.size:
        return indices.astype(np.intp)
    min_index, max_index = int(indices.min()), int(indices.max())
    if max_index >= size or min_index < (-size if allow_negative else 0):
        raise KernelError(f"index {max_index if max_index >= size else min_index} is out of range for axis size {size}")
    normalized = indices.astype(np.intp, copy=False)
    return normalized % size if min_index < 0 else normalized


def gather(x: Array, indices: Array, axis: int) -> Array:
    """Negative indices count from the end of the axis."""
    size = x.shape[normalize_axis_index(axis, x.ndim)]
    if indices.size > size > 0:
        check_allocation_limit((indices.size, x.size // size), x.itemsize)
    return x.take(indices, axis)


def gather_batched(x: Array, indices: Array, axis: int, batch_dims: int) -> Array:
    """The first `batch_dims` axes of `x` and `indices` are batch axes."""
    if not 0 <= batch_dims <= min(axis, indices.ndim) or x.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise KernelError(f"{list(x.shape)} and {list(indices.shape)} do not share {batch_dims} batch axes")
    dims = (*x.shape[:axis], *indices.shape[batch_dims:], *x.shape[axis + 1 :])
    check_allocation_limit(dims, x.itemsize)
    batch, outer = math.prod(x.shape[:batch_dims]), math.prod(x.shape[batch_dims:axis])
    rows = x.reshape(batch, outer, *x.shape[axis:])
    batch_indices = indices.reshape(batch, 1, math.prod(indices.shape[batch_dims:]))
    return rows[np.arange(batch)[:, None, None], np.arange(outer)[:, None], batch_indices].reshape(dims)


def compute_row_indices(indices: Array, dims: Dims, *, allow_negative: bool) -> Array:
    """Flatten the last axis of `indices`, which contains coordinates into the leading axes of `dims`."""
    if not indices.ndim or indices.shape[-1] > len(dims):
        raise KernelError(f"invalid indices shape {list(indices.shape)} for data shape {list(dims)}")
    rows = np.zeros(indices.shape[:-1], np.intp)
    for axis, size in enumerate(dims[: indices.shape[-1]]):
        rows *= size
        rows += normalize_indices(indices[..., axis], size, allow_negative=allow_negative)
    return rows


def gather_nd(x: Array, indices: Array, batch_dims: int = 0, *, allow_negative: bool) -> Array:
    rows = compute_row_indices(indices, x.shape[batch_dims:], allow_negative=allow_negative)
    index_depth = batch_dims + indices.shape[-1]
    count = math.prod(x.shape[batch_dims:index_depth])
    table = x.reshape(*x.shape[:batch_dims], count, *x.shape[index_depth:])
    return gather_batched(table, rows, batch_dims, batch_dims) if batch_dims else gather(table, rows, 0)


def compute_element_indices(indices: Array, dims: Dims, axis: int) -> Array:
    """Return flat indices into `dims`, where each of `indices` replaces its own coordinate along `axis`."""
    axis = normalize_axis_index(axis, len(dims))
    other_axes = [other for other in range(len(dims)) if other != axis]
    if indices.ndim != len(dims) or any(indices.shape[other] > dims[other] for other in other_axes):
        raise KernelError(f"invalid indices shape {list(indices.shape)} for data shape {list(dims)}")
    flat_indices = normalize_indices(indices, dims[axis], allow_negative=True) * math.prod(dims[axis + 1 :])
    for other in other_axes:
        if indices.shape[other] > 1:
            offsets = np.arange(indices.shape[other]) * math.prod(dims[other + 1 :])
            flat_indices += offsets.reshape((-1,) + (1,) * (len(dims) - other - 1))
    return flat_indices


def scatter_rows(x: Array, index_depth: int, rows: Array, updates: Array, combine: np.ufunc | None) -> Array:
    """Return a copy of `x` with `updates` at `rows`, the flat indices into its first `index_depth` axes.

    Updates apply in order, so without `combine` the last update of a row takes effect.
    """
    slice_shape = x.shape[index_depth:]
    if updates.shape != rows.shape + slice_shape:
        raise KernelError(f"updates: expected shape {list(rows.shape + slice_shape)}, got {list(updates.shape)}")
    result = x.astype(np.result_type(x, updates)) if x.dtype.kind in "SU" else x.copy()
    table = result.reshape(math.prod(x.shape[:index_depth]), *slice_shape)
    values = updates.reshape(rows.size, *slice_shape)
    if combine is None:
        table[rows.ravel()] = values
    else:
        combine.at(table, rows.ravel(), values)
    return result


def scatter_nd(x: Array, indices: Array, updates: Array, combine: np.ufunc | None, *, allow_negative: bool) -> Array:
    rows = compute_row_indices(indices, x.shape, allow_negative=allow_negative)
    return scatter_rows(x, indices.shape[-1], rows, updates, combine)
