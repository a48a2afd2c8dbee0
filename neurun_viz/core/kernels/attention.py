"""The stages of attention, on tensors of shape (batch, heads, sequence length, head size)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from neurun_viz.core.kernels.activations import softmax
from neurun_viz.core.kernels.precision import compute_in_float32, upcast_half
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit, check_mac_limit


def split_heads(x: Array, heads: int | None) -> Array:
    """Convert from (batch, sequence length, heads × head size). A rank-4 input is returned unchanged."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or not heads or heads < 0 or x.shape[2] % heads:
        raise KernelError(f"cannot split shape {list(x.shape)} into {heads or 0} heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def merge_heads(x: Array) -> Array:
    batch, heads, positions, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, positions, heads * size)


def concatenate_past(new: Array, past: Array | None) -> Array:
    return new if past is None else np.concatenate([past, new], axis=2)


def grouped_matmul(a: Array, b: Array) -> Array:
    """Multiply matrices per head. If `b` has fewer heads, consecutive heads of `a` share one."""
    batch, heads, rows, depth = a.shape
    groups = b.shape[1]
    if len(b) != batch or heads % groups or b.shape[2] != depth:
        raise KernelError(f"query, key and value shapes do not match: {list(a.shape)} × {list(b.shape)}")
    dims = (batch, heads, rows, b.shape[3])
    check_allocation_limit(dims, 4)
    check_mac_limit(a.size * dims[3])
    return (upcast_half(a).reshape(batch, groups, heads // groups * rows, depth) @ upcast_half(b)).reshape(dims)


def compute_scores(query: Array, key: Array, scale: float | None = None) -> Array:
    factor = 1 / math.sqrt(query.shape[3]) if scale is None else scale
    return grouped_matmul(upcast_half(query) * factor, key.swapaxes(2, 3))


def apply_softcap(x: Array, limit: float) -> Array:
    return np.tanh(x / limit) * limit


def apply_window_mask(x: Array, offset: ArrayLike, left: int = -1, right: int = -1) -> Array:
    """Mask keys more than `left` before or `right` after their query. A negative limit is unbounded.

    `offset` is the key position of the first query: a scalar, or one value per batch entry.
    """
    if left < 0 and right < 0:
        return x
    queries = np.reshape(offset, (-1, 1, 1, 1)) + np.arange(x.shape[2])[:, None]
    distances = np.arange(x.shape[3]) - queries
    is_masked = ((left >= 0) & (distances < -left)) | ((right >= 0) & (distances > right))
    return add_bias(x, np.where(is_masked, -np.inf, 0))


def build_length_mask(key_count: int, lengths: Array) -> Array:
    """Return a mask of the keys below each batch entry's length, which broadcasts against the scores."""
    return np.arange(key_count) < lengths.reshape(-1, 1, 1, 1)


def add_bias(x: Array, bias: Array) -> Array:
    """`bias` must broadcast to the shape of `x`."""
    return x + np.broadcast_to(bias.astype(x.dtype, copy=False), x.shape)


def compute_probabilities(x: Array, sinks: Array | None = None) -> Array:
    """Softmax over the keys, or zeros for a fully masked query. `sinks` adds one logit per head."""
    if sinks is not None:
        column = np.broadcast_to(sinks.astype(x.dtype).reshape(-1, 1, 1), (*x.shape[:3], 1))
        return softmax(np.concatenate([x, column], axis=3))[..., :-1]
    result = softmax(x)
    if np.isnan(result[..., :1]).any():
        result[np.all(x == -np.inf, axis=3)] = 0
    return result


@compute_in_float32
def apply_rotary_embedding(x: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    """Rotate the leading element pairs of each head. `cos` and `sin` have shape (batch, length, pairs)."""
    pair_count = cos.shape[-1]
    if cos.shape != sin.shape or 2 * pair_count > x.shape[3]:
        raise KernelError(f"cos size {pair_count} and sin size {sin.shape[-1]} do not match head size {x.shape[3]}")
    if interleaved:
        first, second = slice(0, 2 * pair_count, 2), slice(1, 2 * pair_count, 2)
    else:
        first, second = slice(0, pair_count), slice(pair_count, 2 * pair_count)
    real, imaginary, cos, sin = x[..., first], x[..., second], cos[:, None], sin[:, None]
    result = x.copy()
    result[..., first] = real * cos - imaginary * sin
    result[..., second] = real * sin + imaginary * cos
    return result
