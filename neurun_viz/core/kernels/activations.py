"""Floating-point activations. Each result has the dtype of its input."""

import math

import numpy as np

from neurun_viz.core.kernels.precision import compute_in_float32
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError

Axes = int | Dims

# erf(x) = tanh(x × P(x²)) to within 4 ulps: a minimax fit, highest power first. P grows without bound,
# so large arguments need no clamp.
_ERF_FIT = 1.41854089e-07, -5.6685069e-06, 8.76375091e-05, -0.000619785111, -0.000191830319, 0.102769056, 1.12837927
_ERF_POLYNOMIAL = [np.array(coefficient, np.float32) for coefficient in _ERF_FIT]
_BLOCK_ELEMENTS = 1 << 15


@compute_in_float32
def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


@compute_in_float32
def erf(x: Array) -> Array:
    if x.dtype != np.float32:
        from scipy import special

        return special.erf(x).astype(x.dtype, copy=False)
    flat, result = x.reshape(-1), np.empty(x.size, np.float32)
    for start in range(0, x.size, _BLOCK_ELEMENTS):
        block, total = flat[start : start + _BLOCK_ELEMENTS], result[start : start + _BLOCK_ELEMENTS]
        square = block * block
        np.multiply(square, _ERF_POLYNOMIAL[0], out=total)
        for coefficient in _ERF_POLYNOMIAL[1:-1]:
            total += coefficient
            total *= square
        total += _ERF_POLYNOMIAL[-1]
        total *= block
        np.tanh(total, out=total)
    return result.reshape(x.shape)


@compute_in_float32
def gelu(x: Array, approximate: bool = False) -> Array:
    """`approximate` selects the tanh approximation."""
    if approximate:
        slope = math.sqrt(2 / math.pi)
        gate = np.tanh((x * x * (0.044715 * slope) + slope) * x)
    else:
        gate = erf(x * math.sqrt(0.5))
    gate += 1
    gate *= 0.5
    gate *= x
    return gate


@compute_in_float32
def softmax(x: Array, axis: int = -1) -> Array:
    return divide_by_sum(np.exp(subtract_max(x, axis)), axis)


@compute_in_float32
def log_softmax(x: Array, axis: int = -1) -> Array:
    return subtract_log_sum_exp(subtract_max(x, axis), axis)


@compute_in_float32
def divide_by_sum(weights: Array, axis: Axes) -> Array:
    return weights / weights.sum(axis, keepdims=True)


@compute_in_float32
def subtract_log_sum_exp(logits: Array, axis: Axes) -> Array:
    """The maximum of `logits` must be 0. log1p of the other terms stays accurate for probabilities near 1."""
    is_max = logits == 0
    ties = is_max.sum(axis, logits.dtype, keepdims=True) - 1
    return logits - np.log1p(np.where(is_max, 0, np.exp(logits)).sum(axis, keepdims=True) + ties)


@compute_in_float32
def subtract_max(x: Array, axis: Axes) -> Array:
    """Subtracting the maximum along `axis` prevents overflow in exp."""
    return x - x.max(axis, keepdims=True, initial=-np.inf)


@compute_in_float32
def clamp(x: Array, low: float, high: float = math.inf) -> Array:
    """Propagates NaN."""
    if x.dtype.kind != "f" and high == math.inf:
        return np.maximum(x, x.dtype.type(low))
    # Several times faster than np.maximum with a scalar.
    return x.clip(low, high)


@compute_in_float32
def leaky_relu(x: Array, alpha: float) -> Array:
    if 0 < alpha <= 1:
        scaled = np.asarray(x * alpha)
        return np.maximum(x, scaled, out=scaled)
    return np.where(x < 0, x * alpha, x)


@compute_in_float32
def prelu(x: Array, slope: Array) -> Array:
    if np.broadcast(x, slope).size != x.size:
        raise KernelError(f"slope shape {list(slope.shape)} does not broadcast to input shape {list(x.shape)}")
    if x.dtype.kind != "f" or not np.isfinite(slope).all():
        return np.where(x < 0, x * slope, x)
    # One of the two terms is zero, so this is exact; it avoids np.where, which branches on each element.
    result = x.clip(-math.inf, 0) * slope
    result += x.clip(0, math.inf)
    return result


@compute_in_float32
def elu(x: Array, alpha: float = 1.0, gamma: float = 1.0, width: float = 1.0) -> Array:
    """gamma × (x if x > 0, else alpha × (exp(x / width) − 1)), which covers SELU and CELU too."""
    return (np.expm1(x.clip(-math.inf, 0) / width) * alpha + x.clip(0, math.inf)) * gamma


@compute_in_float32
def hard_sigmoid(x: Array, alpha: float, beta: float) -> Array:
    return (x * alpha + beta).clip(0, 1)


@compute_in_float32
def hard_swish(x: Array) -> Array:
    return x * (x + 3).clip(0, 6) / 6


@compute_in_float32
def swish(x: Array, alpha: float = 1.0) -> Array:
    return x * sigmoid(x * alpha)


@compute_in_float32
def softplus(x: Array) -> Array:
    return x.clip(0, math.inf) + np.log1p(np.exp(-np.abs(x)))


@compute_in_float32
def softsign(x: Array) -> Array:
    return x / (1 + np.abs(x))


@compute_in_float32
def mish(x: Array) -> Array:
    return x * np.tanh(softplus(x))


@compute_in_float32
def thresholded_relu(x: Array, alpha: float) -> Array:
    return np.where(x > alpha, x, 0)


@compute_in_float32
def shrink(x: Array, bias: float, threshold: float) -> Array:
    return np.where(x < -threshold, x + bias, np.where(x > threshold, x - bias, 0)).astype(x.dtype)
