"""Expression nodes shared by many operations."""

import numpy as np
from numpy.typing import DTypeLike

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Binary, Expr, Node, Unary
from neurun_viz.core.kernels.fixed_point import Requantizer, requantize_int32
from neurun_viz.core.kernels.precision import get_finite_range
from neurun_viz.core.support.arrays import Array, Dims

_FLOAT32_LIMIT_NAMES = dict(zip(get_finite_range(np.dtype(np.float32)), ("−max", "max"), strict=True))


class Add(Binary):
    elementwise = True
    template = "{0} + {1}"
    compute = np.add


class Requantize(Unary):
    """Scales an accumulator by `multiplier` × 2^(`shift` − 31), which broadcasts along the last axis."""

    elementwise = True
    note = "before the activation"

    def __init__(
        self, arg: Expr, multiplier: Array, shift: Array, zero_point: int, rescale: Requantizer = requantize_int32
    ) -> None:
        super().__init__(arg)
        self.multiplier, self.shift, self.zero_point, self.rescale = multiplier, shift, zero_point, rescale

    def compute(self, accumulator: Array) -> Array:
        return self.rescale(accumulator, self.multiplier, self.shift) + self.zero_point

    def format_formula(self, index: Dims, *arguments: str) -> str:
        factors = np.ravel(self.multiplier * 2.0 ** (self.shift - 31))
        factor = factors[index[-1] if factors.size > 1 else 0]
        return f"round({arguments[0]} × {factor:.9g}) + zero point {self.zero_point}"


class Clamp(Unary):
    """Clamps to [low, high], then casts to `dtype`."""

    elementwise = True

    def __init__(self, arg: Expr, low: float, high: float, dtype: DTypeLike) -> None:
        super().__init__(arg)
        self.low, self.high, self.dtype = low, high, np.dtype(dtype)

    def compute(self, x: Array) -> Array:
        return np.asarray(np.clip(x, self.low, self.high)).astype(self.dtype, copy=False)

    def format_formula(self, index: Dims, *arguments: str) -> str:
        low, high = (_FLOAT32_LIMIT_NAMES.get(limit, f"{limit:g}") for limit in (self.low, self.high))
        return f"clamp({arguments[0]}, {low}, {high})"


class Multiply(Binary):
    elementwise = True
    template = "{0} × {1}"

    def compute(self, left: Array, right: Array) -> Array:
        # As in C, an integer accumulator is first converted to the dtype of the scale.
        return np.multiply(left, right, dtype=right.dtype if left.dtype.kind in "iu" else None)


def annotate[N: Node](node: N, note: str) -> N:
    node.note = note
    return node


def downcast(value: Expr, dtype: DataType) -> Expr:
    """Cast a float32 `value` to `dtype` if that is half precision."""
    if dtype not in (DataType.FLOAT16, DataType.BFLOAT16):
        return value
    return Apply("Narrow", lambda x: x.astype(dtype.numpy), value, elementwise=True)
