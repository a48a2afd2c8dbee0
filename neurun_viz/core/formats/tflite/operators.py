"""Reads operators and their options as Operations."""

from typing import Any, NamedTuple

from neurun_viz.core.formats.tflite import flexbuffer
from neurun_viz.core.formats.tflite.flatbuffer import REFERENCE as REF
from neurun_viz.core.formats.tflite.flatbuffer import FlatBuffer, TableSchema
from neurun_viz.core.formats.tflite.schema import get_enum_names, get_options_schema
from neurun_viz.core.formats.tflite.source import ReaderContext
from neurun_viz.core.ir import Fault, Operation
from neurun_viz.core.ops.registry import TFLITE, TFLITE_CUSTOM

_OPERATOR_CODE = TableSchema("b", REF, ("i", 1), "i")
_OPERATOR = TableSchema("I", REF, REF, "B", REF, REF, None, None, REF, "Q", "Q", "B", REF)

_EXTENDED_CODE_PLACEHOLDER = 127
_SUBGRAPH_ROLES = {
    "then_subgraph_index": "then",
    "else_subgraph_index": "else",
    "cond_subgraph_index": "cond",
    "body_subgraph_index": "body",
    "init_subgraph_index": "init",
    "decomposition_subgraph_index": "function",
    "comparator_subgraph_index": "body",
    "update_computation_subgraph_index": "body",
}


class OperatorCode(NamedTuple):
    type: str
    dialect: str
    version: int


def read_operator_code(context: ReaderContext, _index: int, position: int) -> OperatorCode:
    deprecated_code, custom, version, extended_code = context.reader.read_table(position, _OPERATOR_CODE)
    # Old files set only deprecated_builtin_code, and Circle-specific codes are negative.
    if context.is_circle:
        code = extended_code if deprecated_code in (0, _EXTENDED_CODE_PLACEHOLDER) else deprecated_code
    else:
        code = max(deprecated_code, extended_code)
    name = get_enum_names("BuiltinOperator").get(code) if code >= 0 or context.is_circle else None
    if name == "CUSTOM":
        return OperatorCode(context.reader.read_string(custom) or name, TFLITE_CUSTOM.name, version)
    return OperatorCode(name or f"BUILTIN_{code}", TFLITE.name, version)


def read_operator(
    context: ReaderContext, codes: list[OperatorCode], graph: int, tensor_count: int, index: int, position: int
) -> Operation:
    reader = context.reader
    code, inputs, outputs, tag, options, custom, intermediates, offset, size, tag2, options2 = reader.read_table(
        position, _OPERATOR
    )
    errors: list[str] = []
    if code < len(codes):
        type, dialect, version = codes[code]
    else:
        type, dialect, version = "UNKNOWN", TFLITE.name, 1
        errors.append(f"has operator code {code}, but the file lists only {len(codes)}")

    attributes: dict[str, Any] = {}
    subgraphs: dict[str, int] = {}
    if dialect == TFLITE_CUSTOM.name:
        attributes = _read_custom_options(reader, custom, offset, size)
    elif tag and options:
        attributes, subgraphs = _read_options(reader, "BuiltinOptions", tag, options, errors)
    elif tag2 and options2:
        attributes, subgraphs = _read_options(reader, "BuiltinOptions2", tag2, options2, errors)
    intermediate_indices = reader.read_vector(intermediates)
    if intermediate_indices and not 0 <= min(intermediate_indices) <= max(intermediate_indices) < tensor_count:
        errors.append("has an intermediate tensor that does not exist")
    elif intermediate_indices:
        attributes["intermediates"] = intermediate_indices

    for message in errors:
        context.faults.append(Fault(f"#{index} {type} {message}", graph, index))
    inputs, outputs = _read_operand_indices(reader, inputs), _read_operand_indices(reader, outputs)
    return Operation(index, type, inputs, outputs, attributes, dialect, version, subgraphs=subgraphs)


def _read_operand_indices(reader: FlatBuffer, position: int) -> tuple[int | None, ...]:
    indices = reader.read_vector(position)
    return tuple(None if index == -1 else index for index in indices) if -1 in indices else indices


def _read_options(
    reader: FlatBuffer, union: str, tag: int, position: int, errors: list[str]
) -> tuple[dict[str, Any], dict[str, int]]:
    table = get_enum_names(union).get(tag)
    if table is None:
        errors.append(f"has unknown options type {tag}")
        return {}, {}
    fields, schema = get_options_schema(table)
    attributes: dict[str, Any] = {}
    subgraphs: dict[str, int] = {}
    for (_, name, format, _, enum), value in zip(fields, reader.read_table(position, schema), strict=True):
        if enum:
            if value not in get_enum_names(enum):
                errors.append(f"has unknown {name} {value}")
            attributes[name] = get_enum_names(enum).get(value, value)
        elif name in _SUBGRAPH_ROLES:
            subgraphs[_SUBGRAPH_ROLES[name]] = value
        elif len(format) == 1:
            attributes[name] = reader.read_string(value) if format == "s" else value
        elif format != "[B":
            attributes[name] = reader.read_vector(value, format[1])
        elif content := reader.read_bytes(value):
            entries = flexbuffer.read_map(content) if name == "composite_attributes" else None
            attributes[name] = content if entries is None else tuple(entries.items())
    if (slot := reader.get_last_slot(position)) >= len(schema.fields):
        errors.append(f"sets field {slot} of {table}, which is newer than this reader")
    return attributes, subgraphs


def _read_custom_options(reader: FlatBuffer, position: int, offset: int, size: int) -> dict[str, Any]:
    content = reader.read_bytes(position)
    if offset > 1:
        reader.check_range(offset, size)
        reader.consume_budget(size)
        content = reader.buffer[offset : offset + size]
    if not content:
        return {}
    entries = flexbuffer.read_map(content)
    # `intermediates` is reserved for operand indices.
    return {"custom_options": content} if entries is None or "intermediates" in entries else entries
