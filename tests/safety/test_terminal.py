"""The TUI in a real terminal, whose modes it must restore on every exit path."""

import os
import shutil
import signal
import termios

import pytest

from tests.support.malicious_models import (
    UNSAFE_NAMES,
    build_infinite_loop_onnx,
    build_large_tflite,
    build_named_onnx,
    build_named_tflite,
)
from tests.support.processes import get_child_processes, is_running, needs_proc, wait_until
from tests.support.terminal import Terminal

pytestmark = [needs_proc, pytest.mark.skipif(shutil.which("tmux") is None, reason="needs tmux")]


def query_tmux(terminal, variables):
    return terminal.run_tmux("display-message", "-p", variables).strip()


def get_program_pid(terminal):
    (pid,) = get_child_processes(int(query_tmux(terminal, "#{pane_pid}")))
    return pid


def assert_restored(terminal, exit_code):
    assert terminal.wait_for("EXIT").split() == ["EXIT", str(exit_code)]
    assert query_tmux(terminal, "#{alternate_on} #{cursor_flag} #{mouse_any_flag}") == "0 1 0"
    descriptor = os.open(query_tmux(terminal, "#{pane_tty}"), os.O_RDONLY | os.O_NOCTTY)
    modes = termios.tcgetattr(descriptor)[3]
    os.close(descriptor)
    assert modes & termios.ECHO and modes & termios.ICANON


def execute_command(terminal, line):
    terminal.press(":")
    terminal.wait_for("Tab completes")
    terminal.press(line, "Enter")
    wait_until(lambda: not any(row.strip().startswith(":") for row in terminal.get_screen_text().splitlines()))


@pytest.mark.parametrize(
    ("build_model", "names"),
    [
        (build_named_tflite, ("scripts", "invalid", "escapes", "markup")),
        (build_named_onnx, ("escapes", "markup", "huge", "scripts", "invalid")),
        (build_named_tflite, ()),
    ],
    ids=["tflite", "onnx", "empty"],
)
def test_tui_escapes_control_sequences_and_markup(build_model, names, tmp_path):
    text = b"".join(UNSAFE_NAMES[name] for name in names) + (b"[/][b]\x1b]2;taken\x07" if names else b"")
    model = tmp_path / "\x1b]2;taken\x07[b][x].model"
    model.write_bytes(build_model(text))
    with Terminal([model], 160, 50) as terminal:
        terminal.wait_for("▼")
        terminal.press("n")
        terminal.wait_for("ran #0")
        terminal.press("c")
        terminal.wait_for("cannot run")
        terminal.press("[", "[", "]", "]", "Down", "Down", "Down")
        execute_command(terminal, "watch %0")
        assert (r"[b]\x1b]2;taken" if names else "[b][x].model") in terminal.wait_for("watch 1")
        assert "taken" not in query_tmux(terminal, "#{pane_title}")
        assert query_tmux(terminal, "#{window_bell_flag}") == "0"
        terminal.press("q")
        assert_restored(terminal, 0)


@pytest.mark.parametrize("termination", ["C-c", "SIGINT", "SIGTERM", "SIGHUP", "closed"])
def test_tui_terminates_during_long_run(termination, tmp_path):
    (tmp_path / "model.onnx").write_bytes(build_infinite_loop_onnx())
    with Terminal([tmp_path / "model.onnx", "--limit", "iterations=1G"]) as terminal:
        terminal.wait_for("▼")
        terminal.wait_for("random")
        terminal.press("c")
        terminal.wait_for("Space pauses")
        program = get_program_pid(terminal)
        pids = [program, *get_child_processes(program)]

        if termination == "closed":
            terminal.run_tmux("respawn-pane", "-k", "sleep 600")
        elif termination == "C-c":
            terminal.press("C-c")
            wait_until(lambda: "Space pauses" not in terminal.get_screen_text())
            terminal.press("C-c")
            assert_restored(terminal, 0)
        else:
            os.kill(program, signal.Signals[termination])
            assert_restored(terminal, 0 if termination == "SIGINT" else 128 + signal.Signals[termination])

        assert len(pids) == 3
        wait_until(lambda: not any(map(is_running, pids)), 20)


def test_tui_survives_worker_model_and_export_failures(tmp_path):
    model = tmp_path / "model.tflite"
    model.write_bytes(build_large_tflite())
    with Terminal([model], 160, 50) as terminal:
        terminal.wait_for("▼")
        terminal.wait_for("random")
        (worker,) = get_child_processes(get_program_pid(terminal))
        os.kill(worker, signal.SIGKILL)
        model.write_bytes(b"")

        terminal.press("c")
        terminal.wait_for("has changed since it was opened")
        execute_command(terminal, "select %2")
        execute_command(terminal, f"export {tmp_path}/absent/out.svg")
        terminal.wait_for("cannot write")
        execute_command(terminal, f"export {tmp_path}/out.png")
        assert "▼" in terminal.wait_for("wrote")
        terminal.press("q")
        assert_restored(terminal, 0)
