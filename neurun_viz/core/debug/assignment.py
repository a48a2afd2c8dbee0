"""Converts user-provided values for an operand, or for a slice of one."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurun_viz.core.inputs.conversion import cast_strings
from neurun_viz.core.inputs.input_spec import ConvertedInput
from neurun_viz.core.inputs.prepare import convert_value, copy_as_array, read_value
from neurun_viz.core.ir import DataType, NodeShape, Operand
from neurun_viz.core.kernels.precision import upcast_to_native
from neurun_viz.core.support.arrays import Array, Dims, make_read_only
from neurun_viz.core.support.errors import InputError
from neurun_viz.core.support.files import StrPath
from neurun_viz.core.support.text import format_dims, format_plural
from neurun_viz.core.tensors.values import format_number, get_real_values, is_float, is_quantized


def assign_values(operand: Operand, current: Array, index: Any, values: ArrayLike, label: str) -> tuple[Array, str]:
    """Return a copy of `current` with `values` at `index`, and a description of the assigned values."""
    if current.dtype.hasobject:
        if index is not ...:
            raise InputError(f"{label} is a {operand.dtype}, which does not support indexed assignment")
        return convert_value(operand, values, label=label).value, f"to another {operand.dtype}"
    provided = copy_as_array(operand, values, label)
    is_resizable = index is ... and operand.shape.static_dims is None
    if is_resizable and provided.ndim and operand.shape.is_compatible(provided.shape):
        current = np.zeros(provided.shape, current.dtype)
    try:
        buffer = np.empty(np.shape(current[index]), provided.dtype)
        buffer[...] = provided
    except (IndexError, TypeError, ValueError) as error:
        shapes = f"shape {format_dims(provided.shape)} to {label} of shape {format_dims(current.shape)}"
        raise InputError(f"cannot assign {shapes}: {error}") from error
    if not buffer.size and current.size:
        raise InputError(f"the index selects no element of {label}")
    if is_quantized(operand) and is_float(buffer):
        return _assign_real(operand, current, index, upcast_to_native(buffer), label)
    unquantized = replace(operand, shape=NodeShape(buffer.shape), quantization=None)
    converted = convert_value(unquantized, buffer, label=label).value
    if current.dtype.kind in "SU":
        converted = cast_strings(converted, current.dtype.kind, "replace")
    result = current.astype(np.result_type(current, converted))
    result[index] = converted
    description = _format_range(converted)
    if is_quantized(operand):
        real = _format_range(get_real_values(operand, result, index))
        description = f"stored {description}, which is {real} (write 1.0, not 1, for real values)"
    return make_read_only(result), f"to {description}"


def convert_supplied_value(operand: Operand, values: ArrayLike, label: str) -> ConvertedInput:
    return convert_value(_drop_placeholder_shape(operand), values, label=label)


def read_operand_value(operand: Operand, path: StrPath, dims: Dims | None = None) -> tuple[Array, str]:
    """Read a value for `operand`, or for a slice of shape `dims`. Also returns the conversion notes."""
    if dims is None:
        operand = _drop_placeholder_shape(operand)
    else:
        operand = replace(operand, shape=operand.shape.with_dims(dims))
        if operand.quantization is not None and not operand.quantization.is_per_tensor:
            # The slice's per-channel scales are unknown here, so `assign_values` quantizes it.
            operand = replace(operand, dtype=DataType.UNKNOWN, quantization=None)
    converted = read_value(path, operand)
    return converted.value, converted.description


def _assign_real(operand: Operand, current: Array, index: Any, real: Array, label: str) -> tuple[Array, str]:
    # Quantize the whole array, since scales may differ by channel.
    merged = get_real_values(operand, current).astype(np.result_type(real, np.float32))
    merged[index] = real
    resized = replace(operand, shape=NodeShape(current.shape))
    result = current.copy()
    result[index] = convert_value(resized, merged, label=label).value[index]
    assert operand.quantization is not None
    scales = np.broadcast_to(operand.quantization.broadcast_parameters(current.shape)[0], current.shape)[index]
    dequantized = get_real_values(operand, result, index)
    clipped_count = int(np.count_nonzero(np.abs(dequantized - real) > 0.501 * scales))
    warning = f"; warning: {format_plural(clipped_count, 'value')} clipped to its range" if clipped_count else ""
    return make_read_only(result), f"to {_format_range(dequantized)}, stored as {_format_range(result[index])}{warning}"


def _format_range(values: ArrayLike) -> str:
    unique_values = np.unique(upcast_to_native(np.asarray(values)))
    if unique_values.size <= 1:
        return format_number(unique_values[0]) if unique_values.size else "no values"
    return f"{format_number(unique_values[0])} … {format_number(unique_values[-1])}"


def _drop_placeholder_shape(operand: Operand) -> Operand:
    """Drop a scalar or empty shape, which files declare for any output of a custom operation."""
    is_placeholder = not operand.shape.dims or operand.shape.element_count == 0
    return replace(operand, shape=NodeShape(None)) if is_placeholder else operand
