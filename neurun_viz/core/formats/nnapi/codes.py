"""NNAPI's enums, and the exception that carries a result code."""

from enum import IntEnum

from neurun_viz.core.support.errors import ModelError


class ResultCode(IntEnum):
    NO_ERROR = 0
    OUT_OF_MEMORY = 1
    INCOMPLETE = 2
    UNEXPECTED_NULL = 3
    BAD_DATA = 4
    OP_FAILED = 5
    BAD_STATE = 6


class NnapiError(ModelError):
    """An invalid NNAPI call. The builder's state is unchanged."""

    def __init__(self, message: str, code: ResultCode = ResultCode.BAD_DATA) -> None:
        super().__init__(f"{message} ({code.name})")
        self.reason = message
        self.code = code


def parse_code[Code: IntEnum](codes: type[Code], value: int) -> Code:
    """Convert `value` to a member of `codes`. Members of other enums are rejected."""
    if isinstance(value, IntEnum) and not isinstance(value, codes):
        raise NnapiError(f"expected {codes.__name__}, got {type(value).__name__}.{value.name}")
    try:
        return codes(value)
    except ValueError:
        raise NnapiError(f"unsupported {codes.__name__} {value!r}") from None


class OperandUsage(IntEnum):
    NOT_DEFINED = 0
    MODEL_INPUT = 1
    CONSTANT = 2
    OPERATION_OUTPUT = 3


class OperandCode(IntEnum):
    FLOAT32 = 0
    INT32 = 1
    UINT32 = 2
    TENSOR_FLOAT32 = 3
    TENSOR_INT32 = 4
    TENSOR_QUANT8_ASYMM = 5
    BOOL = 6
    TENSOR_BOOL8 = 9
    TENSOR_QUANT8_SYMM = 13


class FuseCode(IntEnum):
    NONE = 0
    RELU = 1
    RELU1 = 2
    RELU6 = 3


class PaddingCode(IntEnum):
    SAME = 1
    VALID = 2


class OperationCode(IntEnum):
    ADD = 0
    AVERAGE_POOL_2D = 1
    CONCATENATION = 2
    CONV_2D = 3
    DEPTHWISE_CONV_2D = 4
    DEQUANTIZE = 6
    FLOOR = 8
    FULLY_CONNECTED = 9
    L2_POOL_2D = 12
    LOGISTIC = 14
    MAX_POOL_2D = 17
    MUL = 18
    RELU = 19
    RELU1 = 20
    RELU6 = 21
    RESHAPE = 22
    RESIZE_BILINEAR = 23
    SOFTMAX = 25
    TANH = 28
    DIV = 30
    MEAN = 31
    PAD = 32
    SQUEEZE = 34
    STRIDED_SLICE = 35
    SUB = 36
    TRANSPOSE = 37
    GATHER = 51
    REDUCE_SUM = 80
    SPLIT = 87


class OperationCodeEx(IntEnum):
    """The operations that neurun adds to NNAPI."""

    CAST_EX = 50000
    GATHER_EX = 50001
    TOPK_V2_EX = 50002
    REDUCE_MAX_EX = 50003
    SPLIT_EX = 50004
    RSQRT_EX = 50005
    SQUARED_DIFFERENCE_EX = 50006
    NEG_EX = 50007
    EXP_EX = 50008
    REDUCE_SUM_EX = 50009
    TRANSPOSE_CONV_EX = 50010
    EQUAL_EX = 50011
    ABS_EX = 50012
    PACK_EX = 50013
    UNPACK_EX = 50014
    ARGMAX_EX = 50015
    SQRT_EX = 50016
    NOT_EQUAL_EX = 50017
    LOGICAL_NOT_EX = 50018
    LOGICAL_AND_EX = 50019
    LOGICAL_OR_EX = 50020
    REDUCE_MIN_EX = 50021
    PRELU_EX = 50022
    ONE_HOT_EX = 50023
    GREATER_EQUAL_EX = 50024
    LESS_EX = 50025
    SHAPE_EX = 50026
    ROUND_EX = 50027
    REVERSE_EX = 50028
    FILL_EX = 50029
    SELECT_V2_EX = 50030
    ZEROS_LIKE_EX = 50031
    COS_EX = 50032
    RANGE_EX = 50033
    FUSED_BATCH_NORM_V3_EX = 50034
    BATCH_MATMUL_EX = 50035
    MATRIX_BAND_PART_EX = 50036
    EINSUM_EX = 50037
    BROADCAST_TO_EX = 50038
    ADDV2_EX = 50039
    STATELESS_RANDOM_UNIFORM_EX = 50040
    SPLIT_V_EX = 50041
