"""If, Loop, Scan, sequences and optionals against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node

from neurun_viz.core.support.errors import NeurunError
from tests.support.onnx_writer import make_onnx_model, make_single_node_model
from tests.support.oracles import assert_close, assert_matches_onnxruntime, run_neurun

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


def make_subgraph(nodes, inputs, outputs):
    """`inputs` and `outputs` map names to (element type, shape)."""
    sides = [
        [helper.make_tensor_value_info(name, *tensor_type) for name, tensor_type in side.items()]
        for side in (inputs, outputs)
    ]
    return helper.make_graph(nodes, "inner", *sides)


def draw_normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def assert_run_fails(model, inputs, message):
    with pytest.raises(NeurunError, match=message):
        run_neurun(model.SerializeToString(), inputs.values())


def make_if_nodes():
    then, else_branch = (
        make_subgraph([make_node(type, ["x"], [type])], {}, {type: (FLOAT, [3])}) for type in ("Neg", "Exp")
    )
    return [make_node("If", ["c"], ["y"], then_branch=then, else_branch=else_branch)]


@pytest.mark.parametrize("condition", [True, False, [True]])
def test_if_reads_outer_values(condition):
    inputs = {"c": np.array(condition), "x": draw_normal(3)}
    assert_matches_onnxruntime(make_onnx_model(make_if_nodes(), inputs, ["y"]), inputs)


def test_if_rejects_non_scalar_condition():
    inputs = {"c": np.array([True, False]), "x": draw_normal(3)}
    assert_run_fails(make_onnx_model(make_if_nodes(), inputs, ["y"]), inputs, "condition: expected 1 bool element")


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize(
    ("trip_count", "condition"), [(3, None), (9, None), (None, True), (2, True), (9, True), (0, True), (5, False)]
)
def test_loop(trip_count, condition, rank):
    scalar_shape = [1] * rank
    body = make_subgraph(
        [
            make_node("Add", ["total", "x"], ["sum"]),
            make_node("Less", ["i", "last"], ["cond_out"]),
            make_node("Neg", ["sum"], ["scan_output"]),
            make_node("Identity", ["i"], ["count"]),
        ],
        {"i": (INT64, scalar_shape), "c": (BOOL, scalar_shape), "total": (FLOAT, [2, 3])},
        {
            "cond_out": (BOOL, scalar_shape),
            "sum": (FLOAT, [2, 3]),
            "scan_output": (FLOAT, [2, 3]),
            "count": (INT64, scalar_shape),
        },
    )
    condition = None if condition is None else np.full(scalar_shape, condition)
    provided = {"trip_count": trip_count, "condition": condition, "start": draw_normal(2, 3), "x": draw_normal(3)}
    inputs = {name: np.array(value) for name, value in provided.items() if value is not None}
    names = [name if name in inputs else "" for name in ("trip_count", "condition", "start")]
    loop = make_node("Loop", names, ["y", "all", "counts"], body=body)
    assert_matches_onnxruntime(make_onnx_model([loop], inputs, loop.output, {"last": np.array(4)}), inputs)


def make_scan_body():
    nodes = [
        make_node("Mul", ["state", "a"], ["t"]),
        make_node("Add", ["t", "b"], ["next"]),
        make_node("Neg", ["next"], ["scan_output"]),
    ]
    tensor_type = (FLOAT, [2, 3])
    return make_subgraph(
        nodes, dict.fromkeys(["state", "a", "b"], tensor_type), dict.fromkeys(["next", "scan_output", "t"], tensor_type)
    )


@pytest.mark.parametrize("seed", range(12))
def test_scan(seed):
    rng = np.random.default_rng(seed)
    axes, directions = rng.integers(-3, 3, (2, 2)).tolist(), rng.integers(0, 2, (2, 2)).tolist()
    a, b = (np.moveaxis(rng.normal(size=(4, 2, 3)).astype(np.float32), 0, axis) for axis in axes[0])
    attributes = {
        "scan_input_axes": axes[0],
        "scan_output_axes": axes[1],
        "scan_input_directions": directions[0],
        "scan_output_directions": directions[1],
    }
    assert_matches_onnxruntime(
        *make_single_node_model(
            "Scan", [draw_normal(2, 3), a, b], outputs=3, body=make_scan_body(), num_scan_inputs=2, **attributes
        )
    )


def test_scan_of_empty_input_returns_initial_state():
    arguments = [draw_normal(2, 3), draw_normal(0, 2, 3), draw_normal(0, 2, 3)]
    model, inputs = make_single_node_model(
        "Scan", arguments, outputs=3, body=make_scan_body(), num_scan_inputs=2, scan_output_axes=[0, -1]
    )
    ((state, *scanned),) = run_neurun(model.SerializeToString(), arguments)
    assert_close(state, inputs["x0"])
    assert [(value.shape, value.dtype) for value in scanned] == [((0, 2, 3), np.float32), ((2, 3, 0), np.float32)]


@pytest.mark.parametrize(("lengths", "directions"), list(itertools.product([None, [4, 1, 3]], [[0, 0], [1, 0]])))
def test_batched_scan(lengths, directions):
    arguments = [lengths, draw_normal(3, 2, 3), draw_normal(3, 4, 2, 3), draw_normal(3, 4, 2, 3) + 1]
    assert_matches_onnxruntime(
        *make_single_node_model(
            "Scan", arguments, outputs=3, opset=8, body=make_scan_body(), num_scan_inputs=2, directions=directions
        )
    )


@pytest.mark.parametrize("position", [-2, -1, 0, 1])
def test_sequence_insert_erase_and_concat(position):
    nodes = [
        make_node("Neg", ["x"], ["negated"]),
        make_node("SequenceConstruct", ["x", "negated"], ["two"]),
        make_node("Exp", ["x"], ["exp"]),
        make_node("SequenceInsert", ["two", "exp", "position"], ["three"]),
        make_node("SequenceInsert", ["three", "x"], ["four"]),
        make_node("SequenceErase", ["four", "position"], ["fewer"]),
        make_node("SequenceErase", ["four"], ["shorter"]),
        make_node("SequenceAt", ["shorter", "position"], ["one"]),
        make_node("SequenceLength", ["fewer"], ["length"]),
        make_node("ConcatFromSequence", ["fewer"], ["joined"], axis=position),
        make_node("ConcatFromSequence", ["shorter"], ["stacked"], axis=position, new_axis=1),
    ]
    inputs = {"x": draw_normal(2, 3)}
    model = make_onnx_model(nodes, inputs, ["one", "length", "joined", "stacked"], {"position": np.array(position)})
    assert_matches_onnxruntime(model, inputs)


@pytest.mark.parametrize(("split", "keepdims"), [(None, 1), (None, 0), (2, 1), (5, 1), ([1, 0, 4], 1)])
def test_split_to_sequence_and_map(split, keepdims):
    body = make_subgraph(
        [make_node("Mul", ["part", "factor"], ["scaled"])],
        {"part": (FLOAT, None), "factor": (FLOAT, [])},
        {"scaled": (FLOAT, None)},
    )
    nodes = [
        make_node("SplitToSequence", ["x", "" if split is None else "split"], ["parts"], axis=-1, keepdims=keepdims),
        make_node("SequenceMap", ["parts", "two"], ["doubled"], body=body),
        make_node("SequenceLength", ["doubled"], ["length"]),
        make_node("ConcatFromSequence", ["doubled"], ["y"], axis=-1),
    ]
    inputs, constants = {"x": draw_normal(3, 5)}, {"split": np.array(split or 0), "two": np.float32(2)}
    assert_matches_onnxruntime(make_onnx_model(nodes, inputs, ["length", "y"], constants), inputs)


def test_loop_carries_sequence():
    nodes = [
        make_node("Cast", ["i"], ["number"], to=FLOAT),
        make_node("Mul", ["x", "number"], ["item"]),
        make_node("SequenceInsert", ["before", "item"], ["after"]),
        make_node("Identity", ["c"], ["cond_out"]),
    ]
    body = make_subgraph(nodes, {"i": (INT64, []), "c": (BOOL, [])}, {"cond_out": (BOOL, [])})
    body.input.append(helper.make_tensor_sequence_value_info("before", FLOAT, None))
    body.output.append(helper.make_tensor_sequence_value_info("after", FLOAT, None))
    outer = [
        make_node("SequenceEmpty", [], ["empty"]),
        make_node("Loop", ["trip_count", "", "empty"], ["items"], body=body),
        make_node("ConcatFromSequence", ["items"], ["y"], axis=0, new_axis=1),
    ]
    inputs = {"x": draw_normal(3), "trip_count": np.array(4)}
    assert_matches_onnxruntime(make_onnx_model(outer, inputs, ["y"]), inputs)


def test_sequence_at_rejects_out_of_range_position():
    nodes = [make_node("SequenceConstruct", ["x"], ["one"]), make_node("SequenceAt", ["one", "position"], ["y"])]
    inputs = {"x": draw_normal(3), "position": np.array(-2)}
    assert_run_fails(make_onnx_model(nodes, inputs, ["y"]), inputs, "position -2 is out of range for sequence length 1")


def test_optionals():
    nodes = [
        make_node("Optional", ["x"], ["full"]),
        make_node("Optional", [], ["empty"], type=helper.make_tensor_type_proto(FLOAT, [3])),
        make_node("OptionalHasElement", ["full"], ["yes"]),
        make_node("OptionalHasElement", ["empty"], ["no"]),
        make_node("OptionalGetElement", ["full"], ["y"]),
    ]
    inputs = {"x": draw_normal(3)}
    assert_matches_onnxruntime(make_onnx_model(nodes, inputs, ["yes", "no", "y"]), inputs)
    nodes.append(make_node("OptionalGetElement", ["empty"], ["z"]))
    assert_run_fails(make_onnx_model(nodes, inputs, ["z"]), inputs, "optional input is empty")
