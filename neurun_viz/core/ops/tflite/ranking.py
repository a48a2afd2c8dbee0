"""TFLite operations that select or sort elements by value."""

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.kernels import ranking
from neurun_viz.core.kernels.rearrange import to_int
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import TFLITE
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError


@TFLITE.kernel("TOPK_V2", Kind.REDUCTION, size_slots=(1,))
def top_k(x: Array, k: Array, *, site: Site) -> tuple[Array, Array]:
    values, indices = ranking.top_k(x, to_int(k, "k"))
    return values, indices.astype(site.get_output(1).dtype.numpy)


@TFLITE.kernel("UNIQUE", Kind.OTHER, ignores=("idx_out_type",), dynamic_shape=True)
def unique(x: Array, *, site: Site) -> tuple[Array, Array]:
    values, _, inverse, _ = ranking.unique(x, None, ascending=False)
    return values, inverse.astype(site.get_output(1).dtype.numpy)


@TFLITE.kernel("WHERE", Kind.OTHER, dynamic_shape=True)
def where(condition: Array) -> Array:
    return np.argwhere(condition).astype(np.int64, copy=False)


@TFLITE.kernel(
    "BUCKETIZE", Kind.ELEMENTWISE, types=(DataType.FLOAT32, DataType.FLOAT64, DataType.INT32, DataType.INT64)
)
def bucketize(x: Array, *, boundaries: tuple[float, ...] = ()) -> Array:
    edges = np.array(boundaries, np.float32)
    if (np.diff(edges) < 0).any():
        raise KernelError(f"boundaries must be sorted, got {list(boundaries)}")
    return edges.searchsorted(x if x.dtype.kind == "f" else x.astype(np.float32), "right").astype(np.int32)
