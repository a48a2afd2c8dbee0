"""Element types of operands."""

from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from neurun_viz.core.support.errors import UnsupportedError


class DataType(Enum):
    """`label` is numpy's or ml_dtypes' name for the type; `bits` is 0 where elements have no fixed size."""

    BOOL = "bool", 8
    INT2 = "int2", 2
    INT4 = "int4", 4
    INT8 = "int8", 8
    INT16 = "int16", 16
    INT32 = "int32", 32
    INT64 = "int64", 64
    UINT2 = "uint2", 2
    UINT4 = "uint4", 4
    UINT8 = "uint8", 8
    UINT16 = "uint16", 16
    UINT32 = "uint32", 32
    UINT64 = "uint64", 64
    FLOAT4_E2M1 = "float4_e2m1fn", 4
    FLOAT6_E2M3 = "float6_e2m3fn", 6
    FLOAT6_E3M2 = "float6_e3m2fn", 6
    FLOAT8_E4M3FN = "float8_e4m3fn", 8
    FLOAT8_E4M3FNUZ = "float8_e4m3fnuz", 8
    FLOAT8_E5M2 = "float8_e5m2", 8
    FLOAT8_E5M2FNUZ = "float8_e5m2fnuz", 8
    FLOAT8_E8M0 = "float8_e8m0fnu", 8
    BFLOAT16 = "bfloat16", 16
    FLOAT16 = "float16", 16
    FLOAT32 = "float32", 32
    FLOAT64 = "float64", 64
    COMPLEX64 = "complex64", 64
    COMPLEX128 = "complex128", 128
    STRING = "string", 0
    RESOURCE = "resource", 0
    VARIANT = "variant", 0
    SEQUENCE = "sequence", 0
    OPTIONAL = "optional", 0
    UNKNOWN = "unknown", 0

    def __init__(self, label: str, bits: int) -> None:
        self.label = label
        self.bits = bits
        self.is_float = "float" in label
        self.is_integer = "int" in label

    def __str__(self) -> str:
        return self.label

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The in-memory dtype. Sub-byte types are unpacked to one byte per element."""
        if not self.bits:
            raise UnsupportedError(f"dtype {self} has no numeric array representation")
        if hasattr(np, self.label):
            return np.dtype(self.label)
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, self.label))

    @property
    def value_range(self) -> tuple[int, int]:
        """The minimum and maximum of an integer type."""
        if self.label.startswith("u"):
            return 0, (1 << self.bits) - 1
        return -(1 << self.bits - 1), (1 << self.bits - 1) - 1

    @classmethod
    def from_numpy(cls, dtype: np.dtype[Any]) -> DataType:
        return cls.STRING if dtype.kind in "SUT" else _BY_LABEL.get(dtype.name, cls.UNKNOWN)


_BY_LABEL = {member.label: member for member in DataType}
