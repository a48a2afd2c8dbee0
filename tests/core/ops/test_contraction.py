"""The product terms, MAC counts and fusion of contraction nodes."""

from dataclasses import replace

import numpy as np
import pytest

from neurun_viz.core.formats import load_bytes
from neurun_viz.core.ops import registry
from neurun_viz.core.ops.contraction import Contraction
from neurun_viz.core.ops.fusion import fuse, link, trace
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.state import RunState
from tests.support.linear_cases import build_weighted_model
from tests.support.onnx_writer import make_single_node_model
from tests.support.oracles import run_litert
from tests.support.random_values import draw_array

STRIDED = {"stride_h": 2, "stride_w": 1}
TFLITE_LAYERS = [
    ("CONV_2D", "Conv2DOptions", ([2, 5, 6, 4], [6, 3, 2, 2]), {**STRIDED, "dilation_w_factor": 2}),
    ("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", ([1, 5, 6, 2], [1, 3, 3, 4]), {**STRIDED, "axis": 3}),
    ("TRANSPOSE_CONV", "TransposeConvOptions", ([1, 3, 4, 2], [3, 3, 2, 2]), {**STRIDED, "output_shape": [1, 6, 4, 3]}),
    ("FULLY_CONNECTED", "FullyConnectedOptions", ([2, 3, 4], [5, 12]), {}),
]
ONNX_LAYERS = [
    ("Conv", [(1, 4, 7), (6, 2, 3)], {"group": 2, "pads": [2, 1], "strides": [2]}),
    ("ConvTranspose", [(2, 4, 3, 2), (4, 3, 2, 3)], {"group": 2, "strides": [2, 1], "dilations": [1, 2]}),
    ("MatMul", [(2, 1, 3, 4), (5, 4, 2)], {}),
    ("MatMul", [(4,), (3, 4, 2)], {}),
    ("MatMul", [(3, 2, 4), (4,)], {}),
    ("Gemm", [(4, 3), (2, 4)], {"transA": 1, "transB": 1}),
]


def load_operation(content, input_values):
    graph = load_bytes(content).graph
    (operation,) = graph.operations.values()
    values = dict(zip(graph.inputs, input_values, strict=True))
    return Site(graph, operation), [
        values[index] if index in values else graph.operands[index].constant.value for index in operation.inputs
    ]


def assert_terms_sum_to_output(site, inputs):
    values = trace(registry.build(site), inputs, RunState({}, 0))
    (node,) = (node for node in values if isinstance(node, Contraction))
    arguments = [values[arg] for arg in node.args]
    for index in np.ndindex(values[node].shape):
        products = node.get_product_terms(index, *arguments)
        assert (products.left * products.right).sum() == pytest.approx(values[node][index], abs=1e-4)


@pytest.mark.parametrize("scheme", ["float", "uint8", "int16-bias64", "dynamic-channels"])
@pytest.mark.parametrize(("type", "table", "shapes", "options"), TFLITE_LAYERS)
def test_tflite_terms_sum_to_output(scheme, type, table, shapes, options):
    writer, input_values = build_weighted_model(np.random.default_rng(1), type, table, scheme, shapes, **options)
    assert_terms_sum_to_output(*load_operation(writer.to_bytes(), input_values))


@pytest.mark.parametrize(("type", "shapes", "attributes"), ONNX_LAYERS)
def test_onnx_terms_sum_to_output(type, shapes, attributes):
    rng = np.random.default_rng(2)
    input_values = [draw_array(rng, shape) for shape in shapes]
    assert_terms_sum_to_output(
        *load_operation(make_single_node_model(type, input_values, **attributes)[0].SerializeToString(), input_values)
    )


@pytest.mark.parametrize(
    ("layer", "expected"),
    list(zip(TFLITE_LAYERS, [2 * 3 * 6 * 6 * 12, 3 * 6 * 4 * 9, 24 * 18, 2 * 5 * 12], strict=True)),
)
def test_mac_count_matches_layer_shape(layer, expected):
    type, table, shapes, options = layer
    writer, input_values = build_weighted_model(np.random.default_rng(3), type, table, "float", shapes, **options)
    site, inputs = load_operation(writer.to_bytes(), input_values)
    result = link(registry.build(site))(inputs, RunState({}, 0))
    assert registry.find_definition(site.operation).macs(site, [x.shape for x in inputs], [result.shape]) == expected


def test_quantized_convolution_fuses_for_any_shape():
    rng, (type, table, shapes, options) = np.random.default_rng(4), TFLITE_LAYERS[0]
    writer, input_values = build_weighted_model(rng, type, table, "int8-channels", shapes, **options)
    site, (_, weights, bias) = load_operation(writer.to_bytes(), input_values)
    tree = registry.build(site)
    assert [node.name for node in tree.walk() if node.arity] == ["Conv2D", "Add", "Requantize", "Clamp"]
    fused = fuse(registry.build(site), {1: weights, 2: bias})
    assert len(list(fused.walk())) == 2
    for shape in [(1, 9, 3, 4), (3, 1, 1, 4), (0, 5, 5, 4)]:
        arguments = [draw_array(rng, shape, "int8"), weights, bias], RunState({}, 0)
        np.testing.assert_array_equal(link(fused)(*arguments), link(tree)(*arguments), strict=True)


def test_explicit_padding_is_top_bottom_left_right():
    shapes, options = ([1, 8, 11, 2], [3, 3, 3, 2]), {**STRIDED, "padding": "VALID"}
    writer, _ = build_weighted_model(np.random.default_rng(5), "CONV_2D", "Conv2DOptions", "int8", shapes, **options)
    x = draw_array(np.random.default_rng(6), (1, 5, 8, 2), "int8")
    site, inputs = load_operation(writer.to_bytes(), [x])
    padded = np.pad(x, [(0, 0), (1, 2), (3, 0), (0, 0)], constant_values=site.get_input().quantization.zero_point)
    attributes = {**site.operation.attributes, "padding": "EXPLICIT", "explicit_padding": (1, 2, 3, 0)}
    tree = registry.build(Site(site.graph, replace(site.operation, attributes=attributes)))
    np.testing.assert_array_equal(link(tree)(inputs, RunState({}, 0)), run_litert(writer.to_bytes(), [padded])[0][0])
