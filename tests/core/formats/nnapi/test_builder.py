import pickle
import re
from pathlib import Path

import numpy as np
import pytest

from neurun_viz.core.compiler import compile_model
from neurun_viz.core.formats.nnapi import FuseCode, ModelBuilder, NnapiError, OperandUsage, ResultCode
from neurun_viz.core.formats.nnapi import OperandCode as Type
from neurun_viz.core.formats.nnapi import OperationCode as Op
from neurun_viz.core.formats.nnapi import OperationCodeEx as Ex
from neurun_viz.core.ir import DataType, Domain
from neurun_viz.core.runtime import Executor

X, Y, FREE, ZERO, ONE, NEGATIVE, UNSET, HALF, OPEN = range(9)


@pytest.fixture
def builder():
    """Y = RELU(X), with unused operands."""
    builder = ModelBuilder()
    for _ in (X, Y, FREE):
        builder.add_operand(Type.TENSOR_FLOAT32, (1, 2, 3, 1))
    for value in (0, 1, -9):
        builder.add_constant(Type.INT32, value)
    builder.add_operand(Type.INT32)
    builder.add_constant(Type.FLOAT32, 0.5)
    builder.add_operand(Type.TENSOR_FLOAT32, (0, 4))
    builder.add_operation(Op.RELU, [X], [Y])
    builder.add_model_input(X)
    builder.add_model_output(Y)
    return builder


def run_model(model, *inputs):
    return Executor(compile_model(model)).invoke(dict(zip(model.graph.inputs, inputs, strict=True)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: b.add_operand(7), "unsupported OperandCode 7"),
        (lambda b: b.add_operand(Type.INT32, [1]), "INT32 is a scalar"),
        (lambda b: b.add_operand(Type.TENSOR_INT32, [-1]), "expected non-negative integers"),
        (lambda b: b.add_operand(Type.TENSOR_INT32, 3), "expected non-negative integers"),
        (lambda b: b.add_operand(Type.TENSOR_QUANT8_ASYMM, [1]), "positive scale"),
        (lambda b: b.add_operand(Type.TENSOR_QUANT8_ASYMM, [1], scale=np.nan), "positive scale"),
        (lambda b: b.add_operand(Type.TENSOR_QUANT8_ASYMM, [1], scale=1, zero_point=256), "from 0 to 255"),
        (lambda b: b.add_constant(Type.INT32, 1.5), "not representable as int32"),
        (lambda b: b.add_constant(Type.UINT32, -1), "not representable as uint32"),
        (lambda b: b.add_constant(Type.FLOAT32, 1e300), "not representable as float32"),
        (lambda b: b.add_constant(Type.TENSOR_INT32, [[1], [2, 3]]), "ragged array"),
        (lambda b: b.set_operand_value(-1, 0), "operand -1 does not exist"),
        (lambda b: b.set_operand_value(UNSET, b"abc"), "expected 4 bytes, got 3"),
        (lambda b: b.set_operand_value(FREE, np.zeros(6)), "expected dtype float32, got float64"),
        (lambda b: b.set_operand_value(FREE, np.zeros((1, 3, 2, 1), "f")), "got 1×3×2×1"),
        (lambda b: b.set_operand_value(OPEN, [0] * 4), "unknown dimensions"),
        (lambda b: b.set_operand_value(X, None), "already has the usage MODEL_INPUT"),
        (lambda b: b.add_operation(999, [X], [FREE]), "unsupported OperationCode 999"),
        (lambda b: b.add_operation_ex(Op.RELU, [X], [FREE]), "OperationCodeEx, got OperationCode.RELU"),
        (lambda b: b.add_operation(Op.RELU, [99], [FREE]), "operand 99 does not exist"),
        (lambda b: b.add_operation(Op.RELU, X, [FREE]), "expected a list"),
        (lambda b: b.add_operation(Op.RELU, [X], [Y]), "already has the usage OPERATION_OUTPUT"),
        (lambda b: b.add_operation(Op.RELU, [X], [FREE, OPEN]), "RELU: expected 1 output, got 2"),
        (lambda b: b.add_operation(Op.SPLIT, [X, ONE, ONE], [FREE, FREE]), "duplicate output %2"),
        (lambda b: b.add_operation(Op.CONV_2D, [X] * 8, [FREE]), "expected 7 or 10 inputs"),
        (lambda b: b.add_operation(Op.CONCATENATION, [ONE], [FREE]), "expected 2 inputs"),
        (lambda b: b.add_operation(Op.ADD, [X, X, NEGATIVE], [FREE]), "unsupported FuseCode -9"),
        (lambda b: b.add_operation(Op.ADD, [X, X, UNSET], [FREE]), "call set_operand_value first"),
        (lambda b: b.add_operation(Op.ADD, [X, X, HALF], [FREE]), "expected one int32"),
        (lambda b: b.add_operation(Op.MAX_POOL_2D, [X, ZERO, *[ONE] * 5], [FREE]), "unsupported PaddingCode"),
        (lambda b: b.add_operation(Op.MAX_POOL_2D, [X, ONE, NEGATIVE, *[ONE] * 4], [FREE]), "stride_w (%5)"),
        (lambda b: b.add_operation(Op.MAX_POOL_2D, [X, NEGATIVE, *[ONE] * 8], [FREE]), "left (%5)"),
        (lambda b: b.add_operation(Op.RESIZE_BILINEAR, [X, ONE, ONE], [FREE]), "height 1 and width 1"),
        (lambda b: b.add_operation_ex(Ex.PACK_EX, [X, X, ONE, ZERO], [FREE]), "expected 2, got 1"),
        (lambda b: b.add_operation_ex(Ex.LESS_EX, [X, X], [FREE]), "must be TENSOR_BOOL8"),
        (lambda b: b.add_model_input(ONE), "already has the usage CONSTANT"),
        (lambda b: b.add_model_output(X), "no operation writes it"),
        (lambda b: b.add_model_output(Y), "duplicate model output %1"),
        (lambda b: b.identify_inputs_and_outputs([FREE], [OPEN]), "no operation writes it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_leaves_builder_unchanged(builder, call, message):
    before = pickle.dumps(builder)
    with pytest.raises(NnapiError, match=re.escape(message)) as raised:
        call(builder)
    assert raised.value.code is ResultCode.BAD_DATA
    assert pickle.dumps(builder) == before


def get_result_code(call, *arguments):
    with pytest.raises(NnapiError) as raised:
        call(*arguments)
    return raised.value.code


def test_result_code_precedence(builder):
    assert get_result_code(lambda: builder.model) is ResultCode.BAD_STATE
    model = builder.finish()
    assert builder.is_finished and builder.model is model
    assert get_result_code(builder.add_operation, Op.RELU, None, [Y]) is ResultCode.UNEXPECTED_NULL
    for call in [
        (builder.finish,),
        (builder.add_operand, 7),
        (builder.set_operand_value, 99, 0),
        (builder.add_model_input, 99),
    ]:
        assert get_result_code(*call) is ResultCode.BAD_STATE


def test_finish_can_be_retried(builder):
    builder.add_operation(Op.TANH, [FREE], [OPEN])
    with pytest.raises(NnapiError, match=r"%2 is read, but has no producer .* \(BAD_STATE\)"):
        builder.finish()
    builder.add_model_input(FREE)
    assert builder.finish().graph.inputs == (X, FREE)


def test_finish_rejects_cycle(builder):
    builder.add_operation(Op.TANH, [FREE], [FREE])
    assert get_result_code(builder.finish) is ResultCode.BAD_STATE


def test_finish_rejects_omitted_required_operand(builder):
    builder.set_operand_value(OPEN, None)
    builder.add_operation(Op.PAD, [X, OPEN], [FREE])
    with pytest.raises(NnapiError, match=r"#1 PAD requires the omitted operand %8 \(BAD_STATE\)"):
        builder.finish()


def test_builder_queries_report_operand_state(builder):
    assert [builder.usage(index) for index in (FREE, X, ONE, Y)] == list(OperandUsage)
    assert [builder.is_usage_set(index) for index in (FREE, X)] == [False, True]
    assert [builder.is_operation_output(index) for index in (X, Y)] == [False, True]
    assert [builder.has_operand(index) for index in (-1, X, OPEN, OPEN + 1)] == [False, True, True, False]
    assert [builder.operand_size(index) for index in (X, ONE, OPEN, 99)] == [24, 4, 0, 0]


@pytest.mark.parametrize("as_bytes", [False, True])
@pytest.mark.parametrize(
    ("count", "copy", "is_shared"), [(32, None, False), (33, None, True), (33, True, False), (1, False, True)]
)
def test_large_values_are_referenced(count, copy, is_shared, as_bytes):
    builder, value = ModelBuilder(), np.zeros(count, np.float32)
    index = builder.add_operand(Type.TENSOR_FLOAT32, [count])
    builder.set_operand_value(index, value.data if as_bytes else value, copy=copy)
    value[0] = 1
    assert builder.finish().graph.operands[index].constant.value[0] == is_shared


def test_scalars_become_attributes_and_operands_get_domains(builder):
    sides = [builder.add_constant(Type.INT32, size) for size in (1, 2, 3, 4)]
    fuse = builder.add_constant(Type.INT32, FuseCode.RELU1)
    index = builder.add_operation(Op.MAX_POOL_2D, [Y, *sides, *[ONE] * 4, fuse], [FREE])
    graph = builder.finish().graph
    operation = graph.operations[index]
    assert (operation.type, operation.dialect, operation.inputs) == ("MAX_POOL_2D", "tflite", (Y,))
    assert operation.attributes == {
        **dict.fromkeys(["stride_w", "stride_h", "filter_width", "filter_height"], 1),
        "padding": "EXPLICIT",
        "explicit_padding": (3, 4, 1, 2),
        "fused_activation_function": "RELU_N1_TO_1",
    }
    assert graph.operands[X].shape.domain is Domain.FEATURE


@pytest.mark.parametrize(("declared", "expected"), [((3, 2), (3, 2)), ((0, 0), (6, 1)), (None, (6, 1))])
def test_reshape_prefers_declared_shape(builder, declared, expected):
    result = builder.add_operand(Type.TENSOR_FLOAT32, declared)
    builder.add_operation(Op.RESHAPE, [X, builder.add_constant(Type.TENSOR_INT32, [6, 1])], [result])
    builder.add_model_output(result)
    assert run_model(builder.finish(), np.ones((1, 2, 3, 1), np.float32))[1].shape == expected


def test_ex_operations_accept_quant8_as_bool():
    builder = ModelBuilder()
    x = builder.add_operand(Type.TENSOR_FLOAT32, [3])
    less, both = (builder.add_operand(Type.TENSOR_QUANT8_ASYMM, [3], scale=1) for _ in range(2))
    builder.add_operation_ex(Ex.LESS_EX, [x, builder.add_constant(Type.TENSOR_FLOAT32, [2])], [less])
    mask = builder.add_constant(Type.TENSOR_QUANT8_ASYMM, [0, 2, 1], scale=1)
    builder.add_operation_ex(Ex.LOGICAL_AND_EX, [less, mask], [both])
    builder.identify_inputs_and_outputs([x], [both])
    model = builder.finish()
    assert model.graph.operands[both].dtype is DataType.BOOL
    assert run_model(model, np.float32([0, 1, 2]))[0].tolist() == [False, True, False]


def test_documented_example_matches_output(capsys):
    page = (Path(__file__).parents[4] / "docs/model-builder.md").read_text()
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    exec(example, {})
    assert example.endswith(f"# {capsys.readouterr().out}")
    assert all(f"`{code.name.removesuffix('_EX')}`" in page for code in (*Op, *Ex, *Type))
