import subprocess
import sys

import numpy as np
import pytest
from onnx import helper

from neurun_viz.core.formats import load
from neurun_viz.core.ir import DataType
from neurun_viz.core.support.errors import LimitError
from neurun_viz.core.support.limits import Limits
from tests.support.onnx_text import find_operand, load_onnx, parse_onnx
from tests.support.oracles import assert_matches_onnxruntime
from tests.support.public_data import get_model_parameters

MODEL_WITH_CONSTANTS = """
g (float[2] x, float[2] listed) => (float[2] y) <float[2] listed = {1, 2}, float[2] w = {3, 4}> {
    a = Add(x, listed)
    c = Constant<value_floats = [5.0, 6.0]>()
    b = Mul(a, c)
    y = Sub(b, w)
    unused = Constant<value_int = 7>()
}"""

NESTED = """
g (bool outer, bool inner, float[2] x, float[2] z) => (float[2] y) <float[2] w = {10, 20}> {
    n = Neg(x)
    y = If(outer) <
        then_branch = t () => (float[2] r) {
            r = If(inner) <
                then_branch = tt () => (float[2] s) { s = Add(n, w) },
                else_branch = te () => (float[2] s) { s = Mul(z, n) }>
        },
        else_branch = e () => (float[2] r) { r = Sub(z, x) }>
}"""


def test_indices_follow_file_order():
    graph = load_onnx(MODEL_WITH_CONSTANTS).graph
    assert [o.name for o in graph.operands.values()] == ["x", "listed", "w", "a", "c", "b", "y", "unused"]
    assert {operation_index: op.type for operation_index, op in graph.operations.items()} == {
        0: "Add",
        2: "Mul",
        3: "Sub",
    }
    assert (graph.inputs, graph.outputs, graph.next_operation_index) == ((0,), (6,), 5)
    assert [o.constant.value.tolist() for o in graph.operands.values() if o.constant] == [[1, 2], [3, 4], [5, 6], 7]


def test_attributes_are_python_values():
    model = load_onnx("""g (float[2] x) => (y) {
        y = custom.Op<i = 3, f = 0.5, s = "é", ints = [1, 2], strings = ["a", "b"],
                      t = int32[2] {4, 5}>(x, "", x, "")
    }""")
    operation = model.graph.operations[0]
    attributes = dict(operation.attributes)
    np.testing.assert_array_equal(attributes.pop("t"), np.array([4, 5], np.int32), strict=True)
    assert attributes == {"i": 3, "f": 0.5, "s": "é", "ints": (1, 2), "strings": ("a", "b")}
    assert (operation.dialect, operation.version, operation.inputs) == ("custom", 1, (0, None, 0))


def test_ir_version_1_has_no_opsets_or_attribute_types():
    model = parse_onnx("g (float[2, 3] x) => (y) { y = Transpose<perm = [1, 0]>(x) }")
    model.ir_version = 1
    model.ClearField("opset_import")
    model.graph.node[0].attribute[0].ClearField("type")
    loaded = load_onnx(model)
    operation = loaded.graph.operations[0]
    assert (operation.dialect, operation.version, operation.attributes) == ("ai.onnx", 1, {"perm": (1, 0)})
    assert "opset 1" in loaded.notes[0]


def test_domain_cannot_resolve_to_other_dialect():
    model = parse_onnx("g (float[2] x) => (y) { y = custom.Permute(x) }")
    model.graph.node[0].domain = "neurun"
    assert load_onnx(model).graph.operations[0].dialect == "onnx:neurun"


def test_captures_pass_through_every_level():
    model = load_onnx(NESTED)
    operation = model.graph.operations[1]
    assert (operation.subgraphs, operation.capture_count) == ({"then": 1, "else": 4}, 5)
    assert [model.graph.operands[i].name for i in operation.inputs] == ["outer", "inner", "n", "w", "z", "x"]
    else_graph = model.graphs[4]
    assert {else_graph.operands[i].name: position for i, position in else_graph.captures.items()} == {"z": 3, "x": 4}
    innermost = find_operand(model.graphs[2], "n")
    assert (innermost.dtype, innermost.shape.dims, model.faults) == (DataType.FLOAT32, (2,), ())


@pytest.mark.parametrize(("outer", "inner"), [(True, True), (True, False), (False, True)])
def test_captured_values_match_onnxruntime(outer, inner):
    values = {"outer": np.array(outer), "inner": np.array(inner), "x": np.float32([1, 2]), "z": np.float32([3, 5])}
    assert_matches_onnxruntime(parse_onnx(NESTED), values)


def test_use_may_precede_definition():
    model = load_onnx("g (float[2] x) => (y) { y = Neg(a)  a = Abs(x) }")
    assert (model.graph.compute_execution_order(), model.faults) == ([1, 0], ())
    assert find_operand(model.graph, "y").shape.dims == (2,)


@pytest.mark.parametrize(
    ("limits", "limit_name"), [(Limits(nesting=1), "nesting"), (Limits(operations=4), "operations")]
)
def test_reader_enforces_limits(limits, limit_name):
    with pytest.raises(LimitError, match=limit_name):
        load_onnx(NESTED, limits=limits)


def test_properties_include_producer_and_metadata():
    model = parse_onnx(MODEL_WITH_CONSTANTS)
    model.producer_name, model.producer_version = "maker", "2"
    helper.set_model_props(model, {"author": "someone"})
    properties = load_onnx(model).properties
    assert (properties["producer"], properties["author"]) == ("maker 2", "someone")
    assert properties["opsets"].startswith("ai.onnx 21")


def test_load_avoids_onnx_import_and_allows_later_import(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(parse_onnx(MODEL_WITH_CONSTANTS).SerializeToString())
    script = f"""
import sys
from neurun_viz.core.formats import load
print(load({str(path)!r}).graph.operands[3].shape, "onnx" in sys.modules, "ml_dtypes" in sys.modules)
import onnx
onnx.checker.check_model(onnx.load({str(path)!r}))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("2 False False\n", "")


@pytest.mark.parametrize("path", get_model_parameters("*.onnx"))
def test_public_models_load_without_faults(path):
    model = load(path)
    assert (model.format, model.faults) == ("onnx", ())
    assert not [note for note in model.notes if "inference" in note.lower()]
