"""For any budget and navigation sequence, a position has the values of a forward-only run."""

import tracemalloc
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import neurun_viz as nv
from neurun_viz.core.runtime import Executor, configure_execution
from tests.support.debugging import (
    TARGETS,
    WIDE_SHAPE,
    build_plan,
    build_stream_model,
    create_debugger,
    create_stream_debugger,
    generate_stream_frames,
    multiply_by_two,
    open_example_session,
    register_temporarily,
)

PLANS = {target: build_plan(build_stream_model(), target) for target in TARGETS}
FLOATS = ["x", "gain", "left", "right", "joined", "doubled", "mixed", "memory", "half", "factor", "body_value"]
# One step's results are retained regardless of the budget.
MAX_STEP_BYTES = 1024


def run_without_history(debugger):
    """Return the operands and variables after the debugger's step count, computed without history."""
    timeline = debugger.timeline
    executor = Executor(timeline.plan, interventions=replace(timeline.interventions, cached_results={}))
    values = {}
    with configure_execution(timeline.plan.model.limits):
        for _ in range(timeline.time):
            step = timeline.invocations.advance(executor)
            if step.entered is not None:
                values = {k: v for k, v in values.items() if step.step_id.stack and k[0] != step.entered}
            values |= {key: value for key, value in step.writes.items() if not isinstance(key, str)}
    return executor, values


class NavigationStateMachine(RuleBasedStateMachine):
    @initialize(name=st.sampled_from(TARGETS), budget=st.sampled_from([0, 2000, 12_000, 40_000, 1 << 30]))
    def start(self, name, budget):
        with register_temporarily("Twice", multiply_by_two):
            self.debugger = nv.Debugger(PLANS[name], generate_stream_frames(3), history_bytes=budget)
        self.debugger.goto(45)

    @rule(move=st.sampled_from(["step", "back", "step_out", "run", "run_back", "reset_variables"]))
    def move(self, move):
        getattr(self.debugger, move)()

    @rule(position=st.integers(0, 110))
    def goto(self, position):
        self.debugger.goto(position)

    @rule(name=st.sampled_from(FLOATS), fill_value=st.integers(-9, 9), is_unsliced=st.booleans())
    def set_value(self, name, fill_value, is_unsliced):
        debugger, step_id = self.debugger, self.debugger.timeline.step_id
        try:
            before = debugger.value(name)
        except nv.NeurunError:
            return
        index = ... if is_unsliced or not before.ndim else (..., 1)
        debugger.set(name, fill_value, index)
        expected = before.copy()
        expected[index] = fill_value
        assert debugger.timeline.step_id == step_id
        np.testing.assert_array_equal(debugger.value(name), expected)

    @rule(max_count=st.integers(0, 4))
    def set_iteration_count(self, max_count):
        self.debugger.set("most", max_count)

    @rule(name=st.sampled_from(["doubled", "joined", "half"]), fill_value=st.integers(-9, 9), always=st.booleans())
    def supply(self, name, fill_value, always):
        self.debugger.supply(name, np.full(WIDE_SHAPE, fill_value, np.float32), always=always)

    @precondition(lambda self: self.debugger.edits)
    @rule()
    def undo(self):
        self.debugger.undo()

    @rule(name=st.sampled_from(TARGETS))
    def switch_plan(self, name):
        self.debugger.switch_plan(PLANS[name])

    @invariant()
    def check_matches_forward_run(self):
        timeline = self.debugger.timeline
        executor, values = run_without_history(self.debugger)
        assert self.debugger.stopped is None and timeline.step_id == executor.step_id
        for plan in timeline.plan.graphs:
            for index, operand in plan.graph.operands.items():
                if not operand.is_constant:
                    actual = timeline.get_value((plan.graph.index, index))
                    expected = values.get((plan.graph.index, index))
                    assert (actual is None) == (expected is None)
                    assert actual is None or actual.tobytes() == expected.tobytes()
        visible = {name: value.tobytes() for name, value in executor.variables.items() if name == "memory"}
        assert {name: value.tobytes() for name, value in self.debugger.variables().items()} == visible
        assert timeline.history.nbytes <= max(timeline.history.budget, MAX_STEP_BYTES)


NavigationStateMachine.TestCase.settings = settings(max_examples=50, stateful_step_count=16)
TestNavigation = NavigationStateMachine.TestCase


@pytest.mark.parametrize("budget", [8000, 14_000, 20_000, 50_000])
def test_edit_invalidates_checkpoints(budget):
    debuggers = create_stream_debugger(6, history_bytes=budget), create_stream_debugger(6)
    for debugger in debuggers:
        debugger.run()
        debugger.goto_frame(1)
        debugger.value("left")
        debugger.set("x", 1e6)
        debugger.run()
    for position in reversed(range(debuggers[0].position)):
        for debugger in debuggers:
            debugger.goto(position)
        small_budget, large_budget = (debugger.timeline for debugger in debuggers)
        for key, value in large_budget.last_step.writes.items():
            np.testing.assert_array_equal(small_budget.history.get_written_value(key, position), value)


def test_stream_matches_numpy():
    debugger, memory, noises = create_stream_debugger(3, history_bytes=0), 0, []
    for frame, inputs in enumerate(generate_stream_frames(3)):
        debugger.goto_frame(frame)
        memory = (memory + 2 * np.concatenate([inputs["x"], inputs["x"] * np.float32([2, 3])], 3)) / 8
        noises.append(debugger.value("noise").tobytes())
        np.testing.assert_array_equal(debugger.value("memory"), memory)
        np.testing.assert_array_equal(debugger.value("y"), memory + debugger.value("noise"))
    debugger.goto_frame(0)
    assert len(set(noises)) == 3 and debugger.value("noise").tobytes() == noises[0]


LONG_LOOP = """g (float[16384] x) => (float[16384] y) <int64 n = {200}, bool yes = {1}> {
    y = Loop(n, yes, x) <body = b (int64 i, bool c, float[16384] v) => (bool d, float[16384] w) {
        d = Identity(c)
        noise = RandomUniformLike(v)
        w = Add(v, noise)
    }>
}"""


def test_peak_memory_stays_near_budget():
    budget, hashes = 2 << 20, {}
    debugger = create_debugger(LONG_LOOP, history_bytes=budget)
    debugger.goto(5)
    tracemalloc.start()
    try:
        for position in (40, 400, 800):
            debugger.goto(position)
            hashes[position] = hash(debugger.value("w").tobytes())
        for position in (400, 40, 800):
            debugger.goto(position)
            assert hash(debugger.value("w").tobytes()) == hashes[position]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # The run's values total 26 MB.
    assert peak < 1.6 * budget


def test_budget_counts_sequence_elements():
    text = "g (float[4096] x) => (seq(float[4096]) s) { a = Neg(x) s = SequenceConstruct(a, a, a) }"
    debugger = create_debugger(text)
    debugger.run()
    assert debugger.timeline.history.nbytes >= 5 * 4096 * 4


def test_replay_reuses_registered_function_results():
    calls = []

    def count_calls(value, **_):
        calls.append(1)
        return value + len(calls)

    with register_temporarily("Twice", count_calls):
        debugger = create_debugger(build_stream_model(), generate_stream_frames(3), history_bytes=0)
    debugger.run()
    for frame in (1, 0, 2):
        debugger.goto_frame(frame)
        np.testing.assert_array_equal(debugger.value("doubled"), debugger.value("pooled") + (frame + 1))
    assert len(calls) == 3


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["digits-int8", "loop"])
def test_inspection_preserves_results(name, target):
    inspected = open_example_session(name, target, history_bytes=3000)
    expected = open_example_session(name).debugger
    inspection_commands = ["explain", "stats", "histogram", "heatmap", "operand", "print", "overlay range", "operation"]
    for _ in range(20):
        inspected.debugger.step(into=True)
        inspected.execute("next 0")
        for line in [*inspection_commands, "print out.fill(0)", "print np.copyto(in0, 0)"]:
            with pytest.raises(nv.NeurunError) if "0)" in line else suppress(nv.NeurunError):
                inspected.execute(line)
    inspected.debugger.run()
    expected.run()
    for key, value in expected.outputs.items():
        np.testing.assert_array_equal(inspected.debugger.value(key), value, strict=True)
