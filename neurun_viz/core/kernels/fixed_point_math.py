"""Exponentials, reciprocals and roots in the fixed-point arithmetic of LiteRT's reference kernels.

A value is `bits` wide (16 or 32): a sign bit, `integer_bits`, and fractional bits. It is stored in int64.
Results have no integer bits unless stated, so 1.0 saturates to the maximum raw value.
"""

import numpy as np

from neurun_viz.core.kernels.fixed_point import IntegerLike, multiply_fixed_point, rounding_shift
from neurun_viz.core.support.arrays import Array

# exp(−2^power) in Q31.
_EXP_OF_POWER = {-2: 1672461947, -1: 1302514674, 0: 790015084, 1: 290630308, 2: 39332535, 3: 720401, 4: 242}
_EXP_OF_MINUS_EIGHTH = 1895147668
_LOG_OF_TWO = 1488522236
_ONE_THIRD = 715827883
_HALF_SQRT_TWO = 1518500250


def saturating_shift(x: Array, shift: IntegerLike, bits: int = 32) -> Array:
    """x × 2^shift, for shift ≥ 0."""
    max_value = _get_max_value(bits)
    return np.minimum(np.maximum(np.left_shift(x, shift, dtype=np.int64), -max_value - 1), max_value)


def bit_length(x: IntegerLike) -> Array:
    """Vectorized int.bit_length, for values in [0, 2^53]."""
    return np.frexp(np.asarray(x, np.float64))[1].astype(np.int64)


def exp_on_negative_values(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """exp(x) for x ≤ 0."""
    x = np.asarray(x, np.int64)
    fractional_bits = bits - 1 - integer_bits
    quarter = 1 << fractional_bits - 2
    within_quarter = (x & quarter - 1) - quarter
    result = _compute_exp_on_quarter_interval(saturating_shift(within_quarter, integer_bits, bits), bits)
    remainder = within_quarter - x
    for power, factor in _EXP_OF_POWER.items():
        if power < integer_bits:
            is_set = remainder & 1 << fractional_bits + power != 0
            result = np.where(is_set, multiply_fixed_point(result, _rescale_constant(factor, bits), bits), result)
    if integer_bits > 5:
        result = np.where(x < -32 << fractional_bits, 0, result)
    return np.where(x == 0, _get_max_value(bits), result)


def logistic(x: Array, integer_bits: int, bits: int = 32) -> Array:
    x = np.asarray(x, np.int64)
    upper = one_over_one_plus_x(exp_on_negative_values(-np.abs(x), integer_bits, bits), bits)
    return np.where(x == 0, 1 << bits - 2, np.where(x > 0, upper, _get_max_value(bits) - upper))


def tanh(x: Array, integer_bits: int, bits: int = 32) -> Array:
    x = np.asarray(x, np.int64)
    # One more integer bit doubles the value: tanh(x) = 2 / (1 + exp(−2x)) − 1.
    decay = exp_on_negative_values(-np.abs(x), integer_bits + 1, bits)
    return np.sign(x) * saturating_shift(_compute_two_over_one_plus_x(decay, bits) - (1 << bits - 3), 2, bits)


def one_over_one_plus_x(x: Array, bits: int = 32) -> Array:
    """1 / (1 + x) for x in [0, 1)."""
    return saturating_shift(_compute_two_over_one_plus_x(x, bits), 1, bits)


def reciprocal(x: Array, integer_bits: int) -> tuple[Array, Array]:
    """For positive 32-bit x, a fraction and a right shift with 1 / x = fraction × 2^−shift."""
    headroom = 32 - bit_length(x)
    return one_over_one_plus_x((x << headroom) - (1 << 31)), integer_bits - headroom


def inverse_square_root(x: IntegerLike) -> tuple[Array, Array]:
    """For integers below 2^31, return a Q31 multiplier and a left shift (at most 0) for 1 / sqrt(x).

    Inputs below 2 yield the maximum multiplier.
    """
    clamped = np.maximum(x, 2, dtype=np.int64)
    # Normalize into [2^27, 2^29) by a power of four.
    bit_pairs = (29 - bit_length(clamped)) >> 1
    scaled = np.where(bit_pairs < 0, clamped >> 2, clamped << 2 * np.maximum(bit_pairs, 0))
    half = rounding_shift(scaled >> 1, 1)
    root = np.full_like(clamped, 1 << 28)
    for _ in range(5):  # Newton's method with three integer bits
        cube = saturating_shift(multiply_fixed_point(multiply_fixed_point(root, root), root), 6)
        root = saturating_shift(multiply_fixed_point(3 << 27, root) - multiply_fixed_point(half, cube), 3)
    shift = bit_pairs - 11
    multiplier = multiply_fixed_point(root, _HALF_SQRT_TWO) << np.maximum(shift, 0)
    is_tiny = np.less(x, 2)
    return np.where(is_tiny, _get_max_value(32), multiplier), np.where(is_tiny, 0, np.minimum(shift, 0))


def logarithm(x: Array, integer_bits: int, result_integer_bits: int) -> Array:
    """The natural logarithm of a 32-bit x ≥ 1."""
    # Decompose x as 2^power × r, with r near 2^−1/4 and power an integer ± 1/4.
    unit = 1 << 30 - result_integer_bits
    headroom, lower_headroom = 31 - bit_length(x), 31 - bit_length(multiply_fixed_point(x, _HALF_SQRT_TWO))
    r = np.minimum(
        saturating_shift(multiply_fixed_point(x << headroom, _HALF_SQRT_TWO), 1), saturating_shift(x, lower_headroom)
    )
    power = np.maximum(
        (integer_bits - headroom - 1) * unit + unit // 4, (integer_bits - lower_headroom) * unit - unit // 4
    )
    # A rational approximation around 2^−1/4.
    center = 1805811301
    mean, offset = (r + center + 1) >> 1, 2 * (r - center)
    square = multiply_fixed_point(offset, offset)
    numerator = multiply_fixed_point(offset, r) + multiply_fixed_point(multiply_fixed_point(offset, square), 117049297)
    denominator = multiply_fixed_point(mean, 1057819769 + offset + multiply_fixed_point(square, 127690142))
    inverse = one_over_one_plus_x(denominator + multiply_fixed_point(offset, 638450708))
    rest = multiply_fixed_point(rounding_shift(numerator, result_integer_bits + 1), inverse)
    return saturating_shift(multiply_fixed_point(power, _LOG_OF_TWO) + rest, 1)


def _get_max_value(bits: int) -> int:
    return (1 << bits - 1) - 1


def _rescale_constant(raw: int, bits: int) -> int:
    """Round the 32-bit constant `raw` to `bits` bits."""
    return raw if bits == 32 else (raw + (1 << 31 - bits)) >> 32 - bits


def _compute_exp_on_quarter_interval(x: Array, bits: int) -> Array:
    """exp(x) for x in [−1/4, 0): a Taylor series of degree four around −1/8."""
    offset = x + (1 << bits - 4)
    square = multiply_fixed_point(offset, offset, bits)
    cube, fourth = multiply_fixed_point(square, offset, bits), multiply_fixed_point(square, square, bits)
    higher = multiply_fixed_point(rounding_shift(fourth, 2) + cube, _rescale_constant(_ONE_THIRD, bits), bits)
    center = _rescale_constant(_EXP_OF_MINUS_EIGHTH, bits)
    series = offset + rounding_shift(higher + square, 1)
    return np.minimum(center + multiply_fixed_point(center, series, bits), _get_max_value(bits))


def _compute_two_over_one_plus_x(x: Array, bits: int) -> Array:
    """2 / (1 + x) with two integer bits, by Newton's method from 48/17 − 32/17 × (1 + x) / 2."""
    half = (x + _get_max_value(bits) + 1) >> 1
    intercept, slope = _rescale_constant(1515870810, bits), _rescale_constant(-1010580540, bits)
    estimate = intercept + multiply_fixed_point(half, slope, bits)
    for _ in range(3):
        error = (1 << bits - 3) - multiply_fixed_point(half, estimate, bits)
        estimate = estimate + saturating_shift(multiply_fixed_point(estimate, error, bits), 2, bits)
    return estimate
