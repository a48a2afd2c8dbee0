"""Random operations. With a nonzero seed attribute they match LiteRT; otherwise they use the run's seed."""

import math

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.kernels import philox, sampling
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import TFLITE
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.state import HIDDEN_PREFIX, RunState
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit

_SHAPE_TYPES = (DataType.INT32, DataType.INT64)


def _generate_words(site: Site, state: RunState, seeds: tuple[int, int], count: int, blocks: int) -> Array:
    """Generate at least `count` words of this operation's Philox stream, and advance it by `blocks`."""
    check_allocation_limit([count], 8)
    seed, stream = np.array(seeds).astype(np.int32).tolist()  # LiteRT keeps 32 bits of each.
    if not (seed or stream):
        return philox.generate_words(int(state.create_rng().integers(1 << 63)), 0, 0, count)
    name = f"{HIDDEN_PREFIX}blocks of g{site.graph.index}#{site.operation.index}"
    first = int(state.read(name) or 0)
    state.write(name, np.array(first + blocks))
    return philox.generate_words(seed, stream, first, count)


@TFLITE.kernel("RANDOM_UNIFORM", Kind.STATE, types=_SHAPE_TYPES, size_slots=(0,), is_random=True)
@TFLITE.kernel("RANDOM_STANDARD_NORMAL", Kind.STATE, types=_SHAPE_TYPES, size_slots=(0,), is_random=True)
def generate_random(shape: Array, *, site: Site, state: RunState, seed: int = 0, seed2: int = 0) -> Array:
    if shape.ndim != 1 or np.any(shape < 0):
        raise KernelError(f"shape must be a vector of non-negative sizes, got {shape.tolist()}")
    count = math.prod(shape.tolist())
    to_float = philox.to_uniform_float32 if site.operation.type == "RANDOM_UNIFORM" else philox.to_normal_float32
    return to_float(_generate_words(site, state, (seed, seed2), count, (count + 3) // 4))[:count].reshape(shape)


@TFLITE.kernel("MULTINOMIAL", Kind.STATE, types=(DataType.FLOAT32,), is_random=True)
def multinomial(
    logits: Array, sample_count: Array, *, site: Site, state: RunState, seed: int = 0, seed2: int = 0
) -> Array:
    def draw_uniform(dims: tuple[int, int]) -> Array:
        # LiteRT reserves more Philox blocks than it uses.
        count, reserved = math.prod(dims), dims[0] * ((dims[1] + 3) // 4) * 2048
        words = _generate_words(site, state, (seed, seed2), 2 * count, reserved)
        return philox.to_uniform_float64(words)[:count].reshape(dims)

    return sampling.sample_multinomial(draw_uniform, logits, sample_count.item()).astype(site.get_output().dtype.numpy)
