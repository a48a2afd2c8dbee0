import random
from contextlib import suppress

import numpy as np
import pytest
from onnx import AttributeProto, ModelProto, TensorProto, helper, numpy_helper

from neurun_viz.core.formats import load_bytes
from neurun_viz.core.formats.onnx.wire import has_onnx_header
from neurun_viz.core.ir.verifier import find_faults
from neurun_viz.core.support.errors import ModelError, NeurunError
from neurun_viz.core.support.limits import Limits
from tests.support.onnx_text import load_onnx, parse_onnx

MIXED_FEATURE_MODEL = """
g (float[N, 2, 4, 4] x, bool c) => (float[N, ?] y) <
    float[2, 2, 1, 1] w = {1, 2, 3, 4}, float[2] s = {0.5, 1}, int8[2] z = {1, 2}, int64[1] first = {0},
    int64[1] rest = {-1}, int64 trips = {2}, float[N, 2, 4, 4] a> {
    a = Conv<strides = [1, 1], auto_pad = "VALID">(x, w)
    q = QuantizeLinear<axis = 1>(a, s, z)
    d = DequantizeLinear(q, s, z)
    shape = Shape(d)  n = Gather(shape, first)  target = Concat<axis = 0>(n, rest)
    f = Reshape(d, target)
    g = local.Scale<factor = 3.0>(f)
    h = Loop(trips, c, g) <body = b (int64 i, bool go, v) => (bool on, r) { on = Not(go)  r = Add(v, f) }>
    y = If(c) <then_branch = t () => (r) { r = Neg(h) },
               else_branch = e () => (r) { r = custom.Op(f) }>
}
function Scale <factor: float = 2.0> (v) => (r) {
    k = Constant<value_float: float = @factor>()  r = Mul(v, k)
}
"""


def test_header_check_rejects_text_and_other_protobufs():
    assert has_onnx_header(parse_onnx(MIXED_FEATURE_MODEL).SerializeToString())
    tensor = numpy_helper.from_array(np.zeros((2, 3), np.float32), "input")
    for content in (b"", b"\x08", b"*:* some text", b"::::::::", bytes(100), tensor.SerializeToString()):
        assert not has_onnx_header(content)


def test_truncation_error_reports_location():
    model = parse_onnx("g (float[2] x) => (y) { y = Add(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.zeros(5000, np.float32), "w"))
    with pytest.raises(ModelError, match=r"m.onnx .* graph.initializer\[0\].raw_data: .*truncated.* 9,000"):
        load_bytes(model.SerializeToString()[:9000], "m.onnx")


def test_invalid_tag_error_reports_location():
    content = parse_onnx(MIXED_FEATURE_MODEL).SerializeToString().replace(b"\x22\x07Reshape", b"\x27\x07Reshape")
    with pytest.raises(ModelError, match=rf"graph.node\[6\]: invalid .* byte {content.index(b'Reshape') - 2}$"):
        load_bytes(content)


@pytest.mark.parametrize(
    ("body", "message", "operation"),
    [
        ("y = Neg(nowhere)", "has no producer", None),
        ("a = Neg(y)  y = Neg(a)", "depends on itself", 0),
        ("y = Neg(x)  y = Abs(x)", "both define the name 'y'", 1),
        ("x = Neg(x)  y = Abs(x)", "both define the name 'x'", 0),
        ("y = Elu<alpha = 1.0, alpha = 2.0>(x)", "'alpha' that is duplicated", 0),
        ("y = Constant()", "must have one value", 0),
        ("y = LeakyRelu<alpha: float = @a>(x)", "not in a function", 0),
    ],
)
def test_invalid_structure_loads_with_fault(body, message, operation):
    model = load_onnx(f"g (float[2] x) => (y) {{ {body} }}")
    (fault,) = model.faults
    assert message in fault.message
    assert (fault.operation, len(model.graph.operations)) == (operation, body.count("("))


def test_non_utf8_names_stay_distinct():
    model = parse_onnx("g (float[2] aXa) => (aYa) { aYa = Neg(aXa) }")
    loaded = load_bytes(model.SerializeToString().replace(b"aXa", b"a\xffa").replace(b"aYa", b"a\xfea"))
    assert [operand.name for operand in loaded.graph.operands.values()] == ["a\\xffa", "a\\xfea"]
    assert (loaded.faults, loaded.graph.operands[1].shape.dims) == ((), (2,))


def test_nesting_beyond_protobuf_limit_is_rejected():
    graph = helper.make_graph([], "g", [], [])
    model = helper.make_model(graph)
    inner = model.graph
    for _ in range(60):
        inner = inner.node.add(op_type="If").attribute.add(name="then_branch", type=AttributeProto.GRAPH).g
    inner.name = "innermost"
    with pytest.raises(ModelError, match="nested more than 100 deep"):
        load_onnx(model)


def flip_bytes(rng, content):
    mutant = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4])):
        offset = rng.randrange(len(mutant))
        mutant[offset] = rng.choice([mutant[offset] ^ 1 << rng.randrange(8), rng.randrange(256), 0, 255])
    return bytes(mutant[: rng.randrange(len(mutant))] if rng.random() < 0.1 else mutant)


def change_fields(rng, content):
    """Keep the protobuf well formed, so that the corruption reaches the stages after parsing."""
    model = ModelProto.FromString(content)
    fields, pending = [], [model]
    while pending:
        message = pending.pop()
        for field, value in message.ListFields():
            fields.append((message, field))
            if field.message_type:
                pending += value if field.is_repeated else [value]
    strings = ["", "x", "f", "w", "r", "Constant", "Loop", "Scale", "local", "Split", "Resize", "Attention", "axis"]
    numbers = [0, 1, -1, 2, TensorProto.STRING, TensorProto.INT4, 65, (1 << 31) - 1, 1 << 40, -1 << 63]
    for message, field in rng.sample(fields, rng.choice([1, 2, 5])):
        value = getattr(message, field.name)
        new_value = rng.choice(strings if field.type == field.TYPE_STRING else numbers)
        with suppress(TypeError, ValueError, IndexError):
            if rng.random() < 0.2:
                message.ClearField(field.name)
            elif not field.is_repeated:
                if not field.message_type:
                    setattr(message, field.name, new_value)
            elif field.message_type:
                value.append(rng.choice(value)) if rng.random() < 0.5 else value.pop(rng.randrange(len(value)))
            else:
                value[rng.randrange(len(value))] = new_value
    return model.SerializeToString()


@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("mutate", [flip_bytes, change_fields])
def test_mutants_load_or_raise_neurun_error(mutate, count):
    content, loaded = parse_onnx(MIXED_FEATURE_MODEL).SerializeToString(), 0
    for seed in range(count):
        try:
            model = load_bytes(mutate(random.Random(seed), content), limits=Limits(unpacked_bytes=1 << 24))
        except NeurunError as error:
            assert "\n" not in str(error), seed
            continue
        loaded += 1
        shapes = dict(zip(model.graph.inputs, [(1, 2, 4, 4), ()], strict=False))
        for graph in model.bind(shapes).graphs:
            assert set(find_faults(graph)) <= set(model.faults), seed
            for operand in graph.operands.values():
                with suppress(NeurunError):
                    assert not operand.constant or operand.constant.value.shape == operand.shape.dims, seed
                assert not operand.quantization or operand.quantization.zero_points.size, seed
    assert loaded > count / 4
