import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import TensorSpec, assert_operation_matches_litert, f32, i32, run_tflite
from tests.support.oracles import run_neurun
from tests.support.random_values import choose, draw_array, draw_dims, parametrize_seeds
from tests.support.tflite_writer import TfliteWriter

TYPES = ("float32", "uint8", "int8", "int16", "int32", "int64")


@parametrize_seeds(12)
def test_reshaping(rng):
    x = draw_array(rng, draw_dims(rng, rng.integers(1, 5), 3), choose(rng, *TYPES))
    new_shape = rng.permutation([-1, 1, *x.shape[1:]]).astype(np.int32)
    assert_operation_matches_litert("RESHAPE", [x, new_shape], [x.dtype])
    assert_operation_matches_litert("RESHAPE", [x], [x.dtype], "ReshapeOptions", new_shape=new_shape)
    assert_operation_matches_litert("EXPAND_DIMS", [x, i32(rng.integers(-x.ndim - 1, x.ndim + 1))], [x.dtype])
    assert_operation_matches_litert("TRANSPOSE", [x, i32(rng.permutation(x.ndim) - choose(rng, 0, x.ndim))], [x.dtype])
    ones = [axis - choose(rng, 0, x.ndim) for axis in range(x.ndim) if x.shape[axis] == 1]
    assert_operation_matches_litert("SQUEEZE", [x], [x.dtype], "SqueezeOptions", squeeze_dims=ones[: rng.integers(3)])


def test_reshape_scalar_and_empty_tensors():
    assert_operation_matches_litert("RESHAPE", [f32([[3]])], ["float32"], "ReshapeOptions", new_shape=[0])
    assert_operation_matches_litert("RESHAPE", [f32([[3]]), i32([])], ["float32"], constant=[1])
    assert_operation_matches_litert(
        "RESHAPE", [np.zeros((4, 0, 3), np.float32), i32([2, 0, -1])], ["float32"], constant=[1]
    )


def test_reshape_defaults_to_declared_shape():
    writer = TfliteWriter()
    writer.add_operator("RESHAPE", [writer.add_input((6,))], [writer.add_output((3, 2))])
    ((result,),) = run_neurun(writer.to_bytes(), [f32(range(6))])
    assert result.tolist() == [[0, 1], [2, 3], [4, 5]]


@parametrize_seeds(12)
def test_concatenate_and_split_match_litert(rng):
    rank, count, dtype = rng.integers(1, 5), int(rng.integers(1, 4)), choose(rng, *TYPES)
    shape, axis, sizes = draw_dims(rng, rank), int(rng.integers(-rank, rank)), draw_dims(rng, count)

    def draw_part(size):
        return draw_array(rng, [size if a == axis % rank else s for a, s in enumerate(shape)], dtype)

    assert_operation_matches_litert(
        "CONCATENATION", [draw_part(size) for size in sizes], [dtype], "ConcatenationOptions", axis=axis
    )
    assert_operation_matches_litert(
        "PACK", [draw_part(2) for _ in sizes], [dtype], "PackOptions", values_count=count, axis=axis
    )
    assert_operation_matches_litert(
        "SPLIT", [i32(axis), draw_part(2 * count)], [dtype] * count, "SplitOptions", num_splits=count
    )
    arguments = [draw_part(sum(sizes)), i32([*sizes[:-1], -1]), i32(axis)]
    assert_operation_matches_litert("SPLIT_V", arguments, [dtype] * count, "SplitVOptions", num_splits=count)
    if dtype != "int64":
        assert_operation_matches_litert(
            "UNPACK", [draw_part(count)], [dtype] * count, "UnpackOptions", num=count, axis=axis
        )


@parametrize_seeds(20)
def test_uint8_concatenation_rescales(rng):
    def make_quantized(content):
        return TensorSpec(content, choose(rng, 0.5, 0.25, rng.uniform(0.01, 1)), rng.integers(256))

    parts = [make_quantized(np.arange(256, dtype=np.uint8)) for _ in range(3)]
    assert_operation_matches_litert("CONCATENATION", parts, [make_quantized("uint8")], "ConcatenationOptions")


@parametrize_seeds(10)
def test_tile_and_reverse_match_litert(rng):
    x = draw_array(rng, draw_dims(rng, rng.integers(2, 5), 3), choose(rng, "float32", "uint8", "int32", "int64"))
    assert_operation_matches_litert("TILE", [x, i32(draw_dims(rng, x.ndim, 3))], [x.dtype])
    assert_operation_matches_litert(
        "BROADCAST_TO", [x, i32([2, *(3 if size == 1 else size for size in x.shape)])], [x.dtype], version=2
    )
    first = rng.integers(x.ndim - 1)
    assert_operation_matches_litert("REVERSE_V2", [x, i32([first, first + 1][: rng.integers(1, 3)])], [x.dtype])
    time, batch = rng.permutation(x.ndim)[:2].tolist()
    lengths = i32(rng.integers(1, x.shape[time] + 1, x.shape[batch]))
    assert_operation_matches_litert(
        "REVERSE_SEQUENCE", [x, lengths], [x.dtype], "ReverseSequenceOptions", seq_dim=time, batch_dim=batch
    )


@parametrize_seeds(8)
def test_space_and_depth(rng):
    block, (n, h, w, c), dtype = (
        int(rng.integers(1, 4)),
        draw_dims(rng, 4, 3),
        choose(rng, "float32", "int8", "int64"),
    )
    depth_input = draw_array(rng, (n, h, w, c * block**2), dtype)
    space_input = draw_array(rng, (n, h * block, w * block, c), dtype)
    assert_operation_matches_litert("DEPTH_TO_SPACE", [depth_input], [dtype], "DepthToSpaceOptions", block_size=block)
    assert_operation_matches_litert("SPACE_TO_DEPTH", [space_input], [dtype], "SpaceToDepthOptions", block_size=block)


@pytest.mark.parametrize("source, target", [("float32", "int32"), ("uint32", "int16"), ("int16", "uint32")])
def test_bitcast(source, target):
    assert_operation_matches_litert("BITCAST", [draw_array(np.random.default_rng(0), (3, 2), source)], [target])


@pytest.mark.parametrize(
    "type, arguments, outputs, reason",
    [
        ("RESHAPE", [f32([1, 2]), i32([-2])], ["float32"], "negative size"),
        ("RESHAPE", [f32([1, 2]), i32([3])], ["float32"], "cannot reshape"),
        ("SPLIT", [i32(0), f32([1, 2, 3])], ["float32"] * 2, "cannot split axis 0"),
        ("UNPACK", [f32([1, 2, 3])], ["float32"] * 2, "expected size 2, got 3"),
        ("TILE", [f32([[1]]), i32([2**30, 2**30])], ["float32"], "run_bytes limit"),
        ("BROADCAST_TO", [f32([1]), i32([2**30, 2**30])], ["float32"], "run_bytes limit"),
        ("BROADCAST_TO", [f32([[1]]), i32([2])], ["float32"], "does not broadcast"),
        ("PACK", [TensorSpec(np.int8([1]), 0.5)], [TensorSpec("int8", 1)], "input 0: expected quantization"),
        ("CONCATENATION", [TensorSpec(np.int8([1]), 0.5)], [TensorSpec("int8", 1)], "input 0: expected quantization"),
    ],
)
def test_rearrange_rejects_invalid_arguments(type, arguments, outputs, reason):
    with pytest.raises(NeurunError, match=reason):
        run_tflite(type, arguments, outputs)
