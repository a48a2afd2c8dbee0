import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.elementwise_cases import check_node, compute_node

SHAPES = [(2, 6, 5), (2, 6, 3, 4), (1, 6, 2, 3, 2)]
PRECISIONS = [("float32", 2e-6), ("float16", 1e-3)]


def draw_inputs(dtype, shape, *parameters):
    """An input with a mean far from zero, and positive parameters."""
    rng = np.random.default_rng(0)
    return [rng.normal(3, 2, shape).astype(dtype), *(rng.uniform(0.5, 2, p).astype(dtype) for p in parameters)]


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("opset", [7, 9, 11, 15])
def test_batch_normalization_uses_running_statistics(opset, dtype, tolerance):
    for shape in [(4, 6), *SHAPES]:
        arguments = draw_inputs(dtype, shape, 6, 6, 6, 6)
        check_node("BatchNormalization", *arguments, epsilon=0.01, momentum=0.5, opset=opset, tolerance=tolerance)


def test_batch_normalization_non_spatial_and_training_modes():
    check_node("BatchNormalization", *draw_inputs("f", (2, 3, 4), *[(3, 4)] * 4), spatial=0, opset=7)
    check_node("BatchNormalization", *draw_inputs("f", (2, 3, 4), 3, 3, 3, 3), training_mode=1, outputs=3)


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("shape", SHAPES)
def test_instance_and_group_normalization(shape, dtype, tolerance):
    arguments = draw_inputs(dtype, shape, 6, 6)
    check_node("InstanceNormalization", *arguments, epsilon=0.01, tolerance=tolerance)
    check_node("GroupNormalization", *arguments, num_groups=2, tolerance=tolerance)


def test_group_normalization_18_has_per_group_parameters():
    x, scale, bias = draw_inputs("f", (2, 6, 5), 3, 3)
    per_group = compute_node("GroupNormalization", x, scale, bias, num_groups=3, opset=18)
    np.testing.assert_array_equal(
        per_group, compute_node("GroupNormalization", x, scale.repeat(2), bias.repeat(2), num_groups=3)
    )


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_layer_and_rms_normalization(axis, dtype, tolerance):
    shape = (2, 3, 8)
    x, scale, bias = draw_inputs(dtype, shape, shape[axis:], shape[axis:])
    options = {"axis": axis, "epsilon": 0.01, "tolerance": tolerance}
    check_node("LayerNormalization", x, scale, **options)
    check_node("LayerNormalization", x, scale, bias, outputs=3, **options)
    check_node("RMSNormalization", x, scale, opset=23, **options)
    check_node("SimplifiedLayerNormalization", x, scale, **options)


def test_lrn_lp_and_mean_variance_normalization():
    (x,) = draw_inputs("f", (2, 6, 3, 4))
    x[0, :, 0, 0] = 0
    for size in (1, 3, 9):
        check_node("LRN", x, size=size, alpha=0.3, beta=0.6, bias=1.5)
    for p, axis in [(1, 1), (2, 1), (2, -1)]:
        check_node("LpNormalization", x - np.roll(x, 1, 1), p=p, axis=axis)
    check_node("MeanVarianceNormalization", x)
    check_node("MeanVarianceNormalization", x, axes=[1, 3])


def test_instance_normalization_rejects_wrong_parameter_length():
    with pytest.raises(NeurunError, match=r"channel parameters: expected shape \[6\]"):
        compute_node("InstanceNormalization", *draw_inputs("f", (2, 6, 5), 1, 1))
