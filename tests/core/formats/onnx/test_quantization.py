import numpy as np
import pytest

from neurun_viz.core.ir import Quantization
from tests.support.onnx_text import find_operand, load_onnx
from tests.support.onnx_writer import make_single_node_model
from tests.support.oracles import run_onnxruntime


@pytest.mark.parametrize(
    ("dims", "attributes"), [((), {}), ((4,), {}), ((5,), {"axis": -1}), ((2, 4, 3), {"axis": 2, "block_size": 2})]
)
@pytest.mark.parametrize("has_zero_point", [True, False])
def test_real_values_are_those_that_dequantization_gives(dims, attributes, has_zero_point):
    rng = np.random.default_rng(0)
    stored = rng.integers(-128, 128, (2, 4, 5), np.int8)
    parameters = [rng.random(dims, np.float32), rng.integers(-9, 9, dims, np.int8) if has_zero_point else None]
    model, inputs = make_single_node_model("DequantizeLinear", [stored, *parameters], constant=(1, 2), **attributes)
    scales, zero_points = load_onnx(model).graph.operands[0].quantization.broadcast_parameters(stored.shape)
    np.testing.assert_allclose(scales * (stored - zero_points), run_onnxruntime(model, inputs)[0], rtol=1e-6)


def test_qlinear_operations_describe_inputs_weights_and_results():
    graph = load_onnx("""g (float[1, 2] x) => (y) <
        float sx = {0.5}, uint8 zx = {3}, uint8[2, 3] w = {1, 2, 3, 4, 5, 6},
        float[3] sw = {1, 2, 4}, uint8[3] zw = {7, 8, 9}, float sy = {0.25}, uint8 zy = {10}> {
        q = QuantizeLinear(x, sx, zx)
        y = QLinearMatMul(q, sx, zx, w, sw, zw, sy, zy)
    }""").graph
    assert [find_operand(graph, name).quantization for name in ("x", "q", "w", "y")] == [
        None,
        Quantization.per_tensor(0.5, 3),
        Quantization(np.float32([1, 2, 4]), np.int64([7, 8, 9]), axis=1),
        Quantization.per_tensor(0.25, 10),
    ]


@pytest.mark.parametrize(
    "header",
    [
        "(int8[2, 3] q, float s) => (y) <int8 z = {0}>",
        "(int8[2, 3] q, int8 z) => (y) <float s = {1}>",
        "(int8[2, 3] q) => (y) <float[2] s = {1, 2}, int8[2] z = {0, 0}>",
    ],
)
def test_parameters_that_vary_or_do_not_fit_describe_nothing(header):
    assert find_operand(load_onnx(f"g {header} {{ y = DequantizeLinear(q, s, z) }}").graph, "q").quantization is None
