"""The result of a breakpoint's check."""

from dataclasses import dataclass

from neurun_viz.core.ir import OperandRef, OperationRef
from neurun_viz.core.support.arrays import Dims


@dataclass(frozen=True)
class Finding:
    operation: OperationRef
    message: str
    operand: OperandRef | None = None
    element: Dims | None = None
    details: tuple[str, ...] = ()
