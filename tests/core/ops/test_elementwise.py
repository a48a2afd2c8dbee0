"""The displayed formulas, lookup tables and half-precision handling of elementwise operations."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from neurun_viz.core.formats import load_bytes
from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Node
from neurun_viz.core.ops import registry
from neurun_viz.core.ops.fusion import fuse, link, trace
from neurun_viz.core.ops.lookup_tables import LookupTable
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.state import RunState
from tests.support.cases import TensorSpec
from tests.support.elementwise_cases import build_operation, compute_node, draw_values, make_axes, quantize_randomly
from tests.support.onnx_writer import make_onnx_model, make_single_node_model

STATE = RunState({}, 0)
NOTATION = {"×": "*", "−": "-", "≥": ">=", "²": "**2", "³": "**3", "^": "**", "π": "pi", "zero point": ""}
FUNCTIONS = {**vars(math), "clamp": np.clip}


def build_tree(content):
    graph = load_bytes(content).graph
    return registry.build(Site(graph, graph.operations[0]))


def assert_formulas_match_values(content, values):
    """Evaluate each node's displayed formula, and compare it with the node's value."""
    traced, checked = trace(build_tree(content), values, STATE), 0
    for node, result in traced.items():
        if isinstance(node, Node) and node.elementwise:
            for index in np.ndindex(result.shape):
                numbers = [np.broadcast_to(traced[arg], result.shape)[index].item() for arg in node.args]
                text = node.format_formula(index, *(f"({number})" for number in numbers))
                for symbol, python in NOTATION.items():
                    text = text.replace(symbol, python)
                tolerance = 1 if "round" in text else 1e-6
                assert eval(text, FUNCTIONS) == pytest.approx(result[index], rel=1e-5, abs=tolerance), text
                checked += 1
    assert checked


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize(
    "type", ["ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "PRELU", "RELU6", "LOGISTIC", "TANH", "ELU", "GELU"]
)
def test_tflite_formulas_match_values(type, dtype):
    rng = np.random.default_rng(0)
    count = 1 if type in ("RELU6", "LOGISTIC", "TANH", "ELU", "GELU") else 2
    arguments = [draw_values(rng, 6, dtype) for _ in range(count)]
    writer, values = build_operation(type, [quantize_randomly(rng, x) if dtype == "int8" else x for x in arguments])
    assert_formulas_match_values(writer.to_bytes(), values)


def test_quantized_mean_formula_matches_value():
    x = TensorSpec(draw_values(np.random.default_rng(0), (3, 7), "int8"), 0.1, 5)
    writer, values = build_operation("MEAN", [x, make_axes(1)], TensorSpec("int8", 0.03, -9))
    assert_formulas_match_values(writer.to_bytes(), [*values, np.int32([1])])


@pytest.mark.parametrize(
    ("type", "shapes", "attributes"),
    [
        *((type, [6], {}) for type in ("Selu", "Celu", "HardSigmoid", "HardSwish", "Mish", "LeakyRelu", "Softmax")),
        ("Gelu", [6], {"approximate": "tanh"}),
        ("Swish", [6], {"alpha": 0.5, "opset": 24}),
        ("Mean", [6, 6, 1], {}),
        ("LRN", [(1, 4, 1, 2)], {"size": 3, "alpha": 0.5}),
        ("LayerNormalization", [(2, 3), 3, 3], {}),
        ("InstanceNormalization", [(1, 2, 3), 2, 2], {}),
    ],
)
def test_onnx_formulas_match_values(type, shapes, attributes):
    rng = np.random.default_rng(0)
    values = [draw_values(rng, shape, "float32") for shape in shapes]
    assert_formulas_match_values(make_single_node_model(type, values, **attributes)[0].SerializeToString(), values)


@pytest.mark.parametrize(("type", "dtype", "count"), [("SUB", "int8", 2), ("TANH", "uint8", 1), ("ABS", "int16", 1)])
@pytest.mark.parametrize("shape", [(), (3, 4)])
def test_lookup_table_is_bit_exact(type, dtype, count, shape):
    rng = np.random.default_rng(0)
    writer, _ = build_operation(type, [quantize_randomly(rng, np.zeros(shape, dtype)) for _ in range(count)])
    fused, unfused = fuse(build_tree(writer.to_bytes()), {}), build_tree(writer.to_bytes())
    assert isinstance(fused, LookupTable)
    for _ in range(40):
        values = [draw_values(rng, shape, dtype) for _ in range(count)]
        np.testing.assert_array_equal(link(fused)(values, STATE), link(unfused)(values, STATE), strict=True)


@pytest.mark.parametrize(
    ("type", "shapes"),
    [
        *((type, [(2, 5)]) for type in ("Relu", "Erf", "Sin", "Clip", "Softmax", "ReduceMax", "ReduceL2", "ArgMax")),
        *((type, [(2, 5), 5]) for type in ("Div", "Pow", "PRelu", "Mean", "Less", "LayerNormalization")),
        ("BatchNormalization", [(2, 5), 5, 5, 5, 5]),
        ("InstanceNormalization", [(2, 5, 3), 5, 5]),
    ],
)
def test_bfloat16_is_computed_in_float32_and_rounded_once(type, shapes):
    rng = np.random.default_rng(0)
    values = [rng.uniform(0.5, 2, shape).astype(ml_dtypes.bfloat16) for shape in shapes]
    float32_result = compute_node(type, *(value.astype(np.float32) for value in values), opset=22)
    expected = float32_result.astype(ml_dtypes.bfloat16) if float32_result.dtype == np.float32 else float32_result
    np.testing.assert_array_equal(compute_node(type, *values, opset=22), expected, strict=True)


def test_float16_is_upcast_when_static_type_is_unknown():
    x, scale = np.float16([[300, -300, 600, -600]]), np.ones(4, np.float16)
    nodes = [
        helper.make_node("Mystery", ["x"], ["hidden"], domain="custom"),
        helper.make_node("LayerNormalization", ["hidden", "scale"], ["y"]),
    ]
    graph = load_bytes(make_onnx_model(nodes, {"x": x, "scale": scale}, ["y"]).SerializeToString()).graph
    site = Site(graph, graph.operations[1])
    assert site.get_input().dtype is DataType.UNKNOWN
    result = link(registry.build(site))([x, scale], STATE)
    np.testing.assert_array_equal(result, compute_node("LayerNormalization", x, scale), strict=True)
