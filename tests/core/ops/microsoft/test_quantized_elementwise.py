import numpy as np
import pytest
from onnx import helper

from tests.support.elementwise_cases import (
    SEED_COUNT,
    check_node,
    compute_node,
    draw_values,
    list_all_values,
    quantize_randomly,
)
from tests.support.onnx_writer import make_single_node_model
from tests.support.oracles import assert_matches_onnxruntime

pytestmark = pytest.mark.parametrize("dtype", ["uint8", "int8"])


def draw_quantization(rng, dtype, span=(1, 20)):
    tensor = quantize_randomly(rng, dtype, span)
    return np.float32(tensor.scale), np.array(tensor.zero_point, dtype)


def check_contrib_node(type, *arguments, **attributes):
    check_node(type, *arguments, domain="com.microsoft", **attributes)


@pytest.mark.parametrize("type", ["QLinearAdd", "QLinearMul"])
def test_qlinear_binary_is_bit_exact(type, dtype):
    row = list_all_values(dtype)
    layouts = [(row[:, None], row), (row, row[:, None]), (row.repeat(256), np.tile(row, 256))]
    for seed in range(SEED_COUNT):
        rng, (a, b) = np.random.default_rng(seed), layouts[seed % 3]
        check_contrib_node(
            type, a, *draw_quantization(rng, dtype), b, *draw_quantization(rng, dtype), *draw_quantization(rng, dtype)
        )


def test_qlinear_add_zero_point_defaults_to_zero(dtype):
    row, scale = list_all_values(dtype), np.float32(0.25)
    result = compute_node("QLinearAdd", row, scale, None, row, scale, None, 2 * scale, domain="com.microsoft")
    np.testing.assert_array_equal(result, row, strict=True)


def test_qlinear_activation_is_bit_exact(dtype):
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        x = list_all_values(dtype), *draw_quantization(rng, dtype)
        check_contrib_node("QLinearSigmoid", *x, *draw_quantization(rng, dtype, (0.5, 2)))
        check_contrib_node("QLinearLeakyRelu", *x, *draw_quantization(rng, dtype), alpha=rng.uniform(0, 1))


def test_where_rescales_both_sides(dtype):
    rng, row = np.random.default_rng(0), list_all_values(dtype)
    sides = row, *draw_quantization(rng, dtype), row, *draw_quantization(rng, dtype)
    check_contrib_node("QLinearWhere", np.array([[True], [False]]), *sides, *draw_quantization(rng, dtype))


@pytest.mark.parametrize(("opset", "axis"), [(11, 1), (13, 1), (13, -1)])
def test_softmax(opset, axis, dtype):
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        output = np.float32(1 / 256), list_all_values(dtype)[0]
        arguments = draw_values(rng, (4, 5, 6), dtype), *draw_quantization(rng, dtype), *output
        model, inputs = make_single_node_model("QLinearSoftmax", arguments, domain="com.microsoft", axis=axis)
        model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
        assert_matches_onnxruntime(model, inputs)
