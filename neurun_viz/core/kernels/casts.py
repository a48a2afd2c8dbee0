"""Conversions between element types."""

from typing import Any

import numpy as np

from neurun_viz.core.kernels.fixed_point import round_half_away
from neurun_viz.core.kernels.precision import get_finite_range, is_half, upcast_half, upcast_to_native
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

_NON_FINITE_STRINGS = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}


def cast(x: Array, dtype: np.dtype[Any]) -> Array:
    """As in C: floats are truncated, integers wrap, and a complex value loses its imaginary part."""
    if x.dtype == dtype:
        return x
    if x.dtype.kind == "c" and dtype.kind != "c":
        x = x.real
    # ml_dtypes types cast to numpy's built-in types, but not always to each other.
    x = upcast_to_native(x)
    if x.dtype.kind == "f" and dtype.itemsize < 4:
        if dtype.kind in "iu":
            x = x.astype(np.int32)
        elif dtype.kind == "V" and "int" in dtype.name:
            # ONNX Runtime rounds when casting to sub-byte integers.
            x = round_half_away(x)
    return x.astype(dtype)


def cast_clamped(x: Array, dtype: np.dtype[Any]) -> Array:
    """Like `cast`, but float to integer casts saturate, and NaN becomes the maximum."""
    if dtype.kind not in "iu" or not (x.dtype.kind in "fc" or is_half(x)):
        return cast(x, dtype)
    real, limits = upcast_half(x).real, np.iinfo(dtype)
    return np.where(real < float(limits.max), np.maximum(real, limits.min).astype(dtype), limits.max)


def cast_saturating(x: Array, dtype: np.dtype[Any]) -> Array:
    """Cast to a floating-point `dtype`, saturating at its finite range."""
    return cast(x, np.dtype(np.float64)).clip(*get_finite_range(dtype)).astype(dtype)


def cast_to_e8m0(x: Array, dtype: np.dtype[Any], saturate: bool, round_mode: str) -> Array:
    """Cast to float8_e8m0, which stores only an exponent: 0 encodes 2^−127 and 255 encodes NaN."""
    magnitude = np.abs(cast(x, np.dtype(np.float64)))
    fraction, exponent = np.frexp(magnitude.clip(2.0**-127, 2.0**127))
    rounds_up: dict[str, Array | bool] = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}
    if round_mode not in rounds_up:
        raise KernelError(f"round_mode: expected up, down or nearest, got {round_mode!r}")
    is_number = ~np.isnan(magnitude) if saturate else (magnitude >= 2.0**-127) & (magnitude <= 2.0**127)
    return np.where(is_number, exponent + 126 + rounds_up[round_mode], 255).astype(np.uint8).view(dtype)


def cast_to_string(x: Array) -> Array:
    """Floats are formatted with 8 significant digits, as in ONNX Runtime."""
    if "float" not in x.dtype.name:
        return (x if x.dtype.kind in "iuU" else x.astype(np.int64)).astype(np.str_)
    texts = (f"{value:.8g}" for value in cast(x, np.dtype(np.float64)).ravel().tolist())
    return np.array([_NON_FINITE_STRINGS.get(text, text) for text in texts], np.str_).reshape(x.shape)


def parse_strings(x: Array, integer: bool) -> Array:
    """Parse to float64, or with `integer` to int64 modulo 2^64."""
    texts = x.ravel().tolist()
    try:
        if integer:
            integers = [int(text) if text.strip().lstrip("+-").isdigit() else int(float(text)) for text in texts]
            return np.array([value % 2**64 for value in integers], np.uint64).view(np.int64).reshape(x.shape)
        return np.array([float(text) for text in texts], np.float64).reshape(x.shape)
    except (ValueError, OverflowError) as error:
        raise KernelError(f"cannot parse a string as a number ({error})") from error
