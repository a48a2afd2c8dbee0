"""Reads tensors as Operands whose constant data is decoded lazily."""

import math
from collections.abc import Container
from functools import cache, partial

from neurun_viz.core.formats.file_buffer import Buffer, read_range
from neurun_viz.core.formats.tflite.constants import decode_dense
from neurun_viz.core.formats.tflite.flatbuffer import REFERENCE as REF
from neurun_viz.core.formats.tflite.flatbuffer import ByteRange, TableSchema
from neurun_viz.core.formats.tflite.quantization import read_quantization
from neurun_viz.core.formats.tflite.schema import get_enum_names
from neurun_viz.core.formats.tflite.source import ReaderContext, format_operand_id
from neurun_viz.core.formats.tflite.sparsity import Sparsity, read_sparsity
from neurun_viz.core.ir import Constant, DataType, Fault, NodeShape, Operand
from neurun_viz.core.ir.shape import UNKNOWN_SHAPE
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import ModelError, UnsupportedError
from neurun_viz.core.support.limits import Limits
from neurun_viz.core.support.text import format_dims

# The last field is TFLite's external buffer, or Circle's compression.
_TFLITE_TENSOR = TableSchema(REF, "b", "I", REF, REF, "?", REF, REF, "?", None, "I")
_CIRCLE_TENSOR = TableSchema(REF, "b", "I", REF, REF, "?", REF, REF, "?", None, "b")

_MAX_RANK = 32
_MAX_ELEMENTS = 1 << 48
_UNSCALED = (DataType.FLOAT16, DataType.BFLOAT16, DataType.FLOAT32, DataType.FLOAT64, DataType.BOOL)


class TfliteTensorReader:
    """Reads the tensors of one graph."""

    def __init__(self, context: ReaderContext, graph: int, inputs: Container[int]) -> None:
        self._context = context
        self._graph = graph
        self._inputs = inputs
        self._schema = _CIRCLE_TENSOR if context.is_circle else _TFLITE_TENSOR
        self._shapes: dict[Dims, NodeShape] = {}
        self._quantized: list[tuple[Operand, int]] = []
        self.dynamic_axes: dict[int, tuple[int, ...]] = {}
        """By operand index: the axes that are -1 in the shape signature."""
        self.ranked: set[int] = set()
        """The operands with has_rank set."""

    def read_all(self, position: int, intermediates: Container[int]) -> list[Operand]:
        operands = self._context.reader.map_tables(position, "tensor", self._read_tensor)
        # Read quantization last, since block scales are tensors themselves.
        for operand, parameters in self._quantized:
            # Runtimes ignore the scales that calibration leaves on float tensors.
            if operand.dtype in _UNSCALED and operand.index not in intermediates:
                continue
            try:
                operand.quantization = read_quantization(self._context, parameters, self._graph, operand, operands)
            except UnsupportedError as error:
                self._add_fault(operand.index, str(error))
            except ModelError as error:
                raise ModelError(f"quantization of tensor {operand.index}: {error}") from error
        return operands

    def _read_tensor(self, index: int, position: int) -> Operand:
        context, reader = self._context, self._context.reader
        shape, code, buffer, name, quantization, is_variable, sparsity, signature, has_rank, encoding = (
            reader.read_table(position, self._schema)
        )
        dims = reader.read_vector(shape)
        operand = Operand(index, reader.read_string(name), _get_data_type(code), self._make_shape(index, dims))
        operand.is_variable = bool(is_variable)
        if has_rank:
            self.ranked.add(index)
        if quantization:
            self._quantized.append((operand, quantization))
        if signature and len(declared := reader.read_vector(signature)) == operand.shape.rank and -1 in declared:
            self.dynamic_axes[index] = tuple(axis for axis, size in enumerate(declared) if size == -1)

        if encoding:
            description = "compressed data" if context.is_circle else "data in a separate file"
            operand.constant = self._make_unsupported_constant(index, description)
        elif buffer and buffer >= len(context.buffers):
            message = f"uses buffer {buffer}, but the file has only {len(context.buffers)}"
            operand.constant = self._make_invalid_constant(index, message)
        elif sparsity or (buffer and context.buffers[buffer].size):
            byte_range = context.buffers[buffer] if buffer else ByteRange(0, 0)
            self._attach_data(operand, code, byte_range, read_sparsity(reader, sparsity) if sparsity else None)
        return operand

    def _make_shape(self, index: int, dims: Dims) -> NodeShape:
        if shape := self._shapes.get(dims):
            return shape
        if len(dims) > _MAX_RANK:
            self._add_fault(index, f"has invalid rank {len(dims):,}")
        elif min(dims, default=0) < -1 or math.prod(size for size in dims if size > 0) > _MAX_ELEMENTS:
            self._add_fault(index, f"has invalid shape {format_dims(dims)}")
        else:
            self._shapes[dims] = NodeShape(tuple(None if size == -1 else size for size in dims))
            return self._shapes[dims]
        return UNKNOWN_SHAPE

    def _attach_data(self, operand: Operand, code: int, byte_range: ByteRange, sparsity: Sparsity | None) -> None:
        index, dtype, dims = operand.index, operand.dtype, operand.shape.static_dims
        location = format_operand_id(self._graph, index)
        if index in self._inputs:
            self._context.add_note(location, "an input with stored data, which the provided value replaces")
        elif operand.is_variable:
            if read_range(self._context.reader.buffer, *byte_range).any():
                self._add_fault(index, "is a variable with stored data, which runtimes reject")
        elif dims is None:
            operand.constant = self._make_invalid_constant(index, "has data but no static shape")
        elif not dtype.bits and (dtype is not DataType.STRING or sparsity):
            name = get_enum_names("TensorType").get(code, code)
            operand.constant = self._make_unsupported_constant(index, f"data of type {name}")
        elif dtype.bits and not sparsity and byte_range.size != operand.byte_size:
            expected = f"{operand.byte_size:,} for {format_dims(dims)} {dtype}"
            message = f"has {byte_range.size:,} bytes of data, expected {expected}"
            operand.constant = self._make_invalid_constant(index, message)
        else:
            buffer, limits = self._context.reader.buffer, self._context.limits
            operand.constant = Constant(
                partial(_decode_constant, buffer, limits, location, byte_range, dtype, dims, sparsity)
            )
            operand.is_sparse = sparsity is not None

    def _add_fault(self, index: int, message: str) -> None:
        self._context.faults.append(Fault(f"%{index} {message}", self._graph, None, index))

    def _make_invalid_constant(self, index: int, message: str) -> Constant:
        self._add_fault(index, message)
        return Constant.from_error(ModelError, f"{format_operand_id(self._graph, index)} {message}")

    def _make_unsupported_constant(self, index: int, description: str) -> Constant:
        """Record a note, not a Fault: the model compiles, and execution stops when it reads the value."""
        location = format_operand_id(self._graph, index)
        self._context.add_note(location, f"{description} cannot be decoded")
        return Constant.from_error(UnsupportedError, f"{location} has {description}, which cannot be decoded")


@cache
def _get_data_type(code: int) -> DataType:
    return DataType.__members__.get(get_enum_names("TensorType").get(code, ""), DataType.UNKNOWN)


def _decode_constant(
    buffer: Buffer,
    limits: Limits,
    location: str,
    byte_range: ByteRange,
    dtype: DataType,
    dims: Dims,
    sparsity: Sparsity | None,
) -> Array:
    decode = sparsity.densify if sparsity else decode_dense
    try:
        return decode(read_range(buffer, *byte_range), dtype, dims, limits)
    except ModelError as error:
        raise ModelError(f"cannot read {location}: {error.message}", hint=error.hint) from error
