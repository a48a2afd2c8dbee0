"""ONNX Runtime has no kernels before opset 7, so each case is compared with its current equivalent."""

import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import run_onnx
from tests.support.onnx_writer import make_single_node_model
from tests.support.oracles import assert_close, run_onnxruntime
from tests.support.random_values import draw_array

RNG = np.random.default_rng(0)
X, VECTOR = np.abs(draw_array(RNG, (2, 3, 3, 3))), np.abs(draw_array(RNG, (3,)))


def assert_matches_current_opset(type, legacy_inputs, current_inputs, **attributes):
    assert_close(
        run_onnx(type, *legacy_inputs, opset=1, **attributes)[0],
        run_onnxruntime(*make_single_node_model(type, current_inputs))[0],
    )


@pytest.mark.parametrize("type", ["Add", "Sub", "Mul", "Div", "Pow", "Less", "Greater"])
def test_legacy_broadcast_aligns_at_axis(type):
    assert_matches_current_opset(type, [X, VECTOR], [X, VECTOR[:, None, None]], broadcast=1, axis=1)
    assert_matches_current_opset(type, [X, X[..., 0, 0]], [X, X[..., :1, :1]], broadcast=1, axis=0)
    assert_matches_current_opset(type, [X, VECTOR], [X, VECTOR], broadcast=1)
    with pytest.raises(NeurunError, match="from axis 0"):
        run_onnx(type, X, VECTOR, opset=1, broadcast=1, axis=0)


def test_legacy_layers_match_current_opset():
    assert_matches_current_opset("PRelu", [X - 1, VECTOR], [X - 1, VECTOR[:, None, None]], consumed_inputs=[0, 0])
    assert_matches_current_opset("Gemm", *[[X[0, 0], X[1, 1], VECTOR]] * 2, broadcast=1)
    assert_matches_current_opset(
        "BatchNormalization", *[[X, *[VECTOR] * 4]] * 2, is_test=1, consumed_inputs=[0, 0, 0, 1, 1]
    )
    assert_matches_current_opset("Dropout", [X], [X], is_test=1, ratio=0.5)
    with pytest.raises(NeurunError, match="is_test"):
        run_onnx("Dropout", X, opset=6)


def test_dynamic_slice_is_slice():
    bounds = np.int64([1]), np.int64([-1]), np.int64([2])
    assert_close(run_onnx("DynamicSlice", X, *bounds, opset=9)[0], X[:, :, 1:-1])
