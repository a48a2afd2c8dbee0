"""Converts an array to an operand's dtype. Overflow and truncation raise InputError."""

import numpy as np

from neurun_viz.core.inputs.options import ValueMode
from neurun_viz.core.inputs.value_label import ValueLabel
from neurun_viz.core.ir import DataType, Operand, Quantization
from neurun_viz.core.kernels.affine import quantize
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.diagnostics import Diagnostic, make_warning
from neurun_viz.core.support.errors import InputError
from neurun_viz.core.support.options import format_option
from neurun_viz.core.support.text import format_dims

_LOW_LEVEL_COUNT = 16

type Conversion = tuple[Array, list[Diagnostic]]


def get_valid_quantization(operand: Operand) -> Quantization | None:
    """Return None for scales on a float operand and for zero scales, which some files contain."""
    quantization = operand.quantization
    if quantization is None or not operand.dtype.is_integer:
        return None
    return quantization if np.all(np.isfinite(quantization.scales) & (quantization.scales > 0)) else None


def get_real_range(operand: Operand) -> tuple[float, float]:
    """Return the lowest and highest real value of a quantized operand, over all channels."""
    quantization = operand.quantization
    assert quantization is not None
    low, high = ((limit - quantization.zero_points) * quantization.scales for limit in operand.dtype.value_range)
    return float(low.min()), float(high.max())


def format_real_range(operand: Operand) -> str:
    return format_value_range(np.array(get_real_range(operand)))


def format_value_range(array: Array) -> str:
    format_spec = "" if array.dtype.kind in "iu" else ".4g"
    return f"{array.min().item():{format_spec}} to {array.max().item():{format_spec}}" if array.size else "no values"


@np.errstate(invalid="ignore")
def convert_dtype(operand: Operand, array: Array, dims: Dims, values: ValueMode, label: ValueLabel) -> Conversion:
    """Return `array` in the operand's dtype, with diagnostics. `dims` is the shape of one frame."""
    dtype = operand.dtype
    if not dtype.bits:
        return _convert_non_numeric(dtype, array, label), []
    array = _normalize_dtype(array, dtype, label)
    source_dtype, quantization = DataType.from_numpy(array.dtype), get_valid_quantization(operand)
    if source_dtype is dtype and not (quantization and values == "real"):
        return array, _check_level_count(array, dtype) if quantization else _check_finite(array)
    if not hasattr(np, source_dtype.label):
        array = array.astype(np.float32 if source_dtype.is_float else np.int8)
    if array.dtype.kind == "c" and dtype.numpy.kind != "c":
        raise label.make_error(f"dtype {dtype}", source_dtype)
    if quantization and (values == "real" or (values == "auto" and source_dtype.is_float)):
        return _quantize_values(array, operand, dims, values, label)
    if not dtype.is_integer and dtype is not DataType.BOOL:
        return _to_float(array, source_dtype, dtype, label)
    real_option = format_option("values", "real")
    hint = f"If they are real values, pass {real_option}." if quantization else None
    result = _to_integer(array, dtype, label, hint)
    if not quantization:
        return result, [Diagnostic(f"converted to {dtype}")]
    hint = f"assumed; {real_option} quantizes them" if values == "auto" else None
    return result, [Diagnostic(f"read as stored {dtype} values", hint=hint), *_check_level_count(result, dtype)]


def _normalize_dtype(array: Array, dtype: DataType, label: ValueLabel) -> Array:
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if DataType.from_numpy(array.dtype).bits:
        return array
    # numpy saves the types of ml_dtypes as void dtypes.
    is_void = array.dtype.kind == "V" and array.dtype.names is None
    if is_void and not hasattr(np, dtype.label) and array.itemsize == dtype.numpy.itemsize:
        return array.view(dtype.numpy)
    raise label.make_error(f"dtype {dtype}", "string" if array.dtype.kind in "SUT" else array.dtype)


def _convert_non_numeric(dtype: DataType, array: Array, label: ValueLabel) -> Array:
    if dtype in (DataType.STRING, DataType.RESOURCE):
        if array.dtype.kind in "OT" and all(isinstance(item, str | bytes) for item in array.flat):
            return np.array(array.tolist())
        if array.dtype.kind not in "SU":
            raise label.make_error("dtype string", array.dtype)
    elif dtype is DataType.SEQUENCE and not array.dtype.hasobject:
        raise label.make_error("a sequence of arrays", "one array")
    return array


def cast_strings(strings: Array, kind: str, decode_errors: str) -> Array:
    """Convert between UTF-8 bytes (`kind` 'S') and Unicode ('U')."""
    if strings.dtype.kind == kind:
        return strings
    if kind == "S":
        return np.asarray(np.strings.encode(strings, "utf-8", "replace"))
    return np.asarray(np.strings.decode(strings, "utf-8", decode_errors))


def _quantize_values(real: Array, operand: Operand, dims: Dims, values: ValueMode, label: ValueLabel) -> Conversion:
    dtype, quantization = operand.dtype, operand.quantization
    assert quantization is not None
    real = real if real.dtype == np.float32 else real.astype(np.float64)
    if count := np.count_nonzero(np.isnan(real)):
        raise InputError(f"{label}: cannot quantize NaN ({count:,} of {real.size:,} values) to {dtype}")
    low, high = dtype.value_range
    try:
        scales, zero_points = quantization.broadcast_parameters(dims)
        with np.errstate(over="ignore"):
            unclipped = quantize(real, scales, zero_points, (low - 1, high + 1), np.float64)
    except (ValueError, IndexError) as error:
        raise label.make_error(f"a shape compatible with {quantization}", format_dims(dims)) from error
    clipped_count = np.count_nonzero((unclipped < low) | (unclipped > high))
    stored = np.asarray(np.clip(unclipped, low, high)).astype(dtype.numpy)
    notes = [Diagnostic(f"real values {format_value_range(real)} quantized to {dtype} ({quantization})")]
    valid_range, stored_option = format_real_range(operand), format_option("values", "stored")
    if values == "auto" and real.size > 1 and np.array_equal(real, np.rint(real)) and np.any(real):
        if clipped_count and dtype.bits <= 16 and low <= real.min() and real.max() <= max(high, 255):
            raise InputError(
                f"{label}: all values are integers, {format_value_range(real)}, and may be stored values or pixels; as "
                f"real values, {clipped_count:,} are outside the range {valid_range}",
                hint=f"Pass {stored_option}, or {format_option('values', 'real')} to clip them.",
            )
        notes.append(Diagnostic("all are integers", hint=f"for stored values, pass {stored_option}"))
    if clipped_count:
        proportion = f"{clipped_count:,} of {real.size:,} values ({clipped_count / real.size:.1%})"
        notes.append(make_warning(f"{proportion} clipped to the operand's range, {valid_range}"))
    return stored, notes + _check_level_count(stored, dtype)


def _check_level_count(stored: Array, dtype: DataType) -> list[Diagnostic]:
    """Warn if a large array uses at most _LOW_LEVEL_COUNT quantization levels."""
    if stored.size < 4 * _LOW_LEVEL_COUNT or dtype.bits < 8:
        return []
    # A subsample decides the common case without sorting the whole array.
    if len(np.unique(stored.flat[:: stored.size // 1024 + 1])) > _LOW_LEVEL_COUNT:
        return []
    count = len(np.unique(stored))
    return [make_warning(f"uses only {count} of {1 << dtype.bits:,} levels")] if count <= _LOW_LEVEL_COUNT else []


def _check_finite(array: Array) -> list[Diagnostic]:
    count = array.size - np.count_nonzero(np.isfinite(array)) if DataType.from_numpy(array.dtype).is_float else 0
    return [make_warning(f"{count:,} of {array.size:,} values are NaN or infinite")] if count else []


def _to_float(array: Array, source_dtype: DataType, dtype: DataType, label: ValueLabel) -> Conversion:
    with np.errstate(all="ignore"):
        result = array.astype(dtype.numpy)
        is_overflow = np.isfinite(array) & ~np.isfinite(result)
        if not hasattr(np, dtype.label):
            from ml_dtypes import finfo

            max_value = finfo(dtype.numpy).max  # type: ignore[no-untyped-call]
            # Some narrow types have no infinity, and saturate.
            is_overflow |= (np.abs(array) > float(max_value)) & (result != array)
        rounded_count = np.count_nonzero(result.real.astype(array.dtype) != array) if source_dtype.is_integer else 0
    if is_overflow.any():
        raise label.make_error(f"values in the range of {dtype}", array[is_overflow].flat[0])
    suffix = "" if source_dtype.is_float else f" unscaled, {format_value_range(array)}"
    notes = [Diagnostic(f"converted to {dtype}{suffix}")]
    if rounded_count:
        notes.append(make_warning(f"{rounded_count:,} of {array.size:,} values rounded"))
    return result, notes + _check_finite(result)


def _to_integer(array: Array, dtype: DataType, label: ValueLabel, hint: str | None) -> Array:
    if array.dtype.kind == "f" and (is_invalid := ~np.isfinite(array) | (array != np.rint(array))).any():
        raise label.make_error(f"integers for {dtype}", f"{array[is_invalid].flat[0]:.6g}", hint)
    low, high = (0, 1) if dtype is DataType.BOOL else dtype.value_range
    if array.size and (int(array.min()) < low or int(array.max()) > high):
        raise label.make_error(f"{dtype} values from {low} to {high}", format_value_range(array), hint)
    return array.astype(dtype.numpy)
