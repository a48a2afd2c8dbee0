"""Gather, scatter and Compress operators."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from neurun_viz.core.kernels import indexing
from neurun_viz.core.kernels.precision import upcast_half
from neurun_viz.core.ops.checks import require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.onnx.attribute_checks import require_supported
from neurun_viz.core.ops.registry import ONNX
from neurun_viz.core.ops.slots import LookupSlots
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

_REDUCTIONS: dict[str, np.ufunc | None] = {
    "none": None,
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@ONNX.kernel("Gather", Kind.MOVEMENT, lookup_slots=LookupSlots(0, 1), foldable=True)
def gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return indexing.gather(x, indices, axis)


@ONNX.kernel("GatherElements", Kind.MOVEMENT, since=11)
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return x.take(indexing.compute_element_indices(indices, x.shape, axis))


@ONNX.kernel("GatherND", Kind.MOVEMENT, since=11)
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    return indexing.gather_nd(x, indices, batch_dims, allow_negative=True)


@ONNX.kernel("Scatter", Kind.MOVEMENT, since=9)
@ONNX.kernel("ScatterElements", Kind.MOVEMENT, since=11)
def scatter_elements(x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none") -> Array:
    return _scatter(x, x.ndim, indexing.compute_element_indices(indices, x.shape, axis), updates, reduction)


@ONNX.kernel("ScatterND", Kind.MOVEMENT, since=11)
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    rows = indexing.compute_row_indices(indices, x.shape, allow_negative=True)
    return _scatter(x, indices.shape[-1], rows, updates, reduction)


def _scatter(x: Array, index_depth: int, rows: Array, updates: Array, reduction: str) -> Array:
    require_supported("reduction", reduction, (*_REDUCTIONS, "mean"))
    if reduction in _REDUCTIONS:
        return indexing.scatter_rows(x, index_depth, rows, updates, _REDUCTIONS[reduction])
    # The mean accumulates in a type that cannot overflow.
    accumulator_type = object if x.dtype.kind in "iu" else np.longdouble
    initial, terms = upcast_half(x).astype(accumulator_type), upcast_half(updates).astype(accumulator_type)
    total = indexing.scatter_rows(initial, index_depth, rows, terms, np.add)
    count = indexing.scatter_rows(np.ones_like(initial), index_depth, rows, np.ones_like(terms), np.add)
    mean = total // count if accumulator_type is object else (total / count).astype(np.float64)
    return np.asarray(mean).astype(x.dtype)


@ONNX.kernel("TensorScatter", Kind.MOVEMENT, since=24)
def tensor_scatter(
    cache: Array, update: Array, write_indices: Array | None = None, *, axis: int = -2, mode: str = "linear"
) -> Array:
    require_supported("mode", mode, ("linear", "circular"))
    axis = normalize_axis_index(axis, cache.ndim)
    if not axis:
        raise KernelError("axis: expected a sequence axis, got 0 (the batch axis)")
    require_shape("write_indices", write_indices, cache.shape[:1])
    max_length = cache.shape[axis]
    offsets = np.zeros(len(cache), np.intp) if write_indices is None else write_indices
    positions = offsets[:, None] + np.arange(update.shape[axis])
    if mode == "circular":
        positions %= max_length
    coordinates = np.stack(np.broadcast_arrays(np.arange(len(cache))[:, None], positions), -1)
    arguments = np.moveaxis(cache, axis, 1), coordinates, np.moveaxis(update, axis, 1)
    return np.moveaxis(indexing.scatter_nd(*arguments, None, allow_negative=False), 1, axis)


@ONNX.kernel("Compress", Kind.MOVEMENT, since=9)
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    return x.compress(condition[: x.size if axis is None else x.shape[axis]], axis)
