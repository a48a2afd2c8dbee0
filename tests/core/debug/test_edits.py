"""An edited run matches the format's own runtime on a model with the same change."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import neurun_viz as nv
from neurun_viz.examples import EXAMPLES
from tests.support.debugging import (
    FEATURE_SHAPE,
    TARGETS,
    WIDE_SHAPE,
    add_identity_pool,
    add_operation,
    build_plan,
    build_stream_model,
    create_debugger,
    create_stream_debugger,
    generate_stream_frames,
    multiply_by_two,
    open_example_session,
    register_temporarily,
)
from tests.support.oracles import assert_close, run_litert
from tests.support.tflite_writer import TfliteWriter

parametrize_targets = pytest.mark.parametrize("target", TARGETS)
X = generate_stream_frames(1)[0]


def open_example(name):
    writer = TfliteWriter()
    writer.model = schema.ModelT.InitFromPackedBuf(EXAMPLES[name].model.read_bytes())
    writer.graph = writer.model.subgraphs[0]
    return writer


def run_litert_with_constant(name, index, value):
    """Return the example's output with tensor `index` replaced by the constant `value`."""
    writer = open_example(name)
    writer.graph.operators = [o for o in writer.graph.operators if index not in o.outputs]
    writer.graph.tensors[index].buffer = len(writer.model.buffers)
    writer.model.buffers.append(schema.BufferT(data=np.frombuffer(value.tobytes(), np.uint8)))
    return run_litert(writer.to_bytes(), [np.load(EXAMPLES[name].input)])[0][0]


@parametrize_targets
@pytest.mark.parametrize("name", ["digits", "digits-int8"])
def test_set_matches_litert_for_every_operand(name, target):
    debugger, content = open_example_session(name, target).debugger, EXAMPLES[name].model.read_bytes()
    debugger.run()
    original, graph, changed = debugger.value("scores"), debugger.plan.model.graph, 0
    for index, operand in graph.operands.items():
        if index in graph.inputs + graph.outputs or not (operand.dtype.is_float or operand.quantization):
            continue
        value = debugger.value(f"%{index}").copy()
        value[..., :2] = 100 if operand.quantization else 1.5
        debugger.set(f"%{index}", value[..., :2], np.s_[..., :2])
        assert debugger.finished and debugger.edits.operands == {(0, index)}
        assert_close(debugger.value("scores"), run_litert_with_constant(name, index, value), 1e-4)
        changed += not np.array_equal(debugger.value("scores"), original)
        debugger.undo()
        np.testing.assert_array_equal(debugger.value("scores"), original)
    assert changed > 10 and EXAMPLES[name].model.read_bytes() == content


def build_nested_concatenations():
    writer = TfliteWriter()
    a = add_identity_pool(writer, writer.add_input(FEATURE_SHAPE, name="x"), "a")
    b = add_identity_pool(writer, add_operation(writer, "NEG", "n", a, shape=FEATURE_SHAPE), "b")
    concat_options = {"options": "ConcatenationOptions", "axis": 3}
    inner = add_operation(writer, "CONCATENATION", "inner", a, b, **concat_options)
    c = add_identity_pool(writer, b, "c")
    outer = add_operation(writer, "CONCATENATION", "outer", inner, c, shape=(1, 2, 3, 6), **concat_options)
    writer.graph.outputs = [
        add_identity_pool(writer, outer, "y", (1, 2, 3, 6)),
        add_identity_pool(writer, a, "a_again"),
    ]
    return writer


@pytest.mark.parametrize("method", ["set", "supply"])
@pytest.mark.parametrize("name", ["a", "b", "inner", "outer"])
def test_edit_separates_sub_tensor_from_parent(name, method):
    debugger = create_debugger(build_nested_concatenations(), X, "acl_cl")
    assert sum(o.parent_info is not None for o in debugger.plan.graphs[0].graph.operands.values()) >= 3
    debugger.run()
    seven = np.full_like(debugger.value(name), 7)
    getattr(debugger, method)(name, seven)
    a = seven if name == "a" else X["x"]
    b = seven if name == "b" else -a
    inner = seven if name == "inner" else np.concatenate([a, b], 3)
    np.testing.assert_array_equal(debugger.value("y"), seven if name == "outer" else np.concatenate([inner, b], 3))
    np.testing.assert_array_equal(debugger.value("a_again"), a)


@parametrize_targets
@pytest.mark.parametrize("name", ["narrow", "weights"])
def test_set_folded_weight_affects_one_debugger(name, target):
    writer = TfliteWriter()
    x = writer.add_input((1, 2), name="x")
    narrow = writer.add_constant(np.float16([[1, 2], [3, 4]]), name="narrow")
    weights = add_operation(writer, "DEQUANTIZE", "weights", narrow, shape=(2, 2))
    writer.add_operator("FULLY_CONNECTED", [x, weights, None], [writer.add_output((1, 2), name="y")])
    plan = build_plan(writer, target)
    edited, other = (nv.Debugger(plan, {"x": [[1.0, 10.0]]}, history_bytes=0) for _ in range(2))
    edited.run()
    edited.set(name, 5, (0, 1))
    other.run()
    for debugger, expected in [(edited, [[51, 43]]), (other, [[21, 43]])] * 2:
        # With no history, reading this makes the next read run the kernel again.
        debugger.value("x")
        assert debugger.value("y").tolist() == expected
    # An edit of a constant persists; that of a computed operand applies to one frame.
    edited.invoke()
    assert edited.value("y")[0, 0] == (51 if name == "narrow" else 21)


def test_set_cloned_constant_updates_original():
    writer = TfliteWriter()
    shared = writer.add_constant(np.ones(FEATURE_SHAPE, np.float32), name="shared")
    added = add_operation(
        writer,
        "ADD",
        "added",
        add_identity_pool(writer, writer.add_input(FEATURE_SHAPE, name="x"), "p"),
        shared,
        shape=FEATURE_SHAPE,
    )
    writer.graph.outputs = [add_operation(writer, "POW", "y", shared, added, shape=FEATURE_SHAPE)]
    debugger = create_debugger(writer, X, "acl_cl")
    (clone,) = (o for o in debugger.plan.graphs[0].graph.operands.values() if o.origin == shared)
    debugger.run()
    debugger.set(f"%{clone.index}", 2.0)
    np.testing.assert_allclose(debugger.value("y"), 2 ** (X["x"] + 2), rtol=1e-6)


@parametrize_targets
def test_edits_persist_after_target_change(target):
    debugger = open_example_session("digits", "acl_cl").debugger
    debugger.run_to("#2")
    debugger.set("%6", 0.0)
    debugger.switch_plan(open_example_session("digits", target).debugger.plan)
    assert debugger.last_operation == (0, 2)
    debugger.run()
    assert_close(
        debugger.value("scores"), run_litert_with_constant("digits", 6, np.zeros_like(debugger.value("%6"))), 1e-4
    )


def test_set_in_loop_affects_one_iteration():
    debugger = create_stream_debugger(1)
    for _ in range(2):
        debugger.run_to("half")
    debugger.set("half", 8)
    debugger.run()
    assert (debugger.value("halved") == 4).all()


def test_set_variable_persists_and_reset_can_be_undone():
    debugger = create_stream_debugger(3)
    debugger.goto_frame(0)
    first = debugger.value("y")
    debugger.set("memory", 16)
    np.testing.assert_array_equal(debugger.value("y"), first)
    debugger.goto_frame(1)
    assert (debugger.value("before") == 16).all()
    carried = debugger.value("memory")
    debugger.reset_variables()
    debugger.run()
    assert not debugger.value("before").any()
    debugger.undo()
    np.testing.assert_array_equal(debugger.value("before"), carried)


def test_set_quantizes_floats_and_stores_integers():
    debugger = open_example_session("digits-int8").debugger
    scales = debugger.names.get_operand((0, 4)).quantization.scales
    assert "stored 3, which is" in debugger.set("%4", 3, 0)
    assert "clipped" not in debugger.set("%4", 0.25, np.s_[1:3])
    assert "16 values clipped" in debugger.set("%4", 99.0, 3)
    assert debugger.value("%4")[:4, 0, 0, 0].tolist() == [3, *np.rint(0.25 / scales[1:3]), 127]


@pytest.mark.parametrize(
    ("values", "index", "cause"),
    [
        (300, ..., "from -128 to 127"),
        ("text", ..., "got string"),
        (np.nan, 0, "NaN"),
        (np.ones(3, int), ..., "cannot assign shape 3 to %4"),
        (1, 99, "out of bounds"),
        (1, np.s_[2:2], "selects no element"),
        ([[1], [1, 2]], ..., "not an array"),
    ],
)
def test_set_invalid_value_changes_nothing(values, index, cause):
    debugger = open_example_session("digits-int8").debugger
    before = debugger.value("%4")
    with pytest.raises(nv.NeurunError, match=cause):
        debugger.set("%4", values, index)
    assert debugger.value("%4") is before and not debugger.edits


def test_set_string_is_not_truncated():
    debugger = create_debugger("g (string[2] x) => (string[2] y) { y = Identity(x) }", {"x": ["a", "b"]})
    debugger.run()
    debugger.set("x", "much longer", 0)
    assert debugger.value("y").tolist() == ["much longer", "b"]


def test_edit_causing_failure_stops_and_can_be_undone():
    text = "g (float[3] x) => (float[1] y) <int64[1] at = {2}> { y = Gather(x, at) }"
    debugger = create_debugger(text, {"x": [1.0, 2.0, 3.0]})
    debugger.run()
    debugger.set("at", 7)
    assert (debugger.stopped.kind, debugger.stopped.type) == ("failure", "Gather")
    debugger.undo()
    assert debugger.run() is None and debugger.value("y") == 3


class TestUnsupportedOperations:
    def test_supply_applies_to_one_frame(self):
        debugger = create_debugger(build_stream_model(), generate_stream_frames(2), "acl_cl")
        stop = debugger.run()
        assert (stop.kind, stop.type, stop.operand, stop.frame) == ("failure", "Twice", "doubled", 0)
        assert "a custom operation" in stop.message and debugger.value("pooled").shape == WIDE_SHAPE
        with pytest.raises(nv.NeurunError, match="Twice cannot run"):
            debugger.value("y")
        assert "for this step only" in debugger.supply("doubled", np.full(WIDE_SHAPE, 8))
        assert debugger.run().frame == 1 and (debugger.value("memory") == 1).all()
        debugger.supply("doubled", np.full(WIDE_SHAPE, 15), always=True)
        assert debugger.run() is None and (debugger.value("memory") == 2).all()

    def test_supply_requires_all_outputs(self):
        debugger = create_debugger(
            "g (float[1] x) => (float[1] y) <float[1] a, float[1] b> { a, b = custom.Two(x) y = Sub(a, b) }"
        )
        debugger.supply("a", [5.0])
        assert "%2 must be supplied too" in debugger.run().message
        debugger.supply("b", [3.0])
        assert debugger.run() is None and debugger.value("y") == 2

    @pytest.mark.parametrize("always", [False, True])
    def test_supply_outputs_of_running_loop(self, always):
        debugger = create_stream_debugger(1)
        debugger.run_to("half")
        debugger.supply("count", 0, always=always)
        debugger.supply("halved", np.full(WIDE_SHAPE, 3), always=always)
        assert debugger.run() is None and (debugger.value("memory") == 3).all()

    def test_function_can_be_registered_after_failure(self):
        debugger = create_debugger(build_stream_model(), X)
        assert debugger.run().kind == "failure"
        with register_temporarily("Twice", lambda value, **_: 1 / 0):
            assert "raised ZeroDivisionError" in debugger.run().message
        with register_temporarily("Twice", lambda value, **_: value.astype(np.float64)):
            assert "got float64" in debugger.run().message
        with register_temporarily("Twice", multiply_by_two):
            assert debugger.run() is None
        np.testing.assert_array_equal(debugger.value("doubled"), 2 * debugger.value("pooled"))
        with register_temporarily("Twice", lambda value, **_: -value):
            debugger.back()
        np.testing.assert_array_equal(debugger.value("doubled"), -debugger.value("pooled"))

    def test_function_receives_attributes_and_input_copies(self):
        def split(x, *, gain):
            x *= gain
            return [x, -x]

        text = "g (float[1] x) => (float[1] a, float[1] b) { a, b = custom.Two<gain = 3.0>(x) }"
        with register_temporarily("Two", split):
            debugger = create_debugger(text, {"x": [2.0]})
        debugger.run()
        assert [debugger.value(key).item() for key in "xab"] == [2, 6, -6]
