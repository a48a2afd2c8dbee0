"""Affine quantization and dequantization. Scales and zero points broadcast."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from neurun_viz.core.kernels.fixed_point import round_half_away
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError


def dequantize(quantized: Array, scale: ArrayLike, zero_point: ArrayLike) -> Array:
    """scale × (quantized − zero_point) in float32, rounded once."""
    compute_type = np.float32 if quantized.itemsize <= 2 else np.float64
    centered = quantized.astype(compute_type) - np.asarray(zero_point).astype(compute_type)
    return np.asarray(centered * np.asarray(scale).astype(compute_type), np.float32)


def quantize(
    real: Array,
    scale: ArrayLike,
    zero_point: ArrayLike,
    limits: tuple[int, int],
    dtype: DTypeLike,
    rounding: Callable[[Array], Array] = round_half_away,
) -> Array:
    """round(real / scale) + zero_point, clamped to `limits`. The division is in the precision of `real`."""
    # Clip before rounding, so that an infinity saturates instead of becoming NaN.
    rounded = rounding(np.clip(real / np.asarray(scale).astype(real.dtype), -(2.0**62), 2.0**62))
    compute_type = np.float32 if np.dtype(dtype).itemsize <= 2 else np.float64
    shifted = rounded.astype(compute_type) + np.asarray(zero_point).astype(compute_type)
    return np.asarray(np.clip(shifted, *limits)).astype(dtype)


def saturate_like(values: Array, like: Array) -> Array:
    """Clip integer-valued `values` to the range of `like.dtype`, and cast to it."""
    limits = np.iinfo(like.dtype)
    return np.asarray(np.clip(values, limits.min, limits.max)).astype(like.dtype)


def compute_dynamic_parameters(real: Array, axes: tuple[int, ...], asymmetric: bool) -> tuple[Array, Array, Array]:
    """Return LiteRT's dynamic int8 scale, inverse scale and zero point for each slice over `axes`."""
    if not asymmetric:
        max_abs = np.abs(real).max(axes, keepdims=True, initial=0)
        max_abs[max_abs == 0] = 127
        return max_abs / 127, 127 / max_abs, np.zeros_like(max_abs)
    low, high = real.min(axes, keepdims=True, initial=0), real.max(axes, keepdims=True, initial=0)
    scale64 = np.where(low == high, 1, (high - low).astype(np.float64) / 255)
    uses_min = 128 - low / scale64 < 127 + high / scale64
    zero_point = round_half_away(np.where(uses_min, -128 - low / scale64, 127 - high / scale64).clip(-128, 127))
    scale = scale64.astype(np.float32)
    return scale, np.float32(1) / scale, np.where(low == high, 0, zero_point).astype(np.float32)


def quantize_dynamic(real: Array, axes: tuple[int, ...], asymmetric: bool) -> Array:
    """Quantize the input of a dynamic-range operation to int8. Returns quantized − zero_point as int16."""
    _, inverse, zero_point = compute_dynamic_parameters(real, axes, asymmetric)
    quantized_min = -128 if asymmetric else -127
    return round_half_away(real * inverse).clip(quantized_min - zero_point, 127 - zero_point).astype(np.int16)


def compute_uint8_parameters(real: Array) -> tuple[Array, Array]:
    """Return the uint8 scale and zero point for the range of `real`, extended to include zero."""
    low, high = real.min(initial=0), real.max(initial=0)
    scale = np.float32(1) if low == high else (high - low) / np.float32(255)
    return np.asarray(scale), np.asarray(np.rint(np.clip(-low / scale, 0, 255))).astype(np.uint8)


def broadcast_parameter(parameter: Array, dims: Dims, axis: int, block_size: int = 0) -> Array:
    """Reshape per-tensor, per-axis or blocked scales or zero points to broadcast against `dims`."""
    if parameter.size == 1 and not (block_size and parameter.ndim == len(dims)):
        return parameter.reshape(())
    if not -len(dims) <= axis < len(dims) or block_size < 0:
        raise KernelError(f"invalid axis {axis} or block_size {block_size} for shape {list(dims)}")
    axis %= len(dims)
    expected_shape = (*dims[:axis], -(-dims[axis] // block_size), *dims[axis + 1 :]) if block_size else (dims[axis],)
    if parameter.shape != expected_shape:
        raise KernelError(f"scale or zero point: expected shape {list(expected_shape)}, got {list(parameter.shape)}")
    if block_size:
        return parameter.take(np.arange(dims[axis]) // block_size, axis)
    return parameter.reshape(-1, *(1,) * (len(dims) - axis - 1))


def unpack_bits(packed: Array, bits: int) -> Array:
    """Unpack each byte into unsigned `bits`-wide fields along the last axis, least significant first."""
    fields = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & ((1 << bits) - 1)
    return fields.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)
