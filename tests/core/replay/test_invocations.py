import numpy as np

import neurun_viz as nv
from neurun_viz.core.inputs import PreparedInputs
from tests.support.comparing import build_onnx_model


def test_feedback_input_without_diagnostics_starts_from_zero():
    # A comparison files the notes under the reference's inputs if it prepared the values for those.
    model = build_onnx_model("g (float[2] x, float[2] s) => (float[2] y) { y = Add(x, s) }")
    inputs = PreparedInputs([{0: np.float32([1, 2]), 1: np.float32([7, 7])}], (), frozenset({1}))

    debugger = nv.Debugger(nv.compile(model), inputs, feedback={"y": "s"})
    debugger.run()

    assert debugger.value("y").tolist() == [1, 2]
