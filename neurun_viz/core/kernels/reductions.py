"""Reductions and cumulative operations. Results have the dtype of the input, and integers wrap."""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from neurun_viz.core.kernels.arithmetic import divide
from neurun_viz.core.kernels.fixed_point import quantize_multiplier, requantize_int32, requantize_int64
from neurun_viz.core.kernels.precision import compute_in_float32, get_finite_range
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError

Reducer = Callable[[Array, Dims, bool], Array]


def normalize_reduction_axes(axes: ArrayLike, rank: int) -> Dims:
    """Return `axes` as sorted, non-negative and deduplicated indices."""
    if rank == 0:
        return ()
    return tuple(sorted({normalize_axis_index(axis, rank) for axis in np.ravel(axes).tolist()}))


def count_elements(x: Array, axes: Dims) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def make_saturating(reducer: Reducer) -> Reducer:
    """Wrap `reducer` so that integer results saturate instead of wrapping."""

    def reduce(x: Array, axes: Dims, keepdims: bool) -> Array:
        result = reducer(x, axes, keepdims)
        if x.dtype.kind not in "iu":
            return result
        real = reducer(_to_float(x), axes, keepdims)
        (low, high) = np.array(get_finite_range(x.dtype), x.dtype)
        return np.where(real >= high, high, np.where(real <= low, low, result))

    return reduce


@compute_in_float32
def reduce_sum(x: Array, axes: Dims, keepdims: bool) -> Array:
    return np.add.reduce(x, axes, x.dtype, keepdims=keepdims)


@compute_in_float32
def reduce_prod(x: Array, axes: Dims, keepdims: bool) -> Array:
    return np.multiply.reduce(x, axes, x.dtype, keepdims=keepdims)


@compute_in_float32
def reduce_mean(x: Array, axes: Dims, keepdims: bool) -> Array:
    if x.dtype.kind == "f":
        return reduce_sum(x, axes, keepdims) / count_elements(x, axes)
    accumulator = np.add.reduce(x, axes, keepdims=keepdims)
    return divide(accumulator, np.array(max(count_elements(x, axes), 1), accumulator.dtype)).astype(x.dtype)


@compute_in_float32
def reduce_max(x: Array, axes: Dims, keepdims: bool) -> Array:
    return np.maximum.reduce(x, axes, keepdims=keepdims, initial=_get_value_range(x)[0])


@compute_in_float32
def reduce_min(x: Array, axes: Dims, keepdims: bool) -> Array:
    return np.minimum.reduce(x, axes, keepdims=keepdims, initial=_get_value_range(x)[1])


@compute_in_float32
def reduce_extremum_ignoring_nan(x: Array, axes: Dims, keepdims: bool, *, is_max: bool) -> Array:
    """LiteRT's maximum or minimum: starts from the opposite finite limit, and ignores NaN."""
    low, high = get_finite_range(x.dtype)
    function, start = (np.fmax, low) if is_max else (np.fmin, high)
    return np.expand_dims(function.reduce(x, axes, initial=start), axes if keepdims else ())


def reduce_l1(x: Array, axes: Dims, keepdims: bool) -> Array:
    return reduce_sum(np.abs(x), axes, keepdims)


@compute_in_float32
def reduce_sum_square(x: Array, axes: Dims, keepdims: bool) -> Array:
    return reduce_sum(x * x, axes, keepdims)


@compute_in_float32
def reduce_l2(x: Array, axes: Dims, keepdims: bool) -> Array:
    return np.sqrt(reduce_sum_square(_to_float(x), axes, keepdims)).astype(x.dtype)


@compute_in_float32
def reduce_log_sum(x: Array, axes: Dims, keepdims: bool) -> Array:
    return np.log(reduce_sum(_to_float(x), axes, keepdims)).astype(x.dtype)


@compute_in_float32
def reduce_log_sum_exp(x: Array, axes: Dims, keepdims: bool) -> Array:
    maximum = reduce_max(x, axes, True)
    maximum = np.where(np.isfinite(maximum), maximum, 0)
    result = np.log(reduce_sum(np.exp(x - maximum), axes, True)) + maximum
    return result if keepdims else result.squeeze(axes)


@compute_in_float32
def find_extremum_index(x: Array, axis: int, *, is_max: bool, select_last_index: bool = False) -> Array:
    """argmax or argmin, ignoring NaN. Ties select the first index, or the last if `select_last_index`."""
    if x.dtype.kind == "f":
        x = np.fmax(x, -np.inf) if is_max else np.fmin(x, np.inf)
    find = np.argmax if is_max else np.argmin
    return x.shape[axis] - 1 - find(np.flip(x, axis), axis) if select_last_index else find(x, axis)


@compute_in_float32
def accumulate(x: Array, axis: Array, operation: np.ufunc, exclusive: bool, reverse: bool) -> Array:
    if axis.size != 1:
        raise KernelError(f"expected one axis, got {axis.size}")
    ordered = np.moveaxis(x, axis.item(), 0)[:: -1 if reverse else 1]
    result = operation.accumulate(ordered, 0, x.dtype)
    if exclusive:
        result = np.concatenate([np.full_like(result[:1], operation.identity), result[:-1]])
    return np.moveaxis(result[:: -1 if reverse else 1], 0, axis.item())


def requantize_mean(accumulators: Array, term_count: int, multiplier: int, shift: int) -> Array:
    """LiteRT folds the division by `term_count` into `multiplier`, rounding down."""
    extra_shift = min(term_count.bit_length() - 1, 32, 31 + shift)
    return requantize_int32(accumulators, (multiplier << extra_shift) // term_count, shift - extra_shift)


def reduce_prod_quantized(x: Array, axes: Dims, keepdims: bool, input_scale: float, output_scale: float) -> Array:
    """Returns values at `output_scale`. LiteRT requantizes after each factor, with a 16-bit multiplier."""
    term_count = count_elements(x, axes)
    if term_count == 0:
        raise KernelError("a quantized product requires at least one element")
    multiplier, shift = quantize_multiplier(input_scale / output_scale ** (1 / term_count))

    output_shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    result, *factors = np.moveaxis(x, axes, range(len(axes))).reshape(term_count, *output_shape)
    for factor in factors:
        result = requantize_int64(result * factor, multiplier, shift)
    return np.expand_dims(requantize_int64(result, multiplier, shift), axes if keepdims else ())


def _to_float(x: Array) -> Array:
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def _get_value_range(x: Array) -> tuple[float, float]:
    return (-math.inf, math.inf) if x.dtype.kind == "f" else get_finite_range(x.dtype)
