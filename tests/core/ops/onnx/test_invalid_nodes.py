"""An invalid node is reported as an error in the model, with its cause, and not as an internal error."""

import numpy as np
import pytest

from neurun_viz.core.support.errors import KernelError, NeurunError
from tests.support.onnx_writer import make_single_node_model
from tests.support.oracles import run_neurun

FLOATS, BYTES = np.ones((2, 2), np.float32), np.ones((2, 2), np.uint8)
SCALE, ZERO_POINT = np.float32(1), np.uint8(0)


def assert_kernel_error(type, arguments, message, **attributes):
    model, inputs = make_single_node_model(type, arguments, opset=26, **attributes)
    with pytest.raises(NeurunError, match=message) as caught:
        run_neurun(model.SerializeToString(), list(inputs.values()))
    assert isinstance(caught.value.__cause__, KernelError)


@pytest.mark.parametrize(
    ("type", "arguments", "attribute"),
    [
        ("Cast", [FLOATS], "to"),
        ("BitCast", [FLOATS], "to"),
        ("EyeLike", [FLOATS], "dtype"),
        ("RandomNormalLike", [FLOATS], "dtype"),
        ("HannWindow", [np.int64(4)], "output_datatype"),
        ("QuantizeLinear", [FLOATS, SCALE], "precision"),
        ("DequantizeLinear", [BYTES, SCALE], "output_dtype"),
    ],
)
def test_unknown_type_code_names_attribute(type, arguments, attribute):
    message = f"{attribute}: expected a TensorProto.DataType code .* got 99"
    assert_kernel_error(type, arguments, message, **{attribute: 99})


@pytest.mark.parametrize(
    ("type", "arguments", "message"),
    [
        ("QuantizeLinear", [FLOATS], r"input 1 \(scale\)"),
        ("QuantizeLinear", [FLOATS, None, ZERO_POINT], r"input 1 \(scale\)"),
        ("DequantizeLinear", [BYTES], r"input 1 \(scale\)"),
        ("MatMul", [FLOATS, None], "input 1"),
        ("QLinearMatMul", [BYTES, SCALE, ZERO_POINT, BYTES, None, ZERO_POINT, SCALE, ZERO_POINT], "input 4"),
        ("QLinearMatMul", [BYTES, SCALE, ZERO_POINT, BYTES, SCALE, ZERO_POINT, SCALE], "input 7"),
    ],
)
def test_omitted_input_names_slot(type, arguments, message):
    assert_kernel_error(type, arguments, f"{message} is missing")


def test_omitted_variadic_input_names_slot():
    assert_kernel_error("Concat", [FLOATS, None, FLOATS], "input 1 is missing", axis=0)
