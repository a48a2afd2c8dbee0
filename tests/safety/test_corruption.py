"""A corrupt file gives one error line and exit code 2, or a diagram with its fault marked."""

import json
import os
import struct

import numpy as np
import pytest
from onnx import TensorProto, helper

from neurun_viz.examples import EXAMPLES
from tests.safety import campaign
from tests.support.command_line import run_cli, start_cli, wait_for_result
from tests.support.malicious_models import build_named_onnx
from tests.support.onnx_writer import make_onnx_model, make_single_node_model
from tests.support.tflite_writer import TfliteWriter

TFLITE, ONNX = EXAMPLES["digits"].model.read_bytes(), build_named_onnx(b"name")
UNREADABLE = {
    "empty": (b"", "is empty"),
    "foreign": (b"import torch\n" * 9, "not a TFLite, Circle or ONNX model"),
    "image": (b"\x89PNG\r\n\x1a\n" + bytes(64), "a PNG image"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
    "cut tflite": (TFLITE[:200], "truncated"),
    "cut onnx": (ONNX[:-150], "truncated"),
    "cut zip": (b"PK\x03\x04" + bytes(64), "truncated"),
    "bad offset": (struct.pack("<I", 1 << 30) + TFLITE[4:], "corrupt"),
}


def list_commands(model, directory):
    return [[command, model] for command in ("view", "info", "plan", "run", "debug")] + [
        ["export", model, "-o", directory / "out.svg"],
        ["compare", model, "example:digits"],
    ]


@pytest.mark.parametrize("case", UNREADABLE)
def test_unreadable_file_prints_one_error_line(case, tmp_path):
    content, expected_message = UNREADABLE[case]
    (tmp_path / "model").write_bytes(content)

    for arguments in list_commands(tmp_path / "model", tmp_path):
        result = run_cli(*arguments)
        assert expected_message in result.get_error_line() and result.err.count("\n") == 1 and not result.out
    assert not (tmp_path / "out.svg").exists()


def test_non_regular_file_prints_one_error_line(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    expected_messages = {"absent": "No such file", "pipe": "not a regular", "loop": "links", "": "not an nnpackage"}

    for name, expected_message in (expected_messages | {"long" * 100: "too long"}).items():
        assert expected_message in run_cli("info", tmp_path / name).get_error_line()
        for option in ("--input", "--labels", "--target")[: 2 if name == "pipe" else 3]:
            assert run_cli("run", "example:digits", option, tmp_path / name).get_error_line()


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [(np.zeros((1, 7, 8, 1), "f4"), "1×7×8×1"), (np.full((1, 8, 8, 1), "a"), "float32")],
    ids=["shape", "type"],
)
def test_mismatched_input_prints_one_error_line(value, expected_message, tmp_path):
    np.save(tmp_path / "x.npy", value)

    result = run_cli("run", "example:digits", "--input", tmp_path / "x.npy")

    assert expected_message in result.get_error_line() and result.err.count("\n") == 1


def build_invalid_tflite(fault):
    writer = TfliteWriter()
    x, y = writer.add_input([4]), writer.add_output([4])
    intermediate = writer.add_tensor([-7, 1 << 30] if fault == "shape" else [4])
    weights = writer.add_constant(np.ones(3 if fault == "buffer" else 4, "f4"), shape=[4])
    writer.add_operator("ADD", [{"index": 99, "cycle": y}.get(fault, x), weights], [intermediate], "AddOptions")
    writer.add_operator("NEG", [intermediate], [y])
    if fault == "two defs":
        writer.add_operator("ABS", [x], [intermediate])
    return writer.to_bytes()


def build_invalid_onnx(fault):
    nodes = [
        helper.make_node("Add", [{"index": "nowhere", "cycle": "y"}.get(fault, "x"), "w"], ["middle"]),
        helper.make_node("Neg", ["middle"], ["y"]),
        *([helper.make_node("Abs", ["x"], ["middle"])] if fault == "two defs" else []),
    ]
    model = make_onnx_model(nodes, {"x": np.ones(4, "f4")}, ["y"], {"w": np.ones(4, "f4")})
    weights = model.graph.initializer[0]
    if fault == "buffer":
        weights.raw_data = bytes(12)
    elif fault == "shape":
        weights.dims[:] = [-7, 1 << 62]
    elif fault == "external":
        weights.ClearField("raw_data")
        weights.data_location = TensorProto.EXTERNAL
        weights.external_data.add(key="location", value="weights.bin")
    return model.SerializeToString()


FAULTS = ("index", "cycle", "two defs", "buffer", "shape")


@pytest.mark.parametrize(
    ("build_model", "fault"),
    [
        *((build_model, fault) for build_model in (build_invalid_tflite, build_invalid_onnx) for fault in FAULTS),
        (build_invalid_onnx, "external"),
    ],
)
def test_invalid_model_renders_with_fault_marked(build_model, fault, tmp_path):
    model = tmp_path / "model"
    model.write_bytes(build_model(fault))

    faults = json.loads(run_cli("info", model, "--json").out)["faults"]
    assert faults and all("#" in entry["message"] or "%" in entry["message"] for entry in faults)
    assert "neg" in run_cli("view", model).out.lower()
    assert run_cli("export", model, "-o", tmp_path / "out.svg").exit_code == 0
    assert "fault" in (tmp_path / "out.svg").read_text().lower()
    assert any(entry["message"].rstrip(".") in run_cli("run", model).get_error_line() for entry in faults)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("scale", "zero_point"), [(3e38, 0), (1.0, 1 << 32)])
def test_corrupt_quantization_can_be_inspected(scale, zero_point, tmp_path):
    writer = TfliteWriter()
    state = writer.add_tensor([4], "int8", scale=scale, zero_point=zero_point, variable=True)
    weights = writer.add_constant(np.int8([100] * 4), scale=scale)
    writer.add_operator("ADD", [state, weights], [writer.add_output([4], "int8", scale=1.0)], "AddOptions")

    result = run_cli("debug", writer.save(tmp_path / "model"), "-c", "values %1", "-c", "values %0")

    assert "100" in result.out
    assert "zero point" in result.get_error_line() if zero_point else "inf" in result.out


def test_complex_values_are_not_truncated_to_real(tmp_path):
    model, _ = make_single_node_model(
        "OneHot", [np.int64([0]), np.complex64(2 + 1j), np.float32([0, 1])], constant=[0, 1, 2]
    )
    (tmp_path / "model").write_bytes(model.SerializeToString())

    assert "OneHot cannot run" in wait_for_result(start_cli("run", tmp_path / "model")).get_error_line()


def test_mutants_succeed_or_report_error(tmp_path):
    (tmp_path / "a.onnx").write_bytes(build_invalid_onnx(None))
    (tmp_path / "b.circle").write_bytes(build_invalid_tflite(None).replace(b"TFL3", b"CIR0"))
    models = [*tmp_path.iterdir(), EXAMPLES["loop"].model, EXAMPLES["digits-int8"].model]

    entries = list(campaign.iter_results(0, 200, sorted(models)))

    assert [entry for entry in entries if entry["outcome"] not in ("done", "refused")] == []
    assert len(entries) == 600
    assert {(entry["kind"], entry["outcome"]) for entry in entries} == {
        (kind, outcome) for kind in campaign.KINDS for outcome in ("done", "refused")
    }
