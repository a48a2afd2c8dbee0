"""The integer activations of LiteRT's reference kernels. Inputs have their zero point subtracted."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from neurun_viz.core.kernels.fixed_point import (
    multiply_fixed_point,
    quantize_multiplier,
    requantize_int32,
    round_half_away,
    rounding_shift,
)
from neurun_viz.core.kernels.fixed_point_math import inverse_square_root, saturating_shift
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

RealFunction = Callable[[Array], Array]

INT16_LIMITS = (-32768, 32767)


def make_correctly_rounded(function: RealFunction) -> RealFunction:
    """Evaluate in float64 to match libm. A 1-ULP error of numpy's float32 routines changes table entries."""
    return lambda x: np.asarray(function(x.astype(np.float64))).astype(x.dtype)


exact_exp = make_correctly_rounded(np.exp)
exact_log = make_correctly_rounded(np.log)
exact_tanh = make_correctly_rounded(np.tanh)
_exact_expm1 = make_correctly_rounded(np.expm1)
_exact_erfc = make_correctly_rounded(np.vectorize(math.erfc, otypes=[np.float64]))


def exact_sigmoid(x: Array) -> Array:
    return 1 / (1 + exact_exp(-x))


def exact_elu(x: Array) -> Array:
    return np.where(x < 0, _exact_expm1(x), x)


def exact_gelu(x: Array, approximate: bool) -> Array:
    if approximate:
        return 0.5 * x * (1 + exact_tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * _exact_erfc(x * -math.sqrt(0.5))


def build_lookup_table(
    function: RealFunction, input_scale: float, input_zero_point: int, output_scale: float, float_type: type
) -> Array:
    """Build a lookup table of 513 int16 samples over the input range, computed in `float_type`."""
    limits: Array = np.array(INT16_LIMITS, float_type)
    low, high = float_type(input_scale) * (limits - input_zero_point)
    inverse_output_scale = 65536 / np.diff(float_type(output_scale) * limits)
    step = (high - low) / 512
    knots = low + np.arange(513, dtype=float_type) * step
    values = function(knots) * inverse_output_scale
    samples = round_half_away(values[:-1])
    # Each sample is biased by half of the interpolation error at the midpoint of its interval.
    midpoints = round_half_away(function(knots[:-1] + step / 2) * inverse_output_scale)
    errors = round_half_away((values[1:] + samples) / 2) - midpoints
    last = round_half_away(function(np.array([high])) * inverse_output_scale)
    table = np.append(samples - round_half_away(errors / 2), last)
    return np.nan_to_num(table, nan=INT16_LIMITS[1]).clip(*INT16_LIMITS).astype(np.int64)


def lookup_interpolated(x: Array, table: Array) -> Array:
    """The upper 9 bits of the int16 `x` select the interval, and the lower 7 are the offset in it."""
    interval = 256 + (x >> 7)
    slope = (table[interval + 1] - table[interval]).astype(np.int16)
    return (table[interval] + ((slope * (x & 127) + 64) >> 7)).astype(np.int16).astype(np.int64)


def sigmoid_int16(x: Array, multiplier: int, shift: int) -> Array:
    """Returns Q0.15. x × multiplier / 2^shift has the scale 1 / (3 × 4096)."""
    scaled = (x * multiplier + (1 << shift >> 1)) >> shift
    upper = _lookup_sigmoid_of_abs(scaled, 9, saturated_value=0x7FFF << 10)
    return np.where(scaled >= 0, upper + 512, (1 << 25) - upper + 511) >> 10


def tanh_int16(x: Array, multiplier: int, shift: int) -> Array:
    """Like `sigmoid_int16`, by tanh(x) = 2 × sigmoid(2x) − 1."""
    scaled = (x * multiplier + (1 << shift >> 1)) >> shift
    upper = _lookup_sigmoid_of_abs(scaled, 8, saturated_value=0xFFFF << 8) - (1 << 23)
    return np.where(scaled >= 0, upper + 128, 127 - upper) >> 8


def hard_swish(x: Array, input_scale: float, output_scale: float) -> Array:
    """Returns values at `output_scale`, computed in 16 bits with 7 extra fractional input bits."""
    high_resolution, high_resolution_scale = x << 7, np.float32(input_scale) / 128
    output_multiplier, output_shift = _quantize_multiplier_int16(high_resolution_scale / np.float32(output_scale))
    gate_multiplier, gate_shift = _quantize_multiplier_int16(high_resolution_scale / np.float32(3 / 32768))
    if output_shift > 0:
        raise KernelError(f"output scale {output_scale:g} is less than 1/128 of input scale {input_scale:g}")
    gate = multiply_fixed_point(saturating_shift(high_resolution, max(gate_shift - 1, 0), 16), gate_multiplier, 16)
    gate = saturating_shift(gate, 1, 16) if gate_shift > 0 else rounding_shift(gate, -gate_shift)
    product = ((gate + 32768) >> 1) * multiply_fixed_point(high_resolution, output_multiplier, 16)
    return rounding_shift(np.sign(product) * (np.abs(product) >> 15), -output_shift)


def reciprocal_sqrt_int8(x: Array, factor: float) -> Array:
    """factor / sqrt(x). Where `x` is zero, returns 256 so that the output saturates."""
    fractional_bits = 20
    root_multiplier, root_shift = inverse_square_root(x)
    multiplier, shift = quantize_multiplier(factor)
    root = requantize_int32(1, root_multiplier, root_shift + fractional_bits)
    return np.where(x == 0, 256, requantize_int32(root, multiplier, shift - fractional_bits))


def _quantize_multiplier_int16(real: np.float32) -> tuple[int, int]:
    multiplier, shift = quantize_multiplier(real)
    return min((int(multiplier) + 32768) >> 16, 32767), int(shift)


def _lookup_sigmoid_of_abs(x: Array, fractional_bits: int, saturated_value: int) -> Array:
    table, magnitude = _get_sigmoid_table(), np.abs(x)
    interval = np.minimum(magnitude >> fractional_bits, 254)
    delta = (magnitude & (1 << fractional_bits) - 1) * (table[interval + 1] - table[interval])
    return np.where(magnitude >> fractional_bits > 254, saturated_value, (table[interval] << fractional_bits) + delta)


@cache
def _get_sigmoid_table() -> Array:
    """sigmoid(i / 24) with 16 fractional bits, biased by half of each interval's interpolation error."""
    start, middle, end = 65536 * exact_sigmoid((np.arange(255) + np.array([[0], [0.5], [1]])) / 24)
    return np.append(np.rint(start + (middle - (start + end) / 2) / 2), 65535).astype(np.int64)
