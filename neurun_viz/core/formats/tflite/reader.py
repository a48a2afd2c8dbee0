"""Reads a .tflite or .circle file into a Model.

An invalid offset raises ModelError. Well-formed but inconsistent data becomes a Fault, and loading continues.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from neurun_viz.core.formats.domains import assign_domains
from neurun_viz.core.formats.file_buffer import Buffer, PagedFile
from neurun_viz.core.formats.file_model import FileModel
from neurun_viz.core.formats.linking import check_calls, link_operations
from neurun_viz.core.formats.tflite.detectors import find_detectors
from neurun_viz.core.formats.tflite.flatbuffer import REFERENCE as REF
from neurun_viz.core.formats.tflite.flatbuffer import ByteRange, FlatBuffer, TableSchema
from neurun_viz.core.formats.tflite.metadata import read_metadata
from neurun_viz.core.formats.tflite.operators import OperatorCode, read_operator, read_operator_code
from neurun_viz.core.formats.tflite.paging import load_structure
from neurun_viz.core.formats.tflite.shapes import Resizer, clear_placeholder_dims
from neurun_viz.core.formats.tflite.source import ReaderContext, format_operand_id
from neurun_viz.core.formats.tflite.tensors import TfliteTensorReader
from neurun_viz.core.ir import Constant, Fault, Graph, Model, Operation, Signature
from neurun_viz.core.ops.registry import TFLITE
from neurun_viz.core.support.errors import ModelError
from neurun_viz.core.support.limits import Limits

_FORMATS = {b"TFL3": "tflite", b"CIR0": "circle"}

_MODEL = TableSchema(None, REF, REF, REF, REF, None, REF, REF)
_BUFFER = TableSchema(REF, "Q", "Q")
_SUBGRAPH = TableSchema(REF, REF, REF, REF, REF)
_CIRCLE_DATA_FORMAT = TableSchema(None, None, None, None, None, "b")
_SIGNATURE = TableSchema(REF, REF, REF, None, "I")
_NAMED_INDEX = TableSchema(REF, "I")

# Substrings of the operation types that distinguish channels from spatial axes.
_SPATIAL = ("CONV", "POOL", "RESIZE", "SPACE", "NORM")


@dataclass
class _Subgraph:
    graph: Graph
    operations: list[Operation]
    tensors: TfliteTensorReader
    is_channels_first: bool


def has_tflite_identifier(buffer: Buffer) -> bool:
    return buffer[4:8] in _FORMATS


def read_tflite(buffer: Buffer, name: str, path: Path | None, limits: Limits) -> Model:
    if isinstance(buffer, PagedFile):
        load_structure(buffer)
    format = _FORMATS[buffer[4:8]]
    reader = FlatBuffer(buffer)
    context = ReaderContext(reader, format == "circle", limits)
    try:
        codes_offset, graphs_offset, description, buffers, metadata_offset, signatures_offset = reader.read_table(
            reader.root, _MODEL
        )
        context.buffers = reader.map_tables(buffers, "buffer", partial(_read_buffer, reader))
        codes = reader.map_tables(codes_offset, "operator code", partial(read_operator_code, context))
        limits.check("graphs", reader.read_length(graphs_offset), f"graphs in {name}")
        tables = reader.map_tables(graphs_offset, "graph", lambda _, position: reader.read_table(position, _SUBGRAPH))
        limits.check("operations", sum(reader.read_length(table[3]) for table in tables), f"operations in {name}")
        subgraphs = reader.map_tables(graphs_offset, "graph", partial(_read_subgraph, context, codes))
        signatures = _read_signatures(context, signatures_offset, [subgraph.graph for subgraph in subgraphs])
        metadata_buffers = _read_named_indices(reader, metadata_offset)
        properties = {"description": text} if (text := reader.read_string(description)) else {}
    except ModelError as error:
        raise ModelError(f"{name} is truncated or corrupt: {error}") from error
    if not subgraphs:
        raise ModelError(f"{name} contains no graph")

    metadata = read_metadata(context, metadata_buffers, subgraphs[0].graph)
    context.faults += check_calls([subgraph.operations for subgraph in subgraphs], limits)
    entries = {0, *(signature.graph for signature in signatures.values())}
    for subgraph in subgraphs:
        _link_subgraph(context, subgraph, subgraph.graph.index in entries)
    graphs = tuple(subgraph.graph for subgraph in subgraphs)
    dynamic_axes = [subgraph.tensors.dynamic_axes for subgraph in subgraphs]
    return FileModel(
        graphs,
        format,
        name,
        path,
        signatures=signatures,
        properties=properties | metadata.properties,
        normalizations=metadata.normalizations,
        audio_formats={(0, index): audio for index, audio in metadata.audio_formats.items()},
        labels={(0, index): labels for index, labels in metadata.labels.items()},
        detectors=find_detectors(graphs, metadata),
        faults=tuple(context.faults),
        notes=context.notes,
        resizable_axes={
            (entry, index): dynamic_axes[entry][index]
            for entry in sorted(entries)
            for index in graphs[entry].inputs
            if index in dynamic_axes[entry]
        },
        binder=Resizer(graphs, dynamic_axes),
        limits=limits,
        content=buffer,
    )


def _read_buffer(reader: FlatBuffer, _index: int, position: int) -> ByteRange:
    data, offset, size = reader.read_table(position, _BUFFER)
    # The offset 1 is the converter's placeholder for data appended after the flatbuffer.
    return reader.check_range(offset, size) if offset > 1 else reader.get_vector_range(data)


def _read_subgraph(context: ReaderContext, codes: list[OperatorCode], index: int, position: int) -> _Subgraph:
    reader = context.reader
    tensors_offset, inputs, outputs, operators, name = reader.read_table(position, _SUBGRAPH)
    graph = Graph(index, reader.read_string(name))
    graph.inputs, graph.outputs = reader.read_vector(inputs), reader.read_vector(outputs)
    operations = reader.map_tables(
        operators, "operator", partial(read_operator, context, codes, index, reader.read_length(tensors_offset))
    )
    intermediates = {i for operation in operations for i in operation.attributes.get("intermediates", ())}
    tensors = TfliteTensorReader(context, index, set(graph.inputs))
    for operand in tensors.read_all(tensors_offset, intermediates):
        graph.add_operand(operand)
    is_channels_first = context.is_circle and reader.read_table(position, _CIRCLE_DATA_FORMAT) == [1]
    return _Subgraph(graph, operations, tensors, is_channels_first)


def _link_subgraph(context: ReaderContext, subgraph: _Subgraph, is_entry: bool) -> None:
    graph = subgraph.graph
    if subgraph.is_channels_first:
        context.faults += [
            Fault(f"{operation} is channels-first, which is not supported", graph.index, operation.index)
            for operation in subgraph.operations
            if any(part in operation.type for part in _SPATIAL)
        ]
    _resolve_undefined_inputs(context, graph, subgraph.operations)
    context.faults += link_operations(graph, subgraph.operations)
    clear_placeholder_dims(graph, subgraph.tensors.dynamic_axes, subgraph.tensors.ranked, is_entry)
    if not subgraph.is_channels_first:
        assign_domains(graph)


def _resolve_undefined_inputs(context: ReaderContext, graph: Graph, operations: list[Operation]) -> None:
    """Resolve valid inputs without data or a producer: empty constants and custom scratch buffers."""
    undefined = {index for operation in operations for index in operation.inputs}
    undefined.difference_update(graph.inputs, *(operation.outputs for operation in operations))
    builtin = {i for operation in operations if operation.dialect == TFLITE.name for i in operation.inputs}
    for index, operand in graph.operands.items():
        if index in undefined and not (operand.is_constant or operand.is_variable):
            dims = operand.shape.static_dims
            if dims and 0 in dims and operand.dtype.bits:
                graph.update_operand(index, constant=Constant.from_array(np.zeros(dims, operand.dtype.numpy)))
            elif index not in builtin:
                graph.update_operand(index, is_variable=True)
                message = "scratch buffer of a custom operation, shown as a variable"
                context.add_note(format_operand_id(graph.index, index), message)


def _read_signatures(context: ReaderContext, position: int, graphs: list[Graph]) -> dict[str, Signature]:
    reader, signatures = context.reader, {}

    def read_signature(_: int, table: int) -> tuple[str, Signature]:
        inputs, outputs, key, graph = reader.read_table(table, _SIGNATURE)
        signature = Signature(graph, _read_named_indices(reader, inputs), _read_named_indices(reader, outputs))
        return reader.read_string(key), signature

    for key, signature in reader.map_tables(position, "signature", read_signature):
        referenced = {*signature.inputs.values(), *signature.outputs.values()}
        if signature.graph < len(graphs) and referenced <= graphs[signature.graph].operands.keys():
            signatures[key] = signature
        else:
            context.add_note(f"signature {key!r}", "refers to a missing graph or tensor; ignored")
    return signatures


def _read_named_indices(reader: FlatBuffer, position: int) -> dict[str, int]:
    entries = reader.map_tables(position, "name", lambda _, table: reader.read_table(table, _NAMED_INDEX))
    return {reader.read_string(name): index for name, index in entries}
