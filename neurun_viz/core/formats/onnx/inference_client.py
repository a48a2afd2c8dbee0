"""Calls onnx's C++ extension in one worker process that all models share.

This module does not import protobuf, so that the worker can start during that import.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from neurun_viz.core.formats.onnx import inference_worker
from neurun_viz.core.support.imports import load_submodule
from neurun_viz.core.support.worker import LibraryError, WorkerDiedError, WorkerProcess

if TYPE_CHECKING:
    from neurun_viz.core.formats.onnx.messages import proto

_worker = WorkerProcess(
    "onnx inference",
    preload=[partial(load_submodule, inference_worker.__name__, register=True), inference_worker.load_extension],
)


class OnnxInferenceError(Exception):
    """onnx rejected the request, crashed, or exceeded the timeout or the memory limit."""


def start_inference_worker() -> None:
    """Start the worker early, so that its imports overlap ours."""
    _worker.start()


def infer_shapes(model: proto.ModelProto, *, propagate_data: bool) -> proto.ModelProto:
    content = model.SerializeToString()
    request = partial(inference_worker.infer_shapes, content, propagate_data)
    return model.FromString(_call_worker(request, len(content)))


def get_since_version(domain: str, type: str, opset: int) -> int:
    """Return the opset that introduced the definition in effect at `opset`; 0 if onnx has none."""
    return _call_worker(partial(inference_worker.get_since_version, type, domain, opset))


def get_schema_function(
    node: proto.NodeProto, domain: str, type: str, opset: int, input_types: list[bytes]
) -> proto.FunctionProto | None:
    """Return the function body in the operator's schema, with the schema's attribute defaults.

    Returns None if the operator has no function, and an empty function if it has none for `input_types`.
    """
    from neurun_viz.core.formats.onnx.messages import proto

    content = node.SerializeToString()
    request = partial(inference_worker.get_schema_function, type, domain, opset, content, input_types)
    if (response := _call_worker(request, len(content))) is None:
        return None
    body, defaults = response
    function = proto.FunctionProto.FromString(body)
    function.attribute_proto.extend(map(proto.AttributeProto.FromString, defaults))
    return function


def _call_worker[R](request: Callable[[], R], request_bytes: int = 0) -> R:
    try:
        return _worker.call(request, timeout=10 + request_bytes / 100_000, max_bytes=(1 << 30) + 500 * request_bytes)
    except (LibraryError, WorkerDiedError, MemoryError) as error:
        raise OnnxInferenceError(str(error).partition("\n")[0] or "out of memory") from error
