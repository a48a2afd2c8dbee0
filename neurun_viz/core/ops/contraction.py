"""The base class of expression nodes that compute sums of products, and matrix multiplication."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from operator import mod
from typing import Any

import numpy as np

from neurun_viz.core.ir.expression import Expr, Node, ProductTerms
from neurun_viz.core.kernels.precision import upcast_half
from neurun_viz.core.ops.definition import MacCounter
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit, check_mac_limit

Operator = Callable[..., Array]
"""A contraction with bound weights: a function of the remaining arguments."""


@dataclass(frozen=True)
class IntegerParams:
    input_zero_point: int = 0
    weight_zero_point: int = 0
    accumulator: type[np.signedinteger] = np.int32


def choose_exact_float(bound: float) -> np.dtype[Any]:
    """Return the narrowest float dtype that sums integers exactly while their magnitude is within `bound`."""
    return np.dtype(np.float32 if bound <= 2**24 else np.float64)


def subtract_zero_point(stored: Array, zero_point: int) -> Array:
    """Convert integers of up to 16 bits to float32 for BLAS, and subtract `zero_point`."""
    values = stored.astype(np.float32)
    if zero_point:
        values -= zero_point
    return values


class Contraction(Node):
    """Sums of products of argument 0 (input) and argument 1 (weights). Half precision sums in float32."""

    note = "accumulator"

    def __init__(self, *args: Expr, integer_params: IntegerParams | None = None) -> None:
        super().__init__(*args)
        self.integer_params = integer_params

    @abstractmethod
    def bind_weights(self, weights: Array) -> Operator:
        """Return a function that computes the node in the dtype of `weights`."""

    @abstractmethod
    def sum_channels(self, weights: Array) -> Array:
        """Sum, per output channel, the weights that can contribute to one output element."""

    @abstractmethod
    def get_term_coordinates(self, index: Dims, *values: Array) -> tuple[Array, Array]:
        """Return the input and weight coordinates of the terms of output element `index`."""

    def sum_weights(self, weights: Array) -> tuple[Array, Array]:
        """Return the exact per-channel sums of integer-valued `weights` and of their absolute values."""
        magnitudes = self.sum_channels(np.abs(weights))
        if weights.dtype == np.float32 and magnitudes.max(initial=0) >= 2**24:
            return self.sum_weights(weights.astype(np.float64))
        return self.sum_channels(weights).astype(np.int64), magnitudes.astype(np.int64)

    def compute(self, x: Array, weights: Array, *args: Array) -> Array:
        return self.prepare(weights)(x, *args)

    def prepare(self, weights: Array) -> Operator:
        integer_params = self.integer_params
        if integer_params is None:
            return self.bind_weights(upcast_half(weights))
        values = subtract_zero_point(weights, integer_params.weight_zero_point)
        max_weight_sum = float(self.sum_weights(values)[1].max(initial=0))
        operator = cache(lambda dtype: self.bind_weights(values.astype(dtype, copy=False)))

        def accumulate(stored: Array, *args: Array) -> Array:
            x = subtract_zero_point(stored, integer_params.input_zero_point)
            bound = max_weight_sum * float(max(x.max(initial=0), -x.min(initial=0)))
            sums = operator(choose_exact_float(bound))(x, *args)
            # Cast via int64 if overflow is possible, to wrap like the runtime's accumulator.
            return (sums if bound < 2**31 else sums.astype(np.int64)).astype(integer_params.accumulator)

        return accumulate

    def get_product_terms(self, index: Dims, *values: Array) -> ProductTerms:
        inputs, weights = self.get_term_coordinates(index, *values)
        left, right = values[0][tuple(inputs.T)], values[1][tuple(weights.T)]
        if self.integer_params is None:
            return ProductTerms(upcast_half(left), upcast_half(right), inputs, weights)
        left = left.astype(np.int64) - self.integer_params.input_zero_point
        return ProductTerms(left, right.astype(np.int64) - self.integer_params.weight_zero_point, inputs, weights)


def stack_coordinates(*columns: Array | int) -> Array:
    """Broadcast `columns` and return one coordinate row per element."""
    return np.stack(np.broadcast_arrays(*columns), -1).reshape(-1, len(columns))


class MatMul(Contraction):
    """numpy's matmul. `transposed` has one flag per operand, which swaps its last two axes."""

    def __init__(
        self,
        left: Expr,
        right: Expr,
        transposed: tuple[bool, bool] = (False, False),
        integer_params: IntegerParams | None = None,
    ) -> None:
        super().__init__(left, right, integer_params=integer_params)
        self.transposed = transposed

    def bind_weights(self, weights: Array) -> Operator:
        right = self._apply_transpose(weights, 1)

        def multiply(x: Array) -> Array:
            left = self._apply_transpose(x.astype(right.dtype, copy=False), 0)
            if not (left.ndim and right.ndim) or left.shape[-1] != right.shape[-min(right.ndim, 2)]:
                raise KernelError(f"cannot multiply shapes {list(left.shape)} and {list(right.shape)}")
            if right.ndim == 2:
                shape = (*left.shape[:-1], right.shape[1])
                check_allocation_limit(shape, right.itemsize)
                check_mac_limit(left.size * shape[-1])
                return (left.reshape(math.prod(shape[:-1]), len(right)) @ right).reshape(shape)
            batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
            shape = (*batch, *left.shape[-2:-1], *right.shape[1:][-1:])
            check_allocation_limit(shape, right.itemsize)
            check_mac_limit(math.prod(shape) * left.shape[-1])
            return np.asarray(left @ right)

        return multiply

    def sum_channels(self, weights: Array) -> Array:
        return self._apply_transpose(weights, 1).sum(-min(weights.ndim, 2))

    def get_term_coordinates(self, index: Dims, *values: Array) -> tuple[Array, Array]:
        left, right = values
        column = index[-1:] if right.ndim > 1 else ()
        leading = index[: len(index) - len(column)]
        batch, row = (leading[:-1], leading[-1:]) if left.ndim > 1 else (leading, ())
        depth = np.arange(self._apply_transpose(left, 0).shape[-1])

        def get_coordinates(value: Array, matrix: tuple[Array | int, ...], is_transposed: bool) -> Array:
            sizes = value.shape[:-2]
            outer = map(mod, batch[len(batch) - len(sizes) :], sizes, strict=True)
            return stack_coordinates(*outer, *(matrix[::-1] if is_transposed else matrix))

        input_coordinates = get_coordinates(left, (*row, depth), self.transposed[0])
        return input_coordinates, get_coordinates(right, (depth, *column), self.transposed[1])

    def _apply_transpose(self, value: Array, side: int) -> Array:
        return value.swapaxes(-1, -2) if self.transposed[side] and value.ndim > 1 else value


def make_matmul_counter(*transpose_attributes: str) -> MacCounter:
    """Input 0 is the left matrix. It is transposed if any of the named attributes is set."""

    def count_macs(site: Site, inputs: Sequence[Dims], outputs: Sequence[Dims]) -> int:
        left = inputs[0]
        is_transposed = len(left) > 1 and any(site.operation.attributes.get(name) for name in transpose_attributes)
        return math.prod(outputs[0]) * left[-2 if is_transposed else -1] if left else 0

    return count_macs
