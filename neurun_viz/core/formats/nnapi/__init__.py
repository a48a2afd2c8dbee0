"""A model builder with the codes and validation rules of Android's Neural Networks API."""

from neurun_viz.core.formats.nnapi.builder import ModelBuilder
from neurun_viz.core.formats.nnapi.codes import (
    FuseCode,
    NnapiError,
    OperandCode,
    OperandUsage,
    OperationCode,
    OperationCodeEx,
    PaddingCode,
    ResultCode,
)

__all__ = [
    "FuseCode",
    "ModelBuilder",
    "NnapiError",
    "OperandCode",
    "OperandUsage",
    "OperationCode",
    "OperationCodeEx",
    "PaddingCode",
    "ResultCode",
]
