"""Adds TFLITE_METADATA to a model. The slot numbers are those of metadata_schema.fbs."""

import io
import zipfile

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

AXIS_LABELS, VALUE_LABELS = 2, 3
CORNERS, UPPER_LEFT, CENTER = 1, 2, 3


def make_tensor_metadata(name="", *, audio=None, box=None, files=(), is_calibrated=False):
    """`audio` is (rate, channels), `box` (index, type, coordinate type), and a file (name, type, locale)."""
    table = {0: name, 6: [{0: file, 2: np.uint8(kind), 3: locale} for file, kind, locale in files]}
    if audio:
        table[3] = {0: np.uint8(4), 1: dict(enumerate(map(np.uint32, audio)))}
    if box:
        table[3] = {0: np.uint8(3), 1: {0: np.array(box[0], np.uint32), 1: np.uint8(box[1]), 2: np.uint8(box[2])}}
    if is_calibrated:
        table[4] = [{0: np.uint8(2), 1: {}}]
    return table


def save_with_metadata(writer, path, inputs=(), outputs=(), groups=(), files=None):
    builder = flatbuffers.Builder()
    subgraph = {2: list(inputs), 3: list(outputs), 8: [{1: list(names)} for names in groups]}
    builder.Finish(_write_value(builder, {3: [subgraph]}), b"M001")
    writer.model.metadata = [schema.MetadataT("TFLITE_METADATA", len(writer.model.buffers))]
    writer.model.buffers.append(schema.BufferT(np.frombuffer(builder.Output(), np.uint8)))
    content = io.BytesIO(writer.to_bytes())
    with zipfile.ZipFile(content, "a") as archive:
        for name, text in (files or {}).items():
            archive.writestr(name, text)
    path.write_bytes(content.getvalue())
    return path


def _write_value(builder, value):
    """Return the offset of a string, vector or table (a dict by slot). A scalar is returned unchanged."""
    match value:
        case str():
            return builder.CreateString(value)
        case np.ndarray():
            return builder.CreateNumpyVector(value)
        case list():
            offsets = [_write_value(builder, item) for item in value]
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()
        case dict():
            fields = {slot: _write_value(builder, item) for slot, item in value.items()}
            builder.StartObject(9)
            writers = {np.uint8: builder.PrependUint8Slot, np.uint32: builder.PrependUint32Slot}
            for slot, field in fields.items():
                writers.get(type(field), builder.PrependUOffsetTRelativeSlot)(slot, int(field), 0)
            return builder.EndObject()
    return value
