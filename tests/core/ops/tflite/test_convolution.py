import platform

import numpy as np
import pytest

from neurun_viz.core.formats import load_bytes
from neurun_viz.core.support.errors import NeurunError
from tests.support.linear_cases import ACTIVATIONS, SCHEMES, build_weighted_model
from tests.support.oracles import assert_close, assert_matches_litert, run_litert, run_neurun
from tests.support.public_data import require_public_file
from tests.support.random_values import choose, draw_array, draw_sizes
from tests.support.tflite_writer import TfliteWriter

TRIAL_COUNT = 12


def list_schemes_except(*names):
    return [scheme for scheme in SCHEMES if scheme not in ("int16x16", *names)]


def draw_window_options(rng, axes="hw", dilated=True):
    options = {"padding": choose(rng, "SAME", "VALID"), "fused_activation_function": choose(rng, *ACTIVATIONS)}
    for axis in axes:
        options[f"stride_{axis}"] = choose(rng, 1, 1, 2, 3)
        if dilated:
            options[f"dilation_{axis}_factor"] = choose(rng, 1, 1, 2)
    return options


@pytest.mark.parametrize("scheme", list_schemes_except())
def test_conv_2d(scheme):
    rng = np.random.default_rng(1)
    for _ in range(TRIAL_COUNT):
        groups = 1 if scheme == "dynamic" else choose(rng, 1, 1, 2, 3)
        (depth, filters) = draw_sizes(rng, 2, 1, 5)
        shapes = (
            [choose(rng, 1, 2), *draw_sizes(rng, 2, 7, 12), groups * depth],
            [groups * filters, *draw_sizes(rng, 2, 1, 4), depth],
        )
        options = draw_window_options(rng)
        assert_matches_litert(*build_weighted_model(rng, "CONV_2D", "Conv2DOptions", scheme, shapes, **options))


@pytest.mark.parametrize("scheme", list_schemes_except("dynamic", "dynamic-int4", "int16-bias32"))
def test_depthwise_conv_2d(scheme):
    rng = np.random.default_rng(2)
    for _ in range(TRIAL_COUNT):
        channels, multiplier = choose(rng, 1, 2, 5, 16), choose(rng, 1, 1, 3)
        shapes = (
            [choose(rng, 1, 2), *draw_sizes(rng, 2, 7, 12), channels],
            [1, *draw_sizes(rng, 2, 1, 4), channels * multiplier],
        )
        options = {**draw_window_options(rng), "depth_multiplier": multiplier, "axis": 3}
        model = build_weighted_model(rng, "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", scheme, shapes, **options)
        assert_matches_litert(*model)


@pytest.mark.parametrize("scheme", ["float", "uint8", "int8-channels"])
@pytest.mark.parametrize(
    ("x", "weights"),
    [
        ([2, 41, 37, 24], [96, 1, 1, 24]),
        ([1, 2, 1500, 16], [8, 2, 5, 16]),
        ([1, 4, 4, 700], [3, 3, 3, 700]),
        ([2, 61, 45, 48], [1, 3, 3, 48]),
    ],
    ids=["pointwise", "long rows", "exceeds float32 precision", "depthwise"],
)
def test_convolution_spans_several_blocks(scheme, x, weights, monkeypatch):
    monkeypatch.setattr("neurun_viz.core.kernels.convolution._BLOCK_ELEMENTS", 1 << 16)
    monkeypatch.setattr("neurun_viz.core.kernels.fused_requantization._BLOCK_ELEMENTS", 20_000)
    rng = np.random.default_rng(3)
    type, table, axis = (
        ("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", 3) if weights[0] == 1 else ("CONV_2D", "Conv2DOptions", 0)
    )
    for stride in (1, 2):
        options = {"axis": axis, "stride_h": stride, "stride_w": stride}
        assert_matches_litert(*build_weighted_model(rng, type, table, scheme, (x, weights), **options))


def test_accumulator_is_exact_beyond_float32_precision():
    rng, depth = np.random.default_rng(4), 4000
    x = rng.integers(120, 128, (1, 1, 1, depth), np.int8)
    weights = rng.integers(100, 128, (16, 1, 1, depth), np.int8)
    bias = np.arange(16) - weights.reshape(16, -1).astype(np.int64) @ x.ravel()
    writer = TfliteWriter()
    inputs = [
        writer.add_input(x.shape, "int8", scale=1),
        writer.add_constant(weights, scale=1),
        writer.add_constant(bias.astype(np.int32), scale=1),
    ]
    output = writer.add_output([], "int8", scale=1)
    writer.add_operator("CONV_2D", inputs, [output], "Conv2DOptions", stride_h=1, stride_w=1)
    assert run_neurun(writer.to_bytes(), [x])[0][0].ravel().tolist() == list(range(16))


@pytest.mark.parametrize("scheme", list_schemes_except("dynamic-int4", "int8x4"))
def test_transpose_conv(scheme):
    rng = np.random.default_rng(5)
    for _ in range(TRIAL_COUNT):
        options = draw_window_options(rng, dilated=False)
        kernel = draw_sizes(rng, 2, 1, 4)
        result = draw_sizes(rng, 2, 5, 10)
        batch, depth, filters = choose(rng, 1, 2), *draw_sizes(rng, 2, 2, 5)
        trimmed = np.subtract(result, kernel) + 1 if options["padding"] == "VALID" else np.array(result)
        source = -(-trimmed // [options["stride_h"], options["stride_w"]])
        shapes = [batch, *source, depth], [filters, *kernel, depth]
        options |= {"output_shape": [batch, *result, filters], "has_bias": choose(rng, True, False)}
        model = build_weighted_model(rng, "TRANSPOSE_CONV", "TransposeConvOptions", scheme, shapes, **options)
        assert_matches_litert(*model)


def test_conv_3d_and_transpose_match_litert():
    rng = np.random.default_rng(6)
    for _ in range(TRIAL_COUNT):
        options, large = draw_window_options(rng, "dhw"), [2, *draw_sizes(rng, 3, 5, 8), 3]
        weights = [*draw_sizes(rng, 3, 1, 3), 3, 4]
        writer, inputs = build_weighted_model(
            rng, "CONV_3D", "Conv3DOptions", "float", (large, weights), axis=4, **options
        )
        assert_matches_litert(writer, inputs)
        small = run_neurun(writer.to_bytes(), inputs)[0][0].shape
        options |= {"axis": 3, "output_shape": large}
        model = build_weighted_model(rng, "CONV_3D_TRANSPOSE", "Conv3DOptions", "float", (small, weights), **options)
        assert_matches_litert(*model)


@pytest.mark.parametrize("filters", [1, 12])
def test_long_1d_filters_match_litert_summation_order(filters):
    shapes, options = ([1, 1, 2000, 1], [filters, 1, 256, 1]), {"stride_h": 1, "stride_w": 3}
    model = build_weighted_model(np.random.default_rng(11), "CONV_2D", "Conv2DOptions", "float", shapes, **options)
    # On processors with fused multiply-add, the last bit may differ.
    assert_matches_litert(*model, tolerance=0 if platform.machine() == "x86_64" else 1e-6)


def test_conv_2d_with_runtime_weights():
    rng, writer = np.random.default_rng(7), TfliteWriter()
    shapes = [(1, 6, 6, 3), (4, 3, 3, 3), (4,)]
    inputs = [writer.add_input(shape) for shape in shapes]
    writer.add_operator("CONV_2D", inputs, [writer.add_output([])], "Conv2DOptions", stride_h=1, stride_w=1)
    assert_matches_litert(writer, *([draw_array(rng, shape) for shape in shapes] for _ in range(2)))


@pytest.mark.parametrize(
    ("weights", "stride", "message"),
    [([4, 3, 3, 2], 1, "3 input channels do not match"), ([4, 3, 3, 3], 0, "must be positive")],
)
def test_conv_2d_rejects_invalid_parameters(weights, stride, message):
    shapes, options = ([1, 5, 5, 3], weights), {"stride_h": stride, "stride_w": stride}
    writer, inputs = build_weighted_model(
        np.random.default_rng(8), "CONV_2D", "Conv2DOptions", "int8", shapes, **options
    )
    with pytest.raises(NeurunError, match=message):
        run_neurun(writer.to_bytes(), inputs)


def test_signed_filter_rejects_nonzero_zero_point():
    shapes, options = ([1, 5, 5, 3], [1, 3, 3, 3]), {"stride_h": 1, "stride_w": 1, "axis": 3}
    type, table = "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions"
    writer, inputs = build_weighted_model(np.random.default_rng(9), type, table, "int8", shapes, **options)
    writer.graph.tensors[1].quantization.zeroPoint = [5]
    with pytest.raises(NeurunError, match="must have zero point 0, got 5"):
        run_neurun(writer.to_bytes(), inputs)


def test_float16_conv_rounds_float32_result():
    rng, results = np.random.default_rng(10), []
    x, weights, bias = (draw_array(rng, shape, "float16") for shape in [(1, 6, 6, 3), (4, 3, 3, 3), 4])
    for dtype, run in (("float16", run_neurun), ("float32", run_litert)):
        writer = TfliteWriter()
        inputs = [writer.add_input(x.shape, dtype), *(writer.add_constant(c.astype(dtype)) for c in (weights, bias))]
        options = {"stride_h": 1, "stride_w": 1, "fused_activation_function": "RELU6"}
        writer.add_operator("CONV_2D", inputs, [writer.add_output([], dtype)], "Conv2DOptions", **options)
        results.append(run(writer.to_bytes(), [x.astype(dtype)])[0][0])
    assert_close(results[0], results[1].astype(np.float16), tolerance=1e-3)


@pytest.mark.parametrize(
    ("name", "files"), [("conv0", ["input0_int16"]), ("transpose_conv4", ["input0_int32", "input1_int16"])]
)
def test_seanet_golden_files(name, files):
    def read(file):
        path = require_public_file(f"samples/tflm__seanet_{name}_{file}.csv")
        return np.fromstring(path.read_text(), file.rpartition("_")[2], sep=",")

    content = require_public_file(f"models/tflm__seanet_{name}.tflite").read_bytes()
    graph = load_bytes(content).graph
    shapes = [graph.operands[index].shape.static_dims for index in graph.inputs]
    ((result,),) = run_neurun(content, [read(file).reshape(shape) for file, shape in zip(files, shapes, strict=True)])
    np.testing.assert_array_equal(result.ravel(), read("golden_int16"), strict=True)
