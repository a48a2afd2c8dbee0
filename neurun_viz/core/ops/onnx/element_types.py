"""Data types by TensorProto.DataType code."""

from neurun_viz.core.ir import DataType
from neurun_viz.core.support.errors import KernelError

ELEMENT_TYPES = {
    1: DataType.FLOAT32,
    2: DataType.UINT8,
    3: DataType.INT8,
    4: DataType.UINT16,
    5: DataType.INT16,
    6: DataType.INT32,
    7: DataType.INT64,
    8: DataType.STRING,
    9: DataType.BOOL,
    10: DataType.FLOAT16,
    11: DataType.FLOAT64,
    12: DataType.UINT32,
    13: DataType.UINT64,
    14: DataType.COMPLEX64,
    15: DataType.COMPLEX128,
    16: DataType.BFLOAT16,
    17: DataType.FLOAT8_E4M3FN,
    18: DataType.FLOAT8_E4M3FNUZ,
    19: DataType.FLOAT8_E5M2,
    20: DataType.FLOAT8_E5M2FNUZ,
    21: DataType.UINT4,
    22: DataType.INT4,
    23: DataType.FLOAT4_E2M1,
    24: DataType.FLOAT8_E8M0,
    25: DataType.UINT2,
    26: DataType.INT2,
    27: DataType.FLOAT6_E2M3,
    28: DataType.FLOAT6_E3M2,
}


def get_element_type(attribute: str, code: int) -> DataType:
    if code not in ELEMENT_TYPES:
        raise KernelError(
            f"{attribute}: expected a TensorProto.DataType code from 1 to {max(ELEMENT_TYPES)}, got {code}"
        )
    return ELEMENT_TYPES[code]
