"""The command line's entry point, called in this process or started as a program."""

import io
import signal
import subprocess
import sys
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

from neurun_viz.cli import main
from tests.support.terminal import PROGRAM


class CliResult(NamedTuple):
    exit_code: int
    out: str
    err: str

    def get_error_line(self):
        """Assert exit code 2 and exactly one error line, and return that line."""
        errors = [line for line in self.err.splitlines() if line.startswith("error: ")]
        assert self.exit_code == 2 and len(errors) == 1 and "Traceback" not in self.err, self
        assert not errors[0].startswith("error: internal error"), self
        return errors[0]


def _raise_error(error):
    raise error


def run_cli(*arguments, raise_bugs=True):
    """With `raise_bugs`, an uncaught exception propagates, so that it cannot pass for a rejected input."""
    bug_handler = mock.patch("neurun_viz.cli._describe_bug", _raise_error) if raise_bugs else nullcontext()
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    handlers = {signal_number: signal.getsignal(signal_number) for signal_number in (signal.SIGTERM, signal.SIGHUP)}
    command = mock.patch.object(sys, "argv", ["neurun-viz", *map(str, arguments)])
    try:
        with command, bug_handler, redirect_stdout(out), redirect_stderr(err):
            main()
    except SystemExit as exit:
        return CliResult(exit.code or 0, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
    finally:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
    raise AssertionError("main returned without an exit code")


def start_cli(*arguments, **options):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([PROGRAM, *map(str, arguments)], encoding="utf-8", **streams | options)


def wait_for_result(process):
    try:
        out, err = process.communicate(timeout=120)
    finally:
        process.kill()
    return CliResult(process.returncode, out or "", err or "")
