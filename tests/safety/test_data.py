"""A model is data: no file content is executed, and no path escapes the model's directory."""

import ast
import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

import neurun_viz as nv
from neurun_viz.core.console.completion import complete_line
from neurun_viz.core.formats import load_bytes
from neurun_viz.examples import EXAMPLES
from tests.support.command_line import run_cli, start_cli, wait_for_result
from tests.support.malicious_models import build_named_onnx, build_named_tflite
from tests.support.onnx_writer import make_onnx_model, make_single_node_model


class PicklePayload:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("suffix", ["npy", "npz", "pkl"])
def test_no_file_is_unpickled(suffix, tmp_path):
    marker_path, path = tmp_path / "sprung", tmp_path / f"scores.{suffix}"
    objects = np.array([PicklePayload(marker_path)], object)
    if suffix == "pkl":
        path.write_bytes(pickle.dumps(objects))
    else:
        np.save(path, objects) if suffix == "npy" else np.savez(path, image=objects, scores=objects)

    for arguments in (
        ["info", path],
        ["compare", "example:digits", path],
        ["compare", "example:digits", tmp_path],
        ["run", "example:digits", "--input", path],
        ["run", "example:digits", "--supply", f"%0={path}"],
        ["debug", "example:digits", "-c", f"set image = {path}"],
    ):
        assert run_cli(*arguments).get_error_line()

    assert not marker_path.exists()


def test_eval_and_pickle_calls_match_allowlist():
    calls = set()
    for path in Path(nv.__file__).parent.rglob("*.py"):
        source = path.read_text()
        if any(keyword in source for keyword in ("eval", "exec(", "pickle", "marshal")):
            for node in ast.walk(ast.parse(source)):
                name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
                if name in ("eval", "exec") or name.startswith(("pickle.load", "marshal.load")):
                    calls.add((path.parent.name, path.stem, name))
                assert not (name and "allow_pickle=True" in ast.unparse(node))

    assert calls == {
        ("debug", "expressions", "eval"),
        ("support", "worker", "pickle.load"),
        ("support", "worker", "pickle.loads"),
    }


@pytest.mark.parametrize("build_model", [build_named_tflite, build_named_onnx])
def test_workers_do_not_unpickle_names(build_model, tmp_path):
    marker_path, model = tmp_path / "sprung", tmp_path / "model"
    model.write_bytes(build_model(pickle.dumps(PicklePayload(marker_path), protocol=0)))

    assert run_cli("export", model, "-o", tmp_path / "out.png").exit_code == 0
    assert run_cli("view", model).exit_code == 0
    assert not marker_path.exists()


@pytest.mark.parametrize("name_prefix", ["", "%0+", "if\t", "if ", "x`+"])
def test_completed_name_is_not_evaluated(name_prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = f"{name_prefix}np.save('sprung',1)#"
    session = nv.Session(nv.Debugger(nv.compile(load_bytes(build_named_tflite(name.encode())))))

    lines = [line for line_prefix in ("print ", "break ", "break if ") for line in complete_line(session, line_prefix)]
    for line in lines:
        for command in (line, "continue", "restart", "delete"):
            try:
                session.execute(command)
            except nv.NeurunError:
                continue

    assert lines and not list(tmp_path.iterdir())


def test_modules_in_model_directory_are_not_imported(tmp_path):
    for module in ("pickle", "marshal", "graphviz", "numpy", "sitecustomize"):
        (tmp_path / f"{module}.py").write_text("open('sprung', 'w')")
    (tmp_path / "model.onnx").write_bytes(build_named_onnx(b"name"))

    assert wait_for_result(start_cli("export", "model.onnx", "-o", "out.png", cwd=tmp_path)).exit_code == 0
    assert not (tmp_path / "sprung").exists()


def test_image_decoder_rejects_postscript(tmp_path):
    program = np.frombuffer(b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n%%EndComments\nshowpage\n", "u1")
    model = tmp_path / "model.onnx"
    model.write_bytes(make_single_node_model("ImageDecoder", [program], constant=[0])[0].SerializeToString())

    assert "not a readable image in BMP" in run_cli("run", model).get_error_line()


@pytest.mark.parametrize("location", ["../secret", "..\\secret", "{root}/secret", "link", "up/secret"])
def test_path_traversal_is_rejected(location, tmp_path):
    directory, location = tmp_path / "package", location.format(root=tmp_path)
    (directory / "metadata").mkdir(parents=True)
    (tmp_path / "secret").write_bytes(EXAMPLES["loop"].model.read_bytes())
    (directory / "link").symlink_to(tmp_path / "secret")
    (directory / "up").symlink_to(tmp_path)
    (directory / "metadata/MANIFEST").write_text(json.dumps({"models": [location]}))
    model = make_onnx_model([helper.make_node("Identity", ["w"], ["y"])], {}, ["y"])
    weights = model.graph.initializer.add(name="w", dims=[4], data_type=TensorProto.UINT8, data_location=1)
    weights.external_data.add(key="location", value=location)
    (directory / "model.onnx").write_bytes(model.SerializeToString())

    assert "outside the package" in run_cli("info", directory).get_error_line()
    assert "outside the model's directory" in run_cli("run", directory / "model.onnx").get_error_line()


def test_zipped_package_is_not_extracted_to_disk(tmp_path):
    stream, package = io.BytesIO(), tmp_path / "inner" / "package.zip"
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("metadata/MANIFEST", json.dumps({"models": ["m.tflite"]}))
        archive.writestr("m.tflite", EXAMPLES["loop"].model.read_bytes())
        archive.writestr("../escaped", "")
    package.parent.mkdir()
    package.write_bytes(stream.getvalue())

    assert run_cli("run", package).exit_code == 0
    assert sorted(tmp_path.rglob("*")) == [package.parent, package]
