"""Loops that must exceed a limit stop early, and loops within the limits are never rejected."""

import random

import numpy as np
import onnx
import pytest

from neurun_viz.core.compiler import compile_model
from neurun_viz.core.debug.debugger import Debugger
from neurun_viz.core.formats import load_bytes
from neurun_viz.core.runtime import executor
from neurun_viz.core.support.limits import Limits
from tests.support.onnx_text import parse_onnx
from tests.support.oracles import run_onnxruntime
from tests.support.tflite_writer import TfliteWriter

# The first forecast comes after 4,096 steps; the steps limit is 2,000,000.
EARLY_POSITION = 5000
ONE = np.array(1, np.float32)


def make_loop(name, result, *, trip_count="", inner=None, condition="d# = Identity(c#)", initial="x"):
    """Return a Loop that carries a float, u# to v#, and a counter k#. Each # stands for `name`."""
    ports = "(int64 i#, bool c#, float u#, int64 k#) => (bool d#, float v#, int64 l#)"
    body = f"{inner or 'v# = Add(u#, x)'}\nl# = Add(k#, one)\n{condition}"
    inputs = ", ".join([trip_count or '""', "yes", initial, "zero"])
    text = f"{result}, end# = Loop({inputs}) <body = body# {ports} {{ {body} }}>"
    return text.replace("#", name)


def make_nested_loops(outer, inner):
    return make_loop("A", "y", inner=make_loop("B", "vA", initial="uA", **inner), **outer)


def make_model(body, functions="", **integers):
    constants = {"zero": 0, "one": 1, "huge": 2**63 - 1, **integers}
    header = "".join(f"{name} = Constant<value_int={value}>()\n" for name, value in constants.items())
    text = f"main (float x) => (float[] y) {{\n{header}yes = Equal(one, one)\n{body}\n}}\n{functions}"
    return parse_onnx(text).SerializeToString()


def make_nested_whiles(counts):
    """Return nested TFLite WHILEs, each of which carries a counter, its bound and a float."""
    writer = TfliteWriter()

    def add_loop(value, depth):
        arguments = [writer.add_constant(np.int32(0)), writer.add_constant(np.int32(counts[depth])), value]
        results = [writer.add_tensor((), "int32"), writer.add_tensor((), "int32"), writer.add_tensor(())]
        graphs = {"cond_subgraph_index": 2 * depth + 1, "body_subgraph_index": 2 * depth + 2}
        writer.add_operator("WHILE", arguments, results, "WhileOptions", **graphs)
        return results[2]

    writer.graph.outputs = [add_loop(writer.add_input((), name="x"), 0)]
    for depth in range(1, len(counts) + 1):
        writer.add_graph()
        counter, bound, _ = writer.add_input((), "int32"), writer.add_input((), "int32"), writer.add_input(())
        writer.add_operator("LESS", [counter, bound], [writer.add_output((), "bool")])
        writer.add_graph()
        counter = writer.add_input((), "int32")
        bound = writer.add_input((), "int32")
        value = writer.add_input(())
        writer.add_operator("ADD", [counter, writer.add_constant(np.int32(1))], [writer.add_output((), "int32")])
        writer.graph.outputs += [bound, add_loop(value, depth) if depth < len(counts) else value]
    return writer.to_bytes()


def run_model(content, **limits):
    debugger = Debugger(compile_model(load_bytes(content, limits=Limits(**limits))), {"x": ONE})
    debugger.run()
    return debugger


COUNTED = {"trip_count": "n"}
COUNTER = {"trip_count": "huge", "condition": "d# = Less(l#, n)"}
DATA_DEPENDENT = {"condition": "w# = Abs(v#)\nd# = GreaterOrEqual(w#, x)"}
SCANS = """
    shape = Constant<value_ints=[1000, 1000]>()
    grid = Expand(x, shape)
    y = Scan(x, grid) <num_scan_inputs = 1, body = outer (float a, float[1000] row) => (float b) {
        b = Scan(a, row) <num_scan_inputs = 1, body = inner (float c, float d) => (float e) {
            f = Add(c, d)
            e = Neg(f)
        }>
    }>
"""
DOUBLING_FUNCTIONS = "function f0 (a) => (c) { c = Neg(a) }\n" + "\n".join(
    f"function f{n} (a) => (c) {{ b = local.f{n - 1}(a)\nc = local.f{n - 1}(b) }}" for n in range(1, 8)
)
OVER_LIMIT_CASES = {
    "trip counts": ("steps", make_model(make_nested_loops(COUNTED, COUNTED), n=1000)),
    "counters": ("steps", make_model(make_nested_loops(COUNTER, COUNTER), n=1000)),
    "trip count computed in the body": (
        "steps",
        make_model(
            make_loop("A", "y", inner="m = Mul(n, one)\n" + make_loop("B", "vA", trip_count="m"), **COUNTED), n=1000
        ),
    ),
    "scans": ("steps", make_model(SCANS)),
    "calls in a loop": (
        "steps",
        make_model(make_loop("A", "y", inner="v# = local.f7(u#)", **COUNTED), DOUBLING_FUNCTIONS, n=10_000),
    ),
    "whiles": ("steps", make_nested_whiles([200, 200, 200])),
    "one loop": ("iterations", make_model(make_loop("A", "y", **COUNTED), n=200_000)),
    "one while": ("iterations", make_nested_whiles([2**31 - 1])),
    "endless loop": ("iterations", make_model(make_loop("A", "y"))),
    "endless outer loop": ("iterations", make_model(make_nested_loops({}, COUNTED), n=100)),
}


@pytest.mark.parametrize("case", OVER_LIMIT_CASES)
def test_loops_with_known_trip_counts_stop_early(case):
    limit, content = OVER_LIMIT_CASES[case]
    debugger = run_model(content)

    assert f"{limit} limit" in debugger.stopped.message
    assert debugger.position < EARLY_POSITION


@pytest.mark.parametrize(("outer", "inner"), [(DATA_DEPENDENT, COUNTED), (COUNTED, DATA_DEPENDENT)])
def test_unbounded_nested_loops_stop_at_nested_iterations(outer, inner):
    debugger = run_model(make_model(make_nested_loops(outer, inner), n=20), nested_iterations=300)

    assert "Limits(nested_iterations=...)" in debugger.stopped.message
    assert debugger.position < EARLY_POSITION


@pytest.mark.parametrize(
    "inner",
    [COUNTED, COUNTER, {"trip_count": "n", **DATA_DEPENDENT}, {"condition": "w# = Mul(l#, l#)\nd# = Less(w#, n)"}],
)
def test_nested_iterations_ignores_bounded_loops(inner):
    content = make_model(make_nested_loops(COUNTED, inner), n=30)
    debugger = run_model(content, nested_iterations=100)

    assert debugger.stopped is None
    assert debugger.outputs["y"] == run_onnxruntime(onnx.load_from_string(content), {"x": ONE})[0]


def test_nested_iterations_counts_each_nest_separately():
    short = {"condition": "w# = Mul(l#, l#)\nd# = Less(w#, n)"}
    first = make_loop("C", "z", inner=make_loop("D", "vC", initial="uC", **short), **short)

    assert run_model(make_model(f"{first}\n{make_nested_loops(short, short)}", n=100), nested_iterations=100).finished


def make_random_condition(rng):
    """Return a condition on a counter, in a form that exporters write, or one that is not linear."""
    counter = rng.choice(["Identity(i#)", "Identity(l#)", "Add(n, k#)", "Sub(k#, n)", "Sub(n, k#)", "Mul(l#, l#)"])
    operands = rng.choice(["a#, m", "m, a#"])
    comparison = rng.choice(["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"])
    last = rng.choice(["Identity(b#)", "Not(b#)", "And(b#, c#)", "Cast<to=9>(b#)", "Or(b#, e#)", "And(e#, b#)"])
    return f"a# = {counter}\nb# = {comparison}({operands})\ne# = Less(i#, n)\nd# = {last}"


@pytest.mark.parametrize("seed", range(60))
def test_forecast_accepts_loops_at_exact_limit(seed, monkeypatch):
    monkeypatch.setattr(executor, "_STEPS_BEFORE_FORECAST", 1)
    rng = random.Random(seed)
    outer, inner = ({"trip_count": "cap", "condition": make_random_condition(rng)} for _ in range(2))
    content = make_model(make_nested_loops(outer, inner), n=rng.randint(0, 6), m=rng.randint(-3, 9), cap=12)
    step_count = run_model(content).timeline.history.executor.create_checkpoint().called_steps
    debugger = run_model(content, steps=step_count, iterations=11)

    assert debugger.stopped is None
    assert debugger.outputs["y"] == run_onnxruntime(onnx.load_from_string(content), {"x": ONE})[0]


def test_forecast_accepts_whiles_at_exact_limit(monkeypatch):
    monkeypatch.setattr(executor, "_STEPS_BEFORE_FORECAST", 1)
    content = make_nested_whiles([5, 4, 3])
    step_count = run_model(content).timeline.history.executor.create_checkpoint().called_steps

    assert run_model(content, steps=step_count, iterations=5).finished
    assert not run_model(content, steps=step_count - 1).finished


def test_edit_can_end_infinite_loop():
    content = make_model(make_loop("A", "y"))
    debugger = Debugger(compile_model(load_bytes(content)), {"x": ONE})
    debugger.run()
    debugger.goto(debugger.position - 1)
    debugger.run_to("g1#2")
    debugger.set("dA", False)

    assert debugger.run() is None
