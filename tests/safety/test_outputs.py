"""Outputs are written atomically and never overwrite an input file."""

import json
import os
import resource
import shutil
import stat
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper

from neurun_viz.core.runtime import Executor
from neurun_viz.examples import EXAMPLES
from tests.support.command_line import run_cli, start_cli, wait_for_result
from tests.support.onnx_writer import make_onnx_model

WRITERS = {
    "dump.npz": lambda path: ["run", "--dump", path],
    "picture.svg": lambda path: ["export", "-o", path],
    "table.csv": lambda path: ["compare", "--csv", path],
    "errors.svg": lambda path: ["compare", "--svg", path],
    "saved.npy": lambda path: ["debug", "-c", f'save "{path}" w'],
    "step.svg": lambda path: ["debug", "-c", f"export {path}"],
}
INPUT_FILES = ("model.onnx", "weights.bin", "x.npy", "target.toml")


def read_directory(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def build_command(tmp_path, monkeypatch):
    """A function that appends one input file of each supported kind to a command line."""
    monkeypatch.chdir(tmp_path)
    x = np.ones(400, "f4")
    model = make_onnx_model([helper.make_node("Add", ["x", "w"], ["y"])], {"x": x}, ["y"], {"w": x})
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights.bin")
    np.save("x.npy", x)
    np.save("y.npy", x)
    (tmp_path / "reference").mkdir()
    np.save("reference/y.npy", 2 * x)
    (tmp_path / "labels.txt").write_text("one\ntwo\n")
    (tmp_path / "target.toml").write_text('[[backends]]\nname = "cpu"\n')

    def add_input_options(arguments):
        run_options = ["--labels", "labels.txt", "--supply", "y=y.npy"]
        run_options = {"export": [], "compare": ["reference"]}.get(arguments[0], run_options)
        return [*arguments, "model.onnx", "--input", "x.npy", "--target", "target.toml", *run_options]

    return add_input_options


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("output", WRITERS)
def test_input_files_are_not_overwritten(output, link, build_command, tmp_path):
    extra_inputs = {"export": (), "compare": ("reference/y.npy",)}
    for source in (*INPUT_FILES, *extra_inputs.get(WRITERS[output](output)[0], ("labels.txt", "y.npy"))):
        link(source, output)
        before = read_directory(tmp_path)

        assert "will not overwrite" in run_cli(*build_command(WRITERS[output](output))).get_error_line()

        assert read_directory(tmp_path) == before
        (tmp_path / output).unlink()


@pytest.mark.parametrize("output", WRITERS)
def test_existing_file_of_other_format_is_rejected_before_run(output, build_command, tmp_path, monkeypatch):
    monkeypatch.setattr(Executor, "step", lambda _: pytest.fail("the run began"))
    with zipfile.ZipFile("package.zip", "w") as package:
        package.writestr("metadata/MANIFEST", "{}")
        package.writestr("sample.npy", (tmp_path / "x.npy").read_bytes())
    (tmp_path / "data.csv").write_text("operation,cost\n1,2\n")

    for source in ("model.onnx", "labels.txt", "target.toml", "package.zip", "data.csv"):
        shutil.copy(source, output)
        before = read_directory(tmp_path)
        assert f"{output}: it exists and is not" in run_cli(*build_command(WRITERS[output](output))).get_error_line()
        assert read_directory(tmp_path) == before


def test_export_all_checks_every_file_before_run(build_command, tmp_path, monkeypatch):
    monkeypatch.setattr(Executor, "step", lambda _: pytest.fail("the run began"))
    shutil.copy("model.onnx", "lowered.svg")
    before = read_directory(tmp_path)

    result = run_cli(*build_command(["export", "-o", ".", "--state", "all", "--overlay", "time"]))

    assert "lowered.svg: it exists and is not an SVG" in result.get_error_line()
    assert read_directory(tmp_path) == before


@pytest.mark.parametrize("name", ["out.png", "out.pdf", "out.dot"])
def test_export_replaces_empty_file_and_previous_output(name, tmp_path):
    (tmp_path / name).touch()
    assert [run_cli("export", "example:loop", "-o", tmp_path / name).exit_code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("output", "name"), [("dump.npz", "new.ONNX"), ("dump.npz", "new.npy"), ("table.csv", "new.svg")]
)
def test_output_suffix_of_other_format_is_rejected(output, name, build_command, tmp_path):
    assert "names another format" in run_cli(*build_command(WRITERS[output](name))).get_error_line()
    assert not (tmp_path / name).exists()
    assert run_cli(*build_command(WRITERS[output]("new.v2"))).exit_code == 0


def test_redirected_standard_output_is_appended_to(build_command, tmp_path):
    log = tmp_path / "log.txt"
    log.write_text("earlier\n")

    with log.open("a") as stream:
        assert (
            wait_for_result(start_cli(*build_command(["compare", "--csv", "/dev/stdout"]), stdout=stream)).exit_code
            == 0
        )

    assert log.read_text().startswith("earlier\n") and "\noperation,type," in log.read_text()


def test_path_aliases_are_protected(build_command, tmp_path):
    (tmp_path / "alias").symlink_to(tmp_path)
    (tmp_path / "inner").mkdir()

    for path in ("./x.npy", tmp_path / "x.npy", "alias/x.npy", "inner/../x.npy", "absent/../x.npy", "x.npy/"):
        before = read_directory(tmp_path)
        assert run_cli(*build_command(["run", "--dump", path])).get_error_line()
        assert read_directory(tmp_path) == before


def test_export_all_is_atomic(build_command, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/none.svg").write_text("<svg/>")
    (tmp_path / "out/transitions.svg").symlink_to(tmp_path / "model.onnx")
    before = read_directory(tmp_path)

    assert "will not overwrite" in run_cli(*build_command(["export", "-o", "out", "--state", "all"])).get_error_line()
    assert read_directory(tmp_path) == before


def test_package_files_are_not_overwritten(tmp_path):
    (tmp_path / "metadata").mkdir()
    shutil.copy(EXAMPLES["loop"].model, tmp_path / "m.tflite")
    (tmp_path / "metadata/m.cfg").write_text("BACKENDS=cpu")
    (tmp_path / "metadata/MANIFEST").write_text(json.dumps({"models": ["m.tflite"], "configs": ["m.cfg"]}))

    for path in read_directory(tmp_path):
        assert "will not overwrite" in run_cli("run", tmp_path, "--dump", path).get_error_line()


@pytest.mark.parametrize("output", WRITERS)
def test_overwrite_preserves_permissions_and_symlink(output, build_command, tmp_path):
    link_target = tmp_path / "real"
    assert run_cli(*build_command(WRITERS[output](output))).exit_code == 0
    (tmp_path / output).rename(link_target)
    original_inode = link_target.stat().st_ino
    link_target.chmod(0o640)
    (tmp_path / output).symlink_to(link_target)

    assert run_cli(*build_command(WRITERS[output](output))).exit_code == 0

    assert (tmp_path / output).is_symlink() and link_target.stat().st_ino != original_inode
    assert stat.S_IMODE(link_target.stat().st_mode) == 0o640


@pytest.mark.parametrize("output_path", ["absent/out", "x.npy/out", "folder", "loop", "long" * 100])
def test_invalid_output_path_is_rejected_before_run(output_path, build_command, tmp_path, monkeypatch):
    monkeypatch.setattr(Executor, "step", lambda _: pytest.fail("the run began"))
    (tmp_path / "folder.svg").mkdir()
    (tmp_path / "loop.svg").symlink_to("loop.svg")
    overlay_arguments = ["export", "--overlay", "time", "-o"]

    assert "cannot write" in run_cli(*build_command(["run", "--dump", f"{output_path}.svg"])).get_error_line()
    assert "cannot write" in run_cli(*build_command([*overlay_arguments, f"{output_path}.svg"])).get_error_line()
    assert (
        "cannot write" in run_cli(*build_command([*overlay_arguments, "x.npy/all", "--state", "all"])).get_error_line()
    )
    assert "cannot write" in run_cli(*build_command(["compare", "--csv", f"{output_path}.svg"])).get_error_line()
    assert ".svg, .png" in run_cli(*build_command([*overlay_arguments, "out.gif"])).get_error_line()


@pytest.mark.parametrize("output", WRITERS)
def test_write_failure_preserves_existing_file(output, build_command, tmp_path):
    assert run_cli(*build_command(WRITERS[output](output))).exit_code == 0
    before = read_directory(tmp_path)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    result = wait_for_result(
        start_cli(*build_command(WRITERS[output](output)), preexec_fn=limit_file_size, env=environment)
    )

    assert f"cannot write {output}" in result.get_error_line()
    assert read_directory(tmp_path) == before
