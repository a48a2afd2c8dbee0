import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import assert_node_matches_onnxruntime, f32, i64, run_onnx
from tests.support.oracles import assert_close
from tests.support.random_values import choose, draw_array, draw_dims, parametrize_seeds


@parametrize_seeds(30)
def test_slice(rng):
    x = draw_array(rng, draw_dims(rng, rng.integers(1, 4), 7))
    axes = rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)]
    bounds = [*range(-9, 9), -(2**63), 2**63 - 1, 2**31 - 1]
    starts, ends, steps = (rng.choice(options, len(axes)) for options in (bounds, bounds, [1, 2, -1, -3]))
    assert_node_matches_onnxruntime("Slice", x, starts, ends, axes - choose(rng, 0, x.ndim), steps)
    assert_node_matches_onnxruntime("Slice", x, starts, ends)
    assert_node_matches_onnxruntime("Slice", x, starts=starts.tolist(), ends=ends.tolist(), axes=axes.tolist(), opset=9)


@pytest.mark.parametrize("start, end", [(-9, -9), (-1, 2**63 - 1), (9, -(2**63))])
def test_slice_negative_step_clamps_bounds(start, end):
    assert_node_matches_onnxruntime("Slice", f32([1, 2, 3]), i64([start]), i64([end]), i64([0]), i64([-1]))


@parametrize_seeds(8)
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(rng, mode):
    x = draw_array(rng, np.add(draw_dims(rng, rng.integers(1, 4)), 4), choose(rng, "float32", "int32", "uint8"))
    pads = rng.integers(-1, 3, 2 * x.ndim)
    assert_node_matches_onnxruntime("Pad", x, pads, choose(rng, None, draw_array(rng, (), x.dtype)), mode=mode)
    assert_node_matches_onnxruntime("Pad", x, pads[:2], None, i64([-1]), mode=mode)
    if mode != "wrap":
        assert_node_matches_onnxruntime("Pad", f32(x), pads=pads.tolist(), value=1.5, mode=mode, opset=10)


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_pad_longer_than_axis_matches_numpy(mode, size):
    x = f32(range(size))
    assert_close(run_onnx("Pad", x, i64([7, 8]), mode=mode)[0], np.pad(x, (7, 8), mode), 0)


@parametrize_seeds(5)
def test_center_crop_pad(rng):
    assert_node_matches_onnxruntime(
        "CenterCropPad", draw_array(rng, draw_dims(rng, 3, 8)), i64(draw_dims(rng, 2, 8)), axes=[-1, 0], opset=18
    )


@pytest.mark.parametrize(
    "type, arguments, reason",
    [
        ("Slice", [[0, 0], [1, 1], [0, -1]], "repeated"),
        ("Slice", [[0], [1], [0], [0]], "zero"),
        ("Pad", [[-2, -2]], "exceed input shape"),
        ("Pad", [[2**40, 0]], "run_bytes limit"),
    ],
)
def test_slice_and_pad_reject_invalid_arguments(type, arguments, reason):
    with pytest.raises(NeurunError, match=reason):
        run_onnx(type, f32([1, 2, 3]), *map(i64, arguments))
