import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import TensorSpec, assert_operation_matches_litert, f32, i32, i64, run_tflite
from tests.support.oracles import assert_matches_litert
from tests.support.random_values import choose, draw_array, draw_dims, parametrize_seeds
from tests.support.tflite_writer import TfliteWriter


@parametrize_seeds(20)
def test_gather(rng):
    x = draw_array(rng, draw_dims(rng, rng.integers(1, 5)), choose(rng, "float32", "int8", "int64", "bool"))
    axis = int(rng.integers(x.ndim))
    batch = int(rng.integers(axis + 1))
    indices = choose(rng, i32, i64)(
        rng.integers(x.shape[axis], size=(*x.shape[:batch], *draw_dims(rng, rng.integers(3))))
    )
    axis -= choose(rng, 0, x.ndim)
    assert_operation_matches_litert("GATHER", [x, indices], [x.dtype], "GatherOptions", axis=axis, batch_dims=batch)


@parametrize_seeds(10)
def test_nd_indexing_matches_litert(rng):
    x = draw_array(rng, draw_dims(rng, rng.integers(1, 5)), choose(rng, "float32", "int32", "int8"))
    depth, count = rng.integers(1, x.ndim + 1), draw_dims(rng, rng.integers(1, 3))
    points = i32(rng.integers(x.shape[:depth], size=(*count, depth)))
    assert_operation_matches_litert("GATHER_ND", [x, points], [x.dtype])
    updates = draw_array(rng, (*count, *x.shape[depth:]), x.dtype)
    assert_operation_matches_litert("SCATTER_ND", [points, updates, i32(x.shape)], [x.dtype])
    points = i32(rng.integers(x.shape, size=(4, x.ndim)))
    values_and_default = draw_array(rng, choose(rng, (), (4,)), x.dtype), draw_array(rng, (), x.dtype)
    assert_operation_matches_litert(
        "SPARSE_TO_DENSE", [points, i32(x.shape), *values_and_default], [x.dtype], "SparseToDenseOptions"
    )


@pytest.mark.parametrize("output_zero_point", [100, 20])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32"])
def test_quantized_scatter_sums_duplicates_relative_to_zero_point(dtype, output_zero_point):
    updates = TensorSpec(draw_array(np.random.default_rng(0), (6, 8), "int8").astype(dtype), 0.5, 100)
    arguments = [i32([[0], [2], [2], [3], [3], [3]]), updates, i32([5, 8])]
    assert_operation_matches_litert("SCATTER_ND", arguments, [TensorSpec(dtype, 0.5, output_zero_point)])


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_quantized_fill_values_match_litert(dtype):
    value, default = (TensorSpec(np.array(stored, dtype), 0.5, 10) for stored in (3, 7))
    vector, outputs = TensorSpec(np.array([3, 40], dtype), 0.5, 10), [TensorSpec(dtype, 0.5, 10)]
    assert_operation_matches_litert(
        "SPARSE_TO_DENSE", [i32([1, 3]), i32([5]), vector, default], outputs, "SparseToDenseOptions"
    )
    assert_operation_matches_litert("ONE_HOT", [i32([1]), i32(3), value, default], outputs, "OneHotOptions")
    assert_operation_matches_litert("FILL", [i32([2]), value], outputs)
    assert_operation_matches_litert("PAD", [vector, i32([[1, 2]])], outputs)
    # LiteRT has no quantized ZEROS_LIKE; the zero point is the stored form of 0.0.
    assert run_tflite("ZEROS_LIKE", [vector], outputs)[0].tolist() == [10, 10]


@parametrize_seeds(6)
def test_segments(rng):
    x = (draw_array(rng, (6, *draw_dims(rng, rng.integers(3)))) * 5).astype(choose(rng, "float32", "int32"))
    assert_operation_matches_litert("SEGMENT_SUM", [x, i32(np.cumsum([0, *rng.integers(2, size=5)]))], [x.dtype])
    ids = i32(rng.integers(-1, 4, x.shape[: rng.integers(1, x.ndim + 1)]))
    for name in ("SUM", "PROD", "MAX", "MIN"):
        assert_operation_matches_litert(f"UNSORTED_SEGMENT_{name}", [x, ids, i32([5])], [x.dtype])


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("per_row", [False, True])
def test_embedding_lookup(dtype, per_row):
    rng = np.random.default_rng(0)
    table = draw_array(rng, (7, 3, 2), dtype)
    if dtype != "float32":
        table = TensorSpec(table, rng.uniform(0.01, 1, 7 if per_row else 1))
    assert_operation_matches_litert("EMBEDDING_LOOKUP", [i32([6, 0, 3, 3]), table], ["float32"], constant=[1])


@pytest.mark.parametrize("output", ["float32", "float16"])
@pytest.mark.parametrize("scheme", ["tensor", "row", "block"])
def test_int4_embedding_lookup(scheme, output):
    rng, writer = np.random.default_rng(0), TfliteWriter()
    scale = rng.uniform(0.01, 1, 5 if scheme == "row" else 1)
    table = writer.add_constant(draw_array(rng, (5, 32), "uint8"), shape=(5, 64), dtype="int4", scale=scale)
    if scheme == "block":
        blocks = schema.BlockwiseQuantizationT()
        blocks.scales = writer.add_constant(draw_array(rng, (5, 2), "float16"))
        blocks.zeroPoints = -1
        blocks.blockSize = 32
        parameters = writer.graph.tensors[table].quantization = schema.QuantizationParametersT()
        parameters.detailsType, parameters.details = schema.QuantizationDetails.BlockwiseQuantization, blocks
    writer.add_operator(
        "EMBEDDING_LOOKUP", [writer.add_input((3,), "int32"), table], [writer.add_output((3, 64), output)]
    )
    assert_matches_litert(writer, [i32([4, 0, 2])], tolerance=0)


@pytest.mark.parametrize("combiner", range(3))
def test_sparse_embedding_lookup(combiner):
    table = draw_array(np.random.default_rng(0), (4, 3, 2))
    arguments = [i32([1, 3, 0]), i32([[0, 0], [2, 0], [2, 1]]), i32([3, 2]), f32([1, 2, 4]), table]
    assert_operation_matches_litert(
        "EMBEDDING_LOOKUP_SPARSE", arguments, ["float32"], "EmbeddingLookupSparseOptions", combiner=combiner
    )


@pytest.mark.parametrize("index", [-1, 3])
def test_indexing_reports_out_of_range_index(index):
    table = np.ones((3, 2), np.float32)
    for type, arguments in {
        "GATHER": [table, i32([0, index])],
        "GATHER_ND": [table, i32([[index, 0]])],
        "EMBEDDING_LOOKUP": [i32([index]), table],
        "SCATTER_ND": [i32([[index]]), f32([1]), i32([3])],
        "SPARSE_TO_DENSE": [i32([index]), i32([3]), f32(1), f32(0)],
    }.items():
        with pytest.raises(NeurunError, match=f"index {index} is out of range for axis size 3"):
            run_tflite(type, arguments, ["float32"])
