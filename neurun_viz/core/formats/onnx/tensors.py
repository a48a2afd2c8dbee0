"""TensorProto data: validated on load, decoded on first access."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from neurun_viz.core.formats.elements import decode_elements
from neurun_viz.core.formats.file_buffer import Buffer, read_range
from neurun_viz.core.formats.onnx.external import ExternalData
from neurun_viz.core.formats.onnx.messages import proto
from neurun_viz.core.formats.onnx.wire import TensorDataRanges
from neurun_viz.core.ir import DataType
from neurun_viz.core.ops.onnx.element_types import ELEMENT_TYPES
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import ModelError
from neurun_viz.core.support.limits import Limits
from neurun_viz.core.support.text import format_dims

_MAX_RANK = 64
"""numpy's limit."""

# By dtype: the TensorProto field that stores its values, and the dtype of one entry.
_TYPED_FIELDS = {
    DataType.FLOAT32: ("float_data", "<f4"),
    DataType.COMPLEX64: ("float_data", "<f4"),
    DataType.FLOAT64: ("double_data", "<f8"),
    DataType.COMPLEX128: ("double_data", "<f8"),
    DataType.INT64: ("int64_data", "<i8"),
    DataType.UINT64: ("uint64_data", "<u8"),
    DataType.UINT32: ("uint64_data", "<u4"),
    DataType.INT32: ("int32_data", "<i4"),
}

Decoder = Callable[[], Array]


def get_dtype(tensor: proto.TensorProto) -> DataType:
    return ELEMENT_TYPES.get(tensor.data_type, DataType.UNKNOWN)


@dataclass(frozen=True)
class OnnxTensorReader:
    """Builds decoders. Raises ModelError if a tensor's data does not match its dtype and shape."""

    buffer: Buffer
    data_ranges: TensorDataRanges
    external_data: ExternalData
    limits: Limits

    def make_dense_decoder(self, tensor: proto.TensorProto) -> Decoder:
        dtype, dims = get_dtype(tensor), _validate_dims(tuple(tensor.dims))
        if dtype is DataType.UNKNOWN:
            raise ModelError(f"has the unknown element type {tensor.data_type}")
        if dtype is DataType.STRING:
            _check_data_size(len(tensor.string_data), math.prod(dims), "strings", dtype, dims)
            return partial(self._decode_strings, tensor, dims)
        size = (math.prod(dims) * dtype.bits + 7) // 8
        field, entry_dtype = _TYPED_FIELDS.get(dtype) or ("int32_data", "<u2" if dtype.bits == 16 else "u1")
        source_field, offset, length = self.data_ranges.get(tensor.doc_string, ("", 0, 0))
        read: Callable[[], bytes | Array]
        if tensor.data_location == proto.TensorProto.EXTERNAL:
            length, read = self.external_data.locate_tensor(tensor, size)
        elif source_field in ("raw_data", field):
            read = partial(read_range, self.buffer, offset, length)
        elif data := tensor.raw_data:
            length, read = len(data), partial(bytes, data)
        else:
            # Unlike the other sub-byte types, 6-bit values are not packed in their typed field.
            expected_count = math.prod(dims) if dtype.bits == 6 else size // np.dtype(entry_dtype).itemsize
            _check_data_size(len(getattr(tensor, field)), expected_count, "values", dtype, dims)
            return partial(_decode_typed_field, tensor, field, entry_dtype)
        _check_data_size(length, size, "bytes", dtype, dims)
        return partial(_decode, read, dtype, dims)

    def make_sparse_decoder(self, tensor: proto.SparseTensorProto) -> Decoder:
        dims, values_shape = _validate_dims(tuple(tensor.dims)), tuple(tensor.values.dims)
        read_values = self.make_dense_decoder(tensor.values)
        read_indices = self.make_dense_decoder(tensor.indices)
        is_valid = len(values_shape) == 1 and tuple(tensor.indices.dims) in (values_shape, (*values_shape, len(dims)))
        if not is_valid or get_dtype(tensor.indices) is not DataType.INT64:
            raise ModelError("has sparse indices whose dtype or shape does not match its values")
        return partial(self._densify, read_values, read_indices, dims)

    def _densify(self, read_values: Decoder, read_indices: Decoder, dims: Dims) -> Array:
        values, indices = read_values(), read_indices()
        self.limits.check("unpacked_bytes", math.prod(dims) * values.itemsize, "bytes of a sparse constant")
        dense = np.zeros(dims, values.dtype)
        if ((indices < 0) | (indices >= (dense.size if indices.ndim == 1 else dims))).any():
            raise ModelError(f"sparse constant index out of range for shape {format_dims(dims)}")
        element_strides = np.array(dense.strides, np.int64) // dense.itemsize
        dense.reshape(-1)[indices if indices.ndim == 1 else indices @ element_strides] = values
        return dense

    def _decode_strings(self, tensor: proto.TensorProto, dims: Dims) -> Array:
        max_length = max(map(len, tensor.string_data), default=0)
        self.limits.check("unpacked_bytes", 4 * max_length * math.prod(dims), "bytes of a string constant")
        try:
            return np.array([item.decode() for item in tensor.string_data], str).reshape(dims)
        except UnicodeDecodeError as error:
            raise ModelError("a string constant is not UTF-8") from error


def _validate_dims(dims: Dims) -> Dims:
    # numpy rejects an oversized shape even if another dimension is 0.
    if len(dims) > _MAX_RANK or min(dims, default=0) < 0 or math.prod(filter(None, dims)) >= 1 << 58:
        raise ModelError(f"has the invalid shape {format_dims(dims[:8])}{'…' if dims[8:] else ''}")
    return dims


def _check_data_size(actual: int, expected: int, unit: str, dtype: DataType, dims: Dims) -> None:
    if actual != expected:
        raise ModelError(f"has {actual:,} {unit}, expected {expected:,} for {dtype} {format_dims(dims)}")


def _decode(read: Callable[[], bytes | Array], dtype: DataType, dims: Dims) -> Array:
    return decode_elements(read(), dtype, math.prod(dims)).reshape(dims)


def _decode_typed_field(tensor: proto.TensorProto, field: str, entry_dtype: str) -> Array:
    dtype, dims = get_dtype(tensor), tuple(tensor.dims)
    field_dtype = np.int32 if field == "int32_data" else np.uint64 if field == "uint64_data" else entry_dtype
    entries = np.array(getattr(tensor, field), field_dtype).astype(entry_dtype)
    if dtype.bits == 6:
        return (entries & 0x3F).view(dtype.numpy).reshape(dims)
    return _decode(entries.tobytes, dtype, dims)
