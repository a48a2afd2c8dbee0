import gc
import os
import signal
import subprocess
import sys
import time
import traceback
from functools import partial

import pytest

from neurun_viz.core.support.errors import InternalError
from neurun_viz.core.support.worker import WorkerDiedError, WorkerProcess
from tests.support.processes import is_running, needs_proc, wait_until


@pytest.fixture
def worker():
    process = WorkerProcess("test")
    yield process
    process.stop()


def test_worker_restarts_after_crash(worker):
    first_pid = worker.call(os.getpid)
    assert first_pid == worker.start() != os.getpid()
    with pytest.raises(WorkerDiedError, match="exit code 7"):
        worker.call(partial(os._exit, 7))
    assert worker.call(os.getpid) != first_pid


@needs_proc
def test_worker_killed_while_idle_is_replaced_unless_stateful(worker):
    stateful_worker = WorkerProcess("stateful", is_stateful=True)
    pids = [worker.call(os.getpid), stateful_worker.call(os.getpid)]
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)

    assert worker.call(os.getpid) not in pids
    with pytest.raises(WorkerDiedError, match="signal 9"):
        stateful_worker.call(os.getpid)


def test_unexpected_exception_is_internal_error_with_worker_traceback(worker):
    with pytest.raises(InternalError, match="TypeError") as raised:
        worker.call(partial(os.path.commonpath, 1))
    assert "in commonpath" in "".join(traceback.format_exception(raised.value))


def test_worker_output_does_not_corrupt_responses(worker):
    assert worker.call(partial(os.write, 1, b"noise")) == 5
    assert worker.call(partial(abs, -3)) == 3


def test_call_exceeding_timeout_stops_worker(worker):
    with pytest.raises(WorkerDiedError, match=r"timeout after 0\.05 s"):
        worker.call(partial(time.sleep, 600), timeout=0.05)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_memory_limit_applies_to_one_call(worker):
    allocate = partial(eval, "len(bytes(1 << 29))")
    with pytest.raises(MemoryError):
        worker.call(allocate, max_bytes=1 << 28)
    assert worker.call(allocate) == 1 << 29


@needs_proc
def test_worker_exits_when_collected():
    pid = WorkerProcess("test").call(os.getpid)
    gc.collect()
    assert wait_until(lambda: not is_running(pid))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_starts_own_worker():
    program = """
import os, sys
from neurun_viz.core.support.worker import WorkerProcess
worker = WorkerProcess("test")
pid = worker.call(os.getpid)
if not os.fork():
    sys.exit(worker.call(os.getppid) != os.getpid())
print(os.wait()[1], worker.call(os.getpid) == pid)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert result.stdout == "0 True\n", result.stderr
