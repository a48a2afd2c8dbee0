"""RotaryEmbedding."""

import numpy as np

from neurun_viz.core.kernels import attention as kernels
from neurun_viz.core.ops import attention as stages
from neurun_viz.core.ops.checks import require_rank, require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import FLOATS, MICROSOFT
from neurun_viz.core.ops.type_rules import infer_identity
from neurun_viz.core.support.arrays import Array


@MICROSOFT.kernel("RotaryEmbedding", Kind.ATTENTION, types=FLOATS, type_rule=infer_identity)
def rotary_embedding(
    x: Array,
    position_ids: Array,
    cos: Array,
    sin: Array,
    *,
    interleaved: int = 0,
    rotary_embedding_dim: int = 0,
    num_heads: int = 0,
    scale: float = 1,
    is_packed_batching: int = 0,
) -> Array:
    """A scalar `position_ids` is the position of the first token."""
    stages.reject_features(scale=scale != 1, is_packed_batching=is_packed_batching)
    require_rank("cos_cache", cos, 2)
    heads = num_heads if rotary_embedding_dim else x.shape[-1] // (2 * cos.shape[1])
    split = kernels.split_heads(x, heads)
    require_shape("cos_cache", cos, (len(cos), (rotary_embedding_dim or split.shape[3]) // 2))
    if position_ids.size == 1:
        position_ids = np.broadcast_to(position_ids.item() + np.arange(split.shape[2]), (len(x), split.shape[2]))
    rotated = stages.apply_rotary_cache(split, cos, sin, position_ids, bool(interleaved))
    return kernels.merge_heads(rotated) if x.ndim == 3 else rotated
