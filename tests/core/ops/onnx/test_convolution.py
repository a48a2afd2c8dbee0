import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from neurun_viz.core.support.errors import NeurunError
from tests.support.linear_cases import draw_scale
from tests.support.onnx_writer import make_single_node_model
from tests.support.oracles import assert_close, assert_matches_onnxruntime, run_neurun
from tests.support.random_values import choose, draw_array, draw_sizes

TRIAL_COUNT = 20


def draw_layer(rng, rank, dtype="float32", weight_type="float32"):
    groups, (depth, filters) = choose(rng, 1, 1, 2, 4), draw_sizes(rng, 2, 1, 3)
    x = draw_array(rng, [choose(rng, 1, 2), groups * depth, *draw_sizes(rng, rank, 5, 9)], dtype)
    weights = draw_array(rng, [groups * filters, depth, *draw_sizes(rng, rank, 1, 3)], weight_type)
    attributes = {"group": groups, "strides": draw_sizes(rng, rank, 1, choose(rng, 1, 3))}
    if rng.random() < 0.6:
        attributes |= {"pads": draw_sizes(rng, 2 * rank, 0, 2), "dilations": draw_sizes(rng, rank, 1, 2)}
    else:
        attributes["auto_pad"] = choose(rng, "VALID", "SAME_UPPER", "SAME_LOWER")
    # On some processors ONNX Runtime saturates products of uint8 and full-range int8.
    return x, weights // 2 if weight_type == "int8" else weights, attributes


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_conv(rank):
    rng = np.random.default_rng(rank)
    for _ in range(TRIAL_COUNT):
        x, weights, attributes = draw_layer(rng, rank)
        arguments = [x, weights, *[draw_array(rng, len(weights))] * choose(rng, 0, 1)]
        assert_matches_onnxruntime(
            *make_single_node_model("Conv", arguments, constant=choose(rng, (), (1, 2)), **attributes)
        )


@pytest.mark.parametrize(
    ("x", "weights", "groups"),
    [
        ([1, 16, 5000], [24, 16, 7], 1),
        ([2, 8, 50, 70], [20, 8, 3, 3], 1),
        ([1, 24, 50, 70], [24, 1, 3, 3], 24),
        ([1, 8, 3, 1300], [2, 8, 3, 9], 1),
        ([1, 4, 60, 70], [3, 4, 5, 5], 1),
    ],
)
@pytest.mark.parametrize("stride", [1, 2])
def test_conv_of_several_blocks(x, weights, groups, stride, monkeypatch):
    monkeypatch.setattr("neurun_viz.core.kernels.convolution._BLOCK_ELEMENTS", 1 << 16)
    rng, rank = np.random.default_rng(4), len(x) - 2
    attributes = {"group": groups, "pads": [1] * 2 * rank, "strides": [stride] * rank}
    assert_matches_onnxruntime(
        *make_single_node_model("Conv", [draw_array(rng, x), draw_array(rng, weights)], constant=[1], **attributes)
    )


@pytest.mark.parametrize("sizes", [[40], [9, 11], [5, 6, 7]])
def test_depthwise_conv_confines_edge_nan_to_covering_windows(sizes):
    rng, rank = np.random.default_rng(5), len(sizes)
    x, weights = draw_array(rng, [2, 3, *sizes]), draw_array(rng, [3, 1, *[2] * rank])
    x[..., 0].flat[4] = np.nan
    attributes = {"group": 3, "dilations": [2] * rank, "pads": [0] * rank + [1] * rank}
    assert_matches_onnxruntime(*make_single_node_model("Conv", [x, weights], constant=[1], **attributes))


def test_conv_with_long_1d_filter_rounds_once():
    rng = np.random.default_rng(9)
    x, weights = draw_array(rng, (1, 1, 900)), draw_array(rng, (1, 1, 256))
    ((result,),) = run_neurun(make_single_node_model("Conv", [x, weights], constant=[1])[0].SerializeToString(), [x])
    exact = np.correlate(x.ravel().astype(np.float64), weights.ravel().astype(np.float64))
    assert_close(result.ravel(), exact.astype(np.float32), tolerance=1e-9)


def test_conv_in_float16():
    rng = np.random.default_rng(5)
    x, weights, attributes = draw_layer(rng, 2, "float16", "float16")
    model = make_single_node_model(
        "Conv", [x, weights, draw_array(rng, len(weights), "float16")], constant=(1, 2), **attributes
    )
    assert_matches_onnxruntime(*model, tolerance=1e-3)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_conv_transpose(rank):
    rng = np.random.default_rng(rank)
    for _ in range(TRIAL_COUNT):
        x, weights, attributes = draw_layer(rng, rank)
        weights = draw_array(rng, [x.shape[1], choose(rng, 1, 3), *weights.shape[2:]])
        attributes["output_padding"] = [int(rng.integers(stride)) for stride in attributes["strides"]]
        if "auto_pad" in attributes and rng.random() < 0.4:
            full = (np.array(x.shape[2:]) - 1) * attributes["strides"] + weights.shape[2:]
            attributes["output_shape"] = (full - draw_sizes(rng, rank, 0, 3)).tolist()
        arguments = [x, weights, draw_array(rng, weights.shape[1] * attributes["group"])]
        model = make_single_node_model("ConvTranspose", arguments, constant=choose(rng, (), (1, 2)), **attributes)
        assert_matches_onnxruntime(*model)


@pytest.mark.parametrize("types", [("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8")])
def test_integer_convolutions(types):
    rng = np.random.default_rng(6)
    for _ in range(TRIAL_COUNT):
        x, weights, attributes = draw_layer(rng, choose(rng, 1, 2), *types)
        x_zero, y_zero = draw_array(rng, (), types[0]), draw_array(rng, (), types[0])
        w_zero = draw_array(rng, (), "uint8") if types[1] == "uint8" else np.int8(0)
        zeros = choose(rng, [], [x_zero], [x_zero, w_zero])
        assert_matches_onnxruntime(
            *make_single_node_model("ConvInteger", [x, weights, *zeros], constant=(1, 3), **attributes)
        )
        scales = draw_scale(rng), draw_scale(rng, choose(rng, None, len(weights))), draw_scale(rng) * 4
        bias = rng.integers(-999, 999, len(weights), np.int32)
        arguments = [x, scales[0], x_zero, weights, scales[1], w_zero, scales[2], y_zero, bias]
        assert_matches_onnxruntime(
            *make_single_node_model("QLinearConv", arguments, constant=range(1, 9), **attributes)
        )


def test_deform_conv():
    rng = np.random.default_rng(7)
    for _ in range(8):
        x, weights, attributes = draw_layer(rng, 2)
        attributes.pop("auto_pad", None)
        conv_model, inputs = make_single_node_model("Conv", [x, weights], **attributes)
        batch, _, *output = run_neurun(conv_model.SerializeToString(), list(inputs.values()))[0][0].shape
        groups = choose(rng, 1, x.shape[1])
        taps = groups * weights[0, 0].size
        offsets, mask = draw_array(rng, [batch, 2 * taps, *output]), draw_array(rng, [batch, taps, *output])
        arguments = [x, weights, offsets, draw_array(rng, len(weights)), choose(rng, mask, None)]
        assert_matches_onnxruntime(
            *make_single_node_model("DeformConv", arguments, opset=22, offset_group=groups, **attributes)
        )


@pytest.mark.parametrize("activation", ["none", "silu"])
@pytest.mark.parametrize("length", [1, 9])
def test_causal_conv_with_state(activation, length):
    rng = np.random.default_rng(8)
    arguments = [draw_array(rng, shape) for shape in [(2, 3, length), (3, 1, 4), 3, (2, 3, 6)]]
    model, inputs = make_single_node_model(
        "CausalConvWithState", arguments, outputs=2, opset=29, activation=activation, dilation=2
    )
    (actual_outputs,) = run_neurun(model.SerializeToString(), arguments)
    for actual, expected in zip(actual_outputs, ReferenceEvaluator(model).run(None, inputs), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize(
    ("shapes", "attributes", "message"),
    [
        ([(1, 4, 5), (2, 2, 3)], {}, "4 input channels do not match"),
        ([(1, 2, 5), (2, 2, 3), (1,)], {}, "bias or scale: expected shape"),
        ([(1, 2, 5), (2, 2, 3)], {"kernel_shape": [2]}, "kernel_shape: expected"),
        ([(1, 2, 5), (2, 2, 3)], {"pads": [2**40, 0]}, "limit"),
    ],
)
def test_conv_rejects_invalid_operands(shapes, attributes, message):
    arguments = [np.ones(shape, np.float32) for shape in shapes]
    with pytest.raises(NeurunError, match=message):
        run_neurun(make_single_node_model("Conv", arguments, **attributes)[0].SerializeToString(), arguments)
