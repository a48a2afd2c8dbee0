import numpy as np
import onnx
import pytest

import neurun_viz as nv
from neurun_viz.examples import EXAMPLES
from tests.support.onnx_writer import make_onnx_model

EXAMPLE = EXAMPLES["digits"]


def test_public_names_resolve():
    assert {"load", "compile", "Debugger", "ModelBuilder", "State", "export", "view"} <= set(dir(nv))
    assert all(getattr(nv, name).__module__.startswith("neurun_viz") for name in nv.__all__)
    assert not hasattr(nv, "nothing")


def test_prepare_inputs_reads_files():
    model = nv.load(EXAMPLE.model)
    debugger = nv.Debugger(nv.compile(model), nv.prepare_inputs(model, [str(EXAMPLE.input)]))
    debugger.run()
    assert debugger.outputs["scores"].argmax() == 3


@pytest.mark.parametrize(
    ("inputs", "expected_message"),
    [
        (np.zeros((1, 8, 8, 1)), "inputs: expected a mapping"),
        ([], "inputs: expected a mapping"),
        ({"imag": 0}, "Did you mean 'image'"),
        ({"image": np.zeros((4, 16))}, "1×8×8×1"),
    ],
)
def test_debugger_rejects_invalid_inputs(inputs, expected_message):
    with pytest.raises(nv.NeurunError, match=expected_message):
        nv.Debugger(nv.compile(nv.load(EXAMPLE.model)), inputs)


def test_diagram_identical_for_path_model_and_plan():
    model = nv.load(EXAMPLE.model)
    diagrams = {nv.diagram(source, "none")._repr_svg_() for source in (EXAMPLE.model, model, nv.compile(model))}
    assert len(diagrams) == 1 and "DEPTHWISE_CONV_2D" in diagrams.pop()


def test_export_writes_all_states(tmp_path):
    paths = nv.export(EXAMPLE.model, tmp_path / "states", state="all")
    assert len(paths) == 5 and set(paths) == set((tmp_path / "states").iterdir())
    with pytest.raises(nv.NeurunError, match="Did you mean 'full'"):
        nv.export(EXAMPLE.model, tmp_path / "a.svg", zoom="ful")


def test_view_prints_graph_without_terminal(capsys):
    nv.view(EXAMPLE.model)
    assert "#12 SOFTMAX" in capsys.readouterr().out


def test_protection_is_scoped_to_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.ones(400, "f4")
    proto = make_onnx_model([onnx.helper.make_node("Add", ["x", "w"], ["y"])], {"x": x}, ["y"], {"w": x})
    onnx.save(proto, "model.onnx", save_as_external_data=True, location="weights.npy")
    np.save("x.npy", x)
    model = nv.load("model.onnx")
    session = nv.Session(nv.Debugger(nv.compile(model), nv.prepare_inputs(model, ["x.npy"])))
    (tmp_path / "alias.svg").symlink_to("x.npy")

    for path in ("x.npy", "weights.npy"):
        with pytest.raises(nv.NeurunError, match="reads it"):
            session.execute(f"save {path} w")
    with pytest.raises(nv.NeurunError, match="reads it"):
        nv.export(session, "alias.svg")

    nv.Session(nv.Debugger(nv.compile(nv.load(EXAMPLE.model)))).execute("save x.npy image")
    assert np.load("x.npy").shape == (1, 8, 8, 1)
