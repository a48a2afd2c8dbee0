"""TFLite operations that reshape, concatenate, split and tile."""

import math

import numpy as np

from neurun_viz.core.ir import DataType, Quantization
from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels import blocks, rearrange
from neurun_viz.core.kernels.fixed_point import round_half_away
from neurun_viz.core.kernels.rearrange import to_int, to_int_list
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import Formula
from neurun_viz.core.ops.registry import TFLITE, OperationTraits
from neurun_viz.core.ops.roles import CHANNELS_LAST
from neurun_viz.core.ops.site import Site, get_quantization
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError, UnsupportedError

CHANNELS_LAST_TRAITS = OperationTraits(input_roles=(CHANNELS_LAST,), output_roles=(CHANNELS_LAST,))


@TFLITE.kernel("RESHAPE", Kind.MOVEMENT, shape_slot=1, reshapes_or_casts=True)
def reshape(x: Array, shape: Array | None = None, *, new_shape: Dims = (), site: Site) -> Array:
    if shape is not None and shape.ndim == 1 and shape.dtype == np.int32:
        dims = shape.tolist()
    elif new_shape:
        # Old converters wrote a scalar's shape as [0].
        dims = [] if new_shape == (0,) and x.size else list(new_shape)
    elif (declared := site.get_output().shape.dims) is not None:
        dims = [size if isinstance(size, int) else -1 for size in declared]
    else:
        raise KernelError("no shape input, new_shape attribute or declared output shape is provided")
    if 0 in dims and -1 in dims:
        dims[dims.index(-1)] = math.prod(filter(None, x.shape)) // -math.prod(filter(None, dims))
    return rearrange.reshape(x, dims)


@TFLITE.kernel("SQUEEZE", Kind.MOVEMENT, reshapes_or_casts=True)
def squeeze(x: Array, *, squeeze_dims: Dims = ()) -> Array:
    return rearrange.squeeze(x, squeeze_dims)


@TFLITE.kernel("EXPAND_DIMS", Kind.MOVEMENT, reshapes_or_casts=True)
def expand_dims(x: Array, axis: Array) -> Array:
    return rearrange.unsqueeze(x, (to_int(axis, "axis"),))


@TFLITE.kernel("TRANSPOSE", Kind.MOVEMENT)
def transpose(x: Array, permutation: Array) -> Array:
    return rearrange.transpose(x, to_int_list(permutation))


@TFLITE.kernel("BITCAST", Kind.MOVEMENT)
def bitcast(x: Array, *, site: Site) -> Array:
    source, target = site.get_input().dtype, site.get_output().dtype
    if min(source.bits, target.bits) < 8:
        raise UnsupportedError(f"unsupported sub-byte bitcast from {source} to {target}")
    return rearrange.bitcast(x, target.numpy)


def _rescale_uint8(value: Expr, source: Quantization, target: Quantization) -> Expr:
    """Requantize with the float32 arithmetic of LiteRT's CONCATENATION."""
    factor = np.float32(source.scale) * (np.float32(1) / np.float32(target.scale))
    scaled = np.arange(256, dtype=np.float32) * factor + np.float32(-source.zero_point) * factor
    table = np.clip(round_half_away(scaled) + target.zero_point, 0, 255).astype(np.uint8)
    template = f"clamp(round(({{0}} − {source.zero_point}) × {factor:.9g}) + {target.zero_point}, 0, 255)"
    return Formula("Rescale", table.take, template, value, note="at the output scale")


@TFLITE.tree("CONCATENATION", Kind.MOVEMENT, keeps_axes=True, family="concat", size_slots=())
def concatenation(site: Site, *, axis: int = 0, fused_activation_function: str = "NONE") -> Expr:
    if fused_activation_function != "NONE":
        raise UnsupportedError(f"unsupported fused activation {fused_activation_function} (supported: NONE)")
    parts = [_match_output_scale(site, load) for load in site.make_loads()]
    return Apply("CONCATENATION", lambda *values: rearrange.concatenate(values, axis), *parts)


def _match_output_scale(site: Site, load: Load) -> Expr:
    operand, output = site.get_input(load.slot), site.get_output()
    if operand.dtype is not output.dtype:
        raise KernelError(f"input {load.slot}: expected the output type {output.dtype}, got {operand.dtype}")
    if operand.dtype is DataType.INT8:
        require_output_scale(site, load.slot)
    if operand.dtype is not DataType.UINT8 or operand.quantization == output.quantization:
        return load
    return _rescale_uint8(load, get_quantization(operand), get_quantization(output))


@TFLITE.tree("PACK", Kind.MOVEMENT, ignores=("values_count",))
def pack(site: Site, *, axis: int = 0) -> Expr:
    for load in site.make_loads():
        require_output_scale(site, load.slot)
    return Apply("PACK", lambda *parts: rearrange.stack(parts, axis), *site.make_loads())


def require_output_scale(site: Site, slot: int) -> None:
    """Require the output's quantization for an input whose stored integers are copied unchanged."""
    operand, output = site.get_input(slot), site.get_output()
    if output.dtype.is_integer and operand.quantization != output.quantization:
        raise KernelError(f"input {slot}: expected quantization {output.quantization}, got {operand.quantization}")


@TFLITE.kernel("UNPACK", Kind.MOVEMENT, ignores=("num",))
def unpack(x: Array, *, axis: int = 0, site: Site) -> tuple[Array, ...]:
    if x.shape[axis] != len(site.operation.outputs):
        raise KernelError(f"axis {axis}: expected size {len(site.operation.outputs)}, got {x.shape[axis]}")
    return np.unstack(x, axis=axis)


@TFLITE.kernel("SPLIT", Kind.MOVEMENT, ignores=("num_splits",), keeps_axes=True, typed_slot=1)
def split(axis: Array, x: Array, *, site: Site) -> tuple[Array, ...]:
    return rearrange.split_evenly(x, len(site.operation.outputs), to_int(axis, "axis"))


@TFLITE.kernel("SPLIT_V", Kind.MOVEMENT, ignores=("num_splits",), keeps_axes=True, size_slots=(1,))
def split_v(x: Array, size_splits: Array, axis: Array, *, site: Site) -> tuple[Array, ...]:
    sizes, split_axis = to_int_list(size_splits), to_int(axis, "axis")
    if len(sizes) != len(site.operation.outputs):
        raise KernelError(f"size_splits: expected {len(site.operation.outputs)} values, got {len(sizes)}")
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[split_axis] - (sum(sizes) + 1)
    return rearrange.split(x, sizes, split_axis)


@TFLITE.kernel("TILE", Kind.MOVEMENT, keeps_axes=True, size_slots=(1,))
def tile(x: Array, multiples: Array) -> Array:
    return rearrange.tile(x, to_int_list(multiples))


@TFLITE.kernel("BROADCAST_TO", Kind.MOVEMENT, keeps_axes=True, shape_slot=1, size_slots=(1,))
def broadcast_to(x: Array, shape: Array) -> Array:
    return rearrange.broadcast_to(to_int_list(shape), x)


@TFLITE.kernel("REVERSE_V2", Kind.MOVEMENT, keeps_axes=True)
def reverse(x: Array, axes: Array) -> Array:
    return np.flip(x, tuple(to_int_list(axes)))


@TFLITE.kernel("REVERSE_SEQUENCE", Kind.MOVEMENT, keeps_axes=True)
def reverse_sequence(x: Array, lengths: Array, *, seq_dim: int = 0, batch_dim: int = 0) -> Array:
    return rearrange.reverse_sequences(x, lengths, seq_dim, batch_dim)


@TFLITE.kernel("DEPTH_TO_SPACE", Kind.MOVEMENT, **CHANNELS_LAST_TRAITS | {"size_slots": (1,)})
def depth_to_space(x: Array, *, block_size: int) -> Array:
    return blocks.depth_to_space(x, block_size, "NHWC", "yxC")


@TFLITE.kernel("SPACE_TO_DEPTH", Kind.MOVEMENT, **CHANNELS_LAST_TRAITS)
def space_to_depth(x: Array, *, block_size: int) -> Array:
    return blocks.space_to_depth(x, block_size, "NHWC", "yxC")
