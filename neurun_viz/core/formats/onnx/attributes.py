"""Converts attributes to Python values, and Constant nodes to tensors."""

from typing import Any

from neurun_viz.core.formats.onnx.messages import decode_string, proto
from neurun_viz.core.formats.onnx.tensors import OnnxTensorReader
from neurun_viz.core.formats.onnx.value_types import read_type
from neurun_viz.core.ir import NodeShape
from neurun_viz.core.support.errors import ModelError

_Attribute = proto.AttributeProto
_Tensor = proto.TensorProto

_FIELDS: dict[int, str] = {
    _Attribute.FLOAT: "f",
    _Attribute.INT: "i",
    _Attribute.STRING: "s",
    _Attribute.TENSOR: "t",
    _Attribute.GRAPH: "g",
    _Attribute.SPARSE_TENSOR: "sparse_tensor",
    _Attribute.TYPE_PROTO: "tp",
    _Attribute.FLOATS: "floats",
    _Attribute.INTS: "ints",
    _Attribute.STRINGS: "strings",
    _Attribute.TENSORS: "tensors",
    _Attribute.GRAPHS: "graphs",
    _Attribute.SPARSE_TENSORS: "sparse_tensors",
    _Attribute.TYPE_PROTOS: "type_protos",
}
_ROLES = {"then_branch": "then", "else_branch": "else", "function": "function attribute"}
_CONSTANT_ATTRIBUTES = {
    ("value_float", "f"): (_Tensor.FLOAT, "float_data"),
    ("value_floats", "floats"): (_Tensor.FLOAT, "float_data"),
    ("value_int", "i"): (_Tensor.INT64, "int64_data"),
    ("value_ints", "ints"): (_Tensor.INT64, "int64_data"),
    ("value_string", "s"): (_Tensor.STRING, "string_data"),
    ("value_strings", "strings"): (_Tensor.STRING, "string_data"),
}

AnyTensorProto = proto.TensorProto | proto.SparseTensorProto


def get_value_field(attribute: proto.AttributeProto) -> str | None:
    """Return the name of the attribute's value field. IR version 1 has no `type` to identify it."""
    if attribute.type:
        return _FIELDS[attribute.type]
    return next((field.name for field, _ in attribute.ListFields() if field.name in _FIELDS.values()), None)


def get_subgraphs(attribute: proto.AttributeProto) -> dict[str, proto.GraphProto]:
    """Return the attribute's graphs by role."""
    name = decode_string(attribute.name)
    if get_value_field(attribute) == "g":
        return {_ROLES.get(name, name): attribute.g}
    return {f"{name}[{position}]": graph for position, graph in enumerate(attribute.graphs)}


def read_attribute(attribute: proto.AttributeProto, field: str | None, tensors: OnnxTensorReader) -> Any:
    if attribute.ref_attr_name:
        raise ModelError("refers to a function's attribute, but is not in a function")
    if field is None:
        raise ModelError("has no value")
    value = getattr(attribute, field)
    if field in ("i", "f"):
        return value
    if field in ("ints", "floats"):
        return tuple(value)
    if field in ("s", "tp", "t", "sparse_tensor"):
        return _convert_item(value, tensors)
    return tuple(_convert_item(item, tensors) for item in value)


def get_constant_tensor(node: proto.NodeProto) -> AnyTensorProto | None:
    """Return a Constant node's tensor, or None unless it has exactly one value and one output."""
    if len(node.attribute) != 1 or len(node.output) != 1 or not node.output[0] or node.input:
        return None
    attribute = node.attribute[0]
    key = attribute.name, get_value_field(attribute) or ""
    if key in (("value", "t"), ("sparse_value", "sparse_tensor")):
        return getattr(attribute, key[1])
    if key not in _CONSTANT_ATTRIBUTES:
        return None
    (data_type, field), value = _CONSTANT_ATTRIBUTES[key], getattr(attribute, key[1])
    is_list = attribute.name.endswith("s")
    tensor = _Tensor(data_type=data_type, dims=[len(value)] if is_list else [])
    getattr(tensor, field).extend(value if is_list else [value])
    return tensor


def _convert_item(item: bytes | proto.TypeProto | AnyTensorProto, tensors: OnnxTensorReader) -> Any:
    match item:
        case bytes():
            try:
                return item.decode()
            except UnicodeDecodeError:
                return item
        case proto.TypeProto():
            dtype, dims = read_type(item)
            return str(dtype) if dims is None else f"{dtype} {NodeShape(dims)}"
        case proto.TensorProto():
            return tensors.make_dense_decoder(item)()
    return tensors.make_sparse_decoder(item)()
