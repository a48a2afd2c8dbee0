import onnx
import pytest

import neurun_viz as nv
from neurun_viz.core.formats.onnx import versions
from tests.support.onnx_text import load_onnx, parse_onnx

LATEST_OPSET = versions.LATEST_OPSETS["ai.onnx"]


def run_model(model):
    debugger = nv.Debugger(nv.compile(model), {"x": [-1.0, 2.0]})
    return debugger, debugger.run()


def test_latest_versions_match_installed_onnx():
    assert (onnx.IR_VERSION, onnx.defs.onnx_opset_version()) == (versions.LATEST_IR_VERSION, LATEST_OPSET)
    assert versions.LATEST_OPSETS["ai.onnx.ml"] == onnx.defs.onnx_ml_opset_version()


@pytest.mark.parametrize("excess", [0, 1])
def test_newer_opset_and_ir_version_are_noted_and_run(excess):
    message = parse_onnx("g (float[2] x) => (y) { y = Relu(x) }", opset=LATEST_OPSET + excess)
    message.ir_version = versions.LATEST_IR_VERSION + excess
    model = load_onnx(message)
    expected = [f"IR version {message.ir_version}", f"Opset {LATEST_OPSET + 1} of ai.onnx"] if excess else []
    assert [note.partition(" is newer")[0] for note in model.notes] == expected
    assert run_model(model)[0].value("y").tolist() == [0, 2]


def test_newer_function_opset_is_noted():
    message = parse_onnx("g (float[2] x) => (y) { y = local.F(x) }\nfunction F (a) => (b) { b = Relu(a) }")
    message.functions[0].opset_import[0].version = 99
    assert "Opset 99" in load_onnx(message).notes[0]


@pytest.mark.parametrize("node", ["Relu<slope = 2.0>(x)", "Relu(x, x)", "Unheard(x)"])
def test_unknown_feature_in_newer_opset_stops_execution(node):
    assert run_model(load_onnx(parse_onnx(f"g (float[2] x) => (y) {{ y = {node} }}", opset=99)))[1].kind == "failure"


def test_revised_operation_stops_execution(monkeypatch):
    # Neg was last revised in opset 13, and Relu in opset 14.
    monkeypatch.setitem(versions.LATEST_OPSETS, "ai.onnx", 13)
    debugger, stop = run_model(load_onnx(parse_onnx("g (float[2] x) => (y) { n = Neg(x) y = Relu(n) }", opset=15)))
    assert "#1 Relu is defined by opset 14, but the kernels follow opset 13" in stop.message
    assert debugger.value("n").tolist() == [1, -2]
