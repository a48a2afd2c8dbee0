"""The TopK and Unique kernels."""

import numpy as np

from neurun_viz.core.kernels.precision import upcast_half
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

_MAX_FULL_SORT_LENGTH = 128
"""Up to this row length, a full sort is faster than partitioning first."""


def top_k(x: Array, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Array, Array]:
    """Return the sorted values and their indices. Ties are ordered by index."""
    rows = np.moveaxis(x, axis, -1)
    if not 0 <= k <= rows.shape[-1]:
        raise KernelError(f"k must be in [0, {rows.shape[-1]}], got {k}")
    keys = upcast_half(rows)
    if largest:
        # Unlike negation, inverting an integer cannot overflow.
        keys = -keys if keys.dtype.kind == "f" else ~keys
    indices = _find_smallest_indices(keys, k)
    return np.moveaxis(np.take_along_axis(rows, indices, -1), -1, axis), np.moveaxis(indices, -1, axis)


def _find_smallest_indices(keys: Array, k: int) -> Array:
    if k and keys.shape[-1] > max(_MAX_FULL_SORT_LENGTH, 2 * k):
        is_selected = keys <= np.partition(keys, k - 1)[..., k - 1 : k]
        if (np.count_nonzero(is_selected, axis=-1) == k).all():
            indices = (np.flatnonzero(is_selected) % keys.shape[-1]).reshape(*keys.shape[:-1], k)
            return np.take_along_axis(indices, np.take_along_axis(keys, indices, -1).argsort(stable=True), -1)
    return keys.argsort(stable=True)[..., :k]


def unique(x: Array, axis: int | None, *, ascending: bool) -> tuple[Array, Array, Array, Array]:
    """Return the unique values or slices, their first indices, the inverse indices and the counts."""
    _, first_indices, inverse, counts = np.unique(upcast_half(x), True, True, True, axis)
    if not ascending:
        order = first_indices.argsort()
        first_indices, inverse, counts = first_indices[order], order.argsort()[inverse], counts[order]
    return x.take(first_indices, axis), first_indices, inverse.ravel(), counts
