"""Memory and CPU time limits that the operating system enforces, as a fallback for kernel checks."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from neurun_viz.core.support.errors import LimitError
from neurun_viz.core.support.limits import Limits


def limit_memory(limits: Limits) -> None:
    """Make an allocation over the limit raise MemoryError instead of invoking the OOM killer."""
    if sys.platform == "linux":
        import resource

        max_bytes = limits.memory or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (min(max_bytes, sys.maxsize if soft < 0 else soft), hard))


@contextmanager
def limit_cpu_time(limits: Limits) -> Iterator[Callable[[], object]]:
    """Raise LimitError in the block after `limits.seconds`. Yields a function that restarts the timer."""
    if sys.platform == "win32":
        yield lambda: None
        return

    def handle_timeout(*_: object) -> None:
        raise LimitError(
            f"the run exceeded the seconds limit of {limits.seconds:,}", hint="Raise it with --limit seconds=N."
        )

    def restart_timer() -> None:
        signal.setitimer(signal.ITIMER_PROF, min(limits.seconds, 10**8))

    previous = signal.signal(signal.SIGPROF, handle_timeout)
    restart_timer()
    try:
        yield restart_timer
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
