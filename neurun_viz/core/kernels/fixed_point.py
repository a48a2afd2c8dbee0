"""The fixed-point requantization of LiteRT's reference kernels (gemmlowp). Values are stored in int64."""

from collections.abc import Callable

import numpy as np

from neurun_viz.core.support.arrays import Array

type IntegerLike = Array | int
type Requantizer = Callable[[Array, Array, Array], Array]
"""Takes accumulators, a multiplier and a shift."""


def round_half_away(x: Array | np.floating | float) -> Array:
    """C's round(). floor(x + 0.5) is wrong for the largest float below 0.5."""
    truncated = np.trunc(x)
    return np.asarray(truncated + np.trunc((x - truncated) * 2))


def quantize_multiplier(real: Array | np.floating | float) -> tuple[Array, Array]:
    """A Q31 multiplier and a left shift with real ≈ multiplier × 2^(shift − 31), for each element."""
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    multiplier = round_half_away(fraction * 2.0**31).astype(np.int64)
    carry = multiplier == 1 << 31
    shift = exponent.astype(np.int64) + carry
    underflows = shift < -31
    return np.where(underflows, 0, multiplier >> carry), np.where(underflows, 0, shift)


def multiply_fixed_point(a: IntegerLike, b: IntegerLike, bits: int = 32) -> Array:
    """gemmlowp's SaturatingRoundingDoublingHighMul: round(a × b / 2^(bits − 1)), with ties upward."""
    product = np.multiply(a, b, dtype=np.int64)
    return np.minimum((product + (1 << bits - 2)) >> bits - 1, (1 << bits - 1) - 1)


def rounding_shift(x: Array, bits: IntegerLike) -> Array:
    """gemmlowp's RoundingDivideByPOT: round(x / 2^bits), with ties away from zero."""
    half = np.left_shift(1, bits, dtype=np.int64) >> 1
    return (x + half - ((x < 0) & (half > 0))) >> bits


def unchecked_shift(x: Array, bits: IntegerLike) -> Array:
    """`rounding_shift` of a 32-bit value, for kernels in which `bits` can be outside [0, 31].

    That is undefined behavior in LiteRT. x86 masks the shift count, which this reproduces.
    """
    count = np.bitwise_and(bits, 63)
    if not (count > 31).any():
        return rounding_shift(x, count)
    return np.where(count > 31, (x >> (count & 31)) + (x >= 0), rounding_shift(x, count & 31))


def requantize_smaller_than_one(x: IntegerLike, multiplier: IntegerLike, shift: IntegerLike) -> Array:
    """`requantize_int32` for kernels that assume a real multiplier below 1."""
    return unchecked_shift(multiply_fixed_point(x, multiplier), -shift)


def requantize_int32(x: IntegerLike, multiplier: IntegerLike, shift: IntegerLike) -> Array:
    """LiteRT's MultiplyByQuantizedMultiplier: x × multiplier × 2^(shift − 31), with double rounding."""
    left_shift = np.maximum(shift, 0)
    if left_shift.any():
        # The shift wraps in int32. This occurs when all-zero calibration data yields a tiny output scale.
        x = np.left_shift(x, left_shift & 31, dtype=np.int64).astype(np.int32)
    return rounding_shift(multiply_fixed_point(x, multiplier), left_shift - shift)


def requantize_int64(x: IntegerLike, multiplier: IntegerLike, shift: IntegerLike) -> Array:
    """For int64 accumulators, with single rounding. `multiplier` is reduced to 16 bits against overflow."""
    reduced_multiplier = np.minimum(np.add(multiplier, 1 << 15, dtype=np.int64) >> 16, 0x7FFF)
    # A real multiplier of 2^14 or more makes a shift count negative, which x86 takes modulo 64.
    bits = np.subtract(15, shift, dtype=np.int64)
    rounded = (np.multiply(x, reduced_multiplier, dtype=np.int64) + (1 << (bits - 1 & 63))) >> (bits & 63)
    return rounded.astype(np.int32).astype(np.int64)
