"""Defers garbage collection during work that allocates many objects and creates few cycles."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_MAX_THRESHOLD = 2**31 - 1
_lock = threading.Lock()
# The process's own thresholds, then those of each active block. Blocks overlap across threads.
_thresholds: list[tuple[int, ...]] = []


@contextmanager
def defer_gc(threshold: int = _MAX_THRESHOLD, *, freeze: bool = False) -> Iterator[None]:
    """Collect only every `threshold` allocations. `freeze` exempts the survivors from later collections."""
    requested = (threshold, 2, 100)
    with _lock:
        if not _thresholds:
            _thresholds.append(gc.get_threshold())
        _thresholds.append(requested)
        gc.set_threshold(*max(_thresholds))
    try:
        yield
    finally:
        if freeze:
            gc.freeze()
        with _lock:
            _thresholds.remove(requested)
            gc.set_threshold(*max(_thresholds))
            if len(_thresholds) == 1:
                _thresholds.clear()
