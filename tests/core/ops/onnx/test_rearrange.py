import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import assert_node_matches_onnxruntime, f32, i64, run_onnx
from tests.support.random_values import choose, draw_array, draw_dims, parametrize_seeds


def draw_tensor(rng, min_rank=1):
    shape = draw_dims(rng, rng.integers(min_rank, 5), 4)
    return draw_array(rng, shape, choose(rng, "float32", "int64", "uint8", "bool", "float16"))


@parametrize_seeds(10)
def test_reshaping(rng):
    x = draw_tensor(rng)
    assert_node_matches_onnxruntime("Identity", x)
    assert_node_matches_onnxruntime("Reshape", x, i64([0, 1, -1]))
    assert_node_matches_onnxruntime("Flatten", x, axis=int(rng.integers(-x.ndim, x.ndim + 1)))
    assert_node_matches_onnxruntime("Transpose", x)
    assert_node_matches_onnxruntime("Transpose", x, perm=rng.permutation(x.ndim).tolist())
    axes = (rng.permutation(x.ndim + 2)[:2] - choose(rng, 0, x.ndim + 2)).tolist()
    for type, argument in (("Unsqueeze", x), ("Squeeze", np.expand_dims(x, axes))):
        assert_node_matches_onnxruntime(type, argument, i64(axes))
        assert_node_matches_onnxruntime(type, argument, axes=axes, opset=11)
    assert_node_matches_onnxruntime("Squeeze", x)


@pytest.mark.parametrize("perm", [(0, 2, 3, 1), (0, 3, 2, 1), (2, 0, 1, 3), (1, 0, 2, 3), (1, 2, 3, 0)])
def test_transpose_large_tensor_with_short_last_axis(perm):
    assert_node_matches_onnxruntime("Transpose", draw_array(np.random.default_rng(0), (1, 3, 700, 2)), perm=perm)


def test_reshape_by_attribute():
    assert run_onnx("Reshape", f32([[1, 2], [3, 4]]), shape=[0, 1, -1], opset=4)[0].shape == (2, 1, 2)


def test_scalars_and_empty_tensors():
    empty = np.zeros((0, 3), np.float32)
    assert_node_matches_onnxruntime("Unsqueeze", i64(7), i64([0]))
    assert_node_matches_onnxruntime("Reshape", f32([2]), i64([]))
    assert_node_matches_onnxruntime("Reshape", empty, i64([3, 0]), allowzero=1)
    assert_node_matches_onnxruntime("Squeeze", f32([[1, 2]]), i64([]))
    assert_node_matches_onnxruntime("Expand", f32([[1], [2]]), i64([0]))
    assert_node_matches_onnxruntime("Concat", empty, f32([[1, 2, 3]]), axis=0)
    assert_node_matches_onnxruntime("Tile", f32([1, 2]), i64([0]))


@parametrize_seeds(10)
def test_concat_and_split_match_onnxruntime(rng):
    x = draw_tensor(rng)
    axis = int(rng.integers(-x.ndim, x.ndim))
    assert_node_matches_onnxruntime("Concat", x, x.take([0], axis), x, axis=axis)
    x = np.concatenate([x] * 6, axis)
    sizes = [1, 0, x.shape[axis] - 1]
    assert_node_matches_onnxruntime("Split", x, i64(sizes), axis=axis, outputs=3)
    assert_node_matches_onnxruntime("Split", x, split=sizes, axis=axis, outputs=3, opset=11)
    assert_node_matches_onnxruntime("Split", x, axis=axis, outputs=3, opset=13)
    assert_node_matches_onnxruntime("Split", np.delete(x, 0, axis), axis=axis, outputs=3, num_outputs=3)


@parametrize_seeds(8)
def test_tile_expand_and_reverse_sequence(rng):
    x = draw_array(rng, draw_dims(rng, rng.integers(2, 5), 3))
    assert_node_matches_onnxruntime("Tile", x, i64(draw_dims(rng, x.ndim, 3)))
    shape = [2, *(3 if size == 1 else choose(rng, 1, size) for size in x.shape)]
    assert_node_matches_onnxruntime("Expand", x, i64(shape[rng.integers(3) :]))
    time_axis = choose(rng, 0, 1)
    lengths = rng.integers(1, x.shape[time_axis] + 1, x.shape[1 - time_axis])
    assert_node_matches_onnxruntime("ReverseSequence", x, lengths, time_axis=time_axis, batch_axis=1 - time_axis)


@parametrize_seeds(6)
def test_space_and_depth(rng):
    block, (n, c, h, w) = int(rng.integers(1, 4)), draw_dims(rng, 4, 3)
    for mode in ("DCR", "CRD"):
        assert_node_matches_onnxruntime(
            "DepthToSpace", draw_array(rng, (n, c * block**2, h, w)), blocksize=block, mode=mode
        )
    assert_node_matches_onnxruntime("SpaceToDepth", draw_array(rng, (n, c, h * block, w * block)), blocksize=block)


@pytest.mark.parametrize(
    "type, argument, reason",
    [
        ("Reshape", [3, 0], "beyond the input rank 1"),
        ("Squeeze", [0], "not equal to one"),
        ("Unsqueeze", [0, -3], "contain a duplicate"),
        ("Expand", [2], "do not broadcast"),
        ("Expand", [2**40, 1], "run_bytes limit"),
        ("Tile", [1, 1], "expected 1 repeats, got 2"),
        ("Split", [2], "cannot split axis 0"),
    ],
)
def test_rearrange_rejects_invalid_arguments(type, argument, reason):
    with pytest.raises(NeurunError, match=reason):
        run_onnx(type, f32([1, 2, 3]), i64(argument))
