import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import assert_node_matches_onnxruntime, f32, i64, run_onnx
from tests.support.random_values import choose, draw_array, draw_dims, parametrize_seeds

TRANSFORMATIONS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")


def draw_scales_or_sizes(rng, x, axes=(2, 3)):
    """Return (`scales`, `sizes`), exactly one of which is None."""
    if rng.random() < 0.5:
        factors = [choose(rng, 0.5, 0.6, 1.5, 2, 3, rng.uniform(0.4, 3)) if a in axes else 1 for a in range(x.ndim)]
        return f32(factors), None
    return None, i64([rng.integers(1, 25) if a in axes else x.shape[a] for a in range(x.ndim)])


def draw_image(rng, dtype="float32"):
    return draw_array(rng, (2, 3, *np.add(draw_dims(rng, 2, 9), 2)), dtype)


@parametrize_seeds(5)
@pytest.mark.parametrize("transformation", [*TRANSFORMATIONS, "tf_half_pixel_for_nn"])
def test_resize_nearest(rng, transformation):
    x, opset = draw_image(rng), 13 if transformation.startswith("tf") else 19
    for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"):
        options = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
        assert_node_matches_onnxruntime("Resize", x, None, *draw_scales_or_sizes(rng, x), opset=opset, **options)


@parametrize_seeds(4)
@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
@pytest.mark.parametrize("antialias", [0, 1])
def test_resize_linear_and_cubic(rng, transformation, antialias):
    x = draw_image(rng)
    options = {"coordinate_transformation_mode": transformation, "antialias": antialias, "tolerance": 1e-5}
    assert_node_matches_onnxruntime("Resize", x, None, *draw_scales_or_sizes(rng, x), mode="linear", **options)
    options |= {"exclude_outside": choose(rng, 0, 1), "cubic_coeff_a": choose(rng, -0.5, -0.75)}
    assert_node_matches_onnxruntime("Resize", x, None, *draw_scales_or_sizes(rng, x), mode="cubic", **options)


@parametrize_seeds(6)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_crop_and_resize(rng, mode):
    roi = f32([0, 0, *rng.uniform(-0.2, 0.4, 2), 1, 1, *rng.uniform(0.6, 1.2, 2)])
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    sizes = i64([2, 3, choose(rng, 1, 13), choose(rng, 2, 17)])
    assert_node_matches_onnxruntime("Resize", draw_image(rng), roi, None, sizes, mode=mode, tolerance=1e-5, **options)


@parametrize_seeds(4)
@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_axes_and_aspect_ratio(rng, policy):
    options = {"axes": [3, 2], "keep_aspect_ratio_policy": policy, "mode": "linear", "tolerance": 1e-5}
    assert_node_matches_onnxruntime("Resize", draw_image(rng), None, None, rng.integers(6, 20, 2), **options)


@parametrize_seeds(8)
@pytest.mark.parametrize("axes", [(2, 3), (1, 2)])
def test_integers_round_as_in_onnxruntime(rng, axes):
    x = draw_image(rng, choose(rng, "uint8", "int8"))
    options = {"coordinate_transformation_mode": choose(rng, *TRANSFORMATIONS)}
    assert_node_matches_onnxruntime("Resize", x, None, *draw_scales_or_sizes(rng, x, axes), mode="linear", **options)
    assert_node_matches_onnxruntime(
        "Resize", x.view(np.uint8), None, *draw_scales_or_sizes(rng, x, axes), mode="linear", antialias=1
    )


@pytest.mark.parametrize("mode, input_size, output_size", [("linear", 11, 5), ("linear", 20, 12), ("cubic", 9, 7)])
def test_resize_antialias_at_filter_boundary(mode, input_size, output_size):
    x = draw_array(np.random.default_rng(0), (1, 1, 20_000, input_size), "uint8")
    assert_node_matches_onnxruntime("Resize", x, None, None, i64([*x.shape[:3], output_size]), mode=mode, antialias=1)


@parametrize_seeds(4)
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets_and_other_ranks(rng, mode):
    x, options = draw_image(rng), {"mode": mode, "tolerance": 1e-5}
    scales = f32([1, 1, choose(rng, 2, 1.7), 3])
    assert_node_matches_onnxruntime("Upsample", x, scales=scales.tolist(), opset=7, **options)
    assert_node_matches_onnxruntime("Upsample", x, scales, opset=9, **options)
    assert_node_matches_onnxruntime("Resize", x, f32([1, 1, 0.6, choose(rng, 0.7, 2.5)]), opset=10, **options)
    assert_node_matches_onnxruntime("Resize", x, f32([]), f32([]), i64([2, 3, 5, 14]), opset=11, **options)
    assert_node_matches_onnxruntime("Resize", x[0], None, f32([1, 1, 2.5]), **options)
    assert_node_matches_onnxruntime("Resize", x[None], None, f32([1, 1, 2, 0.5, 1.5]), **options)


@pytest.mark.parametrize(
    "scales, sizes, reason",
    [
        (None, None, "exactly one of scales and sizes"),
        (f32([2]), i64([4]), "exactly one of scales and sizes"),
        (f32([np.nan]), None, "expected positive finite values"),
        (f32([1e20]), None, "run_bytes limit"),
        (None, i64([-1]), "negative"),
    ],
)
def test_resize_rejects_invalid_scales_and_sizes(scales, sizes, reason):
    with pytest.raises(NeurunError, match=reason):
        run_onnx("Resize", f32([1, 2]), None, scales, sizes)
