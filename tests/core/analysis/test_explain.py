"""The values that `explain` prints match the operands, and sum to the output element."""

import re

import numpy as np
import pytest

import neurun_viz as nv
from neurun_viz.core.analysis.expression_trees import compute_stages
from tests.support.debugging import TARGETS, create_debugger, open_example_session

PRODUCT = re.compile(r"  (\S+)\[(.*)\] × (\S+)\[(.*)\]: (\S+) × (\S+) = (\S+)")


def parse_numbers(line):
    return [float(text) for text in re.findall(r"-?\d+\.?\d*(?:e[-+]?\d+)?", line.split(": ", 1)[1])]


def subtract_zero_point(debugger, label):
    quantization = debugger.names.get_operand(debugger.names.find_operand(label)).quantization
    return debugger.value(label).astype(np.float64) - (quantization.zero_points[0] if quantization else 0)


def compute_accumulator(debugger, operation, element):
    x, weights = (subtract_zero_point(debugger, f"%{index}") for index in operation.inputs[:2])
    if operation.type == "FULLY_CONNECTED":
        return x.ravel() @ weights[element[1]]
    _, row, column, channel = element
    height, width = weights.shape[1:3]
    assert (operation.attributes["stride_w"], operation.attributes["padding"]) == (1, "SAME")
    padded = np.pad(x[0], [(height // 2,) * 2, (width // 2,) * 2, (0, 0)])
    window = padded[row : row + height, column : column + width]
    if operation.type == "CONV_2D":
        return np.sum(window * weights[channel])
    return np.sum(window[..., channel] * weights[0, ..., channel])


@pytest.mark.parametrize("name", ["digits", "digits-int8"])
@pytest.mark.parametrize("type", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_explain_sum_of_products(name, type):
    session = open_example_session(name, "acl_cl")
    debugger = session.debugger
    debugger.run()
    operation = next(o for o in debugger.plan.model.graph.operations.values() if o.type == type)
    result = debugger.value(f"%{operation.outputs[0]}")
    tolerance = {"abs": 0} if name == "digits-int8" else {"abs": 1e-4}
    for flat_index in (0, result.size // 2 + 3, result.size - 1):
        element = tuple(map(int, np.unravel_index(flat_index, result.shape)))
        lines = session.execute(f"explain %{operation.outputs[0]}{list(element)}").lines
        total = 0.0
        for left, left_index, right, right_index, a, b, product in (m.groups() for m in map(PRODUCT.match, lines) if m):
            for label, element_index, factor in ((left, left_index, a), (right, right_index, b)):
                if label.startswith("%"):
                    actual = subtract_zero_point(debugger, label)[tuple(map(int, element_index.split(",")))]
                    assert float(factor) == pytest.approx(actual, **tolerance)
            assert float(a) * float(b) == pytest.approx(float(product), **tolerance)
            total += float(product)
        total += sum(parse_numbers(line)[0] for line in lines if "smaller product" in line)
        (summed,) = (parse_numbers(line)[-1] for line in lines if "(accumulator)" in line)
        assert total == pytest.approx(summed, **tolerance) == compute_accumulator(debugger, operation, element)
        before, bias, after = next(parse_numbers(line) for line in lines if line.startswith("Add"))
        assert (before, before + bias) == pytest.approx((summed, after), **tolerance)
        assert bias == pytest.approx(debugger.value(f"%{operation.inputs[2]}")[element[-1]], **tolerance)
        if name == "digits-int8":
            requantize_input, factor, zero_point, rounded = next(
                parse_numbers(x) for x in lines if x.startswith("Requantize")
            )
            assert requantize_input == after and abs(requantize_input * factor + zero_point - rounded) < 0.51
        assert parse_numbers(lines[-1])[-1] == pytest.approx(result[element], **tolerance)


@pytest.mark.parametrize("name", ["digits", "digits-int8"])
def test_explain_addition(name):
    session = open_example_session(name)
    debugger = session.debugger
    debugger.run()
    add = next(o for o in debugger.plan.model.graph.operations.values() if o.type == "ADD")
    text, element_index = str(session.execute(f"explain %{add.outputs[0]}[H=2,W=3,C=1]")), (0, 2, 3, 1)
    for index in add.inputs:
        assert f"%{index}[0,2,3,1] = {debugger.real(f'%{index}')[element_index]:.6g}" in text
    assert float(text.split()[-1]) == pytest.approx(debugger.value(f"%{add.outputs[0]}")[element_index])


@pytest.mark.parametrize(
    ("operation", "last_lines"),
    [
        ("Sub(x, row)", ["%0[1,0] = 3", "%1[0] = 10", "Sub: 3 − 10 = -7"]),
        ("Div(x, column)", ["%2[1,0] = 4", "Div: 3 / 4 = 0.75"]),
        ("DequantizeLinear<axis = 0>(q, row)", ["× 20 = 60"]),
    ],
)
def test_explain_broadcast_arguments(operation, last_lines):
    constants = "float[2] row = {10, 20}, float[2,1] column = {2, 4}, int8[2,2] q = {1, 2, 3, 4}"
    text = f"g (float[2,2] x) => (float[2,2] y) <{constants}> {{ y = {operation} }}"
    session = nv.Session(create_debugger(text, {"x": [[1.0, 2.0], [3.0, 4.0]]}))
    session.execute("next")
    lines = session.execute("explain 1,0").lines
    assert all(map(str.endswith, lines[-len(last_lines) :], last_lines, strict=False)), lines


def test_explain_second_output():
    session = nv.Session(
        create_debugger(
            "g (float[4] x) => (float[2] a, float[2] b) { a, b = Split<num_outputs = 2>(x) }", {"x": [1.0, 2, 3, 4]}
        )
    )
    session.execute("next")
    assert session.execute("explain b[1]").lines[-1] == "Split gives 4"


@pytest.mark.parametrize("target", TARGETS)
def test_tree_stages_produce_output(target):
    session = open_example_session("digits-int8", target)
    session.execute("until #1")
    debugger, values = session.debugger, [session.execute("into").value for _ in range(4)]
    notes = [stage.row.note for stage in compute_stages(session.timeline, (0, 1))]
    assert notes == ["accumulator", "before requantization", "before the activation", ""]
    np.testing.assert_array_equal(
        values[0], subtract_zero_point(debugger, "%3") @ subtract_zero_point(debugger, "%4")[:, 0, 0].T
    )
    np.testing.assert_array_equal(values[1], values[0] + debugger.value("%5"))
    assert values[2].min() < -128
    np.testing.assert_array_equal(values[2].clip(-128, 127), debugger.value("%6"))
    np.testing.assert_array_equal(values[3], debugger.value("%6"), strict=True)
