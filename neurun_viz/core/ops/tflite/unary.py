"""Mathematical functions of one tensor."""

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Expr
from neurun_viz.core.kernels.arithmetic import reciprocal_sqrt
from neurun_viz.core.kernels.quantized_activations import exact_exp, exact_log, reciprocal_sqrt_int8
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import SIGNED, Formula, apply_formula, define_formula
from neurun_viz.core.ops.registry import FLOATS, TFLITE
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.tflite.real_functions import build_lut, build_real_function
from neurun_viz.core.ops.tflite.stored_integers import (
    add_zero_point,
    center_inputs,
    get_io_scales,
    get_scale,
    get_scale_ratio,
    get_zero_point,
    is_quantized,
    requantize,
)
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

_TYPES = (*FLOATS, DataType.INT8, DataType.INT16)
_COMPLEX = (DataType.COMPLEX64, DataType.COMPLEX128)

define_formula(TFLITE, "NEG", np.negative, "−({0})", types=(*FLOATS, *SIGNED))
define_formula(TFLITE, "SIGN", np.sign, "sign({0})", types=(*FLOATS, DataType.INT32))
define_formula(TFLITE, "SQUARE", np.square, "({0})²", types=FLOATS)
define_formula(TFLITE, "SIN", np.sin, "sin({0})", types=FLOATS)
define_formula(TFLITE, "COS", np.cos, "cos({0})", types=FLOATS)
define_formula(TFLITE, "FLOOR", np.floor, "floor({0})", types=FLOATS)
define_formula(TFLITE, "CEIL", np.ceil, "ceil({0})", types=FLOATS)
define_formula(TFLITE, "ROUND", np.rint, "round({0}), ties to even", types=FLOATS)
define_formula(TFLITE, "REAL", np.real, "real({0})", types=_COMPLEX)
define_formula(TFLITE, "IMAG", np.imag, "imag({0})", types=_COMPLEX)
define_formula(TFLITE, "COMPLEX_ABS", np.abs, "|{0}|", types=_COMPLEX)


@TFLITE.tree("ABS", Kind.ELEMENTWISE, types=(*_TYPES, DataType.INT32))
def absolute(site: Site) -> Expr:
    if not is_quantized(site.get_input()):
        return apply_formula(site, np.abs, "|{0}|")
    magnitude = Formula("Abs", np.abs, "|{0}|", *center_inputs(site, 1), note="before requantization")
    return requantize(site, magnitude, get_scale_ratio(site))


@TFLITE.tree("EXP", Kind.ELEMENTWISE, types=_TYPES)
def exp(site: Site) -> Expr:
    return build_real_function(site, np.exp, exact_exp, "exp({0})")


@TFLITE.tree("LOG", Kind.ELEMENTWISE, types=_TYPES)
def log(site: Site) -> Expr:
    if site.get_input().dtype.is_float:
        return apply_formula(site, np.log, "log({0})")
    output = site.get_output()
    min_output = (output.dtype.value_range[0] - get_zero_point(output)) * get_scale(output)
    return build_lut(site, lambda x: np.where(x > 0, exact_log(x), min_output), "log({0})")


@TFLITE.tree("SQRT", Kind.ELEMENTWISE, types=_TYPES)
def sqrt(site: Site) -> Expr:
    if site.get_input().dtype.is_float:
        return apply_formula(site, np.sqrt, "sqrt({0})")
    input_scale, output_scale = get_io_scales(site)

    def compute_sqrt(x: Array) -> Array:
        scaled = np.sqrt(x.astype(np.float32) * input_scale) / output_scale
        return np.minimum(scaled, 2.0**20).astype(np.int64)

    template = f"floor(sqrt({{0}} × {input_scale:.9g}) / {output_scale:.9g})"
    return add_zero_point(site, Formula("Sqrt", compute_sqrt, template, _load_non_negative(site)))


@TFLITE.tree("RSQRT", Kind.ELEMENTWISE, types=_TYPES)
def rsqrt(site: Site) -> Expr:
    if site.get_input().dtype.is_float:
        return apply_formula(site, reciprocal_sqrt, "1 / sqrt({0})")
    value, output_scale = _load_non_negative(site), get_scale(site.get_output())
    if site.get_input().dtype is DataType.INT16:
        max_output = 32767 * output_scale
        return build_lut(site, lambda x: np.where(x > 0, reciprocal_sqrt(x), max_output), "rsqrt({0})", value)
    factor = 1 / float(np.sqrt(np.float32(get_scale(site.get_input()))) * output_scale)
    template = f"round({factor:.9g} / sqrt({{0}}))"
    return add_zero_point(site, Formula("Rsqrt", lambda x: reciprocal_sqrt_int8(x, factor), template, value))


def _load_non_negative(site: Site) -> Expr:
    def check_sign(x: Array) -> Array:
        if (x < 0).any():
            raise KernelError(f"quantized input must be non-negative, got {x.min()} relative to the zero point")
        return x

    return Formula("NonNegative", check_sign, "{0}", *center_inputs(site, 1))
