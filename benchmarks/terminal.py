"""Runs and times the installed program, as a command or on a pseudo-terminal."""

import fcntl
import os
import re
import select
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path
from typing import Self

PROGRAM = Path(sys.executable).with_name("neurun-viz")

_COLUMNS, _ROWS = 160, 50
# If the terminal reports support for synchronized output (mode 2026), each frame ends with _FRAME_END.
_SYNC_QUERY, _SYNC_REPLY, _FRAME_END = b"\x1b[?2026$p", b"\x1b[?2026;2$y", b"\x1b[?2026l"
_ARROWHEAD = re.compile("▼|▾".encode())
_VERTICAL_LINE = "│".encode()
# The TUI repaints its progress four times a second while it is busy.
_IDLE_SECONDS = 0.7


def time_command(*arguments: object) -> float:
    """Return the seconds from the program's launch to its exit."""
    start_time = time.perf_counter()
    subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, check=True)
    return time.perf_counter() - start_time


class TimedTerminal:
    """Launches the TUI and waits for its graph: a vertical line and two arrowheads. Sets `launch_seconds`."""

    def __init__(self, *arguments: object, timeout: float = 30.0) -> None:
        self._timeout = timeout
        self._primary_fd, secondary_fd = os.openpty()
        fcntl.ioctl(secondary_fd, termios.TIOCSWINSZ, struct.pack("4H", _ROWS, _COLUMNS, 0, 0))
        start_time = time.perf_counter()
        self._process = subprocess.Popen(
            [PROGRAM, *map(str, arguments)],
            stdin=secondary_fd,
            stdout=secondary_fd,
            stderr=secondary_fd,
            env={**os.environ, "TERM": "xterm-256color", "COLORTERM": "truecolor"},
            start_new_session=True,
            # With a controlling terminal, the program gets SIGHUP if this process is killed.
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(secondary_fd)
        output = b""
        while _VERTICAL_LINE not in output or len(_ARROWHEAD.findall(output)) < 2:
            remaining_seconds = start_time + timeout - time.perf_counter()
            if remaining_seconds <= 0:
                self.close()
                raise TimeoutError(f"no graph was drawn within {timeout} s")
            output += self._read_output(remaining_seconds)
        self.launch_seconds = time.perf_counter() - start_time

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        os.close(self._primary_fd)

    def time_keys(self, keys: str, idle_seconds: float) -> list[float]:
        """Write `keys`, and return the seconds to the end of each frame until `idle_seconds` of no output."""
        start_time, frame_times, tail = time.perf_counter(), [], b""
        os.write(self._primary_fd, keys.encode())
        while chunk := self._read_output(self._timeout if keys and not frame_times else idle_seconds):
            frame_times += [time.perf_counter() - start_time] * (tail + chunk).count(_FRAME_END)
            tail = chunk[1 - len(_FRAME_END) :]
        if keys and not frame_times:
            raise TimeoutError(f"keys {keys!r} caused no repaint within {self._timeout} s")
        return frame_times

    def wait_until_idle(self) -> None:
        self.time_keys("", _IDLE_SECONDS)

    def time_console_command(self, line: str) -> float:
        """Type `line` into the console, and return the seconds from Enter to the last frame."""
        self.time_keys(":", 0.1)
        self.time_keys(line, 0.1)
        return self.time_keys("\r", _IDLE_SECONDS)[-1]

    def read_peak_memory(self) -> int:
        """Return the sum of the peak resident bytes of the program and of its workers."""
        tasks = Path(f"/proc/{self._process.pid}/task")
        workers = [pid for children in tasks.glob("*/children") for pid in children.read_text().split()]
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in (self._process.pid, *workers))
        return sum(1024 * int(peak) for status in statuses for peak in re.findall(r"VmHWM:\s*(\d+)", status))

    def _read_output(self, timeout: float) -> bytes:
        if not select.select([self._primary_fd], [], [], timeout)[0]:
            return b""
        chunk = os.read(self._primary_fd, 1 << 20)
        if _SYNC_QUERY in chunk:
            os.write(self._primary_fd, _SYNC_REPLY)
        return chunk
