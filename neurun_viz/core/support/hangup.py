"""Ends the process when its terminal is closed. Textual and libedit would both spin on it forever."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from neurun_viz.core.support.files import remove_temporary_files

_SIGHUP = 1


@contextmanager
def exit_on_hangup(descriptor: int) -> Iterator[None]:
    """Watch the terminal at this file descriptor while the block runs."""

    def handle_hangup(*_: object) -> None:
        if os.isatty(descriptor):
            sys.exit(128 + _SIGHUP)
        # Unwinding would block on a write to the closed terminal.
        remove_temporary_files()
        os._exit(128 + _SIGHUP)

    def poll_terminal() -> None:
        # A terminal that is not the controlling one closes without a signal.
        while not is_finished.wait(1):
            if not os.isatty(descriptor):
                handle_hangup()

    is_finished = threading.Event()
    handlers = {n: signal.signal(n, handle_hangup) for n in signal.Signals if n.name == "SIGHUP"}
    threading.Thread(target=poll_terminal, name="terminal watchdog", daemon=True).start()
    try:
        yield
    finally:
        is_finished.set()
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
