"""A protobuf wire format parser, to leave weights in the file and to locate corrupt data."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from neurun_viz.core.formats.file_buffer import Buffer

_WIRE_TYPES = _VARINT, _FIXED64, _LENGTH_DELIMITED, _FIXED32 = 0, 1, 2, 5
_GRAPH_FIELD = 7
_MODEL_FIELDS = {1: _VARINT, 5: _VARINT} | dict.fromkeys(
    (2, 3, 4, 6, _GRAPH_FIELD, 8, 14, 20, 25, 26), _LENGTH_DELIMITED
)
_TENSOR_DOC_STRING = 12
_TENSOR_DATA_FIELDS = (4, 5, 6, 7, 9, 10, 11)
_FLAT_DATA_FIELDS = {4: "float_data", 9: "raw_data", 10: "double_data"}
_MIN_SKIPPED_BYTES = 4096
_MAX_DEPTH = 100
"""The recursion limit of protobuf's parsers."""

TensorDataRanges = dict[str, tuple[str, int, int]]
"""By the marker in a tensor's doc_string: the name, offset and size of its data field."""


class WireError(Exception):
    """The bytes are not well-formed fields."""


def has_onnx_header(buffer: Buffer) -> bool:
    """Whether `buffer` starts with the fields of a ModelProto. ONNX has no magic number."""
    position = field_count = 0
    try:
        while position < len(buffer) and field_count < 1000:
            tag, position = _read_varint(buffer, position)
            if _MODEL_FIELDS.get(tag >> 3) != tag & 7:
                return False
            field_count += 1
            if tag >> 3 == _GRAPH_FIELD:
                break
            size, position = _read_varint(buffer, position)
            position += size if tag & 7 == _LENGTH_DELIMITED else 0
    except WireError:
        pass
    # Every writer puts ir_version first, and text never starts with that byte.
    return field_count >= 2 and buffer[0] == 0x08


def strip_weights(buffer: Buffer, descriptor: Any) -> tuple[bytes, TensorDataRanges]:
    """Return the serialized message without the data of its large tensors, and the data's byte ranges."""
    data_ranges: TensorDataRanges = {}
    return _strip_message(buffer, 0, len(buffer), descriptor, data_ranges, 0), data_ranges


def describe_corruption(buffer: Buffer, descriptor: Any) -> str:
    """Describe the first malformed field of a message that protobuf rejected."""
    field_path: list[str] = []
    try:
        _validate_message(buffer, 0, len(buffer), descriptor, field_path)
    except WireError as error:
        if len(field_path) > 6:
            field_path[2:-3] = ["…"]
        return f"in {'.'.join(field_path) or 'the model'}: {error}"
    return "in a packed repeated field, or exceeds protobuf's limits"


def _strip_message(
    buffer: Buffer, begin: int, limit: int, descriptor: Any, data_ranges: TensorDataRanges, depth: int
) -> bytes:
    if descriptor.name == "TensorProto":
        return _strip_tensor(buffer, begin, limit, data_ranges)
    parts: list[bytes] = []
    copied_end = begin
    for field_number, wire_type, tag_start, start, end in _iterate_fields(buffer, begin, limit):
        if end - start >= _MIN_SKIPPED_BYTES and wire_type == _LENGTH_DELIMITED and depth < _MAX_DEPTH:
            field = descriptor.fields_by_number.get(field_number)
            if field is not None and field.message_type is not None:
                inner = _strip_message(buffer, start, end, field.message_type, data_ranges, depth + 1)
                parts += buffer[copied_end:tag_start], _encode_field(field_number, inner)
                copied_end = end
    return b"".join([*parts, buffer[copied_end:limit]])


def _strip_tensor(buffer: Buffer, begin: int, limit: int, data_ranges: TensorDataRanges) -> bytes:
    data_fields = (field for field in _iterate_fields(buffer, begin, limit) if field[0] in _TENSOR_DATA_FIELDS)
    field_number, wire_type, tag_start, start, end = next(data_fields, (0,) * 5)
    if field_number not in _FLAT_DATA_FIELDS or wire_type != _LENGTH_DELIMITED or next(data_fields, None):
        return buffer[begin:limit]
    marker = f"\0{start}"
    data_ranges[marker] = _FLAT_DATA_FIELDS[field_number], start, end - start
    return b"".join([buffer[begin:tag_start], buffer[end:limit], _encode_field(_TENSOR_DOC_STRING, marker.encode())])


def _validate_message(buffer: Buffer, begin: int, limit: int, descriptor: Any, field_path: list[str]) -> None:
    if len(field_path) > _MAX_DEPTH:
        raise WireError(f"messages are nested more than {_MAX_DEPTH} deep at byte {begin:,}")
    field_counts: Counter[int] = Counter()
    for field_number, wire_type, tag_start, start, end in _iterate_fields(buffer, begin, limit, allow_overrun=True):
        field = descriptor.fields_by_number.get(field_number)
        name = f"field {field_number}" if field is None else field.name
        field_path.append(f"{name}[{field_counts[field_number]}]" if field is not None and field.is_repeated else name)
        field_counts[field_number] += 1
        is_truncated = end > limit == len(buffer)
        if wire_type == _LENGTH_DELIMITED and field and field.message_type and (end <= limit or is_truncated):
            _validate_message(buffer, start, min(end, limit), field.message_type, field_path)
        if end > limit:
            cause = "the file is truncated: it" if is_truncated else "its parent"
            raise WireError(f"{cause} ends at byte {limit:,}, inside bytes {tag_start:,} to {end:,}")
        field_path.pop()


def _iterate_fields(
    buffer: Buffer, position: int, limit: int, *, allow_overrun: bool = False
) -> Iterator[tuple[int, int, int, int, int]]:
    """Yield each field's number, wire type, tag offset, and the start and end offsets of its value."""
    while position < limit:
        tag, start = _read_varint(buffer, position)
        wire_type = tag & 7
        if wire_type == _LENGTH_DELIMITED:
            size, start = _read_varint(buffer, start)
            end = start + size
        elif wire_type == _VARINT:
            end = _read_varint(buffer, start)[1]
        else:
            end = start + (8 if wire_type == _FIXED64 else 4)
        if tag < 8 or wire_type not in _WIRE_TYPES or (end > limit and not allow_overrun):
            raise WireError(f"invalid field tag or length at byte {position:,}")
        yield tag >> 3, wire_type, position, start, end
        position = end


def _read_varint(buffer: Buffer, position: int) -> tuple[int, int]:
    value = shift = 0
    try:
        while (byte := buffer[position]) >= 0x80:
            value |= (byte & 0x7F) << shift
            shift += 7
            position += 1
            if shift > 63:
                raise WireError(f"unterminated varint at byte {position - 10:,}")
    except IndexError:
        raise WireError(f"the file is truncated: it ends at byte {position:,}, inside a varint") from None
    return value | byte << shift, position + 1


def _encode_field(field_number: int, content: bytes) -> bytes:
    header = bytearray()
    for value in (field_number << 3 | _LENGTH_DELIMITED, len(content)):
        while value >= 0x80:
            header.append(value & 0x7F | 0x80)
            value >>= 7
        header.append(value)
    return bytes(header) + content
