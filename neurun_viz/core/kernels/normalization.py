"""Floating-point normalizations. Each result has the dtype of the first argument."""

import math

import numpy as np

from neurun_viz.core.kernels.precision import compute_in_float32
from neurun_viz.core.support.arrays import Array


def compute_trailing_mean(x: Array, axis: int) -> Array:
    """The mean over `axis` and all later axes, with keepdims."""
    rows = _flatten_trailing(x, axis)
    return _restore_trailing_axes(np.add.reduce(rows, -1) / rows.shape[-1], x, axis)


def compute_inverse_rms(x: Array, axis: int, epsilon: float) -> Array:
    """1 / sqrt(mean(x²) + epsilon) over `axis` and all later axes, with keepdims."""
    rows = _flatten_trailing(x, axis)
    return _restore_trailing_axes(1 / np.sqrt(np.vecdot(rows, rows) / rows.shape[-1] + epsilon), x, axis)


@compute_in_float32
def rms_norm(
    x: Array, scale: Array | None = None, bias: Array | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Array:
    """Normalize over `axis` and all later axes. `scale` and `bias` broadcast to the shape of `x`."""
    result = x * compute_inverse_rms(x, axis, epsilon)
    if scale is not None:
        result *= scale
    if bias is not None:
        result += bias
    return result


@compute_in_float32
def layer_norm(x: Array, scale: Array | None, bias: Array | None, *, epsilon: float) -> Array:
    """Normalize over the last axis. `scale` and `bias` broadcast to the shape of `x`."""
    return rms_norm(x - compute_trailing_mean(x, -1), scale, bias, epsilon=epsilon)


def sum_windows(x: Array, axis: int, before: int, after: int) -> Array:
    """Sum each element with up to `before` preceding and `after` following elements along `axis`."""
    result = np.array(x)
    sums, terms = np.moveaxis(result, axis, 0), np.moveaxis(x, axis, 0)
    for distance in range(1, min(max(before, after) + 1, len(terms))):
        if distance <= before:
            sums[distance:] += terms[:-distance]
        if distance <= after:
            sums[:-distance] += terms[distance:]
    return result


def _flatten_trailing(x: Array, axis: int) -> Array:
    axis = np.lib.array_utils.normalize_axis_index(axis, x.ndim)
    return x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))


def _restore_trailing_axes(values: Array, x: Array, axis: int) -> Array:
    return values.reshape(values.shape + (1,) * len(x.shape[axis:]))
