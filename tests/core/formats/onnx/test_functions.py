import numpy as np
import pytest

from neurun_viz.core.ir import DataType
from neurun_viz.core.ops import registry
from neurun_viz.core.support.errors import LimitError
from neurun_viz.core.support.limits import Limits
from tests.support.onnx_text import find_operand, load_onnx, parse_onnx
from tests.support.oracles import assert_matches_onnxruntime, run_neurun

X = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)

CALLS = """
g (float[N, 4, 3] x) => (y, z) {
    a = local.Scale<factor = 3.0>(x)
    y = local.Twice<slope = 0.5>(a)
    z = local.Twice(x)
}
function Scale <factor: float = 2.0> (v) => (r) {
    k = Constant<value_float: float = @factor>()  r = Mul(v, k)
}
function Twice <slope> (v) => (r) { s = local.Scale(v)  r = LeakyRelu<alpha: float = @slope>(s) }
"""


def test_function_call_has_own_attributes_and_shapes():
    model = load_onnx(CALLS)
    assert [op.subgraphs for op in model.graph.operations.values()] == [{"function": n} for n in (1, 2, 4)]
    assert [find_operand(model.graphs[n], "k").constant.value for n in (1, 3, 5)] == [3, 2, 2]
    assert [model.graphs[n].operations[1].attributes for n in (2, 4)] == [{"alpha": 0.5}, {}]
    assert find_operand(model.graph, "z").shape.dims == ("N", 4, 3)
    assert find_operand(model.bind({0: X.shape}).graphs[5], "r").shape.dims == X.shape


def test_function_calls_match_onnxruntime():
    assert_matches_onnxruntime(parse_onnx(CALLS), {"x": X})


def test_function_call_omits_inputs_and_outputs():
    model = parse_onnx("""
g (float[3] x, float high) => (y) { "", y = local.Bound(x, "", high) }
function Bound (v, low, high) => (n, r) { n = Neg(v)  r = Clip(v, low, high) }""")
    ((result,),) = run_neurun(model.SerializeToString(), [np.float32([-5, 0, 5]), np.float32(1)])
    assert result.tolist() == [-5, 0, 1]


def test_attribute_reference_binds_inside_branch():
    model = parse_onnx("""
g (bool c, float[2, 4, 3] x) => (y) { y = local.Pick<slope = 0.25>(c, x) }
function Pick <slope> (c, v) => (r) {
    r = If(c) <
        then_branch = t () => (float[2, 4, 3] o) { o = LeakyRelu<alpha: float = @slope>(v) },
        else_branch = e () => (float[2, 4, 3] o) { o = Neg(v) }>
}""")
    assert_matches_onnxruntime(model, {"c": np.array(True), "x": X})


@pytest.mark.parametrize(
    "call",
    [
        "Selu(x)",
        "Selu<alpha = 2.0>(x)",
        "MeanVarianceNormalization<axes = [0, 2]>(x)",
        'Gelu<approximate = "tanh">(x)',
        "LogSoftmax<axis = 1>(x)",
        "LayerNormalization(x, s)",
    ],
)
def test_schema_function_replaces_missing_definition(monkeypatch, call):
    lookup, hidden = registry.lookup, call.split("<")[0].split("(")[0]
    monkeypatch.setattr(registry, "lookup", lambda *key: None if key[1] == hidden else lookup(*key))
    model = parse_onnx(f"g (float[2, 4, 3] x) => (y) <float[3] s = {{1, 2, 3}}> {{ y = {call} }}")
    loaded = load_onnx(model)
    body = loaded.graphs[loaded.graph.operations[0].subgraphs["function"]]
    assert (body.name, body.operands[body.outputs[0]].dtype) == (hidden, DataType.FLOAT32)
    assert_matches_onnxruntime(model, {"x": X})


def test_definition_takes_precedence_over_schema_function():
    assert len(load_onnx("g (float[2] x) => (y) { y = Selu(x) }").graphs) == 1


@pytest.mark.parametrize(
    ("body", "call", "message"),
    [("local.F(v)", "local.F(x)", "calls itself"), ("Neg(v)", "local.F(x, x)", "more inputs or outputs")],
)
def test_invalid_call_is_fault(body, call, message):
    (fault,) = load_onnx(f"g (float[2] x) => (y) {{ y = {call} }}\nfunction F (v) => (r) {{ r = {body} }}").faults
    assert fault.operation == 0
    assert message in fault.message


def make_nested_calls(depth, calls):
    lines = ["g (float[2] x) => (y) { y = local.F0(x) }", f"function F{depth} (v) => (r) {{ r = Neg(v) }}"]
    for level in range(depth):
        body = " ".join(f"v{n + 1} = local.F{level + 1}(v{n})" for n in range(calls))
        lines.append(f"function F{level} (v0) => (v{calls}) {{ {body} }}")
    return "\n".join(lines)


def test_exponential_calls_are_rejected_before_expansion():
    with pytest.raises(LimitError, match="operations limit"):
        load_onnx(make_nested_calls(40, 2))


def test_nesting_limit_can_be_raised():
    with pytest.raises(LimitError, match="nesting limit"):
        load_onnx(make_nested_calls(70, 1))
    assert len(load_onnx(make_nested_calls(70, 1), limits=Limits(nesting=80)).graphs) == 72
