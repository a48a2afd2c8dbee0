"""The integer softmax of LiteRT's reference kernels, in stages, along the last axis."""

from functools import cache, cached_property

import numpy as np

from neurun_viz.core.kernels.fixed_point import (
    multiply_fixed_point,
    quantize_multiplier,
    requantize_int32,
    rounding_shift,
)
from neurun_viz.core.kernels.fixed_point_math import bit_length, exp_on_negative_values, logarithm, reciprocal
from neurun_viz.core.kernels.quantized_activations import INT16_LIMITS, build_lookup_table, lookup_interpolated
from neurun_viz.core.support.arrays import Array

_EXPONENT_INTEGER_BITS = 5
_SUM_INTEGER_BITS = 12


def subtract_from_max(x: Array) -> Array:
    """Return each row's maximum minus each quantized value."""
    return np.subtract(x.max(-1, keepdims=True, initial=np.iinfo(x.dtype).min), x, dtype=np.int64)


class Softmax8:
    """Softmax of 8-bit inputs. `scale` is the input scale times beta."""

    def __init__(self, scale: float) -> None:
        unit = 1 << 31 - _EXPONENT_INTEGER_BITS
        self._multiplier, self._shift = map(int, quantize_multiplier(min(scale * unit, 2.0**31 - 1)))
        # A larger difference from the maximum overflows the exponent, so its exponential is set to zero.
        self._radius = int(31 * unit / 2.0**self._shift)

    def exp(self, differences: Array) -> Array:
        """Returns Q31."""
        return self._exps[differences]

    def normalize(self, exps: Array, bits: int) -> Array:
        """Divide each exponential by the sum of its row. The result has `bits` fractional bits."""
        fraction, shift = reciprocal(self._sum_exps(exps), _SUM_INTEGER_BITS)
        return rounding_shift(multiply_fixed_point(exps, fraction), shift + 31 - bits)

    def log_softmax(self, differences: Array) -> Array:
        """The result has 4 fractional bits, and is −256 on underflow."""
        log_sum = logarithm(self._sum_exps(self.exp(differences)), _SUM_INTEGER_BITS, _EXPONENT_INTEGER_BITS)
        inverse_multiplier = quantize_multiplier(2.0 ** (31 - self._shift) / self._multiplier)
        cutoff = np.maximum(-self._radius - 1, requantize_int32(log_sum - (1 << 31), *inverse_multiplier))
        logs = rounding_shift(self._exponents[differences] - log_sum, 31 - _EXPONENT_INTEGER_BITS - 4)
        return np.where(-differences > cutoff, logs, -256)

    @cached_property
    def _exponents(self) -> Array:
        return requantize_int32(-np.minimum(np.arange(256), self._radius), self._multiplier, self._shift)

    @cached_property
    def _exps(self) -> Array:
        exps = exp_on_negative_values(self._exponents, _EXPONENT_INTEGER_BITS)
        return np.where(np.arange(256) <= self._radius, exps, 0)

    def _sum_exps(self, exps: Array) -> Array:
        return ((exps + (1 << _SUM_INTEGER_BITS - 1)) >> _SUM_INTEGER_BITS).sum(-1, keepdims=True)


def exp_int16(differences: Array, scale: float) -> Array:
    """exp(−differences × scale) in Q0.15, from a lookup table over [−10, 0]."""
    table_input = requantize_int32(-differences, *quantize_multiplier(scale / (10 / 65535))) + 32767
    return lookup_interpolated(table_input.clip(*INT16_LIMITS), _get_int16_tables()[0])


def normalize_int16(exps: Array) -> Array:
    """Divide each exponential by the sum of its row. Returns Q0.15."""
    total = exps.sum(-1, keepdims=True)
    length = bit_length(total)
    mantissa = ((total << 31 - length) + (1 << 13)) >> 14
    inverse = lookup_interpolated((mantissa - (3 << 15)).clip(*INT16_LIMITS), _get_int16_tables()[1])
    return np.maximum((exps * inverse + (1 << length >> 2)) >> length - 1, 0)


@cache
def _get_int16_tables() -> tuple[Array, Array]:
    return (
        build_lookup_table(np.exp, 10 / 65535, 32767, 2 / 65535, np.float64),
        build_lookup_table(lambda x: 1 / (1 + x), 1 / 65535, -32768, 2 / 65535, np.float64),
    )
