"""Each covered operation, built with NNAPI codes, against LiteRT on the same operation in a .tflite file."""

from dataclasses import dataclass

import numpy as np
import pytest

from neurun_viz.core.compiler import compile_model
from neurun_viz.core.formats.nnapi import ModelBuilder, NnapiError, OperandCode, OperationCode, OperationCodeEx
from neurun_viz.core.runtime import Executor
from tests.support.oracles import assert_close, run_litert
from tests.support.tflite_writer import TfliteWriter

RNG = np.random.default_rng(0)
UNSUPPORTED_CODES = {"FUSED_BATCH_NORM_V3_EX", "MATRIX_BAND_PART_EX", "EINSUM_EX", "STATELESS_RANDOM_UNIFORM_EX"}
TENSOR_CODES = {
    "float32": OperandCode.TENSOR_FLOAT32,
    "int32": OperandCode.TENSOR_INT32,
    "uint8": OperandCode.TENSOR_QUANT8_ASYMM,
    "bool": OperandCode.TENSOR_BOOL8,
}
SCALAR_CODES = {float: OperandCode.FLOAT32, int: OperandCode.INT32, bool: OperandCode.BOOL}


@dataclass(eq=False)
class Tensor:
    value: np.ndarray
    is_input: bool = False
    scale: float = 0.0
    zero_point: int = 0


def make_floats(*shape, low=-4, is_input=True):
    return Tensor(RNG.uniform(low, 8, shape).astype(np.float32), is_input)


def make_weights(*shape):
    return Tensor(RNG.normal(0, 0.3, shape).astype(np.float32))


def make_quantized(*shape, is_input=True):
    return Tensor(RNG.integers(0, 256, shape, np.uint8), is_input, 0.02, 120)


def make_ints(value):
    return Tensor(np.array(value, np.int32))


def make_bools(*shape):
    return Tensor(RNG.random(shape) < 0.5, True)


def make_case(name, arguments, type=None, inputs=None, options=None, *, count=1, result="float32", **fields):
    """`arguments` are NNAPI's; `inputs` are TFLite's, and default to the tensors in `arguments`."""
    inputs = inputs or [argument for argument in arguments if isinstance(argument, Tensor)]
    type = type or name.removesuffix("_EX")
    return pytest.param(name, arguments, type, inputs, options, fields, count, result, id=name)


x, y, positive = make_floats(1, 7, 6, 4), make_floats(1, 7, 6, 4), make_floats(2, 3, low=0.1)
lhs, rhs = (Tensor(RNG.integers(0, 3, (4, 5)).astype(np.float32), True) for _ in range(2))
q, indices, sizes = make_quantized(1, 7, 6, 4), make_ints([3, 0, 3]), make_ints([2, 4])
q_bias = Tensor(np.int32([500, -900, 0, 70]), scale=0.0004)
strides = {"stride_w": 2, "stride_h": 3}
pool = {"options": "Pool2DOptions", "filter_width": 3, "filter_height": 2, **strides}
relu = {"fused_activation_function": "RELU"}
FUSED = ["NONE", "RELU", "RELU_N1_TO_1", "RELU6"]
UNARY = "FLOOR LOGISTIC RELU RELU6 TANH ABS_EX COS_EX EXP_EX NEG_EX ROUND_EX ZEROS_LIKE_EX"

CASES = [
    *(
        make_case(
            name, [x, make_floats(4), fuse], options=f"{name.title()}Options", fused_activation_function=FUSED[fuse]
        )
        for fuse, name in enumerate(["ADD", "SUB", "MUL", "DIV"])
    ),
    *(make_case(name, [x]) for name in UNARY.split()),
    *(make_case(name, [positive]) for name in ("SQRT_EX", "RSQRT_EX")),
    *(make_case(f"{name}_EX", [lhs, rhs], result="bool") for name in ("EQUAL", "NOT_EQUAL", "GREATER_EQUAL", "LESS")),
    *(make_case(f"LOGICAL_{name}_EX", [make_bools(9), make_bools(9)], result="bool") for name in ("AND", "OR")),
    *(
        make_case(f"{name}_POOL_2D", [x, 1, 2, 3, 3, 2, 1], padding="SAME", **pool, **relu)
        for name in ("AVERAGE", "MAX", "L2")
    ),
    *(
        make_case(name, [x, make_ints([1, -1]), keep], type, options="ReducerOptions", keep_dims=bool(keep))
        for name, type, keep in [
            ("MEAN", None, 1),
            ("REDUCE_SUM", "SUM", False),
            ("REDUCE_SUM_EX", "SUM", True),
            ("REDUCE_MAX_EX", None, True),
            ("REDUCE_MIN_EX", None, 0),
        ]
    ),
    *(make_case(name, [x, 2, indices], options="GatherOptions", axis=2) for name in ("GATHER", "GATHER_EX")),
    *(
        make_case(name, [x, 2, 3], None, [make_ints(2), x], "SplitOptions", count=3, num_splits=3)
        for name in ("SPLIT", "SPLIT_EX")
    ),
    make_case("ADD", [q, make_quantized(4), 0], options="AddOptions", result="uint8"),
    make_case("ADDV2_EX", [x, y, 1], "ADD", options="AddOptions", **relu),
    make_case("ARGMAX_EX", [x, 1], "ARG_MAX", [x, make_ints(1)], "ArgMaxOptions", result="int32", output_type=2),
    make_case("BATCH_MATMUL_EX", [x, y, True, False], options="BatchMatMulOptions", adj_x=True),
    make_case("BROADCAST_TO_EX", [positive, make_ints([4, 2, 3])]),
    make_case("CAST_EX", [x], result="int32"),
    make_case("CAST_EX", [q]),
    make_case("CONCATENATION", [x, y, make_floats(1, 7, 1, 4), -2], options="ConcatenationOptions", axis=-2),
    make_case(
        "CONV_2D",
        [x, make_weights(5, 3, 2, 4), make_weights(5), 1, 2, 3, 1],
        options="Conv2DOptions",
        padding="SAME",
        **strides,
        **relu,
    ),
    make_case(
        "CONV_2D",
        [q, make_quantized(4, 2, 2, 4, is_input=False), q_bias, 2, 2, 3, 0],
        options="Conv2DOptions",
        result="uint8",
        padding="VALID",
        **strides,
    ),
    make_case(
        "DEPTHWISE_CONV_2D",
        [x, make_weights(1, 3, 2, 8), make_weights(8), 2, 2, 3, 2, 1],
        options="DepthwiseConv2DOptions",
        padding="VALID",
        depth_multiplier=2,
        **strides,
        **relu,
    ),
    make_case("DEQUANTIZE", [q]),
    make_case("FILL_EX", [sizes, make_floats()]),
    make_case("FULLY_CONNECTED", [x, make_weights(3, 24), make_weights(3), 1], options="FullyConnectedOptions", **relu),
    make_case("LOGICAL_NOT_EX", [make_bools(9)], result="bool"),
    make_case(
        "ONE_HOT_EX",
        [indices, 4, 2.0, -1.0, 0],
        None,
        [indices, make_ints(4), Tensor(np.float32(2)), Tensor(np.float32(-1))],
        "OneHotOptions",
        axis=0,
    ),
    make_case("PACK_EX", [x, y, 2, 1], options="PackOptions", values_count=2, axis=1),
    make_case("PAD", [positive, make_ints([[0, 1], [2, 3]])]),
    make_case("PRELU_EX", [x, make_weights(1, 1, 4)]),
    make_case("RANGE_EX", [make_ints(2), make_ints(11), make_ints(3)], result="int32"),
    make_case("RELU1", [x], "RELU_N1_TO_1"),
    make_case("RESHAPE", [x, make_ints([-1, 8])]),
    make_case("RESIZE_BILINEAR", [x, 9, 4], None, [x, make_ints([9, 4])], "ResizeBilinearOptions"),
    make_case("REVERSE_EX", [x, make_ints([2])], "REVERSE_V2"),
    make_case("SELECT_V2_EX", [make_bools(4), x, y]),
    make_case("SHAPE_EX", [x], options="ShapeOptions", result="int32", out_type=2),
    make_case("SOFTMAX", [x, 0.5], options="SoftmaxOptions", beta=0.5),
    make_case("SPLIT_V_EX", [x, sizes, 2, 2], None, [x, sizes, make_ints(2)], "SplitVOptions", count=2, num_splits=2),
    make_case("SQUARED_DIFFERENCE_EX", [x, y]),
    make_case("SQUEEZE", [x], options="SqueezeOptions"),
    make_case("SQUEEZE", [x, None], options="SqueezeOptions"),
    make_case(
        "SQUEEZE", [flat := make_floats(1, 3, 1), make_ints([2])], None, [flat], "SqueezeOptions", squeeze_dims=[2]
    ),
    make_case(
        "STRIDED_SLICE",
        [x, make_ints([0, 2, 1, 1]), make_ints([1, 6, 2, 2]), make_ints([1, 2, 1, 1]), 2, 4, 8],
        options="StridedSliceOptions",
        begin_mask=2,
        end_mask=4,
        shrink_axis_mask=8,
    ),
    make_case("TOPK_V2_EX", [x, 2], None, [x, make_ints(2)], count=2),
    make_case("TRANSPOSE", [x, make_ints([0, 3, 1, 2])]),
    make_case("TRANSPOSE", [x, None], None, [x, make_ints([3, 2, 1, 0])]),
    make_case(
        "TRANSPOSE_CONV_EX",
        [make_ints([1, 21, 12, 2]), make_weights(2, 3, 3, 4), x, 1, 2, 3],
        options="TransposeConvOptions",
        padding="SAME",
        **strides,
    ),
    make_case("UNPACK_EX", [x, 4, 3], options="UnpackOptions", count=4, num=4, axis=3),
]
RESULT_SCALE = {"scale": 0.1, "zero_point": 100}


def run_in_litert(type, inputs, options, fields, count=1, result="float32"):
    writer = TfliteWriter()
    slots = []
    for tensor in inputs:
        options_kwargs = {"scale": tensor.scale or None, "zero_point": tensor.zero_point}
        value = tensor.value
        slots.append(
            writer.add_input(value.shape, value.dtype, **options_kwargs)
            if tensor.is_input
            else writer.add_constant(value, **options_kwargs)
        )
    types = [result, "int32"] if type == "TOPK_V2" else [result] * count
    outputs = [writer.add_output([], dtype, **RESULT_SCALE if dtype == "uint8" else {}) for dtype in types]
    writer.add_operator(type, slots, outputs, options, version=2 if type == "BROADCAST_TO" else 1, **fields)
    return run_litert(writer.to_bytes(), [tensor.value for tensor in inputs if tensor.is_input])[0]


def build_and_run(name, arguments, output_templates):
    builder = ModelBuilder()
    feeds = {}

    def add(argument):
        if argument is None:
            builder.set_operand_value(index := builder.add_operand(OperandCode.TENSOR_INT32, [0]), None)
            return index
        if not isinstance(argument, Tensor):
            return builder.add_constant(SCALAR_CODES[type(argument)], argument)
        code, value = TENSOR_CODES[argument.value.dtype.name], argument.value
        index = builder.add_operand(code, value.shape, scale=argument.scale, zero_point=argument.zero_point)
        if argument.is_input:
            feeds[index] = value
        else:
            builder.set_operand_value(index, value)
        return index

    inputs = [add(argument) for argument in arguments]
    outputs = [
        builder.add_operand(TENSOR_CODES[v.dtype.name], v.shape, **RESULT_SCALE if v.dtype == "uint8" else {})
        for v in output_templates
    ]
    if name.endswith("_EX"):
        builder.add_operation_ex(OperationCodeEx[name], inputs, outputs)
    else:
        builder.add_operation(OperationCode[name], inputs, outputs)
    builder.identify_inputs_and_outputs(feeds, outputs)
    return Executor(compile_model(builder.finish())).invoke(feeds)


@pytest.mark.parametrize(("name", "arguments", "type", "inputs", "options", "fields", "count", "result"), CASES)
def test_operation_matches_litert(name, arguments, type, inputs, options, fields, count, result):
    expected = run_in_litert(type, inputs, options, fields, count, result)
    for actual, reference in zip(build_and_run(name, arguments, expected), expected, strict=True):
        assert_close(actual, reference)


def test_cases_cover_every_code():
    codes = {*OperationCode.__members__, *OperationCodeEx.__members__}
    assert {entry.values[0] for entry in CASES} == codes - UNSUPPORTED_CODES


@pytest.mark.parametrize("name", sorted(UNSUPPORTED_CODES))
def test_unsupported_codes_are_rejected(name):
    with pytest.raises(NnapiError, match=f"{name} is not implemented"):
        ModelBuilder().add_operation_ex(OperationCodeEx[name], [], [])


LEFT, RIGHT, TOP, BOTTOM = SIDES = 2, 0, 1, 2


def pad_input(value, pad_value=0):
    return Tensor(np.pad(value, [(0, 0), (TOP, BOTTOM), (LEFT, RIGHT), (0, 0)], constant_values=pad_value), True)


@pytest.mark.parametrize(
    ("name", "options", "shape", "multiplier"),
    [
        ("CONV_2D", "Conv2DOptions", (8, 3, 2, 4), []),
        ("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", (1, 3, 2, 8), [2]),
    ],
)
def test_convolution_explicit_padding_matches_padded_input(name, options, shape, multiplier):
    constants = [make_weights(*shape), make_weights(8)]
    expected = run_in_litert(name, [pad_input(x.value), *constants], options, {"padding": "VALID", **strides})
    assert_close(build_and_run(name, [x, *constants, *SIDES, 2, 3, *multiplier, 0], expected)[0], expected[0])


@pytest.mark.parametrize("name", ["MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"])
def test_pool_excludes_explicit_padding(name):
    def run_pool(value, pad_value=0):
        fields = {"filter_width": 3, "filter_height": 3, "padding": "VALID", **strides}
        return run_in_litert(name, [pad_input(value, pad_value)], "Pool2DOptions", fields)[0]

    expected = run_pool(x.value, -1e9) if name == "MAX_POOL_2D" else run_pool(x.value) / run_pool(np.ones_like(x.value))
    assert_close(build_and_run(name, [x, *SIDES, 2, 3, 3, 3, 0], [expected])[0], expected)
