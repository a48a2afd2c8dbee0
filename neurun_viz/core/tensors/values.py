"""Dequantizes and formats the elements of a tensor."""

from typing import Any

import numpy as np

from neurun_viz.core.ir import DataType, NodeShape, Operand
from neurun_viz.core.kernels.affine import dequantize
from neurun_viz.core.kernels.precision import upcast_to_native
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.text import escape_unprintable

_MAX_ITEMS = 12


def is_quantized(operand: Operand) -> bool:
    """Return whether `operand` has a nonzero scale. The scale need not be valid for execution."""
    quantization = operand.quantization
    return quantization is not None and operand.dtype.is_integer and bool(quantization.scales.any())


def get_real_values(operand: Operand, stored: Array, index: Any = ...) -> Array:
    """Return `stored[index]`, dequantized if `operand` is quantized."""
    if operand.quantization is None or not is_quantized(operand):
        return stored[index]
    scale, zero_point = (
        part if part.ndim == 0 else np.broadcast_to(part, stored.shape)[index]
        for part in operand.quantization.broadcast_parameters(stored.shape)
    )
    # A corrupt scale produces infinities, which are displayed like other values.
    with np.errstate(all="ignore"):
        return dequantize(np.asarray(stored[index]), scale, zero_point)


def is_numeric(value: Array) -> bool:
    return value.dtype.kind in "biufc" or DataType.from_numpy(value.dtype).bits > 0


def is_float(value: Array) -> bool:
    return value.dtype.kind in "fc" or (value.dtype.kind == "V" and DataType.from_numpy(value.dtype).is_float)


def make_placeholder_operand(name: str, value: Array) -> Operand:
    """Return a placeholder operand for a value that has none, such as a resource variable."""
    return Operand(-1, name, DataType.from_numpy(value.dtype), NodeShape(value.shape), is_variable=True)


def describe_type(operand: Operand, value: Array | None = None) -> str:
    """int8 N1 H112 W112 C32, with the observed shape where there is a value."""
    if value is not None and value.dtype.hasobject and value.ndim:
        return f"{operand.dtype} of {value.size:,}"
    if value is None or value.dtype.hasobject:
        return f"{operand.dtype} {operand.shape}"
    dtype = operand.dtype if operand.dtype is not DataType.UNKNOWN else DataType.from_numpy(value.dtype)
    return f"{dtype} {operand.shape.with_dims(value.shape)}"


def format_number(number: Any, digits: int = 6) -> str:
    """Format one element of any dtype, with control characters escaped."""
    item = upcast_to_native(np.asarray(number)).item() if isinstance(number, np.generic) else number
    if isinstance(item, np.ndarray):
        return format_number(item[()], digits) if item.ndim == 0 else f"<{item.dtype} {list(item.shape)}>"
    if isinstance(item, (float, complex)):
        return f"{item:.{digits}g}"
    if isinstance(item, bytes):
        item = item.decode(errors="backslashreplace")
    return escape_unprintable(str(item))


def format_attribute(value: Any) -> str:
    if isinstance(value, bytes):
        return f"<{len(value):,} bytes>"
    if isinstance(value, tuple):
        suffix = f", … ({len(value):,} total)" if len(value) > _MAX_ITEMS else ""
        return f"[{', '.join(map(format_attribute, value[:_MAX_ITEMS]))}{suffix}]"
    return format_number(value.flat[0] if isinstance(value, np.ndarray) and value.size == 1 else value)[:400]


def format_element(operand: Operand, stored: Array, index: tuple[int, ...]) -> str:
    """0.705 (stored -98)"""
    real = format_number(get_real_values(operand, stored, index))
    return f"{real} (stored {format_number(stored[index])})" if is_quantized(operand) else real


def format_array(value: Array) -> list[str]:
    """Format like numpy, eliding the middle of a large array."""
    native_value = upcast_to_native(value) if is_numeric(value) else value
    formatter: Any = None if is_numeric(value) else {"all": lambda item: repr(format_number(item))}
    return np.array2string(native_value, 100, 6, threshold=400, edgeitems=4, formatter=formatter).splitlines()
