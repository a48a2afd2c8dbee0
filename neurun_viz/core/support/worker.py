"""Calls functions in a subprocess, where a native library can crash, hang or print without affecting us.

multiprocessing is not used because it imports the user's `__main__` again.
"""

import faulthandler
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from neurun_viz.core.support.errors import InternalError, NeurunError


class WorkerDiedError(NeurunError):
    """The worker crashed or timed out. The next call starts a new one."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"the {name} worker died ({reason})")
        self.reason = reason


class LibraryError(NeurunError):
    """A third-party library in the worker rejected the request."""


class WorkerTracebackError(Exception):
    """The `__cause__` of an error from a worker: its formatted traceback."""


@contextmanager
def convert_library_errors() -> Iterator[None]:
    """Wrap a call to a third-party library. Any other exception in a worker becomes an InternalError."""
    try:
        yield
    except Exception as error:
        raise LibraryError(str(error).strip() or type(error).__name__) from error


class WorkerProcess:
    """Starts on first use, and exits when this object is collected or this process exits."""

    def __init__(self, name: str, *, preload: Sequence[Callable[[], object]] = (), is_stateful: bool = False) -> None:
        """A new worker runs `preload` first. One that exits while idle is replaced unless `is_stateful`."""
        self._name, self._preload, self._is_stateful = name, preload, is_stateful
        self._finalizer: weakref.finalize[Any, WorkerProcess]
        self._reset()
        _workers.add(self)

    def _reset(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._call_lock, self._start_lock = threading.Lock(), threading.RLock()

    @property
    def is_started(self) -> bool:
        return self._process is not None

    def start(self) -> int:
        """Start the worker without waiting for its imports, and return its process ID."""
        return self._ensure_process().pid

    def stop(self) -> None:
        with self._start_lock:
            if self._process is not None:
                self._process = None
                self._finalizer()

    def call[R](self, function: Callable[[], R], *, timeout: float | None = None, max_bytes: int | None = None) -> R:
        """Call a picklable function in the worker, limited to `timeout` seconds and `max_bytes` of memory."""
        request = pickle.dumps((function, timeout, max_bytes))
        with self._call_lock:
            process, start_time = self._ensure_process(), time.monotonic()
            assert process.stdout
            try:
                _send_request(process, request)
                result, error, traceback = pickle.load(process.stdout)
            except (OSError, EOFError, ValueError, pickle.UnpicklingError) as cause:
                self.stop()
                code = process.returncode
                reason = f"signal {-code}" if code < 0 else f"exit code {code}"
                if timeout is not None and time.monotonic() - start_time >= timeout:
                    reason = f"timeout after {timeout:.3g} s"
                raise WorkerDiedError(self._name, reason) from cause
            except BaseException:
                # After an interrupt, the pending response would be read by the next call.
                self.stop()
                raise
        if error is not None:
            raise error from WorkerTracebackError(f"in the {self._name} worker\n{traceback}")
        return result

    def _ensure_process(self) -> subprocess.Popen[bytes]:
        with self._start_lock:
            if self._process is not None and not self._is_stateful and self._process.poll() is not None:
                self.stop()
            if self._process is None:
                # -P keeps the working directory off sys.path. A new session does not receive Ctrl-C.
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", f"import {__name__} as w; w.serve_requests()", self._name],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
                self._finalizer = weakref.finalize(self, _kill_process, self._process)
                with suppress(OSError):
                    _send_request(self._process, [pickle.dumps(function) for function in self._preload])
            return self._process


def _send_request(process: subprocess.Popen[bytes], request: object) -> None:
    assert process.stdin
    pickle.dump(request, process.stdin)
    process.stdin.flush()


def _kill_process(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with suppress(OSError), process:
        process.wait()


def _reset_after_fork() -> None:
    """A forked child must not share its parent's pipes or locks."""
    for worker in _workers:
        if worker.is_started:
            worker._finalizer.detach()
        worker._reset()


_workers: weakref.WeakSet[WorkerProcess] = weakref.WeakSet()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_after_fork)


def serve_requests() -> None:
    """The worker's entry point."""
    # Output of native libraries must not mix with the responses.
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    # The call that needs a failed import repeats it, and reports the error.
    with suppress(Exception):
        for request in requests.get():
            function = pickle.loads(request)
            function()
    while True:
        responses.write(_handle_request(requests.get()))
        responses.flush()


def _read_requests(requests: queue.SimpleQueue[Any]) -> None:
    """Runs in a thread, so that the worker exits with its parent even during a call."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _handle_request(request: bytes) -> bytes:
    try:
        function, timeout, max_bytes = pickle.loads(request)
        with _apply_limits(timeout, max_bytes):
            result = function()
        return pickle.dumps((result, None, None))
    except Exception as error:
        import traceback

        reported = error
        if not isinstance(error, NeurunError | MemoryError):
            reported = InternalError(f"internal error in the {sys.argv[1]} worker ({type(error).__name__}: {error})")
        return pickle.dumps((None, reported, traceback.format_exc()))


def _apply_limits(timeout: float | None, max_bytes: int | None) -> ExitStack:
    """Return a context manager that removes the limits on exit."""
    cleanup = ExitStack()
    if timeout is not None:
        # faulthandler's watchdog thread does not need the GIL.
        faulthandler.dump_traceback_later(timeout, exit=True)
        cleanup.callback(faulthandler.cancel_dump_traceback_later)
    if max_bytes is not None and sys.platform == "linux":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (max_bytes if hard < 0 else min(max_bytes, hard), hard))
        cleanup.callback(resource.setrlimit, resource.RLIMIT_AS, (soft, hard))
    return cleanup
