import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import assert_node_matches_onnxruntime, f32, i64, run_onnx
from tests.support.random_values import choose, draw_array, parametrize_seeds


@parametrize_seeds(12)
def test_non_max_suppression(rng):
    count = choose(rng, 10, 200)
    boxes, scores = f32(rng.random((2, count, 4))), f32(rng.random((2, 3, count)).round(choose(rng, 1, 7)))
    limits = [i64([choose(rng, 3, 500)]), f32([rng.random()]), f32([0.3])][: choose(rng, 0, 1, 2, 3, 3, 3)]
    assert_node_matches_onnxruntime("NonMaxSuppression", boxes, scores, *limits, center_point_box=choose(rng, 0, 1))


@parametrize_seeds(8)
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(rng, mode):
    starts = rng.uniform(-4, 14, (5, 2))
    arguments = draw_array(rng, (2, 3, 9, 11)), f32(np.hstack([starts, starts + rng.uniform(0, 12, (5, 2))]))
    options = {"output_height": 2, "output_width": 3, "sampling_ratio": choose(rng, 0, 1, 2), "spatial_scale": 0.75}
    options |= {"mode": mode, "opset": choose(rng, 10, 16), "tolerance": 1e-5}
    assert_node_matches_onnxruntime("RoiAlign", *arguments, rng.integers(2, size=5), **options)


@pytest.mark.parametrize("corner, batch, reason", [(4, 1, "1 is out of range"), (1e9, 0, "run_bytes limit")])
def test_roi_align_rejects_invalid_rois(corner, batch, reason):
    with pytest.raises(NeurunError, match=reason):
        run_onnx("RoiAlign", np.ones((1, 1, 4, 4), np.float32), f32([[0, 0, corner, corner]]), i64([batch]))
