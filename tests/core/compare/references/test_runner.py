import importlib.util
import os
import re
import signal
import sys

import numpy as np
import onnx
import pytest

import neurun_viz as nv
from neurun_viz.core.compare.driver import compare_samples, open_reference
from neurun_viz.core.runners import registry
from neurun_viz.core.runners.litert import LiteRtRunner
from neurun_viz.core.support.errors import InternalError
from tests.support.command_line import start_cli
from tests.support.comparing import create_rnn_writer, load_example
from tests.support.faults import transform_constant
from tests.support.onnx_text import parse_onnx
from tests.support.processes import get_child_processes, is_running, needs_proc, wait_until


def find_litert_workers(pid):
    return [child for child, line in get_child_processes(pid).items() if line.endswith("litert\0")]


def test_litert_matches_exactly_and_detects_wrong_operation():
    model = load_example("digits-int8")
    unmodified = nv.compare(model, "litert")
    # LiteRT reads the file, which does not have this change.
    faulty = nv.compare(transform_constant(model, 10, lambda weights: weights[::-1].copy()), "litert")

    assert [row.total.worst.lsb_error for row in unmodified.rows] == [0] * 13
    assert [row.operation.index for row in faulty.rows if row.divergence] == [3]


def test_litert_resets_state_only_between_samples(tmp_path):
    path, frames = create_rnn_writer().save(tmp_path / "rnn.tflite"), [{"x": np.ones((1, 3), np.float32)}] * 3

    comparison = nv.compare(path, "litert", samples=[frames, frames])

    assert comparison.frames == 6 and comparison.rows[0].total.worst.sqnr > 100


def test_onnxruntime_compares_scalars_and_skips_random_operations(tmp_path):
    text = "g (float[N] x) => (float y) { r = RandomNormalLike(x) a = Add(x, r) y = ReduceSum<keepdims=0>(a) }"
    onnx.save(parse_onnx(text), tmp_path / "model.onnx")

    comparison = nv.compare(tmp_path / "model.onnx", "onnxruntime")

    assert comparison.first_divergence is None and comparison.rows[0].skip_reason == "its output is random"
    assert [row.local.count for row in comparison.rows] == [0, 1, 1]


def test_missing_or_incompatible_runtime_error_has_hint(monkeypatch):
    model = load_example("digits")
    with pytest.raises(nv.NeurunError, match="Compare it with litert"):
        nv.compare(model, "onnxruntime")
    with pytest.raises(nv.NeurunError, match="Did you mean 'litert'"):
        nv.compare(model, "literd")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(nv.NeurunError, match=rf"{re.escape(sys.executable)}'? -m pip install ai-edge-litert"):
        nv.compare(model, "litert")
    monkeypatch.setattr(registry, "_LATEST_RUNTIME_PYTHON", (3, 0))
    with pytest.raises(nv.NeurunError, match=r"no build for Python 3\.\d+, use neurun-viz on Python 3\.0"):
        nv.compare(model, "litert")


def test_adapter_bug_is_internal_error(monkeypatch):
    # This signature names none of the inputs, so the adapter raises KeyError.
    broken = registry.RUNTIMES["litert"]._replace(create_runner=lambda *_: LiteRtRunner(0, ("main", {})))
    monkeypatch.setitem(registry.RUNTIMES, "litert", broken)

    with pytest.raises(InternalError, match=r"internal error in the litert worker \(KeyError"):
        nv.compare(load_example("digits"), "litert")


def test_runtime_error_is_reported_as_unsupported_model(tmp_path):
    text = "g (float[2] x) => (float[2] y) { a = Neg(x) y = custom.Secret(a) }"
    onnx.save(parse_onnx(text), tmp_path / "model.onnx")

    with pytest.raises(nv.NeurunError, match=r"onnxruntime cannot run model\.onnx: .*Secret"):
        nv.compare(tmp_path / "model.onnx", "onnxruntime")


@needs_proc
def test_runtime_crash_raises_error():
    plan = nv.compile(load_example("digits"))

    def generate_samples():
        yield "first", nv.Debugger(plan)
        (worker,) = set(find_litert_workers(os.getpid())) - before
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda: not is_running(worker))
        yield "second", nv.Debugger(plan)

    before = set(find_litert_workers(os.getpid()))
    with pytest.raises(nv.NeurunError, match=r"litert crashed on digits.tflite \(signal 9\)"):
        compare_samples(open_reference("litert", plan.model), generate_samples())


@needs_proc
def test_runtime_worker_exits_when_parent_is_killed():
    with start_cli("debug", "example:digits", "--compare", "litert", stdin=-1) as program:
        (worker,) = wait_until(lambda: find_litert_workers(program.pid))
        program.kill()

    assert wait_until(lambda: not is_running(worker))
