"""Seeded mutations of model files that target their structure rather than their weights."""

import io
import json
import random
import struct
import zipfile
from functools import cache

import numpy as np
import onnx
from google.protobuf.descriptor import FieldDescriptor

_INTEGERS = (0, 1, 2, 3, 4, 7, -1, -2, 127, 255, 1000, 65_535, 1 << 20, (1 << 31) - 1, -(1 << 31))
_FLOATS = (0.0, -1.0, 1e-40, 3e38, float("inf"), float("nan"))
_STRINGS = ("", "\x1b[2J", "[/]", "../x", "<b>&", "\0", "名前", "%0")
_JSON_VALUES = (*_STRINGS, None, 1, [], [1], [[]], {}, ["."], ["\ud800"], ["metadata/MANIFEST"], ["/"])
_CONFIG = b"BACKENDS=acl_cl;cpu\nOP_BACKEND_MAP=0=cpu\nCPU_MEMORY_PLANNER=WIC\nEXECUTOR=Linear\n"


def generate_mutant(kind, original, seed):
    """`kind` is tflite, circle, onnx or nnpackage; a package is a zip that contains `original`."""
    rng = random.Random(seed)
    if kind == "nnpackage":
        return _mutate_package(original, rng)
    if rng.random() < 0.15:
        return _mutate_bytes(original, rng)
    return _mutate_protobuf(original, rng) if kind == "onnx" else _mutate_flatbuffer(original, rng)


def _mutate_bytes(original, rng):
    content = bytearray(original)
    for _ in range(rng.randint(1, 3)):
        index, size = rng.randrange(len(content) + 1), rng.choice((1, 1, 1, 4, 16))
        match rng.randrange(8):
            case 0:
                del content[index:]
            case 1:
                del content[index : index + size]
            case 2:
                content[index:index] = rng.randbytes(size)
            case _:
                content[index : index + size] = rng.randbytes(size)
    return bytes(content)


@cache
def _find_structural_offsets(original):
    """Sizes, indices, offsets and vtable entries are small numbers, which weights seldom are."""
    int32_values = np.frombuffer(original, "<i4", len(original) // 4).astype(np.int64)
    return np.flatnonzero((np.abs(int32_values) < len(original)) | (int32_values & 0xFF00FF00 == 0)) * 4


def _mutate_flatbuffer(original, rng):
    content = bytearray(original)
    for _ in range(rng.choice((1, 1, 2, 4))):
        index = int(rng.choice(_find_structural_offsets(original)))
        (old,) = struct.unpack_from("<i", content, index)
        match rng.randrange(6):
            case 0:
                content[index + rng.randrange(4)] = rng.randrange(256)
            case 1:
                struct.pack_into("<f", content, index + 4 * (index + 8 <= len(content)), rng.choice(_FLOATS))
            case 2 | 3:
                struct.pack_into("<I", content, index, (old + rng.choice((-4, -1, 1, 4))) % (1 << 32))
            case _:
                struct.pack_into("<i", content, index, rng.choice(_INTEGERS))
    return bytes(content)


def _mutate_protobuf(original, rng):
    model = onnx.ModelProto.FromString(original)
    fields, pending = [], [model]
    while pending:
        message = pending.pop()
        for field, value in message.ListFields():
            fields.append((message, field))
            if field.message_type:
                pending += value if field.is_repeated else [value]
    for message, field in rng.sample(fields, rng.choice((1, 1, 2, 4))):
        value = getattr(message, field.name)
        if rng.random() < 0.1 or (field.message_type and not field.is_repeated):
            message.ClearField(field.name)
        elif not field.is_repeated:
            _set_field(message, field, _mutate_value(field, value, fields, rng))
        elif value:
            index, mutation = rng.randrange(len(value)), rng.randrange(2 if field.message_type else 6)
            if mutation == 0:
                del value[index]
            elif mutation == 1:
                value.append(value[index])
            else:
                value[index] = _mutate_value(field, value[index], fields, rng)
    return model.SerializeToString()


def _set_field(message, field, value):
    is_known = field.enum_type is None or value in field.enum_type.values_by_number
    setattr(message, field.name, value if is_known else 0)


def _mutate_value(field, old, fields, rng):
    if field.type == FieldDescriptor.TYPE_STRING:
        peers = [getattr(message, field.name) for message, other in fields if other == field]
        names = [name for peer in peers for name in (peer if field.is_repeated else [peer])]
        return rng.choice(names if names and rng.random() < 0.7 else _STRINGS)
    if field.type == FieldDescriptor.TYPE_BYTES:
        is_shape = 8 <= len(old) <= 64 and rng.random() < 0.7
        return struct.pack("<q", rng.choice(_INTEGERS)) + old[8:] if is_shape else _mutate_bytes(old, rng)
    if field.type in (FieldDescriptor.TYPE_FLOAT, FieldDescriptor.TYPE_DOUBLE):
        return rng.choice(_FLOATS)
    wide = (1 << 40, (1 << 63) - 1, -(1 << 63)) if field.type == FieldDescriptor.TYPE_INT64 else ()
    number = rng.choice((*_INTEGERS, *wide, *range(5, 27, 3)))
    return abs(number) if field.type == FieldDescriptor.TYPE_UINT64 else number


def _mutate_package(original, rng):
    manifest = {"major-version": "1", "models": ["m.tflite"], "configs": ["m.cfg"], "model-types": ["tflite"]}
    mutation = rng.randrange(6)
    if mutation == 0:
        manifest[rng.choice(list(manifest))] = rng.choice(_JSON_VALUES)
    members = {
        "metadata/MANIFEST": json.dumps(manifest).encode(),
        "metadata/m.cfg": _CONFIG,
        "m.tflite": _mutate_flatbuffer(original, rng) if mutation == 1 else original,
    }
    if mutation in (2, 3):
        name = list(members)[mutation - 2]
        members[name] = _mutate_bytes(members[name], rng)
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            method = rng.choice((zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED))
            archive.writestr(zipfile.ZipInfo(name), content, method)
    content = stream.getvalue()
    if mutation < 4:
        return content
    # The zip's central directory is at the end.
    offset = rng.choice((0, max(len(content) - 220, 0)))
    return content[:offset] + _mutate_bytes(content[offset:], rng)
