"""TFLite operations that return a tensor's shape or generate a tensor."""

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.kernels import generators
from neurun_viz.core.kernels.rearrange import broadcast_dims, broadcast_to, to_int, to_int_list
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import TFLITE
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.tflite.stored_integers import get_stored_zero
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError


@TFLITE.kernel("SHAPE", Kind.MOVEMENT, ignores=("out_type",), reads_only_shape=True)
def shape(x: Array, *, site: Site) -> Array:
    return np.array(x.shape, site.get_output().dtype.numpy)


@TFLITE.kernel("RANK", Kind.MOVEMENT)
def rank(x: Array) -> Array:
    return np.array(x.ndim, np.int32)


@TFLITE.kernel("BROADCAST_ARGS", Kind.MOVEMENT, types=(DataType.INT32, DataType.INT64))
def broadcast_args(first: Array, second: Array) -> Array:
    return np.array(broadcast_dims(to_int_list(first), to_int_list(second)), first.dtype)


@TFLITE.kernel("FILL", Kind.MOVEMENT, typed_slot=1, shape_slot=0, size_slots=(0,))
def fill(dims: Array, value: Array) -> Array:
    return broadcast_to(to_int_list(dims), value.reshape(()))


@TFLITE.kernel("ZEROS_LIKE", Kind.MOVEMENT, keeps_axes=True)
def zeros_like(x: Array, *, site: Site) -> Array:
    return np.full(x.shape, get_stored_zero(site.get_output()), x.dtype)


@TFLITE.kernel("RANGE", Kind.MOVEMENT, types=(DataType.FLOAT32, DataType.INT32, DataType.INT64), dynamic_shape=True)
def range_(start: Array, limit: Array, delta: Array) -> Array:
    if (limit.item() - start.item()) * delta.item() < 0:
        raise KernelError(f"delta {delta} has the wrong sign for start {start} and limit {limit}")
    return generators.generate_range(start, limit, delta, np.float32)


@TFLITE.kernel("ONE_HOT", Kind.MOVEMENT, typed_slot=2, size_slots=(1,))
def one_hot(indices: Array, depth: Array, on_value: Array, off_value: Array, *, axis: int = 0) -> Array:
    return generators.one_hot(indices, to_int(depth, "depth"), axis, on_value, off_value)


def _describe_ignored_zero_point(site: Site) -> str | None:
    quantization = site.get_output().quantization
    if quantization is None or not quantization.zero_points.any():
        return None
    return "off-diagonal elements are the integer 0, not the output's zero point, as in LiteRT's kernel"


@TFLITE.kernel("MATRIX_DIAG", Kind.MOVEMENT, caveat=_describe_ignored_zero_point)
def matrix_diag(diagonal: Array) -> Array:
    zeros = broadcast_to((*diagonal.shape, diagonal.shape[-1]), np.zeros((), diagonal.dtype))
    return generators.set_diagonal(zeros, diagonal)


@TFLITE.kernel("MATRIX_SET_DIAG", Kind.MOVEMENT)
def matrix_set_diag(matrices: Array, diagonal: Array) -> Array:
    return generators.set_diagonal(matrices, diagonal)
