"""Operators that reshape, concatenate, split and tile."""

import math

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.kernels import blocks, rearrange
from neurun_viz.core.kernels.rearrange import to_int_list
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.onnx.attribute_checks import require_choice, require_supported
from neurun_viz.core.ops.onnx.element_types import get_element_type
from neurun_viz.core.ops.registry import ONNX, OperationTraits
from neurun_viz.core.ops.roles import CHANNELS_FIRST
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError

NCHW_TRAITS = OperationTraits(input_roles=(CHANNELS_FIRST,), output_roles=(CHANNELS_FIRST,))

_DEPTH_ORDERS = {"DCR": "yxC", "CRD": "Cyx"}


@ONNX.kernel("Identity", Kind.MOVEMENT, keeps_axes=True, foldable=True)
def identity(x: Array) -> Array:
    return x


@ONNX.kernel("Reshape", Kind.MOVEMENT, reshapes_or_casts=True, foldable=True)
def reshape_1(x: Array, *, shape: Dims) -> Array:
    return reshape(x, np.array(shape))


@ONNX.kernel("Reshape", Kind.MOVEMENT, since=5, reshapes_or_casts=True, foldable=True, shape_slot=1)
def reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    dims = to_int_list(shape)
    if not allowzero and 0 in dims:
        if 0 in dims[x.ndim :]:
            raise KernelError(f"shape: {dims} has a 0 at an axis beyond the input rank {x.ndim}")
        dims = [size or x.shape[axis] for axis, size in enumerate(dims)]
    return rearrange.reshape(x, dims)


@ONNX.kernel("Flatten", Kind.MOVEMENT)
def flatten(x: Array, *, axis: int = 1) -> Array:
    if abs(axis) > x.ndim:
        raise KernelError(f"axis: expected {-x.ndim} to {x.ndim}, got {axis}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@ONNX.kernel("Squeeze", Kind.MOVEMENT, reshapes_or_casts=True, foldable=True)
def squeeze_1(x: Array, *, axes: Dims = ()) -> Array:
    return rearrange.squeeze(x, axes)


@ONNX.kernel("Squeeze", Kind.MOVEMENT, since=13, reshapes_or_casts=True, foldable=True)
def squeeze(x: Array, axes: Array | None = None) -> Array:
    return rearrange.squeeze(x, () if axes is None else to_int_list(axes))


@ONNX.kernel("Unsqueeze", Kind.MOVEMENT, reshapes_or_casts=True, foldable=True)
def unsqueeze_1(x: Array, *, axes: Dims) -> Array:
    return rearrange.unsqueeze(x, axes)


@ONNX.kernel("Unsqueeze", Kind.MOVEMENT, since=13, reshapes_or_casts=True, foldable=True)
def unsqueeze(x: Array, axes: Array) -> Array:
    return rearrange.unsqueeze(x, to_int_list(axes))


@ONNX.kernel("Transpose", Kind.MOVEMENT, foldable=True)
def transpose(x: Array, *, perm: Dims | None = None) -> Array:
    return rearrange.transpose(x, range(x.ndim)[::-1] if perm is None else perm)


@ONNX.kernel("BitCast", Kind.MOVEMENT, since=26, keeps_axes=True)
def bitcast(x: Array, *, to: int) -> Array:
    source, target = DataType.from_numpy(x.dtype), get_element_type("to", to)
    if source.bits != target.bits:
        raise KernelError(f"to: expected a {source.bits}-bit type like {source}, got {target}")
    return rearrange.bitcast(x, target.numpy)


@ONNX.kernel("Concat", Kind.MOVEMENT, keeps_axes=True, foldable=True)
def concat(*parts: Array, axis: int = 1) -> Array:
    try:
        return rearrange.concatenate(parts, axis)
    except ValueError:
        # ONNX Runtime skips an empty input of any shape, and exported models rely on that.
        return rearrange.concatenate([part for part in parts if part.size] or parts, axis)


@ONNX.kernel("Split", Kind.MOVEMENT, keeps_axes=True)
def split_2(x: Array, *, axis: int = 0, split: Dims = (), site: Site) -> tuple[Array, ...]:
    count = len(site.operation.outputs)
    if not split:
        return rearrange.split_evenly(x, count, axis)
    if len(split) != count:
        raise KernelError(f"split: expected {count} sizes (one per output), got {len(split)}")
    return rearrange.split(x, split, axis)


@ONNX.kernel("Split", Kind.MOVEMENT, since=13, keeps_axes=True)
def split(
    x: Array, sizes: Array | None = None, *, axis: int = 0, num_outputs: int | None = None, site: Site
) -> tuple[Array, ...]:
    if num_outputs is None:
        return split_2(x, axis=axis, split=() if sizes is None else tuple(to_int_list(sizes)), site=site)
    if sizes is not None:
        raise KernelError("num_outputs and the split input are mutually exclusive")
    require_choice("num_outputs", num_outputs, [len(site.operation.outputs)])
    total = x.shape[axis]
    size = -(-total // num_outputs)
    return rearrange.split(x, [size] * (num_outputs - 1) + [total - size * (num_outputs - 1)], axis)


@ONNX.kernel("Tile", Kind.MOVEMENT, since=6, keeps_axes=True)
def tile(x: Array, repeats: Array) -> Array:
    return rearrange.tile(x, to_int_list(repeats))


@ONNX.kernel("Expand", Kind.MOVEMENT, since=8, keeps_axes=True, shape_slot=1, foldable=True)
def expand(x: Array, shape: Array) -> Array:
    dims = rearrange.broadcast_dims(x.shape, to_int_list(shape))
    return x if dims == x.shape else rearrange.broadcast_to(dims, x)


@ONNX.kernel("ReverseSequence", Kind.MOVEMENT, since=10, keeps_axes=True)
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    return rearrange.reverse_sequences(x, lengths, time_axis, batch_axis)


@ONNX.kernel("DepthToSpace", Kind.MOVEMENT, **NCHW_TRAITS)
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    return blocks.depth_to_space(x, blocksize, "NCHW", _get_depth_order(mode))


@ONNX.kernel("SpaceToDepth", Kind.MOVEMENT, **NCHW_TRAITS)
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    return blocks.space_to_depth(x, blocksize, "NCHW", _get_depth_order(mode))


def _get_depth_order(mode: str) -> str:
    require_supported("mode", mode, _DEPTH_ORDERS)
    return _DEPTH_ORDERS[mode]
