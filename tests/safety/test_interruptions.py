"""Signals, closed pipes, dead workers and changing files leave no partial file, orphan process or crash."""

import os
import signal
import subprocess
import zipfile
from pathlib import Path

import pytest

import neurun_viz as nv
from neurun_viz.core.render import start_layout_worker
from tests.support.command_line import run_cli, start_cli, wait_for_result
from tests.support.malicious_models import build_infinite_loop_onnx, build_large_tflite, build_named_onnx
from tests.support.processes import get_child_processes, is_running, needs_proc, wait_until

pytestmark = needs_proc


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda n: n.name)
def test_signal_removes_temporary_files_and_workers(signal_number, tmp_path):
    model, dump = tmp_path / "model.onnx", tmp_path / "out.npz"
    model.write_bytes(build_infinite_loop_onnx())
    zipfile.ZipFile(dump, "w").close()
    original_content = dump.read_bytes()
    process = start_cli(
        *("run", model, "--dump", dump, "--limit", "iterations=1G"),
        preexec_fn=lambda: signal.signal(signal_number, signal.SIG_DFL),
    )
    assert "random" in process.stderr.readline()
    wait_until(lambda: list(tmp_path.glob(".*.partial")))
    workers = get_child_processes(process.pid)

    process.send_signal(signal_number)

    result = wait_for_result(process)
    assert (result.exit_code, result.err.strip()) == (128 + signal_number, "")
    assert workers and not any(map(is_running, workers))
    assert sorted(tmp_path.iterdir()) == [model, dump] and dump.read_bytes() == original_content


def test_workers_exit_when_parent_is_killed(tmp_path):
    (tmp_path / "model.onnx").write_bytes(build_named_onnx(b"name"))
    process = start_cli("debug", tmp_path / "model.onnx", stdin=subprocess.PIPE)
    print("graph", file=process.stdin, flush=True)
    process.stdout.readline()
    workers = get_child_processes(process.pid)

    process.kill()

    wait_for_result(process)
    assert len(workers) == 2
    wait_until(lambda: not any(map(is_running, workers)))


@pytest.mark.parametrize(
    ("arguments", "exit_code"),
    [
        (["--help"], 0),
        (["run", "--help"], 0),
        (["run", "example:loop"], 0),
        (["run", "example:digits-nan", "--break", "nan"], 1),
        (["info", "absent.tflite"], 2),
    ],
)
def test_exit_code_unchanged_on_broken_pipe(arguments, exit_code):
    reader, writer = os.pipe()
    os.close(reader)

    with open(writer, "wb") as pipe:  # noqa: PTH123
        assert wait_for_result(start_cli(*arguments, stdout=pipe, stderr=pipe)).exit_code == exit_code


def test_export_succeeds_with_closed_standard_streams(tmp_path):
    process = start_cli("export", "example:loop", "-o", tmp_path / "out.svg", preexec_fn=lambda: os.closerange(0, 3))

    assert wait_for_result(process).exit_code == 0
    assert (tmp_path / "out.svg").read_text().rstrip().endswith("</svg>")


@pytest.mark.parametrize("arguments", [["--version"], ["info", "example:loop"]])
def test_stdout_write_failure_is_reported(arguments):
    with Path("/dev/full").open("w") as full:
        assert "No space left" in wait_for_result(start_cli(*arguments, stdout=full)).get_error_line()


def test_layout_worker_restarts_after_kill(tmp_path):
    worker = start_layout_worker()
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: not is_running(worker))

    assert run_cli("export", "example:loop", "-o", tmp_path / "out.png").exit_code == 0


def test_inference_worker_restarts_after_kill(tmp_path):
    (tmp_path / "model.onnx").write_bytes(build_named_onnx(b"name"))
    expected = run_cli("info", tmp_path / "model.onnx")
    (worker,) = (pid for pid, command in get_child_processes(os.getpid()).items() if "onnx inference" in command)
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: not is_running(worker))

    assert run_cli("info", tmp_path / "model.onnx") == expected


@pytest.mark.parametrize("size", [0, None], ids=["truncated", "rewritten"])
def test_modified_model_file_stops_run(size, tmp_path):
    model, content = tmp_path / "model.tflite", build_large_tflite()
    model.write_bytes(content)
    process = start_cli("debug", model, stdin=subprocess.PIPE)
    process.stderr.readline()

    model.write_bytes(bytes(len(content))[:size])
    print("continue", "graph", "info", "plan", sep="\n", file=process.stdin)

    result = wait_for_result(process)
    assert result.exit_code == 2 and not result.err
    assert "has changed since it was opened" in result.out and "FULLY_CONNECTED" in result.out


def test_replaced_model_file_keeps_loaded_values(tmp_path):
    model = tmp_path / "model.tflite"
    model.write_bytes(build_large_tflite())
    debugger = nv.Debugger(nv.compile(nv.load(model)))

    model.unlink()
    model.write_text("another")

    assert debugger.run() is None
    assert debugger.value("%3")[0, 0] == pytest.approx(debugger.value("%1").sum(), rel=1e-4)
