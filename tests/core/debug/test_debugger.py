"""Navigation, streams, signatures and shapes."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

import neurun_viz as nv
from tests.support.debugging import TARGETS, create_debugger, create_stream_debugger, open_example_session
from tests.support.oracles import assert_close, run_litert
from tests.support.public_data import require_public_file

ACCUMULATE = "g (float[2] x, float[2] state) => (float[2] total) { total = Add(x, state) }"
FRAMES = [{"x": np.float32([number, 1])} for number in (1, 2, 3)]


def test_step_over_into_and_out_of_loop():
    debugger = open_example_session("loop").debugger
    debugger.step()
    debugger.step(into=True)
    assert debugger.stack == ((0, 1, 0), (1, 0, 0))
    guess, number = debugger.value("first_guess"), debugger.value("number")
    for iteration in range(3):
        debugger.run_to("g2#2")
        guess = (guess + number / guess) / 2
        assert debugger.stack[-1][::2] == (2, iteration)
        np.testing.assert_allclose(debugger.timeline.get_outputs((2, 2))[0], guess, rtol=1e-6)
    debugger.step_out()
    assert debugger.finished and debugger.value("steps") == 7
    debugger.back()
    assert debugger.position == 1
    with pytest.raises(nv.NeurunError, match="#1 WHILE has not run"):
        debugger.value("steps")


def test_position_clamps_at_start_and_end():
    debugger = create_debugger(ACCUMULATE)
    assert debugger.back() is None and debugger.position == 0
    debugger.goto(99)
    assert debugger.step() is None and debugger.position == 1 and debugger.finished


def test_run_resumes_after_pause():
    debugger = open_example_session("loop").debugger
    debugger.on_step = lambda step: debugger.position == 30 and debugger.pause()
    assert debugger.run() is None and debugger.position == 30
    debugger.run()
    assert debugger.value("steps") == 7


@pytest.mark.parametrize("target", TARGETS)
def test_debuggers_on_one_plan_are_independent(target):
    plan = open_example_session("digits-int8", target).debugger.plan
    images = np.random.default_rng(0).integers(-128, 128, (2, 1, 8, 8, 1), np.int8)
    pair = [nv.Debugger(plan, {"image": image}, history_bytes=0) for image in images]
    while not pair[0].finished:
        for debugger in pair:
            debugger.step()
    for debugger, image in zip(pair, images, strict=True):
        assert_close(debugger.value("scores"), run_litert(plan.model.path.read_bytes(), [image])[0][0])


def test_inputs_are_copied_and_values_read_only():
    x = np.float32([1, 2])
    debugger = create_debugger(ACCUMULATE, {"x": x, "state": x})
    x[:] = 9
    debugger.run()
    assert debugger.outputs["total"].tolist() == [2, 4]
    with pytest.raises(ValueError, match="read-only"):
        debugger.value("total")[0] = 0


class TestFeedback:
    def test_state_defaults_to_zero(self):
        debugger = create_debugger(ACCUMULATE, FRAMES, feedback={"total": "state"}, history_bytes=0)
        for frame, expected in [(2, [6, 3]), (0, [1, 1]), (1, [3, 2])]:
            debugger.goto_frame(frame)
            assert debugger.value("total").tolist() == expected
        assert debugger.notes[1] == "state: no value provided, using zeros; float32 2; after the first frame, total"

    def test_reset_restores_provided_state(self):
        frames = [{**FRAMES[0], "state": [10.0, 10.0]}, *FRAMES[1:]]
        debugger = create_debugger(ACCUMULATE, frames, feedback={"total": "state"})
        debugger.goto_frame(1)
        assert debugger.value("total").tolist() == [13, 12]
        debugger.reset_variables()
        debugger.run()
        assert debugger.value("total").tolist() == [13, 11]

    def test_feedback_allows_growing_cache(self):
        text = "g (float[1] x, float[N] past) => (float[M] now) { now = Concat<axis = 0>(past, x) }"
        frames = [{"x": [float(n)], "past": np.zeros(0, np.float32)} for n in range(4)]
        debugger = create_debugger(text, frames, feedback={"now": "past"})
        assert debugger.run() is None and debugger.value("now").tolist() == [0, 1, 2, 3]

    @pytest.mark.parametrize(
        ("feedback", "cause"),
        [({"x": "state"}, "expected an output and an input"), ({"totl": "state"}, "Did you mean 'total'")],
    )
    def test_feedback_rejects_invalid_pair(self, feedback, cause):
        with pytest.raises(nv.NeurunError, match=cause):
            create_debugger(ACCUMULATE, FRAMES, feedback=feedback)


def test_name_resolves_to_variable_before_handle():
    debugger = create_stream_debugger(1)
    with pytest.raises(nv.NeurunError, match="the variable memory has no value yet"):
        debugger.value("memory")
    debugger.run()
    assert list(debugger.variables()) == ["memory"]
    np.testing.assert_array_equal(debugger.value("memory"), debugger.value("halved"))


def test_invoke_accepts_new_input_shape():
    debugger = create_debugger("g (float[N] x) => (float[N] y) { y = Neg(x) }", {"x": [1.0, 2.0]})
    assert debugger.plan.model.graph.operands[1].shape.static_dims == (2,)
    debugger.invoke({"x": [1.0, 2.0, 3.0]})
    assert debugger.value("y").tolist() == [-1, -2, -3]
    debugger.goto_frame(0)
    assert debugger.value("y").tolist() == [-1, -2]


@pytest.mark.parametrize("name", ["mww__v2_vad", "tflm__trained_lstm_int8", "tflm__keyword_scrambled"])
def test_variable_state_matches_litert(name):
    path = require_public_file(f"models/{name}.tflite")
    plan = nv.compile(nv.load(path), "npu")
    (source,) = (plan.model.graph.operands[index] for index in plan.model.graph.inputs)
    frames = np.random.default_rng(0).integers(-128, 128, (4, *source.shape.static_dims)).astype(source.dtype.numpy)
    debugger = nv.Debugger(plan, [{f"%{source.index}": frame} for frame in frames], history_bytes=50_000)
    debugger.goto_frame(2)
    debugger.reset_variables()
    expected = run_litert(path.read_bytes(), *frames[:3, None]) + run_litert(path.read_bytes(), frames[3:])
    states = set()
    for frame in (3, 1, 2, 0):
        debugger.goto_frame(frame)
        assert_close(*debugger.outputs.values(), expected[frame][0])
        states.add(b"".join(value.tobytes() for value in debugger.variables().values()))
    assert len(states) == 4


def test_invoke_selects_signature():
    path = require_public_file("models/litert__multi_signatures.tflite")
    runtime, x = litert.Interpreter(str(path)), np.float32([3])
    first, second = runtime.get_signature_list()
    expected = {name: [*runtime.get_signature_runner(name)(x=x).values()] for name in (first, second)}
    assert expected[first] != expected[second]
    debugger = nv.Debugger(nv.compile(nv.load(path, signature=first)), {"x": x})
    debugger.invoke({"x": x}, signature=second)
    assert [*debugger.outputs.values()] == expected[second]
    debugger.invoke(signature=first)
    assert [*debugger.outputs.values()] == expected[first]
