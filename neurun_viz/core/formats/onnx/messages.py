"""onnx's protobuf messages, without the cost of `import onnx`. A later import gets the same classes."""

from typing import TYPE_CHECKING, Any

from neurun_viz.core.support.imports import load_submodule

DEFAULT_DOMAIN = "ai.onnx"
ONNX_DOMAINS = (DEFAULT_DOMAIN, "ai.onnx.ml", "ai.onnx.preview", "ai.onnx.preview.training")
"""The domains for which onnx has schemas."""

if TYPE_CHECKING:
    from onnx import onnx_ml_pb2 as proto
else:
    proto = load_submodule("onnx.onnx_ml_pb2")

__all__ = ["DEFAULT_DOMAIN", "ONNX_DOMAINS", "decode_string", "get_opsets", "proto"]


def decode_string(value: Any) -> str:
    """Decode a string field. protobuf returns bytes for one that is not valid UTF-8."""
    return value if type(value) is str else value.decode(errors="backslashreplace")


def get_opsets(owner: proto.ModelProto | proto.FunctionProto) -> dict[str, int]:
    return {decode_string(entry.domain) or DEFAULT_DOMAIN: entry.version for entry in owner.opset_import}
