"""Comments in command scripts, and completion at the prompt."""

import io
import sys

from tests.support.command_line import run_cli
from tests.support.terminal import Terminal


def test_script_skips_comment_lines(monkeypatch):
    expected = run_cli("debug", "example:digits", "-c", "select #2")
    lines = ["\ufeff# first", "#!/usr/bin/env neurun-viz", "  #no space", "#", "# 12 steps", "select #2"]
    assert expected.exit_code == 0 and "#2" in expected.out

    assert run_cli("debug", "example:digits", *(f"--command={line}" for line in lines)) == expected
    for line_end in ("\n", "\r\n", "\r"):
        monkeypatch.setattr(sys, "stdin", io.StringIO(line_end.join(lines)))
        assert run_cli("debug", "example:digits") == expected


def test_operation_label_is_not_comment():
    assert "'#12'" in run_cli("debug", "example:digits", "-c", "#12").get_error_line()


def test_tab_completes_with_installed_readline():
    with Terminal(["debug", "example:digits"]) as terminal:
        terminal.wait_for("(nv)")
        terminal.press("breakp", "Tab")
        terminal.wait_for("(nv) breakpoints")
        terminal.press("C-u", "overlay sat", "Tab")
        terminal.wait_for("(nv) overlay saturation")
