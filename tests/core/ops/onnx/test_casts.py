import numpy as np
import pytest
from onnx import TensorProto, helper

from neurun_viz.core.support.errors import NeurunError
from tests.support.elementwise_cases import SPECIAL_VALUES, check_node, compute_node, draw_values
from tests.support.onnx_writer import make_onnx_model, make_single_node_model
from tests.support.oracles import assert_matches_onnxruntime, run_onnxruntime

TYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
]
NARROW = ["BFLOAT16", "FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"]


def get_type_code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def check_round_trip(x, intermediate_type, output_type, **attributes):
    nodes = [
        helper.make_node("Cast", ["x"], ["t"], to=intermediate_type, **attributes),
        helper.make_node("Cast", ["t"], ["y"], to=output_type),
    ]
    assert_matches_onnxruntime(make_onnx_model(nodes, {"x": x}, ["y"], opset=25), {"x": x}, tolerance=0)


@pytest.mark.parametrize("source", TYPES)
def test_casts_between_all_types(source):
    x = draw_values(np.random.default_rng(0), 20, source)
    for target in TYPES:
        check_node("Cast", np.abs(x) if target[0] == "u" else x, to=get_type_code(target), tolerance=0)
    check_node("CastLike", x, np.ones((2, 0), np.float32), tolerance=0)


@pytest.mark.parametrize("name", NARROW)
def test_narrow_floats_round_and_saturate(name):
    x = np.concatenate([SPECIAL_VALUES, np.geomspace(1e-6, 1e6, 500), np.arange(-40, 40) / 2], dtype=np.float32)
    check_round_trip(x, getattr(TensorProto, name), TensorProto.FLOAT)


@pytest.mark.parametrize("name", NARROW[1:])
def test_narrow_floats_without_saturation(name):
    x = np.concatenate([SPECIAL_VALUES, np.arange(-40, 40) / 2], dtype=np.float32)
    check_round_trip(x, getattr(TensorProto, name), TensorProto.FLOAT, saturate=0)


@pytest.mark.parametrize("name", ["INT4", "UINT4", "INT2", "UINT2"])
def test_narrow_integers_wrap(name):
    check_round_trip(np.arange(-20, 20, dtype=np.int32), getattr(TensorProto, name), TensorProto.INT32)


@pytest.mark.parametrize("name", ["INT4", "UINT4"])
def test_fractions_to_narrow_integers(name):
    check_round_trip(np.arange(28, dtype=np.float32) / 4, getattr(TensorProto, name), TensorProto.FLOAT)


@pytest.mark.parametrize(
    "x",
    [SPECIAL_VALUES / np.float32(3), np.float64([1 / 3, 1e20]), np.int64([-(2**62) - 1, 7]), np.array([True, False])],
)
def test_cast_string_round_trip(x):
    model, values = make_single_node_model("Cast", [x], to=TensorProto.STRING)
    assert compute_node("Cast", x, to=TensorProto.STRING).tolist() == run_onnxruntime(model, values)[0].tolist()
    check_round_trip(x, TensorProto.STRING, get_type_code(x.dtype))


def test_cast_rejects_non_numeric_string():
    with pytest.raises(NeurunError, match="cannot parse a string as a number"):
        compute_node("Cast", np.array(["1", "one"]), to=TensorProto.FLOAT)
