import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.onnx_writer import make_single_node_model
from tests.support.oracles import assert_matches_onnxruntime, run_onnxruntime
from tests.support.random_values import choose, draw_array, draw_sizes


def draw_window(rng, rank):
    kernel = draw_sizes(rng, rank, 1, 3)
    attributes = {"kernel_shape": kernel, "strides": [int(rng.integers(1, size + 1)) for size in kernel]}
    if rng.random() < 0.3:
        return attributes | {"auto_pad": choose(rng, "VALID", "SAME_UPPER", "SAME_LOWER")}
    pads = [int(rng.integers(size)) for size in kernel * 2]
    strides, dilations = draw_sizes(rng, rank, 1, 3), draw_sizes(rng, rank, 1, 2)
    return attributes | {"pads": pads, "strides": strides, "dilations": dilations, "ceil_mode": choose(rng, 0, 1)}


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    ("type", "dtype", "outputs", "name", "choices"),
    [
        ("MaxPool", "float32", 1, "storage_order", [0]),
        ("MaxPool", "int8", 2, "storage_order", [0, 1]),
        ("AveragePool", "float32", 1, "count_include_pad", [0, 1]),
        ("LpPool", "float32", 1, "p", [1, 2, 3]),
    ],
)
def test_pooling_matches_onnxruntime(rank, type, dtype, outputs, name, choices):
    rng = np.random.default_rng(rank)
    for _ in range(12):
        x = draw_array(rng, [2, 3, *draw_sizes(rng, rank, 5, 9)], dtype)
        attributes = draw_window(rng, rank) | {name: choose(rng, *choices)}
        if attributes.get("count_include_pad") and attributes.get("ceil_mode"):
            del attributes["dilations"]
        x = x // 32 if dtype == "int8" else x  # Duplicate values exercise index tie-breaking.
        assert_matches_onnxruntime(*make_single_node_model(type, [x], outputs=outputs, **attributes))


def test_average_pool_rejects_dilated_window_beyond_padding():
    attributes = {"kernel_shape": [3], "strides": [2], "dilations": [2], "ceil_mode": 1, "count_include_pad": 1}
    x = draw_array(np.random.default_rng(7), (1, 1, 9))
    assert_matches_onnxruntime(*make_single_node_model("AveragePool", [x], **attributes))
    with pytest.raises(NeurunError, match="dilated window beyond the padding"):
        assert_matches_onnxruntime(*make_single_node_model("AveragePool", [x[..., :8]], **attributes))


@pytest.mark.parametrize("type", ["GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"])
@pytest.mark.parametrize("shape", [(2, 3, 7), (2, 3, 4, 5), (1, 2, 3, 4, 5)])
def test_global_pools(type, shape):
    assert_matches_onnxruntime(*make_single_node_model(type, [draw_array(np.random.default_rng(4), shape)]))


@pytest.mark.parametrize("shape", [None, np.array([2, 3, 7, 6])])
def test_max_unpool(shape):
    attributes = {"kernel_shape": [2, 2], "strides": [2, 2]}
    x = draw_array(np.random.default_rng(5), (2, 3, 6, 6) if shape is None else shape)
    pooled = run_onnxruntime(*make_single_node_model("MaxPool", [x], outputs=2, **attributes))
    arguments = pooled if shape is None else [*pooled, shape]
    assert_matches_onnxruntime(*make_single_node_model("MaxUnpool", arguments, constant=[2], **attributes))


def test_max_roi_pool():
    rng = np.random.default_rng(6)
    rois = np.column_stack([rng.integers(0, 2, 20), rng.uniform(-4, 24, (20, 4))]).astype(np.float32)
    arguments = [draw_array(rng, (2, 3, 9, 11)), rois]
    assert_matches_onnxruntime(*make_single_node_model("MaxRoiPool", arguments, pooled_shape=[2, 3], spatial_scale=0.5))


@pytest.mark.parametrize("type", ["MaxPool", "AveragePool"])
def test_pooling_with_kernel_larger_than_input(type):
    x = draw_array(np.random.default_rng(8), (1, 2, 2, 5))
    assert_matches_onnxruntime(*make_single_node_model(type, [x], kernel_shape=[3, 3], strides=[2, 2]))
