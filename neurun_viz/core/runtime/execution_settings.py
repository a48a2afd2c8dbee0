"""The execution settings that make each step bit-reproducible."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np

from neurun_viz.core.support.gc_control import defer_gc
from neurun_viz.core.support.limits import Limits, active_limits

_GC_THRESHOLD = 100_000


@cache
def _get_blas_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _ProcessSettings:
    """One BLAS thread, for a fixed order of float sums, and a warnings filter. The last user restores both."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._user_count = 0
        self._cleanup = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._cleanup.enter_context(_get_blas_controller().limit(limits=1))
                self._cleanup.enter_context(warnings.catch_warnings())
                # A kernel that expects real values must not discard imaginary parts.
                warnings.filterwarnings(
                    "error", category=np.exceptions.ComplexWarning, module=r"neurun_viz\.core\.(ops|kernels)"
                )
            self._user_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._cleanup.close()


_process_settings = _ProcessSettings()


@contextmanager
def configure_execution(limits: Limits) -> Iterator[None]:
    """Wrap a loop of steps in this. It applies `limits` and silences numpy's NaN and overflow warnings."""
    with active_limits.set(limits), _process_settings, defer_gc(_GC_THRESHOLD), np.errstate(all="ignore"):
        yield
