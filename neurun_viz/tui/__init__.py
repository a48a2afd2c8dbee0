"""The Textual application, which displays what core computed, and its process setup."""

import sys
import traceback
from typing import TYPE_CHECKING

from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.gc_control import defer_gc
from neurun_viz.core.support.hangup import exit_on_hangup

if TYPE_CHECKING:
    from neurun_viz.tui.app import DebuggerApp


def has_terminal() -> bool:
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stdout))


def run_app(app: DebuggerApp) -> None:
    """Raise a NeurunError, after restoring the terminal, if the model did not open or the app crashed."""
    # The engine thread then delays a repaint by at most 1 ms.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(0.001)
    try:
        # Painting allocates many objects; at the default threshold, full collections would delay keys.
        with exit_on_hangup(1), defer_gc(10_000):
            error = app.run()
    finally:
        sys.setswitchinterval(interval)
    if isinstance(error, NeurunError):
        raise error
    # Textual has printed the traceback of an exception in its own thread, but not of one in the engine's.
    if error is not None:
        traceback.print_exception(error)
    if error is not None or app.return_code:
        raise NeurunError(
            "the TUI crashed because of a bug in neurun-viz", hint="Please report it with the traceback above."
        )
