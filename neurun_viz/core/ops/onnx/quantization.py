"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

from typing import Any

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels.affine import broadcast_parameter, compute_uint8_parameters, dequantize, quantize
from neurun_viz.core.kernels.precision import get_finite_range, upcast_half
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import Formula
from neurun_viz.core.ops.onnx.element_types import get_element_type
from neurun_viz.core.ops.registry import FLOATS, ONNX, OperationTraits
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.slots import QUANTIZED_INPUT, QUANTIZED_OUTPUT
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError, UnsupportedError

QUANTIZE_TRAITS = OperationTraits(types=FLOATS[:3], family="quantize", quantized_slots=QUANTIZED_OUTPUT)


def _get_optional_dtype(attribute: str, code: int) -> np.dtype[Any] | None:
    return get_element_type(attribute, code).numpy if code else None


def _load_parameters(site: Site, axis: int, block_size: int) -> list[Expr]:
    """Return the scale and the optional zero point, reshaped to broadcast against the input."""
    if not site.has_input(1):
        raise KernelError("input 1 (scale) is missing")

    def broadcast(parameter: Array, x: Array) -> Array:
        return broadcast_parameter(parameter, x.shape, axis, block_size)

    notes = ("scale", "zero point") if site.has_input(2) else ("scale",)
    return [Apply("Broadcast", broadcast, Load(slot), Load(0), note=note) for slot, note in enumerate(notes, 1)]


@ONNX.tree(
    "QuantizeLinear", Kind.QUANTIZATION, **QUANTIZE_TRAITS | {"since": 10, "types": (*FLOATS[:3], DataType.INT32)}
)
def quantize_linear(
    site: Site, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0, precision: int = 0, saturate: int = 1
) -> Expr:
    site.require_inputs(0)
    requested = _get_optional_dtype("output_dtype", output_dtype)
    division_dtype = _get_optional_dtype("precision", precision)

    def compute(x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        if zero_point is None:
            zero_point = np.zeros((), np.uint8 if requested is None else requested)
        elif requested is not None and requested != zero_point.dtype:
            raise KernelError(f"output_dtype: expected {zero_point.dtype} (from y_zero_point), got {requested}")
        if division_dtype is not None:
            x, scale = upcast_half(x.astype(division_dtype) / scale.astype(division_dtype)), np.ones(())
        float_input, dtype = x.astype(np.float32, copy=False), zero_point.dtype
        if (target := DataType.from_numpy(dtype)).is_integer:
            return quantize(float_input, scale, zero_point, target.value_range, dtype, np.rint)
        scaled = float_input / scale.astype(np.float32)
        scaled = np.where(zero_point == 0, scaled, scaled + zero_point.astype(np.float32))
        return np.asarray(scaled.clip(*get_finite_range(dtype)) if saturate else scaled).astype(dtype)

    template = "saturate(round({0} / {1}) + zero point {2})" if site.has_input(2) else "saturate(round({0} / {1}))"
    return Formula("Quantize", compute, template, Load(0), *_load_parameters(site, axis, block_size))


@ONNX.tree("DequantizeLinear", Kind.QUANTIZATION, since=10, family="dequantize", quantized_slots=QUANTIZED_INPUT)
def dequantize_linear(site: Site, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0) -> Expr:
    if site.get_input().dtype in FLOATS:
        raise UnsupportedError(f"unsupported input type {site.get_input().dtype} (expected a quantized type)")
    requested = _get_optional_dtype("output_dtype", output_dtype)

    def compute(x: Array, scale: Array, zero_point: Array | int = 0) -> Array:
        return dequantize(x, scale, zero_point).astype(scale.dtype if requested is None else requested, copy=False)

    template = "({0} − zero point {2}) × {1}" if site.has_input(2) else "({0}) × {1}"
    return Formula("Dequantize", compute, template, Load(0), *_load_parameters(site, axis, block_size))


def quantize_uint8(x: Array) -> tuple[Array, Array, Array]:
    scale, zero_point = compute_uint8_parameters(x)
    return quantize(x, scale, zero_point, (0, 255), np.uint8, np.rint), scale, zero_point


@ONNX.tree("DynamicQuantizeLinear", Kind.QUANTIZATION, since=11, types=(DataType.FLOAT32,))
def dynamic_quantize_linear(site: Site) -> Expr:
    # Not elementwise: every result depends on the range of the whole input.
    return Apply("DynamicQuantizeLinear", quantize_uint8, Load(0))
