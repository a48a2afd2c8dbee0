"""The type, usage and value of an operand in an unfinished model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from neurun_viz.core.formats.nnapi.codes import NnapiError, OperandCode, OperandUsage
from neurun_viz.core.ir import Constant, DataType, NodeShape, Operand, Quantization
from neurun_viz.core.ir.shape import UNKNOWN_SHAPE
from neurun_viz.core.support.arrays import Array

MAX_COPIED_BYTES = 128
"""Values up to this size are copied; larger values are referenced."""

_DATA_TYPES = {
    OperandCode.FLOAT32: DataType.FLOAT32,
    OperandCode.INT32: DataType.INT32,
    OperandCode.UINT32: DataType.UINT32,
    OperandCode.BOOL: DataType.BOOL,
    OperandCode.TENSOR_FLOAT32: DataType.FLOAT32,
    OperandCode.TENSOR_INT32: DataType.INT32,
    OperandCode.TENSOR_QUANT8_ASYMM: DataType.UINT8,
    OperandCode.TENSOR_BOOL8: DataType.BOOL,
    OperandCode.TENSOR_QUANT8_SYMM: DataType.INT8,
}
_MAX_ZERO_POINTS = {OperandCode.TENSOR_QUANT8_ASYMM: 255, OperandCode.TENSOR_QUANT8_SYMM: 0}


@dataclass
class DraftOperand:
    index: int
    name: str
    dtype: DataType
    shape: NodeShape
    quantization: Quantization | None
    usage: OperandUsage = OperandUsage.NOT_DEFINED
    value: Array | None = None
    is_boolean: bool = False
    """Set when an Ex operation treats QUANT8_ASYMM as bool, a type that NNAPI 1.0 lacked."""

    @property
    def is_omitted(self) -> bool:
        return self.usage is OperandUsage.CONSTANT and self.value is None

    def to_operand(self) -> Operand:
        dtype, quantization, value = self.dtype, self.quantization, self.value
        if self.is_boolean:
            dtype, quantization, value = DataType.BOOL, None, None if value is None else value != 0
        constant = None if value is None else Constant.from_array(value)
        return Operand(self.index, self.name, dtype, self.shape, quantization, constant)

    def convert(self, value: Any, copy: bool | None) -> Array:
        """Return `value` with the operand's dtype and shape. It shares memory unless it is copied."""
        dims = self.shape.static_dims
        if dims is None:
            raise NnapiError(f"%{self.index} has unknown dimensions, so it cannot be a constant")
        if isinstance(value, bytes | bytearray | memoryview):
            array = self._from_bytes(memoryview(value), math.prod(dims))
        else:
            array = value if isinstance(value, np.ndarray) else self._from_numbers(value)
        if array.dtype != self.dtype.numpy:
            raise NnapiError(f"%{self.index}: expected dtype {self.dtype}, got {array.dtype}")
        if array.size != math.prod(dims) or (array.ndim > 1 and array.shape != dims):
            raise NnapiError(f"%{self.index}: expected shape {self.shape}, got {NodeShape(array.shape)}")
        is_copied = array.nbytes <= MAX_COPIED_BYTES if copy is None else copy
        return np.array(array, order="C", copy=True if is_copied else None).reshape(dims)

    def _from_bytes(self, view: memoryview, count: int) -> Array:
        size = count * self.dtype.numpy.itemsize
        if view.nbytes != size:
            raise NnapiError(f"%{self.index}: expected {size:,} bytes, got {view.nbytes:,}")
        data = np.frombuffer(view if view.c_contiguous else view.tobytes(), np.uint8)
        return data != 0 if self.dtype is DataType.BOOL else data.view(self.dtype.numpy)

    def _from_numbers(self, value: Any) -> Array:
        try:
            source = np.asarray(value)
        except ValueError as error:
            raise NnapiError(f"the value of %{self.index} is a ragged array") from error
        if source.dtype.kind in "biuf":
            with np.errstate(all="ignore"):
                array = source.astype(self.dtype.numpy)
            is_preserved = np.isfinite(array) == np.isfinite(source) if self.dtype.is_float else array == source
            if is_preserved.all():
                return array
        raise NnapiError(f"the value of %{self.index} is not representable as {self.dtype}")


def declare_operand(
    index: int, name: str, code: OperandCode, dimensions: Sequence[int] | None, scale: float, zero_point: int
) -> DraftOperand:
    shape = UNKNOWN_SHAPE
    if dimensions is not None:
        if not np.iterable(dimensions) or not all(isinstance(n, Integral) and n >= 0 for n in dimensions):
            raise NnapiError(f"dimensions: expected non-negative integers, got {dimensions!r}")
        shape = NodeShape(tuple(int(size) or None for size in dimensions))
    if not code.name.startswith("TENSOR_") and shape.dims != ():
        raise NnapiError(f"{code.name} is a scalar: expected no dimensions, got {dimensions!r}")
    return DraftOperand(index, name, _DATA_TYPES[code], shape, _make_quantization(code, scale, zero_point))


def _make_quantization(code: OperandCode, scale: float, zero_point: int) -> Quantization | None:
    # The int32 bias of a quantized operation has a scale too.
    if code not in _MAX_ZERO_POINTS and not (code is OperandCode.TENSOR_INT32 and scale):
        return None
    limits = np.finfo(np.float32)
    if not isinstance(scale, Real) or not float(limits.smallest_subnormal) <= scale <= float(limits.max):
        raise NnapiError(f"{code.name}: expected a positive scale, got {scale!r}")
    max_zero_point = _MAX_ZERO_POINTS.get(code, 0)
    if zero_point not in range(max_zero_point + 1):
        raise NnapiError(f"{code.name}: expected zero_point from 0 to {max_zero_point}, got {zero_point!r}")
    return Quantization.per_tensor(scale, zero_point)
