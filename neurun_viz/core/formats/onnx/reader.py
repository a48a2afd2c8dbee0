"""Reads an .onnx file into a Model."""

from functools import partial
from pathlib import Path

from google.protobuf.message import DecodeError

from neurun_viz.core.formats.file_buffer import Buffer
from neurun_viz.core.formats.file_model import FileModel
from neurun_viz.core.formats.linking import link_operations
from neurun_viz.core.formats.onnx import inference_client
from neurun_viz.core.formats.onnx.external import ExternalData
from neurun_viz.core.formats.onnx.inference import TypeInference
from neurun_viz.core.formats.onnx.initializers import read_initializer_inputs
from neurun_viz.core.formats.onnx.messages import DEFAULT_DOMAIN, ONNX_DOMAINS, decode_string, get_opsets, proto
from neurun_viz.core.formats.onnx.quantization import attach_quantization
from neurun_viz.core.formats.onnx.shapes import apply_types, bind_shapes
from neurun_viz.core.formats.onnx.structure import GraphParser, ParsedGraph, needs_function
from neurun_viz.core.formats.onnx.tensors import OnnxTensorReader
from neurun_viz.core.formats.onnx.versions import describe_newer_versions, find_revised_operations
from neurun_viz.core.formats.onnx.wire import TensorDataRanges, WireError, describe_corruption, strip_weights
from neurun_viz.core.ir import Fault, Graph, Model
from neurun_viz.core.support.errors import ModelError
from neurun_viz.core.support.limits import Limits


def read_model(buffer: Buffer, name: str, path: Path | None, limits: Limits) -> Model:
    """External data is resolved relative to `path`. Large constants stay in `buffer` until accessed."""
    message, data_ranges = _parse_model(buffer, name)
    external_data = ExternalData(path)
    try:
        structure = GraphParser(message, OnnxTensorReader(buffer, data_ranges, external_data, limits))
        # A schema's function depends on the types of its inputs, and may call other functions.
        while True:
            graphs, link_faults = _link_graphs(structure.bodies)
            inference = TypeInference(structure.bodies, graphs, {})
            if not _expand_schema_functions(structure, inference):
                break
    except RecursionError:
        raise ModelError(f"{name}: its functions are nested too deeply to read") from None
    notes = [*describe_newer_versions(structure.bodies, message.ir_version), *apply_types(inference)]
    if DEFAULT_DOMAIN not in get_opsets(message) and any(not node.domain for node in message.graph.node):
        notes.insert(0, "The model has no opset_import for the default domain, so opset 1 is assumed.")
    faults = (*structure.faults, *link_faults, *find_revised_operations(structure.bodies))
    for graph, body in zip(graphs, structure.bodies, strict=True):
        attach_quantization(graph, body.unreadable)
    return FileModel(
        graphs,
        "onnx",
        name,
        path,
        properties=_read_properties(message),
        faults=faults,
        notes=tuple(notes),
        binder=partial(bind_shapes, structure.bodies),
        limits=limits,
        initializer_inputs=read_initializer_inputs(structure.bodies[0], message.ir_version),
        content=buffer,
        data_files=external_data.files,
    )


def _parse_model(buffer: Buffer, name: str) -> tuple[proto.ModelProto, TensorDataRanges]:
    descriptor = proto.ModelProto.DESCRIPTOR
    try:
        content, data_ranges = strip_weights(buffer, descriptor)
        message = proto.ModelProto.FromString(content)
    except DecodeError, WireError:
        raise ModelError(f"{name} is corrupt {describe_corruption(buffer, descriptor)}") from None
    if not message.HasField("graph"):
        raise ModelError(f"{name} is truncated or not a model: it ends at byte {len(buffer):,} without a graph")
    return message, data_ranges


def _link_graphs(bodies: list[ParsedGraph]) -> tuple[tuple[Graph, ...], list[Fault]]:
    graphs, faults = [], []
    for body in bodies:
        graph = Graph(body.index, body.name)
        for operand in body.operands:
            graph.add_operand(operand)
        graph.inputs, graph.outputs, graph.captures = body.inputs, body.outputs, body.captures
        faults += link_operations(graph, body.operations.values())
        # Inserted operations must not reuse the index of a trailing Constant node.
        graph.next_operation_index = body.node_count
        graphs.append(graph)
    return tuple(graphs), faults


def _expand_schema_functions(structure: GraphParser, inference: TypeInference) -> bool:
    """Expand operations without a kernel into their schema's function. Return whether any was expanded."""
    bodies = list(structure.bodies)
    keys_without_function = set()
    for body in bodies:
        for operation_index, operation in list(body.operations.items()):
            key = operation.dialect, operation.type, operation.version
            if operation.dialect not in ONNX_DOMAINS or key in keys_without_function or not needs_function(operation):
                continue
            types = [inference.serialize_type(body.index, index) for index in operation.inputs]
            try:
                function = inference_client.get_schema_function(body.nodes[operation_index], *key, types)
                if function is None:
                    keys_without_function.add(key)
                elif function.node:
                    structure.expand_function(body, operation_index, function)
            except inference_client.OnnxInferenceError, ModelError:
                keys_without_function.add(key)
    return len(structure.bodies) > len(bodies)


def _read_properties(message: proto.ModelProto) -> dict[str, str]:
    properties = {
        "producer": f"{decode_string(message.producer_name)} {decode_string(message.producer_version)}".strip(),
        "IR version": str(message.ir_version),
        "opsets": ", ".join(f"{domain} {version}" for domain, version in get_opsets(message).items()),
        "description": decode_string(message.doc_string),
    }
    for entry in message.metadata_props:
        properties.setdefault(decode_string(entry.key), decode_string(entry.value))
    return {key: value for key, value in properties.items() if value}
