import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.support.cases import assert_node_matches_onnxruntime, i64, run_onnx
from tests.support.onnx_writer import make_single_node_model
from tests.support.oracles import assert_close, run_onnxruntime
from tests.support.random_values import choose, draw_array, draw_dims, parametrize_seeds


@parametrize_seeds(2)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample(rng, mode, padding, corners):
    rank = 2 if mode == "cubic" else choose(rng, 2, 3)
    x = draw_array(rng, (2, 3, *np.add(draw_dims(rng, rank), 1)))
    grid = draw_array(rng, (2, *[5] * rank, rank))
    assert_node_matches_onnxruntime(
        "GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=corners, tolerance=1e-5
    )


@parametrize_seeds(6)
def test_affine_grid(rng):
    rank = choose(rng, 2, 3)
    theta, size = draw_array(rng, (2, rank, rank + 1)), i64([2, 3, *np.add(draw_dims(rng, rank), 1)])
    assert_node_matches_onnxruntime("AffineGrid", theta, size, align_corners=choose(rng, 0, 1), tolerance=1e-5)


@parametrize_seeds(6)
def test_col2im(rng):
    rank = choose(rng, 2, 3)
    image, block = i64(draw_dims(rng, rank)) + 4, i64(draw_dims(rng, rank, 3))
    dilations = draw_dims(rng, rank, 2)
    strides = draw_dims(rng, rank, 3)
    pads = rng.integers(2, size=(2, rank))
    counts = (image + pads.sum(0) - (block - 1) * dilations - 1) // strides + 1
    x = draw_array(rng, (2, 2 * block.prod(), counts.prod()))
    options = {"dilations": dilations, "strides": strides, "pads": pads.ravel().tolist()}
    # ONNX Runtime misplaces padded blocks of three axes.
    model, inputs = make_single_node_model("Col2Im", [x, image, block], **options)
    (expected,) = run_onnxruntime(model, inputs) if rank == 2 else ReferenceEvaluator(model).run(None, inputs)
    assert_close(run_onnx("Col2Im", x, image, block, **options)[0], expected, 1e-6)
