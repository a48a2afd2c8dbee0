"""ONNX Runtime's quantized convolution, matrix multiplication and pooling operators."""

import math
from functools import partial, reduce

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels.affine import compute_uint8_parameters, dequantize, saturate_like
from neurun_viz.core.kernels.pooling import count_window_elements
from neurun_viz.core.kernels.window import compute_geometry
from neurun_viz.core.ops import slots
from neurun_viz.core.ops.contraction import IntegerParams, MatMul, make_matmul_counter
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import downcast_result
from neurun_viz.core.ops.nodes import Multiply, annotate
from neurun_viz.core.ops.onnx.convolution import QLINEAR_CONV, qlinear_conv
from neurun_viz.core.ops.onnx.dense import add_bias, build_int_matmul, to_per_column, to_per_row
from neurun_viz.core.ops.onnx.linear_stages import build_multiplier, center_input, requantize, to_scalar
from neurun_viz.core.ops.onnx.quantization import QUANTIZE_TRAITS, dequantize_linear, quantize_linear, quantize_uint8
from neurun_viz.core.ops.onnx.window import make_pool_window
from neurun_viz.core.ops.pooling import Pool
from neurun_viz.core.ops.registry import BYTES, MICROSOFT
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.type_rules import (
    infer_as,
    infer_int32_matmul,
    infer_pooling,
    infer_quantize,
    infer_quantized_conv,
    infer_quantized_gemm,
    infer_scaled_matmul,
)
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError

MICROSOFT.tree("QuantizeLinear", Kind.QUANTIZATION, **QUANTIZE_TRAITS | {"type_rule": infer_quantize})(quantize_linear)
MICROSOFT.tree(
    "DequantizeLinear",
    Kind.QUANTIZATION,
    family="dequantize",
    quantized_slots=slots.QUANTIZED_INPUT,
    type_rule=lambda builder: [builder.add_cast_like(0, 1)],
)(dequantize_linear)
MICROSOFT.tree("QLinearConv", Kind.CONVOLUTION, **QLINEAR_CONV | {"type_rule": infer_quantized_conv})(qlinear_conv)

_register_matmul = partial(MICROSOFT.tree, kind=Kind.DENSE, macs=make_matmul_counter())


@_register_matmul("MatMulInteger16", types=(DataType.INT16,), type_rule=infer_int32_matmul)
def matmul_integer_16(site: Site) -> Expr:
    site.require_inputs(0, 1)
    return MatMul(Load(0), Load(1), integer_params=IntegerParams())


@_register_matmul("MatMulIntegerToFloat", types=BYTES, type_rule=infer_scaled_matmul)
def matmul_integer_to_float(site: Site) -> Expr:
    multiplier = build_multiplier(site, lambda a, b: to_per_row(a) * to_per_column(b), 2, 3)
    dequantized = annotate(Multiply(build_int_matmul(site, (0, 4), (1, 5)), multiplier), "before the bias")
    return downcast_result(site, add_bias(site, dequantized, 6), slot=2)


@_register_matmul("DynamicQuantizeMatMul", types=(DataType.FLOAT32,), type_rule=infer_as("MatMul", 0, 1))
def dynamic_quantize_matmul(site: Site) -> Expr:
    def quantize_input(x: Array) -> Array:
        quantized, _, zero_point = quantize_uint8(x)
        return np.subtract(quantized, zero_point, dtype=np.int16)

    x = Apply("QuantizeInput", quantize_input, Load(0), note="uint8 input minus the zero point")
    product = MatMul(x, center_input(site, 1, 3, to_per_column), integer_params=IntegerParams())
    multiplier = build_multiplier(site, lambda a, b: compute_uint8_parameters(a)[0] * to_per_column(b), 0, 2)
    return add_bias(site, annotate(Multiply(product, multiplier), "before the bias"), 4)


@MICROSOFT.tree(
    "QGemm",
    Kind.DENSE,
    types=BYTES,
    macs=make_matmul_counter("transA"),
    weight_slots=slots.WeightSlots(3, 6, -1, -2),
    quantized_slots=slots.QuantizedSlots(
        ((0, 1, 2), (3, 4, 5), (slots.OUTPUT_SLOT, 7, 8)),
        lambda attributes, _: 0 if np.any(attributes.get("transB")) else 1,
    ),
    type_rule=infer_quantized_gemm,
)
def qgemm(site: Site, *, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Expr:
    left = center_input(site, 0, 2, to_scalar)
    right = center_input(site, 3, 5, to_per_row if transB else to_per_column)
    product = add_bias(site, MatMul(left, right, (bool(transA), bool(transB)), IntegerParams()), 6)

    def get_multiplier(a: Array, b: Array, y: Array | int = 1) -> Array:
        return alpha * a.reshape(()) * b / y

    if site.has_input(8):
        return requantize(site, product, build_multiplier(site, get_multiplier, 1, 4, 7), 8)
    return Multiply(product, build_multiplier(site, get_multiplier, 1, 4))


_register_pool = partial(
    MICROSOFT.kernel,
    kind=Kind.POOLING,
    types=BYTES,
    keeps_axes=True,
    family="mean",
    quantized_slots=slots.QUANTIZED_UNARY,
)


@_register_pool("QLinearGlobalAveragePool", type_rule=infer_pooling("GlobalAveragePool"))
def qlinear_global_average_pool(
    x: Array, x_scale: Array, x_zero: Array, y_scale: Array, y_zero: Array, *, channels_last: int = 0
) -> Array:
    pool = Pool(channels_last=bool(channels_last))
    total = pool.compute_sum(x.astype(np.int16) - x_zero.item()).astype(np.float32)
    multiplier = x_scale.reshape(()) / (y_scale.reshape(()) * math.prod(pool.get_geometry(x).kernel_shape))
    return saturate_like(np.rint(total * multiplier) + y_zero.item(), x)


@_register_pool("QLinearAveragePool", type_rule=infer_pooling("AveragePool"))
def qlinear_average_pool(
    x: Array,
    x_scale: Array,
    x_zero: Array | None = None,
    y_scale: Array | None = None,
    y_zero: Array | None = None,
    *,
    kernel_shape: Dims,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Dims = (),
    strides: Dims = (),
) -> Array:
    if y_scale is None:
        raise KernelError("input 3 (y_scale) is missing")
    x_zero, y_zero = (np.zeros((), x.dtype) if zero is None else zero for zero in (x_zero, y_zero))
    channels_first = np.moveaxis(x, -1, 1) if channels_last else x
    window = make_pool_window(ceil_mode, auto_pad=auto_pad, strides=strides, pads=pads)
    geometry = compute_geometry(window, channels_first.shape[2:], kernel_shape)
    if geometry.kernel_shape == geometry.input_shape and not any(geometry.pads_begin + geometry.pads_end):
        return qlinear_global_average_pool(x, x_scale, x_zero, y_scale, y_zero, channels_last=channels_last)
    windows = geometry.view_windows(geometry.pad(dequantize(channels_first, x_scale.item(), x_zero.item()), 2, 0), 2)
    # Integer means often fall on rounding ties, so the float summation order affects the result.
    total = reduce(np.add, (windows[(..., *tap)] for tap in geometry.list_taps()))
    count = math.prod(kernel_shape) if count_include_pad else count_window_elements(geometry, count_include_pad=False)
    result = saturate_like(np.rint(total / np.float32(count) / y_scale.item() + y_zero.item()), x)
    return np.moveaxis(result, 1, -1) if channels_last else result
