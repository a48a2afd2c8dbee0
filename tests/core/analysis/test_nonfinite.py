import numpy as np
import pytest

from tests.support.debugging import TARGETS, add_operation, create_debugger, open_example_session
from tests.support.tflite_writer import TfliteWriter

X = {"x": np.float32([[1, 2], [3, 4]])}
CONSTANTS = """float[2,2] mask = {0, -inf, 0, 0}, float[2,2] holes = {1, 1, 0, 1}, bool yes = {1},
    float[2,2] tril = {1, 0, 1, 1}, int64[2] size = {2, 2}, int64 n = {2}, float[2,2] eye = {1, 0, 0, 1},
    float[2,2] bad = {1, 1, 1, nan}, float16[2,2] narrow = {15360, 15360, 31744, 15360}"""
FUNCTION = "\nfunction Masked (a, m) => (r) { t = Identity(m) r = Add(a, t) }"
MASKINGS = {
    "directly": "s = Add(x, mask)",
    "through operations": "t = Neg(mask) u = Reshape(t, size) v = Cast<to = 1>(u) s = Sub(x, v)",
    "by Where": "keep = Cast<to = 9>(tril) s = Where(keep, x, mask)",
    "from an attribute": """shape = Shape(x) low = ConstantOfShape<value = float[1] {-inf}>(shape)
        upper = Trilu(low) both = Max(upper, mask) s = Add(x, both)""",
    "computed from constants": "m = Log(tril) s = Add(x, m)",
    "as the bias of a product": "s = Gemm(x, eye, mask)",
    "through LogSoftmax": "t = Add(x, mask) s = LogSoftmax(t)",
    "in a function": "s = local.Masked(x, mask)",
    "in a branch": """s = If(yes) <then_branch = a () => (float[2,2] p) { p = Add(x, mask) },
        else_branch = b () => (float[2,2] q) { q = Identity(x) }>""",
    "in a loop": """s = Loop(n, yes, x) <body = b (int64 i, bool c, float[2,2] v) => (bool d, float[2,2] w) {
        d = Identity(c) w = Add(v, mask) }>""",
}


def run_to_first_stop(body, inputs=X, target="cpu"):
    debugger = create_debugger(
        f"g (float[2,2] x) => (float[2,2] y) <{CONSTANTS}> {{ {body} }}{FUNCTION}", inputs, target
    )
    debugger.add_breakpoint("nan")
    return debugger.run()


@pytest.mark.parametrize("target", ["cpu", "interpreted"])
@pytest.mark.parametrize("masking", MASKINGS)
def test_origin_found_after_mask(masking, target):
    attention = f"{MASKINGS[masking]} p1 = Softmax(s)"
    assert run_to_first_stop(f"{attention} y = Mul(p1, x)", target=target) is None
    stop = run_to_first_stop(f"{attention} z = Mul(p1, holes) y = Div(z, holes)", target=target)
    assert (stop.type, stop.operand, stop.element) == ("Div", "y", (1, 0))
    assert "makes NaN" in stop.message and "0 / 0 = nan" in stop.details[-1]


@pytest.mark.parametrize("masking", ["directly", "through operations", "in a function", "in a branch", "in a loop"])
def test_nan_from_mask_traces_to_constant(masking):
    stop = run_to_first_stop(f"{MASKINGS[masking]} y = Mul(s, eye)")
    assert (stop.type, stop.element) == ("Mul", (0, 1))
    assert "Mul: -inf × 0 = nan" in stop.details
    assert stop.details[-1] == "the Inf comes from the constant %1 mask: %1[0,1] = -inf"


def test_new_infinity_distinguished_from_mask():
    stop = run_to_first_stop("s = Add(x, mask) y = Div(s, holes)")
    assert (stop.type, stop.element) == ("Div", (1, 0))
    assert "makes Inf" in stop.message and "the first of 1 in 4" in stop.message and "3 / 0" in str(stop)


@pytest.mark.parametrize(
    ("body", "type", "element", "source"),
    [
        ("t = Neg(x) y = MatMul(t, bad)", "MatMul", (0, 1), "NaN comes from the constant %8 bad"),
        ("y = local.Masked(x, bad)", "Identity", (1, 1), "NaN comes from the constant %8 bad"),
        ("w = Cast<to = 1>(narrow) y = MatMul(x, w)", "MatMul", (0, 0), "Inf comes from the constant %9"),
        ("s = Add(x, mask) y = Tanh(s) z = MatMul(s, x)", "MatMul", (0, 0), "Inf comes from the constant %1"),
    ],
)
def test_nonfinite_weight_traces_to_constant(body, type, element, source):
    stop = run_to_first_stop(body)
    assert (stop.type, stop.element) == (type, element) and source in stop.details[-1]


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    "body", ["t = Neg(x) y = Abs(t)", MASKINGS["in a loop"].replace("s =", "y =").replace("Add(v, mask)", "Neg(v)")]
)
def test_nonfinite_input_reported_at_first_consumer(body, value):
    stop = run_to_first_stop(body, {"x": np.float32([[1, 2], [value, 4]])})
    assert (stop.type, stop.element) == ("Neg", (1, 0))
    assert stop.details[-1].endswith(f"comes from the input %0 x: %0[1,0] = {value}")


def test_origin_reported_once_per_direction():
    text = f"""g (float[2,2] x) => (float[2,2] y) <{CONSTANTS}> {{
        a = Div(x, holes) b = MatMul(x, a) c = Neg(x) d = Sqrt(c) y = Add(b, d) }}"""
    debugger = create_debugger(text, X)
    debugger.add_breakpoint("nan")
    assert [stop.type for stop in iter(debugger.run, None)] == ["Div", "Sqrt"]
    assert [stop.type for stop in iter(debugger.run_back, None)] == ["Sqrt", "Div"]


def test_stop_in_loop_reports_iteration():
    stop = run_to_first_stop(
        """y = Loop(n, yes, x) <body = b (int64 i, bool c, float[2,2] v) => (bool d, float[2,2] w) {
        d = Identity(c) l = Log(v) w = Sub(l, holes) }>"""
    )
    assert stop.message.startswith("iteration 1: g1#1 Log makes NaN") and stop.graph == 1


def test_edited_nan_attributed_to_edit():
    debugger = create_debugger("g (float[2,2] x) => (float[2,2] y) { y = Neg(x) }", X)
    debugger.run()
    debugger.set("y", np.nan, (0, 1))
    debugger.add_breakpoint("nan")
    debugger.restart()
    assert debugger.run().details[-1] == "but its value is nan, which was set or supplied"


def test_clamped_infinity_is_reported():
    writer = TfliteWriter()
    lowest = writer.add_constant(np.float32([0, np.finfo(np.float32).min]))
    masked = add_operation(writer, "ADD", "masked", writer.add_input((2,), name="x"), lowest, shape=(2,))
    writer.graph.outputs = [
        add_operation(writer, "DIV", "y", masked, writer.add_constant(np.float32([0, 1])), shape=(2,))
    ]
    debugger = create_debugger(writer, {"x": [1.0, 1.0]})
    debugger.add_breakpoint("nan")
    stop = debugger.run()
    assert (stop.type, stop.element) == ("DIV", (0,)) and "makes Inf" in stop.message


@pytest.mark.parametrize("target", TARGETS)
def test_nan_command_finds_origin_in_example(target):
    session = open_example_session("digits-nan", target)
    stop = session.execute("nan").value
    assert (stop.operand, stop.element) == ("norm/divide", (0, 0, 0, 5))
    assert np.isnan(session.get_selected_value().value[session.selection.element]) and not session.debugger.breakpoints
    assert str(open_example_session("digits", target).execute("nan")).startswith("no operation produces")
