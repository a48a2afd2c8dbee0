"""The calls to onnx's C++ extension, made in a worker process because a corrupt model can crash it.

The worker loads this module and the extension without their packages, which import numpy.
"""

from functools import cache
from typing import Any

from neurun_viz.core.support.imports import load_submodule
from neurun_viz.core.support.worker import convert_library_errors


@cache
def load_extension() -> Any:
    extension = load_submodule("onnx.onnx_cpp2py_export")
    # The first lookup registers every schema, which can overlap with parsing the model.
    extension.defs.has_schema("Add")
    return extension


@convert_library_errors()
def infer_shapes(model: bytes, propagate_data: bool) -> bytes:
    return load_extension().shape_inference.infer_shapes(model, False, False, propagate_data)


@convert_library_errors()
def get_schema_function(
    type: str, domain: str, opset: int, node: bytes, input_types: list[bytes]
) -> tuple[bytes, list[bytes]] | None:
    """Return the serialized FunctionProto that defines an operator, and its attribute defaults."""
    if (schema := _find_schema(type, domain, opset)) is None:
        return None
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    if not versions:
        return None
    version = max((version for version in versions if version <= opset), default=min(versions))
    if schema.has_context_dependent_function:
        body = schema.get_context_dependent_function_with_opset_version(version, node, input_types)
    else:
        body = schema.get_function_with_opset_version(version)
    # The public `default_value` is added by the onnx package, which is not imported here.
    defaults = [attribute._default_value for attribute in schema.attributes.values()]
    return body, [default for default in defaults if default]


@convert_library_errors()
def get_since_version(type: str, domain: str, opset: int) -> int:
    schema = _find_schema(type, domain, opset)
    return 0 if schema is None else schema.since_version


def _find_schema(type: str, domain: str, opset: int) -> Any:
    definitions, key = load_extension().defs, (type, opset, "" if domain == "ai.onnx" else domain)
    return definitions.get_schema(*key) if definitions.has_schema(*key) else None
