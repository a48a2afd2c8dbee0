"""Converts between TypeProto and ValueType."""

from collections.abc import Container
from functools import lru_cache
from typing import NamedTuple

from neurun_viz.core.formats.onnx.messages import decode_string, proto
from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.shape import Dimension
from neurun_viz.core.ops.onnx.element_types import ELEMENT_TYPES

_KINDS = {"sequence_type": DataType.SEQUENCE, "optional_type": DataType.OPTIONAL, "map_type": DataType.VARIANT}

ELEMENT_CODES = {dtype: code for code, dtype in ELEMENT_TYPES.items()}


class ValueType(NamedTuple):
    dtype: DataType = DataType.UNKNOWN
    dims: tuple[Dimension, ...] | None = None


def read_type(type: proto.TypeProto, symbol_names: Container[str] | None = None) -> ValueType:
    """If `symbol_names` is provided, any other symbolic dimension becomes None."""
    kind = type.WhichOneof("value")
    if kind not in ("tensor_type", "sparse_tensor_type"):
        return ValueType(_KINDS.get(kind or "", DataType.UNKNOWN))
    tensor = getattr(type, kind)
    dims = tuple(_read_dimension(dim, symbol_names) for dim in tensor.shape.dim) if tensor.HasField("shape") else None
    return ValueType(ELEMENT_TYPES.get(tensor.elem_type, DataType.UNKNOWN), dims)


@lru_cache(maxsize=1024)
def write_type(type: ValueType) -> proto.TypeProto:
    """Return a cached TypeProto, which callers must not modify. It is empty if the dtype is unknown."""
    message = proto.TypeProto()
    if type.dtype in ELEMENT_CODES:
        message.tensor_type.elem_type = ELEMENT_CODES[type.dtype]
        if type.dims is not None:
            shape = message.tensor_type.shape
            shape.SetInParent()
            for size in type.dims:
                if isinstance(size, str):
                    shape.dim.add(dim_param=size)
                else:
                    shape.dim.add(dim_value=size)
    return message


def _read_dimension(dim: proto.TensorShapeProto.Dimension, symbol_names: Container[str] | None) -> Dimension:
    if dim.HasField("dim_value"):
        # Several exporters write -1 or "?" for a dynamic dimension.
        return dim.dim_value if dim.dim_value >= 0 else None
    name = decode_string(dim.dim_param)
    return name if name not in ("", "?") and (symbol_names is None or name in symbol_names) else None
