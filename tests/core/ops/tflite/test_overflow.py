"""Calibration assigns scale 7.8e-9 to an all-zero tensor, which overflows LiteRT's requantization."""

import platform

import numpy as np
import pytest

from neurun_viz.core.formats import load_bytes
from neurun_viz.core.ops import registry
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import TensorSpec
from tests.support.elementwise_cases import (
    build_operation,
    check_operation,
    compute_operation,
    list_all_values,
    make_axes,
)

TINY_SCALE_OUTPUT = TensorSpec("int8", 7.84314e-9, -128)
INT8_VALUES = list_all_values("int8")
on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="requires x86 shift semantics")


def get_caveat(*case):
    graph = load_bytes(build_operation(*case)[0].to_bytes()).graph
    return registry.get_caveat(Site(graph, graph.operations[0]))


def test_requantization_wraps_in_int32():
    x = TensorSpec(INT8_VALUES.reshape(1, 16, 4, 4), 0.4, 3)
    check_operation("MUL", [x, x], TINY_SCALE_OUTPUT, "MulOptions")
    check_operation("ABS", [x], TINY_SCALE_OUTPUT)
    check_operation("SUM", [x, make_axes(1)], TINY_SCALE_OUTPUT, "ReducerOptions")
    weights = TensorSpec(INT8_VALUES[1::8].reshape(8, 1, 1, 4), 0.01, constant=True)
    bias = TensorSpec(np.zeros(8, np.int32), 0.004, constant=True)
    check_operation("CONV_2D", [x, weights, bias], TINY_SCALE_OUTPUT, "Conv2DOptions", stride_w=1, stride_h=1)


@on_x86
def test_sub_with_tiny_output_scale_has_caveat():
    a, b = TensorSpec(INT8_VALUES[:, None], 0.0044, -128), TensorSpec(INT8_VALUES, 0.0044, -128)
    check_operation("SUB", [a, b], TINY_SCALE_OUTPUT, "SubOptions")
    assert "too small" in get_caveat("SUB", [a, b], TINY_SCALE_OUTPUT, "SubOptions")
    assert get_caveat("SUB", [a, b], None, "SubOptions") is None


@on_x86
@pytest.mark.parametrize("scale", [0.99, 1.01, 40])
@pytest.mark.parametrize("type", ["EQUAL", "GREATER"])
def test_comparison_with_large_scale_has_caveat(type, scale):
    case = (type, [TensorSpec(INT8_VALUES[:, None], scale, 5), TensorSpec(INT8_VALUES, scale, 5)], TensorSpec("bool"))
    check_operation(*case)
    assert (get_caveat(*case) is None) == (scale < 1)


def test_int16_comparisons_have_no_caveat():
    x = TensorSpec(INT8_VALUES.astype(np.int16), 40)
    assert get_caveat("EQUAL", [x, x], TensorSpec("bool")) is None


@pytest.mark.parametrize("zero_point", [0, 5])
def test_matrix_diag_with_zero_point_has_caveat(zero_point):
    case = "MATRIX_DIAG", [TensorSpec(INT8_VALUES[:4], 0.5, zero_point)]
    check_operation(*case)
    assert (get_caveat(*case) is None) == (zero_point == 0)


@on_x86
@pytest.mark.parametrize("output_scale", [1e-6, 5e-7, 1e-7, 1e-9])
def test_int64_requantization_wraps_shift_count(output_scale):
    arguments = [TensorSpec(list_all_values("int16")[::37, None], 0.1), TensorSpec(np.int8([[3]]), 0.1)]
    check_operation("BATCH_MATMUL", arguments, TensorSpec("int16", output_scale), "BatchMatMulOptions")


@on_x86
def test_int16_subtraction_stops_where_litert_is_undefined():
    x, output = TensorSpec(list_all_values("int16")[::37], 1e-3), TensorSpec("int16", 1e-9)
    check_operation("SUB", [x, x], output, "SubOptions")
    with pytest.raises(NeurunError, match="undefined in LiteRT"):
        compute_operation("SUB", [x, TensorSpec(x.value, 2e-3)], output, "SubOptions")


def test_activation_limit_that_overflows_int32_stops():
    x = TensorSpec(INT8_VALUES, 0.1)
    check_operation("RELU6", [x], TINY_SCALE_OUTPUT)
    with pytest.raises(NeurunError, match="limit 6 of RELU6 overflows int32"):
        compute_operation("RELU6", [x], TensorSpec("int8", 1e-9))


@pytest.mark.parametrize(
    ("type", "dtype", "scale", "output_scale", "function"),
    [
        ("TANH", "int16", 1e3, 2.0**-15, np.tanh),
        ("LOGISTIC", "int16", 1e3, 2.0**-15, lambda x: (1 + np.tanh(x / 2)) / 2),
        ("HARD_SWISH", "int8", 1e-7, 0.05, lambda x: x * np.clip(x + 3, 0, 6) / 6),
    ],
)
def test_activations_follow_definition_where_litert_overflows(type, dtype, scale, output_scale, function):
    values = list_all_values(dtype)
    actual = compute_operation(type, [TensorSpec(values, scale)], TensorSpec(dtype, output_scale))
    expected = np.round(function(values * scale) / output_scale).clip(values[0], values[-1])
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1)


@pytest.mark.parametrize("activation", ["NONE", "RELU"])
def test_float_layers_saturate_at_float_max(activation):
    x = np.float32([3e38, np.inf, -np.inf, np.nan]).reshape(4, 1, 1, 1)
    weight, bias = (TensorSpec(np.full(shape, 4, np.float32), constant=True) for shape in ((1, 1, 1, 1), (1,)))
    options = {"stride_w": 1, "stride_h": 1, "fused_activation_function": activation}
    check_operation("CONV_2D", [x, weight, bias], None, "Conv2DOptions", **options)
    check_operation("DEPTHWISE_CONV_2D", [x, weight, bias], None, "DepthwiseConv2DOptions", **options)
    check_operation("FULLY_CONNECTED", [x, weight.value[0, 0], bias], None, "FullyConnectedOptions")
    check_operation("BATCH_MATMUL", [x, weight], None, "BatchMatMulOptions")
    for type in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
        check_operation(type, [x], None, "Pool2DOptions", filter_width=1, filter_height=1, **options)
