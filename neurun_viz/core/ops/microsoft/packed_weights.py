"""ONNX Runtime's operators on bit-packed, block-quantized weights."""

from functools import partial

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels.affine import broadcast_parameter, dequantize, unpack_bits
from neurun_viz.core.kernels.precision import upcast_half
from neurun_viz.core.ops.contraction import MatMul, make_matmul_counter
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import downcast_result
from neurun_viz.core.ops.onnx.attribute_checks import require_supported
from neurun_viz.core.ops.onnx.dense import add_bias
from neurun_viz.core.ops.registry import FLOATS, MICROSOFT, OperationTraits
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.type_rules import infer_dtype, infer_packed_matmul
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError, UnsupportedError
from neurun_viz.core.support.limits import check_allocation_limit

_FLOAT4 = np.array([0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4], np.float32)
_NORMAL_FLOAT4 = np.array(
    [
        *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
    ],
    np.float32,
)
_CODEBOOKS = {0: np.concatenate([_FLOAT4, -_FLOAT4]), 1: _NORMAL_FLOAT4}
_INT8_ACCURACY = 4
_MATMUL = OperationTraits(types=FLOATS[:3], macs=make_matmul_counter(), type_rule=infer_packed_matmul)


def _fake_quantize(size: int, x: Array) -> Array:
    """Quantize each block of `size` elements symmetrically to [-127, 127], then dequantize it."""
    float_input = upcast_half(x)
    absmax = np.maximum.reduceat(np.abs(float_input), np.arange(0, x.shape[-1], size), -1)
    absmax = broadcast_parameter(absmax, x.shape, -1, size)
    return np.rint(float_input * np.where(absmax == 0, 0, 127 / absmax)) * (absmax / 127)


@MICROSOFT.tree("MatMulNBits", Kind.DENSE, **_MATMUL)
def matmul_n_bits(
    site: Site, *, K: int, N: int, block_size: int, bits: int = 4, weight_prepacked: int = 0, accuracy_level: int = 0
) -> Expr:
    require_supported("bits", bits, (2, 4, 8))
    require_supported("weight_prepacked", weight_prepacked, [0])
    site.require_inputs(1, 2)
    blocks, slots = -(-K // block_size), [slot for slot in (1, 2, 3, 4) if site.has_input(slot)]

    def unpack(packed: Array, scales: Array, *optional_inputs: Array) -> Array:
        optional = dict(zip(slots[2:], optional_inputs, strict=True))
        quantized = unpack_bits(packed.reshape(N, blocks * block_size * bits // 8), bits)[:, :K]
        block_ids = optional[4][:K] if 4 in optional else np.arange(K) // block_size
        if block_ids.min(initial=0) < 0:
            raise KernelError(f"g_idx: expected non-negative block indices, got {block_ids.min()}")
        zero_points = optional.get(3, np.full((N, blocks), 1 << bits - 1, np.float32)).reshape(N, -1)
        if zero_points.dtype == np.uint8:
            zero_points = unpack_bits(zero_points, bits)
        return dequantize(quantized, scales.reshape(N, blocks).take(block_ids, 1), zero_points.take(block_ids, 1))

    weights = Apply("Dequantize", unpack, *map(Load, slots), note="dequantized weights")
    x: Expr = Load(0)
    has_packed_zeros = not site.has_input(3) or site.get_input(3).dtype is DataType.UINT8
    # accuracy_level=4 permits int8 but does not require it. ONNX Runtime has x86 kernels for these cases.
    has_kernel = has_packed_zeros and not site.has_input(4) and (bits > 2 or 32 <= block_size <= 128)
    if accuracy_level == _INT8_ACCURACY and has_kernel:
        x = Apply("QuantizeInput", partial(_fake_quantize, block_size), x, note="rounded to int8, by block")
    return downcast_result(site, add_bias(site, MatMul(x, weights, (False, True)), 5))


@MICROSOFT.tree("MatMulBnb4", Kind.DENSE, **_MATMUL | {"ignores": ("training_mode",)})
def matmul_bnb4(site: Site, *, K: int, N: int, block_size: int, quant_type: int, transB: int = 1) -> Expr:
    require_supported("quant_type", quant_type, _CODEBOOKS)
    require_supported("transB", int(bool(transB)), [1])
    site.require_inputs(1, 2)

    def unpack(packed: Array, absmax: Array) -> Array:
        codes = unpack_bits(packed.reshape(-1, 1), 4)[:, ::-1].ravel()[: N * K]
        scales = broadcast_parameter(upcast_half(absmax).ravel(), codes.shape, 0, block_size)
        return (_CODEBOOKS[quant_type][codes] * scales).reshape(N, K)

    weights = Apply("Dequantize", unpack, Load(1), Load(2), note="dequantized weights")
    return downcast_result(site, MatMul(Load(0), weights, (False, True)))


@MICROSOFT.kernel("GatherBlockQuantized", Kind.MOVEMENT, type_rule=infer_dtype(2))
def gather_block_quantized(
    data: Array,
    indices: Array,
    scales: Array,
    zero_points: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    """An out-of-range index yields zeros."""
    size, is_packed = data.shape[gather_axis], data.dtype == np.uint8
    axis, block_axis = gather_axis % data.ndim, range(data.ndim)[quantize_axis]
    if axis == block_axis or (is_packed and (bits not in (2, 4, 8) or block_axis != data.ndim - 1)):
        raise UnsupportedError(f"unsupported {gather_axis=}, {quantize_axis=}, {bits=} for {data.dtype} data")
    check_allocation_limit((indices.size, data.size // max(size, 1)), 16)
    valid = (indices >= -size) & (indices < size)

    def gather_rows(values: Array, packed: bool) -> Array:
        rows = values.take(indices.ravel() % values.shape[axis], axis)
        return unpack_bits(rows, bits) if packed else rows

    quantized, factors = gather_rows(data, is_packed), gather_rows(scales, False)
    block = block_size or quantized.shape[block_axis]
    blocks = list(quantized.shape)
    blocks[block_axis] = -(-blocks[block_axis] // block)
    expand_blocks = partial(broadcast_parameter, dims=quantized.shape, axis=block_axis, block_size=block)
    if zero_points is None:
        zeros = np.array(1 << bits - 1 if is_packed else 0)
    else:
        zeros = expand_blocks(gather_rows(zero_points, is_packed)[..., : blocks[-1]])
    result = dequantize(quantized, expand_blocks(np.broadcast_to(factors, blocks)), zeros)
    result.swapaxes(0, axis)[~valid.ravel()] = 0
    return result.astype(scales.dtype).reshape(*result.shape[:axis], *indices.shape, *result.shape[axis + 1 :])
