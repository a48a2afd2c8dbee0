"""The differential tests of com.microsoft hold each stand-in against its operation's results."""

import numpy as np
from onnx import defs

from neurun_viz.core.formats.onnx import type_rules
from neurun_viz.core.ir import DataType, Operation
from neurun_viz.core.ops import registry
from tests.support.onnx_text import find_operand, load_onnx, parse_onnx
from tests.support.oracles import run_neurun


def test_each_definition_has_a_schema_or_a_stand_in():
    bare = [
        d.type
        for d in registry.iter_definitions()
        if d.dialect in (registry.ONNX.name, registry.MICROSOFT.name)
        and not (d.dialect == registry.ONNX.name and defs.has(d.type))
        and type_rules.find_type_rule(Operation(0, d.type, (), (), {}, d.dialect)) is None
    ]
    assert bare == []


def test_types_and_shapes_pass_through_a_chain():
    graph = load_onnx("""g (uint8[n, 1] a, uint8[4] b) => (y) <float s = {0.5}, uint8 z = {3}> {
        sum = com.microsoft.QLinearAdd(a, s, z, b, s, z, s, z)
        gate = com.microsoft.QLinearSigmoid(sum, s, z, s, z)
        y = Transpose(gate) }""").graph
    assert (find_operand(graph, "y").dtype, find_operand(graph, "y").shape.dims) == (DataType.UINT8, (4, "n"))
    assert find_operand(graph, "gate").quantization.zero_point == 3


def test_a_stale_type_yields_and_a_shape_that_only_the_file_knows_stays():
    message = parse_onnx("""g (float16[2] x, int32 axis) => (y) <float[2] soft, float[1, 2] wide> {
        soft = com.microsoft.Gelu(x)
        wide = com.microsoft.ExpandDims(soft, axis)
        y = Neg(wide) }""")
    model = load_onnx(message)
    assert find_operand(model.graph, "y").shape.dims == (1, 2)
    assert "contradicts" in model.notes[0]
    ((y,),) = run_neurun(message.SerializeToString(), [np.float16([0, 10]), np.int32(0)])
    np.testing.assert_array_equal(y, np.float16([[0, -10]]), strict=True)
