import os
from functools import partial

import numpy as np
import pytest

from neurun_viz.core.formats.onnx import inference_client
from neurun_viz.core.ir import DataType
from tests.support.onnx_text import find_operand, load_onnx, parse_onnx
from tests.support.oracles import run_neurun


def get_dims(model, *names):
    return [find_operand(model.graph, name).shape.dims for name in names]


def test_symbolic_dimensions_persist_until_bound():
    model = load_onnx("g (float[batch, ?, 3] x) => (y, n) { y = Transpose(x)  n = NonZero(x) }")
    assert get_dims(model, "x", "y", "n") == [("batch", None, 3), (3, None, "batch"), (3, None)]
    assert get_dims(model.bind({0: (2, 5, 3)}), "x", "y", "n") == [(2, 5, 3), (3, 5, 2), (3, None)]
    assert get_dims(model, "y") == [(3, None, "batch")]


def test_bind_keeps_previous_bindings():
    model = load_onnx("g (float[a] x, float[b] z) => (y) { y = Concat<axis = 0>(x, z) }")
    assert get_dims(model.bind({0: (2,)}).bind({1: (3,)}), "y") == [(5,)]


def test_minus_one_is_dynamic_dimension():
    assert get_dims(load_onnx("g (float[-1, 3] x) => (y) { y = Neg(x) }"), "y") == [(None, 3)]


def test_inference_uses_declared_type_of_custom_operation():
    model = load_onnx("g (float[N, 3] x) => (y) <int32[N, 7] a> { a = custom.Op(x)  y = Transpose(a) }")
    assert find_operand(model.graph, "y").dtype is DataType.INT32
    assert get_dims(model.bind({0: (2, 3)}), "y") == [(7, 2)]


@pytest.mark.parametrize("declaration", ["float16[2, 3]", "float[6]", "float[2, 4]"])
def test_inference_overrides_conflicting_declarations(declaration):
    model = parse_onnx(f"g (float[2, 3] x) => ({declaration} y) <{declaration} a> {{ a = Neg(x)  y = Abs(a) }}")
    loaded = load_onnx(model)
    assert get_dims(loaded, "a", "y") == [(2, 3), (2, 3)]
    assert "2 operands, first 'a'" in loaded.notes[0]
    ((result,),) = run_neurun(model.SerializeToString(), [np.full((2, 3), 4, np.float32)])
    np.testing.assert_array_equal(result, np.full((2, 3), 4, np.float32), strict=True)


def test_declared_output_size_keeps_axis_dynamic():
    assert get_dims(load_onnx("g (float[N, 3] x) => (float[1, 3] y) { y = Neg(x) }"), "y") == [("N", 3)]


def test_inference_follows_shape_arithmetic_through_several_reshapes():
    text = """g (float[N, 12] x) => (y) <int64[2] by = {2, 1}, int64[2] over = {1, 2}> {
        s = Shape(x)  m = Mul(s, by)  d = Div(m, over)  a = Reshape(x, d)
        t = Shape(a)  n = Mul(t, by)  e = Div(n, over)  y = Reshape(a, e)
    }"""
    bound = load_onnx(parse_onnx(text, opset=11)).bind({0: (5, 12)})
    assert get_dims(bound, "a", "y") == [(10, 6), (20, 3)]
    assert len(bound.graph.operations) == 8
    assert not find_operand(bound.graph, "d").is_constant


def test_branch_inference_uses_outer_constants():
    model = load_onnx("""g (bool c, float[6] x) => (y) <int64[2] shape = {2, 3}> {
        y = If(c) <then_branch = t () => (r) { r = Reshape(x, shape) },
                   else_branch = e () => (r) { n = Neg(x)  r = Reshape(n, shape) }>
    }""")
    assert get_dims(model, "y") == [(2, 3)]


def test_malformed_nodes_do_not_affect_other_shapes():
    model = load_onnx("g (float[2] x) => (y) { a = Relu()  b = Neg(x)  c = Tanh()  y = Abs(b) }")
    assert get_dims(model, "a", "b", "c", "y") == [None, (2,), None, (2,)]


def test_sequence_output_has_sequence_dtype():
    model = load_onnx("g (float[2] x) => (s) { s = SequenceConstruct(x, x) }")
    assert find_operand(model.graph, "s").dtype is DataType.SEQUENCE


def test_inference_restarts_killed_worker():
    text = "g (float[2] x) => (y) { y = Neg(x) }"
    load_onnx(text)
    inference_client._worker._process.kill()
    assert get_dims(load_onnx(text), "y") == [(2,)]


def test_worker_crash_keeps_declared_shapes(monkeypatch):
    call = inference_client._worker.call
    monkeypatch.setattr(inference_client._worker, "call", lambda *_, **__: call(partial(os._exit, 1)))
    model = load_onnx("g (float[2] x) => (float[2] y) { a = Neg(x)  y = Abs(a) }")
    assert get_dims(model, "x", "a", "y") == [(2,), None, (2,)]
    assert "worker died" in model.notes[0]
