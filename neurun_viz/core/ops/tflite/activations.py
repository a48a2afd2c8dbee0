"""Standalone (not fused) activation operations."""

from collections.abc import Callable
from functools import partial

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Expr
from neurun_viz.core.kernels import activations
from neurun_viz.core.kernels import quantized_activations as quantized
from neurun_viz.core.ops import activations as nodes
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import Formula, apply_formula, apply_infix, load_inputs
from neurun_viz.core.ops.registry import BYTES, FLOATS, TFLITE
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.tflite.fused_activation import ACTIVATION_RANGES
from neurun_viz.core.ops.tflite.real_functions import build_real_function, require_symmetric
from neurun_viz.core.ops.tflite.stored_integers import (
    REAL_TYPES,
    add_zero_point,
    apply_rescale,
    center_input,
    center_inputs,
    get_io_scales,
    get_pot_exponent,
    get_scale,
    get_scale_ratio,
    requantize,
    require_output_params,
)
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError


@TFLITE.tree("RELU", Kind.ACTIVATION, types=REAL_TYPES)
@TFLITE.tree("RELU6", Kind.ACTIVATION, types=REAL_TYPES)
@TFLITE.tree("RELU_N1_TO_1", Kind.ACTIVATION, types=REAL_TYPES)
@TFLITE.tree("RELU_0_TO_1", Kind.ACTIVATION, types=REAL_TYPES)
def relu(site: Site) -> Expr:
    if site.get_input().dtype.is_float:
        low, high = ACTIVATION_RANGES[site.operation.type]
        return apply_formula(site, lambda x: activations.clamp(x, low, high), f"clamp({{0}}, {low:g}, {high:g})")
    return requantize(site, center_inputs(site, 1)[0], get_scale_ratio(site), site.operation.type)


@TFLITE.tree("LEAKY_RELU", Kind.ACTIVATION, types=REAL_TYPES)
def leaky_relu(site: Site, *, alpha: float = 0.0) -> Expr:
    if site.get_input().dtype.is_float:
        return nodes.leaky_relu(site, alpha)
    return _rescale_by_sign(site, center_inputs(site, 1)[0], alpha)


@TFLITE.tree("PRELU", Kind.ACTIVATION, types=REAL_TYPES)
def prelu(site: Site) -> Expr:
    if site.get_input().dtype.is_float:
        return nodes.prelu(site)
    load_inputs(site, 2)
    expected_type = DataType.UINT8 if site.get_input().dtype is DataType.UINT8 else DataType.INT8
    if site.get_input(1).dtype is not expected_type:
        raise KernelError(f"alpha: expected type {expected_type}, got {site.get_input(1).dtype}")
    product = apply_infix(center_input(site, 0), "×", center_input(site, 1))
    return _rescale_by_sign(site, product, get_scale(site.get_input(1)))


@TFLITE.tree("ELU", Kind.ACTIVATION, types=(*FLOATS, DataType.INT8))
def elu(site: Site) -> Expr:
    return build_real_function(site, activations.elu, quantized.exact_elu, "{0} if {0} ≥ 0 else exp({0}) − 1")


@TFLITE.tree("GELU", Kind.ACTIVATION, types=REAL_TYPES)
def gelu(site: Site, *, approximate: bool = False) -> Expr:
    float_gelu, exact_gelu = (partial(f, approximate=approximate) for f in (activations.gelu, quantized.exact_gelu))
    return build_real_function(site, float_gelu, exact_gelu, nodes.get_gelu_template(approximate))


@TFLITE.tree("HARD_SWISH", Kind.ACTIVATION, types=(*FLOATS, *BYTES))
def hard_swish(site: Site) -> Expr:
    template = nodes.HARD_SWISH
    if site.get_input().dtype.is_float:
        return apply_formula(site, activations.hard_swish, template)
    input_scale, output_scale = get_io_scales(site)
    result = Formula(
        "HardSwish",
        partial(quantized.hard_swish, input_scale=input_scale, output_scale=output_scale),
        template.format(f"{{0}} × {input_scale:.9g}") + f" / {output_scale:.9g}, in 16-bit fixed point",
        *center_inputs(site, 1),
    )
    return add_zero_point(site, result)


@TFLITE.tree("LOGISTIC", Kind.ACTIVATION, types=REAL_TYPES, family="sigmoid")
def logistic(site: Site) -> Expr:
    if site.get_input().dtype is DataType.INT16:
        return _build_sigmoid_lut(site, quantized.sigmoid_int16, nodes.SIGMOID, (-12,))
    return build_real_function(site, activations.sigmoid, quantized.exact_sigmoid, nodes.SIGMOID)


@TFLITE.tree("TANH", Kind.ACTIVATION, types=REAL_TYPES)
def tanh(site: Site) -> Expr:
    if site.get_input().dtype is DataType.INT16:
        return _build_sigmoid_lut(site, quantized.tanh_int16, "tanh({0})", (-12, -11))
    return build_real_function(site, np.tanh, quantized.exact_tanh, "tanh({0})")


def _rescale_by_sign(site: Site, negative: Expr, slope: float) -> Expr:
    """Select the input where it is non-negative, and `negative` × `slope` elsewhere."""
    input_scale, output_scale = get_io_scales(site)
    result = Formula(
        "Select",
        lambda x, positive, scaled_negative: np.where(x >= 0, positive, scaled_negative),
        "{1} if {0} ≥ 0 else {2}",
        center_input(site),
        apply_rescale(center_input(site), input_scale / output_scale, "if not negative"),
        apply_rescale(negative, input_scale * slope / output_scale, "if negative"),
    )
    return add_zero_point(site, result)


def _build_sigmoid_lut(
    site: Site, kernel: Callable[[Array, int, int], Array], template: str, pot_exponents: tuple[int, ...]
) -> Expr:
    require_symmetric(site)
    require_output_params(site, 1 / 32768, 0)
    scale = get_scale(site.get_input())
    exponent = get_pot_exponent(scale)
    if exponent is not None and exponent in pot_exponents:
        multiplier, shift = 3 << exponent + 12, 0
    else:
        real_multiplier = scale * 3 * 4096
        shift = next((bits for bits in range(31) if real_multiplier * 2**bits > 32767 / 2), 31)
        multiplier = int(real_multiplier * 2**shift)
    real = template.format(f"{{0}} × {scale:.9g}")
    result = Formula(
        "Interpolate",
        lambda x: kernel(x, multiplier, shift),
        f"32768 × {real}, interpolated in a 256-entry table",
        *center_inputs(site, 1),
    )
    return add_zero_point(site, result)
