import gc
from dataclasses import replace

import numpy as np
import pytest

from neurun_viz.core.runtime import Executor, StopError, configure_execution
from tests.support.debugging import (
    TARGETS,
    build_plan,
    build_stream_model,
    generate_stream_frames,
    multiply_by_two,
    open_example_session,
    register_temporarily,
)
from tests.support.tflite_writer import TfliteWriter

FORK = "g (float[16] x) => (float[16] y) { a = Neg(x) b = Abs(x) y = Sub(b, a) }"
X = np.arange(16, dtype=np.float32)


def test_overlapping_allocations_change_results():
    plan = build_plan(FORK)
    (graph,) = plan.graphs
    (arena,) = graph.arenas
    overlapping = {index: replace(allocation, offset=0) for index, allocation in arena.allocations.items()}
    graph = replace(graph, arenas=(replace(arena, allocations=overlapping),))
    overlapping_plan = replace(
        plan, snapshots=(*plan.snapshots[:-1], replace(plan.snapshots[-1], graphs=(graph,))), cache={}
    )
    np.testing.assert_array_equal(Executor(plan).invoke({0: X})[0], 2 * X)
    np.testing.assert_array_equal(Executor(overlapping_plan).invoke({0: X})[0], 0 * X)


@pytest.mark.parametrize("target", TARGETS)
def test_step_writes_are_immutable(target):
    debugger, snapshots = open_example_session("digits", target).debugger, []
    debugger.on_step = lambda step: snapshots.extend((value, value.copy()) for value in step.writes.values())
    debugger.invoke({"image": np.ones((1, 8, 8, 1), np.float32)})
    assert len(snapshots) > 26
    for value, copy in snapshots:
        assert value.flags.c_contiguous and not value.flags.writeable
        np.testing.assert_array_equal(value, copy)


def test_failed_step_preserves_state():
    plan = build_plan("g (float[16] x, int64[1] at) => (float[1] y) { a = Neg(x) y = Gather(a, at) }")
    executor = Executor(plan)
    with pytest.raises(StopError, match="#1 Gather cannot run"):
        executor.invoke({0: X, 1: np.int64([99])})
    assert executor.step_id.stack[0].operation == 1 and not executor.finished
    assert executor.invoke({0: X, 1: np.int64([3])})[0] == -3


def test_unsupported_attribute_stops_run():
    with pytest.raises(StopError, match="unsupported attribute 'novel'"):
        Executor(build_plan("g (float[16] x) => (float[16] y) { y = Neg<novel = 1>(x) }")).invoke({0: X})


@pytest.mark.parametrize("target", TARGETS)
def test_checkpoint_restores_in_second_executor(target):
    plan, inputs = build_plan(build_stream_model(), target), {0: generate_stream_frames(1)[0]["x"]}
    with register_temporarily("Twice", multiply_by_two), configure_execution(plan.model.limits):
        first, second, checkpoints = Executor(plan), Executor(plan), []
        first.invoke(inputs)
        first.begin_invocation(inputs)
        while not first.finished:
            checkpoints.append(first.create_checkpoint())
            first.step()
        for checkpoint in checkpoints:
            second.restore_checkpoint(checkpoint)
            while not second.finished:
                second.step()
            np.testing.assert_array_equal(second.get_outputs(), first.get_outputs())


def test_seed_determines_random_operations():
    plan = build_plan("g (float[16] x) => (float[16] y) { y = RandomNormalLike(x) }")
    samples = [Executor(plan, seed=seed).invoke({0: X})[0].tobytes() for seed in (1, 1, 2)]
    assert samples[0] == samples[1] != samples[2]


def test_shape_mismatch_allocates_outside_arena():
    writer = TfliteWriter()
    x, size = writer.add_input((16,)), writer.add_input((1,), "int32")
    writer.add_operator("TILE", [x, size], [writer.add_output((16,))])
    executor = Executor(build_plan(writer))
    np.testing.assert_array_equal(executor.invoke({x: X, size: np.int32([2])})[0], np.tile(X, 2))
    assert "declared 16 but has shape 32" in str(executor.notes)


def test_invoke_restores_gc_thresholds():
    before = gc.get_threshold()
    Executor(build_plan(FORK)).invoke({0: X})
    assert gc.get_threshold() == before
