import itertools
import struct

import ml_dtypes
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from neurun_viz.core.formats import load_bytes
from neurun_viz.core.ir import DataType
from neurun_viz.core.support.errors import LimitError, ModelError, UnsupportedError
from neurun_viz.core.support.limits import Limits
from tests.support.oracles import run_litert
from tests.support.tflite_writer import TfliteWriter


def read_constant(writer, index=0, **options):
    return load_bytes(writer.to_bytes(), **options).graph.operands[index].constant.value


@pytest.mark.parametrize(
    "dtype", [*"?bBhHiIqQefdFD", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
)
def test_dense_constant_decodes(dtype):
    value = np.arange(6).reshape(2, 3).astype(dtype)
    writer = TfliteWriter()
    writer.add_constant(value)
    np.testing.assert_array_equal(read_constant(writer), value, strict=True)


@pytest.mark.parametrize(
    ("dtype", "packed", "expected"),
    [
        ("int4", [0x8F, 0x07, 0x01], [-1, -8, 7, 0, 1]),
        ("uint4", [0x8F, 0x07], [15, 8, 7]),
        ("int2", [0b10_11_01_00, 0b01], [0, 1, -1, -2, 1]),
    ],
)
def test_sub_byte_integers_unpack_low_bits_first(dtype, packed, expected):
    writer = TfliteWriter()
    writer.add_constant(np.array(packed, np.uint8), shape=[len(expected)], dtype=dtype)
    value = read_constant(writer)
    assert (value.dtype.name, value.astype(int).tolist()) == (dtype, expected)


def make_string_model(*header, text=b"abcde", shape=(3,)):
    writer = TfliteWriter()
    content = struct.pack(f"<{len(header)}i", *header) + text
    writer.add_constant(np.frombuffer(content, np.uint8), shape=shape, dtype="string")
    return writer


def test_string_constant_decodes():
    assert read_constant(make_string_model(3, 20, 22, 22, 25)).tolist() == [b"ab", b"", b"cde"]


@pytest.mark.parametrize("header", [(2, 20, 22, 22, 25), (3, 20, 22, 21, 25), (3, 20, 22, 22, 99), (3,)])
def test_corrupt_strings_are_rejected(header):
    with pytest.raises(ModelError, match=r"cannot read %0: .*strings"):
        read_constant(make_string_model(*header))


def test_unknown_type_raises_only_on_read():
    writer = TfliteWriter()
    writer.add_constant(np.ones(4, np.uint8))
    writer.graph.tensors[0].type = 99
    model = load_bytes(writer.to_bytes())
    assert (model.graph.operands[0].dtype, model.faults) == (DataType.UNKNOWN, ())
    with pytest.raises(UnsupportedError, match="%0 has data of type 99"):
        _ = model.graph.operands[0].constant.value


def test_empty_constant_has_value():
    writer = TfliteWriter()
    writer.add_operator("RESHAPE", [writer.add_input([1]), writer.add_tensor([0], "int32")], [writer.add_output([])])
    np.testing.assert_array_equal(read_constant(writer, 1), np.zeros(0, np.int32), strict=True)


def make_sparse_model(dense, order, compressed, blocks=()):
    """A DENSIFY of `dense`. `blocks` are (axis, length) pairs; `compressed` has a flag for each level."""
    tiled = dense
    for axis, length in blocks:
        split = tiled.reshape(*tiled.shape[:axis], -1, length, *tiled.shape[axis + 1 :])
        tiled = np.moveaxis(split, axis + 1, -1)
    parts, levels = [tiled.transpose(order)], []
    for is_compressed in compressed:
        level = schema.DimensionMetadataT()
        stored_indices = [[i for i, row in enumerate(part) if row.any() or not is_compressed] for part in parts]
        if is_compressed:
            level.format = schema.DimensionType.SPARSE_CSR
            level.arraySegmentsType, level.arraySegments = 1, schema.Int32VectorT()
            level.arraySegments.values = [0, *itertools.accumulate(map(len, stored_indices))]
            level.arrayIndicesType, level.arrayIndices = 3, schema.Uint8VectorT()
            level.arrayIndices.values = [index for indices in stored_indices for index in indices]
        else:
            level.denseSize = len(parts[0])
        parts = [part[index] for part, indices in zip(parts, stored_indices, strict=True) for index in indices]
        levels.append(level)
    writer = TfliteWriter()
    writer.add_constant(np.array(parts, dense.dtype), shape=dense.shape)
    sparsity = writer.graph.tensors[0].sparsity = schema.SparsityParametersT()
    sparsity.traversalOrder, sparsity.dimMetadata = list(order), levels
    sparsity.blockMap = [axis for axis, _ in blocks]
    writer.add_operator("DENSIFY", [0], [writer.add_output(dense.shape, dense.dtype)])
    return writer


def make_sparse_values(shape, dtype=np.float32):
    rng = np.random.default_rng(0)
    return (rng.integers(1, 99, shape) * (rng.random(shape) < 0.2)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
@pytest.mark.parametrize(
    ("shape", "order", "compressed", "blocks"),
    [
        ((4, 8), (0, 1), (0, 1), ()),
        ((4, 8), (0, 1), (1, 1), ()),
        ((4, 8), (1, 0), (0, 1), ()),
        ((4, 8), (0, 1, 2), (0, 1, 0), [(1, 4)]),
        ((4, 8), (0, 1, 2, 3), (0, 1, 0, 0), [(0, 2), (1, 4)]),
        ((6, 1, 2, 8), (0, 1, 2, 3, 4), (0, 0, 0, 1, 0), [(0, 2)]),
    ],
)
def test_sparse_constants_equal_litert(shape, order, compressed, blocks, dtype):
    dense = make_sparse_values(shape, dtype)
    writer = make_sparse_model(dense, order, compressed, blocks)
    ((expected,),) = run_litert(writer.to_bytes(), [])
    np.testing.assert_array_equal(expected, dense, strict=True)
    np.testing.assert_array_equal(read_constant(writer), dense, strict=True)


def test_sparse_constant_enforces_limit():
    writer = make_sparse_model(make_sparse_values((4, 8)), (0, 1), (0, 1))
    with pytest.raises(LimitError, match="sparse constant: 128 is over"):
        read_constant(writer, limits=Limits(unpacked_bytes=127))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda s: s.dimMetadata[1].arrayIndices.values.__setitem__(0, 8), "out of range for axis size 8"),
        (lambda s: s.dimMetadata[1].arraySegments.values.pop(), "segments"),
        (lambda s: setattr(s.dimMetadata[0], "denseSize", 1 << 30), "expected size 4"),
        (lambda s: setattr(s, "traversalOrder", [0, 0]), "do not match rank 2"),
    ],
)
def test_corrupt_sparse_index_is_rejected(corrupt, message):
    writer = make_sparse_model(make_sparse_values((4, 8)), (0, 1), (0, 1))
    corrupt(writer.graph.tensors[0].sparsity)
    with pytest.raises(ModelError, match=f"%0: .*{message}"):
        read_constant(writer)


def test_appended_data_loads():
    value, options = np.arange(5, dtype=np.float32), b"opaque"
    writer = TfliteWriter()
    operator = writer.add_operator("Mine", [writer.add_constant(value)], [writer.add_output([5])], custom=b"")
    buffer = writer.model.buffers[1]
    buffer.data, buffer.offset, buffer.size = None, 1001, value.nbytes
    operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize = 1021, len(options)
    content = writer.to_bytes().ljust(1001, b"\0") + value.tobytes() + options

    graph = load_bytes(content).graph

    np.testing.assert_array_equal(graph.operands[0].constant.value, value, strict=True)
    assert graph.operands[0].constant.value.flags.aligned
    assert graph.operations[0].attributes == {"custom_options": options}
    with pytest.raises(ModelError, match=r"truncated or corrupt: buffer 1: .* at byte 1,001"):
        load_bytes(content[:1010])
