"""Operators that return a tensor's shape or generate a tensor."""

import numpy as np

from neurun_viz.core.kernels import generators
from neurun_viz.core.kernels.precision import is_half
from neurun_viz.core.kernels.rearrange import broadcast_to, to_int, to_int_list
from neurun_viz.core.ops.checks import require_rank, require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.onnx.attribute_checks import require_supported
from neurun_viz.core.ops.onnx.element_types import get_element_type
from neurun_viz.core.ops.registry import ONNX
from neurun_viz.core.support.arrays import Array

_STASH_TYPES = {1: np.float32, 11: np.float64}


@ONNX.kernel("Shape", Kind.MOVEMENT, reads_only_shape=True, foldable=True)
def shape(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@ONNX.kernel("Size", Kind.MOVEMENT, reads_only_shape=True, foldable=True)
def size(x: Array) -> Array:
    return np.array(x.size, np.int64)


@ONNX.kernel("ConstantOfShape", Kind.MOVEMENT, since=9, foldable=True)
def constant_of_shape(dims: Array, *, value: Array | None = None) -> Array:
    return broadcast_to(to_int_list(dims), np.zeros((), np.float32) if value is None else value.reshape(()))


@ONNX.kernel("Range", Kind.MOVEMENT, since=11, foldable=True)
def range_(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    if not is_half(start):
        return generators.generate_range(start, limit, delta, np.float64)
    require_supported("stash_type", stash_type, _STASH_TYPES)
    dtype = _STASH_TYPES[stash_type]
    return range_(start.astype(dtype), limit.astype(dtype), delta.astype(dtype)).astype(start.dtype)


@ONNX.kernel("OneHot", Kind.MOVEMENT, since=9, typed_slot=2)
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    require_shape("values", values, (2,))
    count, labels = to_int(depth.astype(np.int64), "depth"), indices.astype(np.int64)
    return generators.one_hot(np.where(labels < 0, labels + count, labels), count, axis, values[1:], values[:1])


@ONNX.kernel("EyeLike", Kind.MOVEMENT, since=9)
def eye_like(x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    require_rank("input", x, 2)
    return np.eye(x.shape[0], x.shape[1], k, x.dtype if dtype is None else get_element_type("dtype", dtype).numpy)


@ONNX.kernel("Trilu", Kind.MOVEMENT, since=14, keeps_axes=True)
def trilu(x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    return generators.trilu(x, 0 if k is None else to_int(k, "k"), bool(upper))
