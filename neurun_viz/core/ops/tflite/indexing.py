"""TFLite's gather, scatter, embedding lookup and segment operations."""

from functools import partial

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from neurun_viz.core.ir import DataType, Quantization
from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels import indexing
from neurun_viz.core.kernels.affine import dequantize
from neurun_viz.core.kernels.indexing import normalize_indices
from neurun_viz.core.kernels.rearrange import broadcast_to, to_int, to_int_list
from neurun_viz.core.ops.checks import require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import TFLITE
from neurun_viz.core.ops.site import Site, get_quantization
from neurun_viz.core.ops.slots import LookupSlots
from neurun_viz.core.ops.tflite.stored_integers import get_stored_zero
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError, UnsupportedError

_SEGMENT_TYPES = (DataType.FLOAT32, DataType.INT32)


@TFLITE.kernel("GATHER", Kind.MOVEMENT, lookup_slots=LookupSlots(0, 1))
def gather(x: Array, indices: Array, *, axis: int = 0, batch_dims: int = 0) -> Array:
    axis = normalize_axis_index(axis, x.ndim)
    normalized = normalize_indices(indices, x.shape[axis], allow_negative=False)
    if batch_dims:
        return indexing.gather_batched(x, normalized, axis, batch_dims + indices.ndim * (batch_dims < 0))
    return indexing.gather(x, normalized, axis)


@TFLITE.kernel("GATHER_ND", Kind.MOVEMENT)
def gather_nd(x: Array, indices: Array) -> Array:
    return indexing.gather_nd(x, indices, allow_negative=False)


@TFLITE.tree("EMBEDDING_LOOKUP", Kind.MOVEMENT, typed_slot=1, family="gather", lookup_slots=LookupSlots(1, 0))
def embedding_lookup(site: Site) -> Expr:
    table, output = site.get_input(1), site.get_output()
    if table.dtype is output.dtype:
        return Apply("EMBEDDING_LOOKUP", gather, Load(1), Load(0))
    if not (table.dtype.is_integer and output.dtype.is_float):
        raise UnsupportedError(f"unsupported output type {output.dtype} for a {table.dtype} table")
    quantization = get_quantization(table)
    if not quantization.is_per_tensor and bool(quantization.block_size) != bool(quantization.axis):
        raise UnsupportedError(f"table: expected per-row or blockwise quantization, got {quantization}")
    rows = Apply("Gather", gather, Load(1), Load(0), note="stored rows")
    return Apply("Dequantize", partial(_dequantize_rows, quantization, output.dtype), rows, Load(0))


def _dequantize_rows(quantization: Quantization, dtype: DataType, rows: Array, ids: Array) -> Array:
    if rows.dtype == np.uint8 and not quantization.zero_points.any():
        # Early converters stored symmetric int8 weights in uint8 tensors.
        rows = rows.view(np.int8)
    if not quantization.is_per_tensor:
        scales, zero_points = quantization.scales[ids], quantization.zero_points[ids]
        quantization = Quantization(scales, zero_points, quantization.axis, quantization.block_size)
    return dequantize(rows, *quantization.broadcast_parameters(rows.shape)).astype(dtype.numpy, copy=False)


@TFLITE.kernel("EMBEDDING_LOOKUP_SPARSE", Kind.MOVEMENT, types=(DataType.FLOAT32,), typed_slot=4, dynamic_shape=True)
def embedding_lookup_sparse(
    ids: Array, indices: Array, shape: Array, weights: Array, table: Array, *, combiner: str = "SUM"
) -> Array:
    """Sum the weighted rows whose `indices` differ only in the last coordinate."""
    output_dims, row_shape = to_int_list(shape)[:-1], table.shape[1:]
    require_shape("indices", indices, (ids.size, shape.size))
    require_shape("weights", weights, ids.shape)

    def sum_rows(values: Array) -> Array:
        zeros = broadcast_to((*output_dims, *values.shape[1:]), np.zeros((), np.float32))
        return indexing.scatter_nd(zeros, indices[:, :-1], values, np.add, allow_negative=False)

    factors = weights.reshape((-1,) + (1,) * len(row_shape))
    total = sum_rows(gather(table, ids) * factors)
    if combiner == "SUM":
        return total
    if combiner not in ("MEAN", "SQRTN"):
        raise UnsupportedError(f"unsupported combiner {combiner} (supported: SUM, MEAN, SQRTN)")
    divisor = sum_rows(factors) if combiner == "MEAN" else np.sqrt(sum_rows(factors * factors))
    return np.where(sum_rows(np.ones_like(factors)) > 0, total / divisor, total)


@TFLITE.kernel("SCATTER_ND", Kind.MOVEMENT, typed_slot=1, size_slots=(2,))
def scatter_nd(indices: Array, updates: Array, shape: Array, *, site: Site) -> Array:
    """Updates with duplicate indices are summed relative to the output's zero point."""
    zero = get_stored_zero(site.get_output()).astype(updates.dtype)
    addends = updates - zero if zero else updates
    return indexing.scatter_nd(broadcast_to(to_int_list(shape), zero), indices, addends, np.add, allow_negative=False)


@TFLITE.kernel("SPARSE_TO_DENSE", Kind.MOVEMENT, typed_slot=2, ignores=("validate_indices",), dynamic_shape=True)
def sparse_to_dense(indices: Array, shape: Array, values: Array, default: Array) -> Array:
    coordinates = indices if indices.ndim == 2 else indices.reshape(-1, 1)
    updates = values if values.ndim else np.broadcast_to(values, len(coordinates))
    defaults = broadcast_to(to_int_list(shape), default.reshape(()))
    return indexing.scatter_nd(defaults, coordinates, updates, None, allow_negative=False)


@TFLITE.kernel("SEGMENT_SUM", Kind.REDUCTION, types=_SEGMENT_TYPES, dynamic_shape=True)
def segment_sum(x: Array, ids: Array) -> Array:
    if ids.ndim != 1 or (np.diff(ids, prepend=0) < 0).any():
        raise KernelError(f"segment_ids must be a sorted vector of non-negative values, got {ids}")
    return _reduce_segments(np.add, x, ids, np.array(int(ids.max(initial=-1)) + 1))


def _reduce_segments(combine: np.ufunc, x: Array, ids: Array, count: Array) -> Array:
    """Elements with a negative id are dropped. An empty segment gets the reduction's initial value."""
    require_shape("segment_ids", ids, x.shape[: ids.ndim])
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    initial = {"maximum": limits.min, "minimum": limits.max}.get(combine.__name__, combine.identity)
    empty = broadcast_to((to_int(count, "num_segments"), *x.shape[ids.ndim :]), np.array(initial, x.dtype))
    is_valid = ids >= 0
    return indexing.scatter_nd(empty, ids[is_valid][:, None], x[is_valid], combine, allow_negative=False)


for _name, _combine in {"SUM": np.add, "PROD": np.multiply, "MAX": np.maximum, "MIN": np.minimum}.items():
    TFLITE.kernel(f"UNSORTED_SEGMENT_{_name}", Kind.REDUCTION, types=_SEGMENT_TYPES, dynamic_shape=True)(
        partial(_reduce_segments, _combine)
    )
