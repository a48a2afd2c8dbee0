"""Results go to standard output; messages and progress go to standard error."""

import os
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from neurun_viz.core.support.errors import NeurunError, error_log
from neurun_viz.core.support.text import escape_unprintable

_PROGRESS_INTERVAL = 0.2


def print_result(lines: Iterable[str]) -> None:
    try:
        _write_stream(sys.stdout, "".join(f"{line}\n" for line in lines))
    except BrokenPipeError:
        pass  # A reader such as head may close the pipe early; the exit code is unaffected.
    except OSError as error:
        raise NeurunError(f"cannot write the result: {error.strerror}") from error


def print_message(*messages: str) -> None:
    _write_stderr("".join(f"{escape_unprintable(message)}\n" for message in messages))


@contextmanager
def print_tracebacks() -> Iterator[None]:
    """Print the traceback of each error that is logged or raised in the block, once the TUI has closed."""
    errors: list[Exception] = []
    try:
        with error_log.set(errors):
            yield
    except Exception as error:
        errors.append(error)
        raise
    finally:
        for text in dict.fromkeys("".join(traceback.format_exception(error)) for error in errors):
            print_message(*text.rstrip().split("\n"))


def _write_stderr(text: str) -> None:
    # A failure to write to stderr cannot be reported.
    with suppress(OSError):
        _write_stream(sys.stderr, text)


def _write_stream(stream: TextIO, text: str) -> None:
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        # Later writes, and the flush at exit, must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise


@contextmanager
def show_progress() -> Iterator[Callable[[Callable[[], str]], None]]:
    """Yield a callback that shows a progress text on the terminal's last line, rate-limited."""
    next_update_time, is_shown = time.monotonic() + 2 * _PROGRESS_INTERVAL, False

    def update(text: Callable[[], str]) -> None:
        nonlocal next_update_time, is_shown
        if time.monotonic() > next_update_time and sys.stderr.isatty():
            next_update_time, is_shown = time.monotonic() + _PROGRESS_INTERVAL, True
            _write_stderr(f"\r\x1b[K{escape_unprintable(text())[:78]}")

    try:
        yield update
    finally:
        if is_shown:
            _write_stderr("\r\x1b[K")
