"""`run` and `debug`: exit codes, JSON and dumps."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from neurun_viz.examples import EXAMPLES
from tests.support.command_line import run_cli, start_cli, wait_for_result
from tests.support.debugging import WIDE_SHAPE, add_operation, build_stream_model, generate_stream_frames
from tests.support.oracles import run_example_in_litert
from tests.support.public_data import require_public_file
from tests.support.tflite_writer import TfliteWriter


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def custom_model(tmp_path):
    np.save("doubled.npy", np.full(WIDE_SHAPE, 8, np.float32))
    return build_stream_model().save(tmp_path / "custom.tflite")


def run_json(*arguments, exit_code=0):
    result = run_cli("run", *arguments, "--json")
    assert result.exit_code == exit_code, result.err
    return json.loads(result.out)


@pytest.mark.parametrize("options", ["", "--target acl_cl", "--target npu --planner bump", "--no-compile"])
def test_dump_matches_litert_tensors(options):
    example = EXAMPLES["digits-int8"]
    runtime = run_example_in_litert(example)
    computed = {0, *(index for o in runtime._get_ops_details() for index in o["outputs"])}
    names = {d["name"]: d["index"] for d in runtime.get_tensor_details() if d["index"] in computed}

    report = run_json(example.model, "--input", example.input, "--dump", "d.npz", *options.split())
    with np.load("d.npz") as dump:
        assert set(dump) == set(names)
        for name, index in names.items():
            np.testing.assert_array_equal(dump[name], runtime.get_tensor(index), strict=True)
        assert report["stopped"] is None and report["outputs"]["scores"]["values"] == dump["scores"].tolist()
    assert run_json(example.model, "--input", "d.npz")["outputs"] == report["outputs"]


def test_dump_keys_empty_and_duplicate_names_by_index(tmp_path):
    writer = TfliteWriter()
    value = writer.add_input(WIDE_SHAPE, name="file")
    for name in ("duplicate", "duplicate", ""):
        value = add_operation(writer, "NEG", name, value)
    writer.graph.outputs = [value]
    result = run_cli("run", writer.save(tmp_path / "m.tflite"), "--dump", "d.npz")
    assert "no value provided, using random" in result.err
    with np.load("d.npz") as dump:
        assert list(dump) == ["file", "%1", "%2", "%3"]
        np.testing.assert_array_equal(dump["%3"], -dump["file"])


def test_stopped_run_exits_2_and_writes_dump(custom_model):
    report = run_json(custom_model, "--dump", "d.npz", exit_code=2)
    stopped = report["stopped"]
    assert (stopped["graph"], stopped["operation"], stopped["operand"]) == (0, 5, "doubled")
    with np.load("d.npz") as dump:
        assert list(dump) == ["x", "left", "right", "joined", "pooled"] and report["outputs"] == {}
    assert "--supply %6=FILE" in run_cli("run", custom_model).get_error_line()


def test_frames_and_variables_are_dumped_by_frame(custom_model):
    frames = np.stack([frame["x"] for frame in generate_stream_frames(3)])
    np.save("x.npy", frames)
    report = run_json(custom_model, "-i", "x.npy", "--supply", "doubled=doubled.npy", "--dump", "d.npz")
    assert report["frames"] == 3 and "doubled: supplied from doubled.npy" in report["notes"][-1]
    with np.load("d.npz") as dump:
        for frame, memory in enumerate([1, 9 / 8, 73 / 64]):
            np.testing.assert_array_equal(dump[f"frame{frame}/x"], frames[frame])
            assert (dump[f"frame{frame}/variables/memory"] == memory).all()
            assert report["outputs"]["y"]["by_frame"]["max"][frame] == dump[f"frame{frame}/y"].max()
    result = run_cli("run", custom_model, "-i", "x.npy", "--supply", "%6=doubled.npy", "--break", "if memory > 1.13")
    assert result.exit_code == 1 and result.out.startswith("frame 2: memory > 1.13 is true after")


def test_break_nan_exits_1():
    stopped = run_json("example:digits-nan", "--break", "nan", "--dump", "d.npz", exit_code=1)["stopped"]
    with np.load("d.npz") as dump:
        assert list(dump)[-1] == stopped["operand"] == "norm/divide"
        assert stopped["element"] == np.argwhere(np.isnan(dump["norm/divide"]))[0].tolist()
    assert run_json("example:digits", "--break", "nan")["stopped"] is None
    default_result = run_cli("run", "example:digits-nan")
    assert default_result.exit_code == 0 and "--break nan finds" in default_result.err


@pytest.mark.parametrize(
    ("commands", "exit_code", "last_line"),
    [
        (["next", "quit", "nonsense"], 0, "next #1"),
        (["break #2", "continue", "next"], 1, "next #3"),
        (["next", "nonsense", "next"], 2, "next #1"),
        (["continue"], 2, "supply %6 = FILE"),
        (["continue", "supply = doubled.npy", "continue"], 0, "finished"),
    ],
)
def test_script_sets_exit_code(custom_model, commands, exit_code, last_line):
    result = run_cli("debug", custom_model, *(part for line in commands for part in ("-c", line)))
    assert result.exit_code == exit_code and last_line in result.out.splitlines()[-1]


def test_debug_reads_commands_from_pipe():
    process = start_cli("debug", "example:loop", stdin=subprocess.PIPE)
    process.stdin.write("continue\r\n\nprint steps + 1\n")
    result = wait_for_result(process)
    assert (result.exit_code, result.out.splitlines()[-1]) == (0, "8")


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--break nna", "Did you mean 'nan'"),
        ("--feedback root=steps", "expected an output and an input"),
        ("--feedback steps=number", "dtype and quantization must match"),
        ("--supply number=doubled.npy", "doubled.npy"),
        ("--input doubled.npy", "1×4"),
    ],
)
def test_invalid_option_is_rejected_before_writing(custom_model, options, expected_message, tmp_path):
    assert expected_message in run_cli("run", "example:loop", "--dump", "d.npz", *options.split()).get_error_line()
    assert not (tmp_path / "d.npz").exists()


def test_help_avoids_slow_imports():
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import neurun_viz.__main__"
    out = subprocess.run([sys.executable, "-c", script, "run", "--help"], capture_output=True, text=True).stdout
    assert "--dump" in out and "click" in out.split()
    assert {"numpy", "textual", "rich", "onnx", "PIL", "pygraphviz", "networkx"}.isdisjoint(out.split())


def test_mobilenet_classifies_sample_image():
    model = require_public_file("models/coral__tf2_mobilenet_v2_1.0_224_ptq.tflite")
    image, labels = (require_public_file(f"samples/coral__{n}") for n in ("grace_hopper.bmp", "imagenet_labels.txt"))
    (output,) = run_json(model, "--input", image, "--labels", labels)["outputs"].values()
    assert (output["top"][0]["index"], output["top"][0]["label"]) == (653, "military uniform")


@pytest.mark.parametrize(("name", "scores"), [("person", [-113, 113]), ("no_person", [57, -57])])
def test_person_detect_matches_expected_scores(name, scores):
    with Image.open(require_public_file(f"samples/tflm__{name}.bmp")) as image:
        np.save("x.npy", np.asarray(image).view(np.int8).reshape(1, 96, 96, 1))
    (output,) = run_json(require_public_file("models/tflm__person_detect.tflite"), "-i", "x.npy")["outputs"].values()
    assert output["values"] == [scores]
