"""The installed program in a real terminal, through tmux."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAM = str(Path(sys.executable).with_name("neurun-viz"))


class Terminal:
    """After the program exits, the screen shows EXIT and its exit code."""

    def __init__(self, arguments, columns=80, rows=24):
        self.columns, self.rows = columns, rows
        self._directory = tempfile.TemporaryDirectory()
        # Importing readline exports the size of the terminal that the tests run in.
        program = f"COLUMNS= LINES= COLORTERM=truecolor {shlex.join([PROGRAM, *map(str, arguments)])}"
        command = f"{program}; echo EXIT $?; sleep 600"
        self.run_tmux("-f", os.devnull, "new-session", "-d", "-x", str(columns), "-y", str(rows), "sh", "-c", command)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.run_tmux("kill-server")
        self._directory.cleanup()

    def run_tmux(self, *arguments):
        command = ["tmux", "-u", "-S", f"{self._directory.name}/socket", *arguments]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout

    def press(self, *keys):
        """`keys` are tmux key names or literal text."""
        self.run_tmux("send-keys", "--", *keys)

    def get_screen_text(self, colors=False):
        return self.run_tmux("capture-pane", "-p", *(["-e", "-N"] if colors else []))

    def wait_for(self, text, timeout=60):
        deadline = time.monotonic() + timeout
        # Whitespace is normalized because long messages wrap.
        while " ".join(text.split()) not in " ".join((screen := self.get_screen_text()).split()):
            assert time.monotonic() < deadline, f"{text!r} never appeared on:\n{screen}"
            time.sleep(0.02)
        return screen

    def wait_until_idle(self):
        """Wait until the screen has stopped changing."""
        previous = None
        while previous != (previous := self.get_screen_text(colors=True)) or "laying out" in previous:
            time.sleep(0.35)
