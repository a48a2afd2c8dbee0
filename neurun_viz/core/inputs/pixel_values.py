"""Converts pixels to an input's values. A normalization is determined, never guessed."""

import numpy as np

from neurun_viz.core.inputs.conversion import format_real_range, get_valid_quantization
from neurun_viz.core.inputs.input_spec import InputSpec
from neurun_viz.core.inputs.normalization import (
    RAW,
    AmbiguousNormalizationError,
    find_quantized_input,
    has_builtin_normalization,
    list_candidates,
    make_normalization,
    match_quantized_range,
)
from neurun_viz.core.inputs.options import ValueMode
from neurun_viz.core.inputs.preprocessor_config import CONFIG_NAME
from neurun_viz.core.ir import DataType, Normalization, Operand
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import InputError
from neurun_viz.core.support.options import format_option

type ScaledPixels = tuple[Array, ValueMode, str]
"""The values, whether they are real or stored, and a description of the conversion."""


def scale_pixels(pixels: Array, spec: InputSpec, configured: Normalization | None) -> ScaledPixels:
    """Convert pixels from 0 to 255. `configured` is the normalization of the preprocessor config."""
    options, operand = spec.options, spec.operand
    if options.mean or options.std:
        if options.mean and 0 < max(options.mean) < 1 and options.std in (None, (1,)):
            mean, std = format_option("mean", tuple(255 * n for n in options.mean)), format_option("std")
            raise InputError(
                f"{format_option('mean', options.mean)} is for pixels from 0 to 1, but {std} is not below 1",
                hint=f"Add the model's {std}, or pass {mean} {format_option('std', 255)}.",
            )
        return _normalize_pixels(pixels, make_normalization(options.mean, options.std), spec, "from the options")
    if options.values == "real":
        return _normalize_pixels(pixels, RAW.normalization, spec, "from the options")
    if options.values == "stored":
        if operand.dtype is DataType.INT8:
            stored = np.rint(pixels).astype(np.uint8).view(np.int8)
            return stored, "stored", "pixel bytes reinterpreted as int8"
        return np.rint(pixels) if operand.dtype.is_integer else pixels, "stored", "pixels stored unchanged"
    if operand.dtype.is_integer and get_valid_quantization(operand) is None:
        return _store_pixels(pixels, operand, "the input is an unquantized integer")
    normalization, source = _determine_normalization(spec, configured, pixels.shape[2])
    # LiteRT's Task Library ignores the metadata's normalization for uint8.
    is_unchanged = operand.dtype is DataType.UINT8 and _get_metadata_normalization(spec) is not None
    if is_unchanged or _fills_stored_range(normalization, operand):
        return _store_pixels(pixels, operand, source)
    return _normalize_pixels(pixels, normalization, spec, source)


def scale_samples(samples: Array, spec: InputSpec, configured: Normalization | None) -> ScaledPixels:
    """Convert a float or 32-bit integer image, whose values have no known range."""
    options = spec.options
    if options.mean or options.std:
        mean, std = _broadcast_normalization(Normalization(options.mean or (0,), options.std or (1,)), samples, spec)
        return (samples - mean) / std, "real", f"(value − {_format_numbers(mean)}) / {_format_numbers(std)}"
    expects_pixels = configured or _get_metadata_normalization(spec) or get_valid_quantization(spec.operand)
    if expects_pixels and options.values == "auto":
        raise InputError(
            f"{spec.label}: the image has values {samples.min():.4g} to {samples.max():.4g} and no fixed "
            "range, so the model's normalization of pixels may not apply",
            hint=f"Pass {format_option('values', 'real')} to use them unchanged, or {_format_options()}.",
        )
    return samples, "stored" if options.values == "stored" else "real", "values unchanged"


def _get_metadata_normalization(spec: InputSpec) -> Normalization | None:
    model = spec.model
    return model.normalizations.get(spec.operand.index) if model and model.main == 0 else None


def _determine_normalization(
    spec: InputSpec, configured: Normalization | None, channel_count: int
) -> tuple[Normalization, str]:
    """Return the normalization and its source, or raise AmbiguousNormalizationError."""
    model, operand = spec.model, spec.operand
    if normalization := _get_metadata_normalization(spec):
        return normalization, "from the model's metadata"
    if configured:
        return configured, f"from {CONFIG_NAME}"
    quantized = find_quantized_input(model, operand)
    if quantized and (candidate := match_quantized_range(quantized, channel_count, spec.is_onnx)):
        step = -1 if spec.options.bgr else 1
        mean, std = candidate.normalization.mean[::step], candidate.normalization.stddev[::step]
        return Normalization(mean, std), f"from the quantization of %{quantized.index}"
    if model and has_builtin_normalization(model, operand):
        return RAW.normalization, f"since {model.graph.operations[operand.uses[0].operation]} normalizes them"
    candidates = list_candidates(model, operand, channel_count)
    error = AmbiguousNormalizationError(
        f"{spec.label} needs a normalization, and the model does not specify one",
        hint=f"Pass the one that it was trained with, such as {candidates[0].arguments}.",
    )
    error.candidates = tuple(candidates)
    raise error


def _store_pixels(pixels: Array, operand: Operand, source: str) -> ScaledPixels:
    if operand.dtype is DataType.UINT16 and pixels.dtype != np.uint8:
        return np.rint(pixels * 257), "stored", "restored to the file's 16-bit values"
    offset = 128 if operand.dtype is DataType.INT8 else 0
    description = "pixels minus 128 stored" if offset else "pixels stored unchanged"
    if get_valid_quantization(operand):
        description += f", representing {format_real_range(operand)}"
    return np.rint(pixels).astype(np.int32) - offset, "stored", f"{description} ({source})"


def _fills_stored_range(normalization: Normalization, operand: Operand) -> bool:
    """Whether black and white quantize to the limits of an 8-bit type, within rounding."""
    quantization = get_valid_quantization(operand)
    if quantization is None or not quantization.is_per_tensor or operand.dtype.bits != 8:
        return False
    return 0 not in normalization.stddev and all(
        abs((pixel - mean) / deviation / quantization.scale + quantization.zero_point - limit) < 1.5
        for pixel, limit in zip((0, 255), operand.dtype.value_range, strict=True)
        for mean in normalization.mean
        for deviation in normalization.stddev
    )


def _normalize_pixels(pixels: Array, normalization: Normalization, spec: InputSpec, source: str) -> ScaledPixels:
    mean, std = _broadcast_normalization(normalization, pixels, spec)
    with np.errstate(all="ignore"):
        real = (pixels.astype(np.float32) - mean) / std
        value_range = f"{((0 - mean) / std).min():.3g} to {((255 - mean) / std).max():.3g}"
    if spec.operand.dtype.is_integer and get_valid_quantization(spec.operand) is None:
        real, source = np.rint(real), f"rounded, {source}"
    formula = f"(pixel − {_format_numbers(mean)}) / {_format_numbers(std)}"
    return real, "real", f"{formula}, so {value_range}, {source}"


def _broadcast_normalization(normalization: Normalization, pixels: Array, spec: InputSpec) -> tuple[Array, Array]:
    """Return the mean and deviation as arrays that broadcast over the channels."""
    mean, std = (np.array(part, np.float32) for part in (normalization.mean, normalization.stddev))
    if {mean.size, std.size} - {1, pixels.shape[2]} or not std.all():
        raise InputError(
            f"{spec.label}: mean {_format_numbers(mean)} and std {_format_numbers(std)} "
            f"are invalid for {pixels.shape[2]} channels",
            hint=f"Pass one value or one per channel for {_format_options()}.",
        )
    return mean, std


def _format_options() -> str:
    return f"{format_option('mean')} and {format_option('std')}"


def _format_numbers(numbers: Array) -> str:
    text = ", ".join(f"{number:.6g}" for number in numbers)
    return text if numbers.size == 1 else f"[{text}]"
