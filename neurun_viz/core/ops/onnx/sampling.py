"""Random operators. ONNX specifies no generator, so they use the run's seed and ignore `seed`."""

from functools import partial

import numpy as np

from neurun_viz.core.kernels import sampling
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.onnx.element_types import get_element_type
from neurun_viz.core.ops.registry import FLOATS, ONNX
from neurun_viz.core.ops.state import RunState
from neurun_viz.core.support.arrays import Array, Dims

_FLOAT, _INT32 = 1, 6
_register_random = partial(ONNX.kernel, kind=Kind.STATE, ignores=("seed",), is_random=True)


def _get_dtype(code: int, like: Array | None = None) -> np.dtype:
    return like.dtype if like is not None and not code else get_element_type("dtype", code).numpy


@_register_random("RandomNormal")
def random_normal(*, state: RunState, shape: Dims, dtype: int = _FLOAT, mean: float = 0, scale: float = 1) -> Array:
    return sampling.sample_normal(state.create_rng(), shape, _get_dtype(dtype), mean, scale)


@_register_random("RandomNormalLike", keeps_axes=True)
def random_normal_like(x: Array, *, state: RunState, dtype: int = 0, mean: float = 0, scale: float = 1) -> Array:
    return sampling.sample_normal(state.create_rng(), x.shape, _get_dtype(dtype, x), mean, scale)


@_register_random("RandomUniform")
def random_uniform(*, state: RunState, shape: Dims, dtype: int = _FLOAT, low: float = 0, high: float = 1) -> Array:
    return sampling.sample_uniform(state.create_rng(), shape, _get_dtype(dtype), low, high)


@_register_random("RandomUniformLike", keeps_axes=True)
def random_uniform_like(x: Array, *, state: RunState, dtype: int = 0, low: float = 0, high: float = 1) -> Array:
    return sampling.sample_uniform(state.create_rng(), x.shape, _get_dtype(dtype, x), low, high)


@_register_random("Bernoulli", since=15, types=FLOATS, keeps_axes=True)
def bernoulli(probability: Array, *, state: RunState, dtype: int = 0) -> Array:
    samples = state.create_rng().random(probability.shape) < probability.astype(np.float64)
    return samples.astype(_get_dtype(dtype, probability))


@_register_random("Multinomial", since=7, types=FLOATS)
def multinomial(logits: Array, *, state: RunState, dtype: int = _INT32, sample_size: int = 1) -> Array:
    return sampling.sample_multinomial(state.create_rng().random, logits, sample_size).astype(_get_dtype(dtype))
