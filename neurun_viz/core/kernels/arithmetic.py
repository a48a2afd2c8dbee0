"""Arithmetic in which the runtimes differ from numpy: integer division, powers and shifts."""

import numpy as np

from neurun_viz.core.kernels.fixed_point import multiply_fixed_point, quantize_multiplier, unchecked_shift
from neurun_viz.core.kernels.fixed_point_math import bit_length, reciprocal
from neurun_viz.core.kernels.precision import compute_in_float32
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError


def check_divisor(divisor: Array) -> None:
    if divisor.dtype.kind in "iu" and not divisor.all():
        raise KernelError("integer division by zero")


def divide(a: Array, b: Array) -> Array:
    """Integer division truncates toward zero."""
    if a.dtype.kind not in "iu":
        return a / b
    check_divisor(b)
    return (a - np.fmod(a, b)) // b


def floor_divide(a: Array, b: Array) -> Array:
    check_divisor(b)
    return a // b if a.dtype.kind in "iu" else np.floor(a.astype(np.float64) / b).astype(a.dtype)


def modulo(a: Array, b: Array) -> Array:
    """The result has the sign of the divisor."""
    check_divisor(b)
    return np.mod(a, b)


def remainder(a: Array, b: Array) -> Array:
    """The result has the sign of the dividend."""
    check_divisor(b)
    return np.fmod(a, b)


@compute_in_float32
def power(base: Array, exponent: Array) -> Array:
    """The result has the dtype of `base`."""
    if exponent.size == 1 and exponent.ndim <= base.ndim and exponent.item() in (2, 3):
        return base * base if exponent.item() == 2 else base * base * base
    if base.dtype.kind == "f" and base.dtype == exponent.dtype:
        return np.power(base, exponent)
    if base.dtype.kind in "iu" and exponent.dtype.kind in "iu" and (exponent >= 0).all():
        return np.power(base, exponent.astype(base.dtype))
    return np.power(base.astype(np.float64), exponent.astype(np.float64)).astype(base.dtype)


@compute_in_float32
def reciprocal_sqrt(x: Array) -> Array:
    return 1 / np.sqrt(x)


@compute_in_float32
def squared_difference(a: Array, b: Array) -> Array:
    return np.square(a - b)


@compute_in_float32
def add_n(first: Array, *rest: Array) -> Array:
    return sum(rest, first)


@compute_in_float32
def average(first: Array, *rest: Array) -> Array:
    return add_n(first, *rest) / (1 + len(rest))


def select_extremum(extremum: np.ufunc, a: Array, b: Array) -> Array:
    """Maximum or minimum by a C comparison, such as a > b ? a : b, which propagates NaN only from `b`."""
    if a.dtype.kind in "iu" or not np.isnan(a).any():
        return extremum(a, b)
    return np.where(np.isnan(a), b, extremum(a, b))


def divide_quantized(dividend: Array, divisor: Array, real_multiplier: float) -> Array:
    """dividend / divisor × real_multiplier, in LiteRT's fixed-point arithmetic."""
    check_divisor(divisor)
    dividend = dividend * np.sign(divisor)
    inverse, inverse_shift = reciprocal(np.abs(divisor), 31)
    headroom = 31 - bit_length(np.where(dividend < 0, ~dividend, dividend))
    multiplier, shift = quantize_multiplier(real_multiplier)
    quotient = multiply_fixed_point(multiply_fixed_point(dividend << headroom, inverse), multiplier)
    right_shift = inverse_shift + headroom - shift
    return np.where(right_shift > 31, 0, unchecked_shift(quotient, right_shift))


def shift_right_clamped(x: Array, bits: Array) -> Array:
    """Shift right by `bits`, clamped to the bit width of `x`."""
    return x >> bits.clip(0, 8 * x.itemsize - 1)
