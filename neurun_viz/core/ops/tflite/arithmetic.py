"""Arithmetic on two or more tensors."""

from dataclasses import replace
from functools import partial

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Expr
from neurun_viz.core.kernels import arithmetic
from neurun_viz.core.kernels.fixed_point import (
    multiply_fixed_point,
    requantize_int32,
    requantize_smaller_than_one,
    rounding_shift,
)
from neurun_viz.core.kernels.precision import get_finite_range
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import (
    BOOL,
    NUMBERS,
    SIGNED,
    Formula,
    Function,
    apply_formula,
    apply_infix,
    apply_variadic,
    define_formula,
    join_placeholders,
)
from neurun_viz.core.ops.nodes import annotate
from neurun_viz.core.ops.registry import BYTES, FLOATS, TFLITE
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.tflite.fused_activation import apply_activation
from neurun_viz.core.ops.tflite.stored_integers import (
    REAL_TYPES,
    add_zero_point,
    center_inputs,
    get_pot_exponent,
    get_scale,
    is_quantized,
    requantize,
    rescale_to_common_scale,
)
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

_TYPES = (*REAL_TYPES, DataType.INT32, DataType.INT64)


# These operate on the stored values and ignore the quantization parameters.
for _type, _family, _ufunc in (("MAXIMUM", "max", np.maximum), ("MINIMUM", "min", np.minimum)):
    _select = partial(arithmetic.select_extremum, _ufunc)
    define_formula(TFLITE, _type, _select, _family + "({0}, {1})", types=NUMBERS, family=_family)
define_formula(TFLITE, "FLOOR_DIV", arithmetic.floor_divide, "floor({0} / {1})", types=(*FLOATS, *SIGNED))
define_formula(TFLITE, "FLOOR_MOD", arithmetic.modulo, "{0} mod {1}", types=(*FLOATS, *SIGNED))
define_formula(TFLITE, "ATAN2", np.arctan2, "atan2({0}, {1})", types=FLOATS)
define_formula(TFLITE, "STABLEHLO_ADD", np.add, "{0} + {1}", types=NUMBERS + BOOL)
define_formula(TFLITE, "STABLEHLO_MULTIPLY", np.multiply, "{0} × {1}", types=NUMBERS + BOOL)
define_formula(TFLITE, "STABLEHLO_MAXIMUM", np.maximum, "max({0}, {1})", types=NUMBERS + BOOL)
define_formula(TFLITE, "STABLEHLO_MINIMUM", np.minimum, "min({0}, {1})", types=NUMBERS + BOOL)


def _describe_scale_overflow(site: Site) -> str | None:
    if not is_quantized(site.get_input()):
        return None
    if rescale_to_common_scale(site, _get_left_shift(site))[2] < get_scale(site.get_output()):
        return None
    return "the output scale is too small for LiteRT's kernel, so the result is not the real difference"


@TFLITE.tree("ADD", Kind.ELEMENTWISE, types=_TYPES)
@TFLITE.tree("SUB", Kind.ELEMENTWISE, types=_TYPES, caveat=_describe_scale_overflow)
def add_or_subtract(site: Site, *, fused_activation_function: str = "NONE", pot_scale_int16: bool = False) -> Expr:
    operator, function = ("+", np.add) if site.operation.type == "ADD" else ("−", np.subtract)
    if is_quantized(site.get_input()):
        return _build_add_sub(site, operator, fused_activation_function, pot_scale_int16)
    return _build_unquantized(site, function, f"{{0}} {operator} {{1}}", fused_activation_function)


@TFLITE.tree("MUL", Kind.ELEMENTWISE, types=(*_TYPES, DataType.UINT32, DataType.COMPLEX64))
def mul(site: Site, *, fused_activation_function: str = "NONE") -> Expr:
    if site.get_input().dtype is DataType.COMPLEX64 and fused_activation_function != "NONE":
        raise KernelError(f"unsupported fused activation {fused_activation_function} for complex64")
    if not is_quantized(site.get_input()):
        return _build_unquantized(site, np.multiply, "{0} × {1}", fused_activation_function)
    left, right = center_inputs(site, 2)
    product = apply_infix(left, "×", right, "before requantization")
    if site.get_input().dtype is DataType.INT16 and site.get_output().dtype in BYTES:
        # LSTM gates: Q0.15 inputs and a Q0.7 output, regardless of the declared scales.
        result = Formula(
            "Rescale", lambda x: rounding_shift(multiply_fixed_point(x, 1, 16), 8), "round({0} / 2^23)", product
        )
        return add_zero_point(site, result, fused_activation_function)
    multiplier = get_scale(site.get_input(0)) * get_scale(site.get_input(1)) / get_scale(site.get_output())
    return requantize(site, product, multiplier, fused_activation_function)


@TFLITE.tree("DIV", Kind.ELEMENTWISE, types=_TYPES)
def div(site: Site, *, fused_activation_function: str = "NONE") -> Expr:
    if not is_quantized(site.get_input()):
        return _build_unquantized(site, arithmetic.divide, "{0} / {1}", fused_activation_function)
    multiplier = get_scale(site.get_input(0)) / (get_scale(site.get_input(1)) * get_scale(site.get_output()))
    template = f"round({{0}} / {{1}} × {multiplier:.9g})"
    divide = partial(arithmetic.divide_quantized, real_multiplier=multiplier)
    quotient = Formula("Divide", divide, template, *center_inputs(site, 2))
    return add_zero_point(site, quotient, fused_activation_function)


@TFLITE.tree("SQUARED_DIFFERENCE", Kind.ELEMENTWISE, types=(*FLOATS, DataType.INT8, DataType.INT32))
def squared_difference(site: Site) -> Expr:
    if not is_quantized(site.get_input()):
        return apply_formula(site, arithmetic.squared_difference, "({0} − {1})²", 2)
    left, right, scale = rescale_to_common_scale(site, left_shift=7)
    square = Formula("Square", np.square, "({0})²", apply_infix(left, "−", right), note="before requantization")
    return requantize(site, square, scale * scale / get_scale(site.get_output()))


@TFLITE.tree("POW", Kind.ELEMENTWISE, types=(*FLOATS, DataType.INT32))
def power(site: Site) -> Expr:
    def compute_power(base: Array, exponent: Array) -> Array:
        if exponent.dtype.kind == "i" and (exponent < 0).any():
            raise KernelError(f"integer exponent must be non-negative, got {exponent.min()}")
        return arithmetic.power(base, exponent)

    return apply_formula(site, compute_power, "({0}) ^ {1}", 2)


@TFLITE.tree("ADD_N", Kind.ELEMENTWISE, types=(*FLOATS, DataType.INT32))
def add_n(site: Site) -> Expr:
    def add_terms(*terms: Array) -> Array:
        if any(term.shape != terms[0].shape for term in terms):
            raise KernelError(f"inputs must have one shape, got {[list(term.shape) for term in terms]}")
        return arithmetic.add_n(*terms)

    return apply_variadic(site, add_terms, join_placeholders(site, " + "))


def _build_unquantized(site: Site, function: Function, template: str, activation: str) -> Expr:
    if site.get_input().dtype in (DataType.FLOAT32, DataType.FLOAT16):
        function = _make_saturating(function, site.get_input().dtype)
    value = apply_formula(site, function, template, 2)
    if activation == "NONE":
        return value
    output = replace(site.get_output(), quantization=None)
    return apply_activation(annotate(value, "before the activation"), activation, output)


def _make_saturating(function: Function, dtype: DataType) -> Function:
    """LiteRT clamps to the finite range even without an activation, so the result is never infinite."""
    low, high = (np.array(limit, dtype.numpy) for limit in get_finite_range(dtype.numpy))

    def compute(a: Array, b: Array) -> Array:
        result = np.asarray(function(a, b))
        return result.clip(low, high, out=result)

    return compute


def _build_add_sub(site: Site, operator: str, activation: str, pot_scale_int16: bool) -> Expr:
    is_int16 = site.get_input().dtype is DataType.INT16
    if is_int16 and pot_scale_int16 and (shifts := _get_pot_shifts(site)):
        left, right = (
            Formula("Rescale", partial(rounding_shift, bits=bits), f"round({{0}} / {1 << bits})", value)
            for value, bits in zip(center_inputs(site, 2), shifts, strict=True)
        )
        return add_zero_point(site, apply_infix(left, operator, right), activation)
    first, second, scale = rescale_to_common_scale(site, _get_left_shift(site))
    total = apply_infix(first, operator, second, "before requantization")
    # With a multiplier above 1, LiteRT's ADD aborts but its SUB continues.
    subtraction_rescale = _rescale_int16_difference if is_int16 else requantize_smaller_than_one
    rescale = requantize_int32 if operator == "+" else subtraction_rescale
    return requantize(site, total, scale / get_scale(site.get_output()), activation, rescale)


def _rescale_int16_difference(difference: Array, multiplier: Array, shift: Array) -> Array:
    """With a positive `shift`, LiteRT's result for a nonzero difference depends on the operands' shapes."""
    if shift > 0 and np.any(difference):
        raise KernelError(
            "the result is undefined in LiteRT: the output scale must exceed 2^-14 of the larger input scale"
        )
    return requantize_smaller_than_one(difference, multiplier, shift)


def _get_left_shift(site: Site) -> int:
    return 15 if site.get_input().dtype is DataType.INT16 else 20


def _get_pot_shifts(site: Site) -> tuple[int, int] | None:
    """Return the right shift of each input, or None unless all three scales are powers of two."""
    left, right, output = (
        get_pot_exponent(get_scale(x)) for x in (site.get_input(0), site.get_input(1), site.get_output())
    )
    if left is None or right is None or output is None:
        return None
    if max(left, right) != output:
        raise KernelError(f"pot_scale_int16: expected output scale 2^{max(left, right)}, got 2^{output}")
    return output - left, output - right
