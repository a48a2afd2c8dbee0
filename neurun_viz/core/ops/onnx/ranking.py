"""TopK, Unique and NonZero."""

import numpy as np

from neurun_viz.core.kernels import ranking
from neurun_viz.core.kernels.rearrange import to_int
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import ONNX
from neurun_viz.core.support.arrays import Array


@ONNX.kernel("TopK", Kind.REDUCTION)
def top_k_1(x: Array, *, k: int, axis: int = -1) -> tuple[Array, Array]:
    return ranking.top_k(x, k, axis)


# With sorted=0 the order is unspecified, so sorted output is valid.
@ONNX.kernel("TopK", Kind.REDUCTION, since=10, ignores=("sorted",))
def top_k(x: Array, k: Array, *, axis: int = -1, largest: int = 1) -> tuple[Array, Array]:
    return ranking.top_k(x, to_int(k, "k"), axis, largest=bool(largest))


@ONNX.kernel("Unique", Kind.OTHER, since=11)
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, ...]:
    return ranking.unique(x, axis, ascending=bool(sorted))


@ONNX.kernel("NonZero", Kind.OTHER, since=9)
def non_zero(x: Array) -> Array:
    return np.array(x.nonzero(), np.int64) if x.ndim else np.zeros((0, int(bool(x))), np.int64)
