"""Inspects a test's child processes through Linux's /proc."""

import time
from contextlib import suppress
from pathlib import Path

import pytest

needs_proc = pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs Linux's /proc")


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timeout: the condition was still false after {timeout} s"
        time.sleep(0.01)
    return result


def get_child_processes(pid):
    """Return the command line of each child of `pid`, by process ID."""
    command_lines = {}
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(status.read_text().rpartition(")")[2].split()[1]) == pid:
                command_lines[int(status.parent.name)] = status.with_name("cmdline").read_text()
    return command_lines


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
