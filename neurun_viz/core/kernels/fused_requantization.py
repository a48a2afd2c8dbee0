"""Fuses an 8-bit layer's bias, double rounding and clamp into one float64 multiply-add.

With real multiplier m and right shift s, LiteRT's double rounding of an accumulator a equals
floor(a × m + 1/2 ± 2^−(s+1)), where ± is the sign of a.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from neurun_viz.core.support.arrays import Array

_BLOCK_ELEMENTS = 64_000
_MIN_ROW_ELEMENTS = 8192
"""numpy buffers a broadcast along shorter rows, so several output positions are merged into one row."""


class FusedRequantizer:
    """`multiplier`, `shift` and `bias` are per channel. Valid only if `is_exact` returns True."""

    def __init__(
        self,
        multiplier: Array,
        shift: Array,
        bias: Array,
        zero_point: int,
        limits: tuple[float, float],
        dtype: np.dtype[Any],
    ) -> None:
        # Values are offset by the dtype's minimum, so that the truncating cast acts as a floor.
        self._dtype_min = -128 if dtype.kind == "i" else 0
        self._dtype, self._bias, self._right_shift = dtype, bias, np.maximum(-shift, 0)
        self._low, self._high = (np.float64(limit - self._dtype_min) for limit in limits)
        self._center = zero_point - self._dtype_min + 0.5
        # With a fused ReLU, every negative accumulator is clamped regardless of its rounding.
        self._is_signed = limits[0] < zero_point
        real_multiplier = np.ldexp(multiplier, shift - 31)
        nudge = np.where(shift < 0, np.ldexp(0.5, shift), 0)
        offset = bias * real_multiplier if self._is_signed else bias * real_multiplier + (self._center + nudge)
        self._terms = np.stack([real_multiplier, offset, nudge])
        self._row_elements = (_MIN_ROW_ELEMENTS // len(bias) + 1) * len(bias)

    def __call__(self, accumulators: Array, out: Array) -> None:
        if accumulators.size < 4 * _MIN_ROW_ELEMENTS:
            self._apply(accumulators, self._terms, out)
            return
        width, accumulators, out = self._row_elements, accumulators.reshape(-1), out.reshape(-1)
        aligned_size = accumulators.size - accumulators.size % width
        step = -(-aligned_size // width // max(aligned_size // _BLOCK_ELEMENTS, 1)) * width
        for start in range(0, aligned_size, step):
            block = slice(start, min(start + step, aligned_size))
            self._apply(accumulators[block].reshape(-1, width), self._tiled_terms, out[block].reshape(-1, width))
        if remainder := accumulators.size - aligned_size:
            self._apply(accumulators[aligned_size:], self._tiled_terms[:, :remainder], out[aligned_size:])

    @cached_property
    def _tiled_terms(self) -> Array:
        return np.tile(self._terms[: 2 + self._is_signed], self._row_elements // len(self._bias))

    def is_exact(self, reference: Callable[[Array, Array], Array], bound: float) -> bool:
        """Whether the result equals `reference(accumulators, channels)` for all magnitudes up to `bound`."""
        real_multiplier = self._terms[0]
        if ((bound + np.abs(self._bias)) * np.maximum(2 * real_multiplier, 1)).max() >= 2**31:
            return False  # The reference's int32 arithmetic may overflow.
        # Every term is a multiple of 2^−(31+s), so unsaturated values below this limit are exact in float64.
        is_representable = np.abs(self._bias * real_multiplier) + 258 < np.ldexp(1.0, 22 - self._right_shift)
        (channels,) = np.nonzero(~is_representable)
        if not channels.size:
            return True
        # Both are monotonic step functions, so it suffices to compare both sides of each discontinuity.
        real_multiplier, bias = real_multiplier[channels], self._bias[channels]
        first = np.floor(np.clip((bias - bound) * real_multiplier + self._center, self._low, self._high))
        count = int(min(2 * bound * real_multiplier.max() + 3, self._high - self._low + 1))
        discontinuities = np.rint((first + np.arange(count)[:, None] - self._center) / real_multiplier - bias)
        samples = (discontinuities + np.arange(-2, 3)[:, None, None]).reshape(-1, len(channels))
        ends = np.broadcast_to([[-bound], [bound]], (2, len(channels)))
        accumulators = np.concatenate([samples.clip(-bound, bound), ends])
        actual = np.empty(accumulators.shape, self._dtype)
        self._apply(accumulators, self._terms[:, channels], actual)
        return np.array_equal(actual, reference(accumulators.astype(np.int64) + bias, channels))

    def _apply(self, accumulators: Array, terms: Array, out: Array) -> None:
        values = accumulators.astype(np.float64)
        values *= terms[0]
        values += terms[1]
        if self._is_signed:
            values += np.copysign(terms[2], values)
            values += self._center
        unsigned = out.view(np.uint8)
        unsigned[...] = values.clip(self._low, self._high, out=values)
        if self._dtype_min:
            unsigned ^= 0x80
