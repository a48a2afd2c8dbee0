import numpy as np
import pytest

import neurun_viz as nv
from tests.support.debugging import TARGETS, create_debugger, create_stream_debugger, open_example_session
from tests.support.tflite_writer import TfliteWriter

CHAIN = """g (float[3] x) => (float[3] y) <float k = {100}> {
    [block_1] a = Mul(x, k)
    [block_2] b = Mul(a, k)
    [other] c = Tanh(b)
    [last] y = Mul(c, k)
}"""


def collect_stops(debugger, *conditions):
    """Return all stops of a forward run, and check that a backward run has the same."""
    for condition in conditions:
        debugger.add_breakpoint(condition)
    forwards = [(stop, debugger.position) for stop in iter(debugger.run, None)]
    end = debugger.position
    backwards = []
    while debugger.position and (stop := debugger.run_back()):
        backwards.append((stop, debugger.position))
    assert backwards[::-1] == [(stop, position) for stop, position in forwards if position < end]
    return [stop for stop, _ in forwards]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("#0", [0]),
        ("2", [2]),
        ("mul", [0, 1, 3]),
        ("block_*", [0, 1]),
        ("other", [2]),
        ("c", [2]),
        ("fp16", [1]),
        ("if out.max() > 500", [0, 1]),
        ("if abs(in0).max() <= 1", [3]),
        ("Mul if out[0] <= 100", [0, 3]),
        ("if b[2] > 0", [1]),
        ("if x.sum() > 0", [0]),
        ("if (out > 1e9).any()", []),
    ],
)
def test_breakpoint_hits_in_both_directions(condition, expected):
    assert [
        stop.operation for stop in collect_stops(create_debugger(CHAIN, {"x": [1.0, 6.0, 7.0]}), condition)
    ] == expected


def test_breakpoint_stops_before_operation_and_after_value():
    debugger = create_debugger(CHAIN, {"x": [1.0, 6.5519, 6.5521]})
    debugger.add_breakpoint("#1")
    debugger.add_breakpoint("fp16")
    assert debugger.run().operation == 1 and debugger.last_operation == (0, 0)
    stop = debugger.run()
    with np.errstate(over="ignore"):
        assert np.isinf(debugger.value("b").astype(np.float16)).tolist() == [False, False, True]
    assert (stop.operation, stop.operand, stop.element) == (1, "b", (2,))


def test_simultaneous_breakpoints_are_both_reported():
    (stop,) = collect_stops(create_debugger(CHAIN, {"x": [1.0, 6.0, 7.0]}), "#2", "fp16")
    assert "overflow float16" in stop.message and stop.details == ("also: breakpoint before #2 Tanh",)


@pytest.mark.parametrize("target", TARGETS)
def test_condition_is_target_independent(target):
    assert [
        s.operation for s in collect_stops(open_example_session("digits", target).debugger, "if image.max() > 0")
    ] == [0]


def test_breakpoint_reports_frame_and_iteration():
    stops = collect_stops(create_stream_debugger(2, history_bytes=0), "if body_count == 1")
    assert [stop.message.split(":")[0] for stop in stops] == ["frame 0, iteration 1", "frame 1, iteration 1"]
    assert [stop.frame for stop in collect_stops(create_stream_debugger(2), "g2#1")] == [0, 0, 0, 1, 1, 1]


def test_condition_skips_uninitialized_variable():
    stop, *_ = collect_stops(create_stream_debugger(1), "if memory.any()")
    assert stop.type == "ASSIGN_VARIABLE" and stop.graph == 0


def test_condition_error_is_reported():
    assert "the condition failed after #0 Mul" in collect_stops(create_debugger(CHAIN), "if out[7] > 0")[0].message


def test_goto_ignores_breakpoints():
    debugger = create_debugger(CHAIN)
    debugger.add_breakpoint("Mul")
    assert debugger.goto(3) is None and debugger.position == 3


def build_dense_model(activation, zero_point):
    writer = TfliteWriter()
    x = writer.add_input((1, 4), "int8", name="x", scale=1.0)
    weights = writer.add_constant(np.eye(4, dtype=np.int8), scale=1.0)
    y = writer.add_output((1, 4), "int8", scale=0.25, zero_point=zero_point)
    options = {"fused_activation_function": activation}
    writer.add_operator("FULLY_CONNECTED", [x, weights, None], [y], "FullyConnectedOptions", **options)
    return writer


@pytest.mark.parametrize(
    ("activation", "zero_point", "x", "fraction"),
    [
        ("RELU", -128, [-99, -99, -99, 9], None),
        ("RELU", 0, [-99, -99, -99, 9], None),
        ("RELU", -128, [-99, -99, 99, 9], "25%"),
        ("NONE", 0, [-99, -99, 1, 9], "50%"),
        ("NONE", -100, [-9, 99, 99, 9], "75%"),
    ],
)
def test_saturation_excludes_relu_zeros(activation, zero_point, x, fraction):
    stops = collect_stops(
        create_debugger(build_dense_model(activation, zero_point), {"x": np.int8([x])}), "saturation 20%"
    )
    assert [stop.message.split()[3] for stop in stops] == ([fraction] if fraction else [])
    assert not collect_stops(
        create_debugger(build_dense_model(activation, zero_point), {"x": np.int8([x])}), "saturation 0.75"
    )


@pytest.mark.parametrize(("x", "count"), [([0, 0, 0, 1], 0), ([-5, 0, 0, 1], 1)])
def test_saturation_counts_quantize_clipping(x, count):
    writer = TfliteWriter()
    writer.add_operator(
        "QUANTIZE", [writer.add_input((4,), name="x")], [writer.add_output((4,), "int8", scale=0.1, zero_point=-128)]
    )
    assert len(collect_stops(create_debugger(writer, {"x": np.float32(x)}), "saturation")) == count


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("#9", "operation #9 not found"),
        ("g4#0", "graph g4 not found"),
        ("nna", "Did you mean 'nan'"),
        ("saturation 5", "5% or 0.05"),
        ("if", "condition is missing"),
        ("if out >", "cannot parse"),
        ("if %99 > 0", "operand %99 not found"),
        ("if out.mx() > 0", "Did you mean 'max'"),
        ("if isnann(out)", "Did you mean 'isnan'"),
    ],
)
def test_add_breakpoint_rejects_invalid_condition(condition, cause):
    debugger = create_debugger(CHAIN)
    with pytest.raises(nv.NeurunError, match=cause):
        debugger.add_breakpoint(condition)
    assert not debugger.breakpoints
