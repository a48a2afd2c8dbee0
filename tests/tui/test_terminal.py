"""The installed program, in a real terminal."""

import shutil

import pytest

from tests.support.terminal import Terminal

pytestmark = pytest.mark.skipif(shutil.which("tmux") is None, reason="needs tmux")


def test_default_example_opens_steps_and_quits():
    with Terminal([]) as terminal:
        terminal.wait_for("acl_cl  step 0/16")
        terminal.wait_for("▼")
        terminal.press("n", "n")
        terminal.wait_for("ran #0 CONV_2D")
        terminal.press("c")
        terminal.wait_for("top three")
        terminal.press("q")
        assert "Operations" not in terminal.wait_for("EXIT 0")


def test_invalid_model_prints_error_and_exits_2(tmp_path):
    (tmp_path / "empty.tflite").touch()
    with Terminal([tmp_path / "empty.tflite"]) as terminal:
        assert terminal.wait_for("EXIT").split() == ["error:", "empty.tflite", "is", "empty", "EXIT", "2"]


def test_key_burst_keeps_order_through_console():
    with Terminal(["example:digits"]) as terminal:
        terminal.wait_for("step 0/13")
        terminal.press(":", "next 23", "BSpace", "Enter", "n", ":", "Up", "Enter", ":", "q", "Escape")
        terminal.wait_for("step 5/13")
