"""Error metrics between an actual and an expected tensor."""

import math
from dataclasses import dataclass, replace

import numpy as np

from neurun_viz.core.compare.base.tensor import ComparedTensor
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.tensors.values import is_numeric

# Small enough that the passes over one block stay in the CPU cache.
_BLOCK_SIZE = 1 << 16
# Outside this range, sums of float32 squares overflow or underflow.
_MIN_MAGNITUDE, _MAX_MAGNITUDE = 1e-15, 1e15
# Attention masks represent infinity with magnitudes above this, which would hide any other error.
_MIN_MASK_MAGNITUDE = 1e30


@dataclass(frozen=True, slots=True)
class ErrorMetrics:
    """In dequantized units. NaN and infinite elements count only in `nonfinite_count`."""

    max_error: float = 0.0
    rms_error: float = 0.0
    reference_rms: float = 0.0
    reference_peak: float = 0.0
    """The reference's largest magnitude."""
    cosine: float = 1.0
    nonfinite_count: int = 0
    """The number of elements that are NaN or infinite in only one tensor."""
    lsb_error: float | None = None
    """The maximum error in LSB of the coarser integer type."""

    @property
    def is_zero(self) -> bool:
        return not (self.max_error or self.nonfinite_count)

    @property
    def relative_error(self) -> float:
        """The RMS error divided by the reference's RMS."""
        if self.nonfinite_count or (self.rms_error and not self.reference_rms):
            return math.inf
        return self.rms_error / self.reference_rms if self.rms_error else 0.0

    @property
    def sqnr(self) -> float:
        return to_decibels(self.relative_error)


def to_decibels(relative: float) -> float:
    return -20 * math.log10(relative) + 0.0 if relative else math.inf


def measure_error(actual: ComparedTensor, expected: ComparedTensor) -> ErrorMetrics:
    """The two tensors must have the same shape."""
    is_integer = actual.operand.dtype.is_integer or expected.operand.dtype.is_integer
    if not (is_numeric(actual.stored) and is_numeric(expected.stored)):
        differs = _encode_strings(actual.stored) != _encode_strings(expected.stored)
        return measure_array_error(np.asarray(~differs), np.ones(actual.stored.shape))
    if actual.is_identical(expected):
        return ErrorMetrics(lsb_error=0.0 if is_integer else None)
    error = measure_array_error(actual.real, expected.real)
    if not is_integer:
        return error
    if error.is_zero and not (actual.is_real or expected.is_real) and np.any(actual.real != expected.real):
        # Integers beyond 2^53 that are equal in float64.
        return replace(error, max_error=1.0, rms_error=1.0, lsb_error=1.0)
    lsb_error = error.max_error / (max(actual.max_scale, expected.max_scale) or 1.0)
    return replace(error, lsb_error=float(round(lsb_error)) if actual.has_same_encoding(expected) else lsb_error)


def measure_array_error(actual: Array, expected: Array) -> ErrorMetrics:
    flat_actual, flat_expected = _flatten_to_float(actual), _flatten_to_float(expected)
    max_error = peak = noise = signal = cross = 0.0
    nonfinite_count = 0
    with np.errstate(all="ignore"):
        for start in range(0, flat_expected.size, _BLOCK_SIZE):
            a, b = flat_actual[start : start + _BLOCK_SIZE], flat_expected[start : start + _BLOCK_SIZE]
            difference = a - b
            block_error, block_peak = compute_max_magnitude(difference), compute_max_magnitude(b)
            if not all(size == 0 or _MIN_MAGNITUDE < size < _MAX_MAGNITUDE for size in (block_error, block_peak)):
                finite = np.isfinite(a) & np.isfinite(b)
                nonfinite_count += int(np.count_nonzero(~finite & (a != b) & ~(np.isnan(a) & np.isnan(b))))
                finite &= (a != b) | (np.abs(b) < _MIN_MASK_MAGNITUDE)
                b = b[finite].astype(np.float64)
                difference = a[finite] - b
                block_error, block_peak = compute_max_magnitude(difference), compute_max_magnitude(b)
            max_error, peak = max(max_error, block_error), max(peak, block_peak)
            noise += float(difference @ difference)
            signal += float(b @ b)
            cross += float(difference @ b)
    norm_product = math.sqrt(signal) * math.sqrt(max(0.0, signal + 2 * cross + noise))
    cosine = max(-1.0, min(1.0, (signal + cross) / norm_product)) if norm_product else float(not max_error)
    count = flat_expected.size or 1
    return ErrorMetrics(max_error, math.sqrt(noise / count), math.sqrt(signal / count), peak, cosine, nonfinite_count)


def _flatten_to_float(values: Array) -> Array:
    flat = np.ravel(values)
    if flat.dtype.kind == "c":
        return flat.view(flat.real.dtype)
    return flat if flat.dtype in (np.float32, np.float64) else flat.astype(np.float64)


def compute_max_magnitude(values: Array) -> float:
    """Equals abs(values).max(), without the temporary array."""
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))


def _encode_strings(text: Array) -> Array:
    return np.strings.encode(text, "utf-8", "replace") if text.dtype.kind == "U" else text.astype(np.bytes_)
