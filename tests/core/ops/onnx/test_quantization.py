import numpy as np
import pytest
from onnx import TensorProto, helper

from neurun_viz.core.support.errors import NeurunError
from tests.support.linear_cases import draw_scale
from tests.support.onnx_writer import make_onnx_model, make_single_node_model
from tests.support.oracles import assert_close, assert_matches_onnxruntime, run_neurun, run_onnxruntime
from tests.support.random_values import draw_array

SHAPE = (4, 7, 30)
GRANULARITIES = [((), {}), ((7,), {}), ((30,), {"axis": -1}), ((4, 3, 30), {"block_size": 3})]


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
@pytest.mark.parametrize(("shape", "attributes"), GRANULARITIES)
def test_quantize_and_dequantize(dtype, shape, attributes):
    rng = np.random.default_rng(1)
    for _ in range(3):
        parameters = [draw_scale(rng, shape), draw_array(rng, shape, dtype)]
        float_input, quantized = np.round(draw_array(rng, SHAPE) * 256) / 256, draw_array(rng, SHAPE, dtype)
        assert_matches_onnxruntime(*make_single_node_model("QuantizeLinear", [float_input, *parameters], **attributes))
        model = make_single_node_model("DequantizeLinear", [quantized, *parameters], **attributes)
        assert_matches_onnxruntime(*model, tolerance=0)


@pytest.mark.parametrize("name", ["INT4", "UINT4", "FLOAT8E4M3FN", "FLOAT8E5M2", "FLOAT8E4M3FNUZ"])
def test_quantize_round_trip_in_narrow_types(name):
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["stored"]),
        helper.make_node("DequantizeLinear", ["stored", "scale", "zero"], ["y"]),
    ]
    inputs = {"x": draw_array(np.random.default_rng(2), SHAPE) ** 7}
    constants = {"scale": np.float32(0.1), "zero": np.array("INT" in name, np.int8).astype(dtype)}
    assert_matches_onnxruntime(make_onnx_model(nodes, inputs, ["y"], constants), inputs, tolerance=0)


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (1, 9), (1, -9), (0, 0)])
def test_dynamic_quantize_linear(gain, offset):
    x = draw_array(np.random.default_rng(3), SHAPE) * gain + offset
    assert_matches_onnxruntime(*make_single_node_model("DynamicQuantizeLinear", [x], outputs=3), tolerance=0)


def test_dequantize_rejects_wrong_scale_length():
    arguments = [np.ones((2, 1), np.int8), np.ones(3, np.float32)]
    with pytest.raises(NeurunError, match=r"expected shape \[1\], got \[3\]"):
        run_neurun(make_single_node_model("DequantizeLinear", arguments)[0].SerializeToString(), arguments)


@pytest.mark.parametrize(
    ("name", "packed_type", "elements", "size"),
    [("q4_0", 2, 32, 18), ("q8_0", 8, 32, 34), ("q6_k", 14, 256, 210), ("iq2_xs", 17, 256, 74)],
)
def test_dequantize_packed_matches_gather_packed(name, packed_type, elements, size):
    rows = draw_array(np.random.default_rng(4), (3, size), "uint8")
    attributes = {"K": elements, "packed_type": packed_type, "output_dtype": 1}
    gather = make_single_node_model("GatherPacked", [rows, np.arange(3)], domain="com.microsoft", **attributes)
    attributes = {"format": f"gguf:{name}", "shape": [3, elements], "output_dtype": 1}
    model, _ = make_single_node_model("DequantizePacked", [rows.ravel()], opset=29, **attributes)
    assert_close(run_neurun(model.SerializeToString(), [rows.ravel()])[0][0], run_onnxruntime(*gather)[0])
