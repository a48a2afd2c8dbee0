"""Random sampling from normal, uniform and multinomial distributions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from neurun_viz.core.kernels.activations import softmax
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit


def sample_normal(
    generator: np.random.Generator, dims: Dims, dtype: np.dtype[Any], mean: float, standard_deviation: float
) -> Array:
    check_allocation_limit(dims, 8)
    values = generator.standard_normal(dims, np.float64 if dtype.itemsize == 8 else np.float32)
    return np.asarray(values * standard_deviation + mean).astype(dtype, copy=False)


def sample_uniform(generator: np.random.Generator, dims: Dims, dtype: np.dtype[Any], low: float, high: float) -> Array:
    """Sample from [low, high). `high` is excluded even after rounding to `dtype`."""
    check_allocation_limit(dims, 8)
    values = generator.uniform(low, high, dims).astype(dtype)
    return np.where(values < np.array(high, dtype), values, np.array(low, dtype))


def sample_multinomial(draw_uniform: Callable[[tuple[int, int]], Array], logits: Array, sample_count: int) -> Array:
    """Draw `sample_count` class indices for each row of `logits`. `draw_uniform` samples from [0, 1)."""
    if logits.ndim != 2 or sample_count < 0:
        raise KernelError(f"expected rank-2 logits and a sample count ≥ 0, got {logits.ndim} and {sample_count}")
    check_allocation_limit((len(logits), sample_count), 8)
    finite = np.isfinite(logits)
    if not finite.any(axis=1).all():
        raise KernelError("a row of logits has no finite value")
    cumulative = np.cumsum(softmax(np.where(finite, logits.astype(np.float64), -np.inf)), axis=1)
    draws = draw_uniform((len(logits), sample_count)) * cumulative[:, -1:]
    classes = [np.searchsorted(row, drawn, "right") for row, drawn in zip(cumulative, draws, strict=True)]
    return np.array(classes, np.int64).reshape(draws.shape)
