"""Attention and RotaryEmbedding."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels import attention as kernels
from neurun_viz.core.ops import attention as stages
from neurun_viz.core.ops.checks import require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.onnx.attribute_checks import require_choice
from neurun_viz.core.ops.registry import FLOATS, ONNX
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError

_DOUBLE = 11


def _apply_mask(
    left: int, right: int, x: Array, mask: Array | None, past: Array | None, lengths: Array | None
) -> Array:
    q_length, kv_length = x.shape[2:]
    if mask is not None:
        bias = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype(x.dtype)
        pads = [(0, 0)] * (mask.ndim - 1) + [(0, max(kv_length - mask.shape[-1], 0))]
        x = kernels.add_bias(x, np.pad(bias, pads, constant_values=-np.inf))
    if lengths is None:
        return kernels.apply_window_mask(x, 0 if past is None else past.shape[2], left, right)
    require_shape("nonpad_kv_seqlen", lengths, x.shape[:1])
    x = np.where(kernels.build_length_mask(kv_length, lengths), x, -np.inf)
    return kernels.apply_window_mask(x, lengths - q_length, left, right)


def _compute_softmax_float64(x: Array) -> Array:
    return kernels.compute_probabilities(x.astype(np.float64)).astype(x.dtype)


def _count_macs(site: Site, inputs: Sequence[Dims], outputs: Sequence[Dims]) -> int:
    past_length = inputs[4][2] if site.has_input(4) else 0
    return (math.prod(inputs[0]) + math.prod(outputs[0])) * (inputs[1][-2] + past_length)


@ONNX.tree("Attention", Kind.ATTENTION, since=23, types=FLOATS, macs=_count_macs)
def attention(
    site: Site,
    *,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    is_causal: int = 0,
    softcap: float = 0,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> Expr:
    """Half-precision inputs are computed in float32, even if `softmax_precision` is lower."""
    site.require_inputs(0, 1, 2)
    if site.has_input(4) != site.has_input(5) or (site.has_input(4) and site.has_input(6)):
        raise KernelError("past_key and past_value must be provided together, without nonpad_kv_seqlen")
    require_choice("qk_matmul_output_mode", qk_matmul_output_mode, range(4))
    if (size := min(left_window_size, right_window_size)) < -1:
        raise KernelError(f"left_window_size, right_window_size: expected at least -1, got {size}")
    mask = partial(_apply_mask, left_window_size, 0 if is_causal else right_window_size)
    softmax = _compute_softmax_float64 if softmax_precision == _DOUBLE else kernels.compute_probabilities

    def build_cache(slot: int, note: str) -> Expr:
        new = stages.split_heads(Load(slot), kv_num_heads, note)
        return stages.append_to_cache(new, Load(slot + 3), note) if site.has_input(4) else new

    def build_scores(stage: int) -> Expr:
        x = stages.build_scores(stages.split_heads(Load(0), q_num_heads, "queries"), build_cache(1, "keys"), scale)
        x = stages.apply_softcap(x, softcap) if stage >= 1 else x
        x = stages.apply_mask(mask, x, Load(3), Load(4), Load(6)) if stage >= 2 else x
        return stages.apply_softmax(x, function=softmax) if stage == 3 else x

    def restore_layout(attended: Array, query: Array) -> Array:
        return kernels.merge_heads(attended) if query.ndim == 3 else attended

    attended = Apply(
        "MergeHeads", restore_layout, stages.attend_values(build_scores(3), build_cache(2, "values")), Load(0)
    )
    optional_outputs = (
        partial(build_cache, 1, "keys"),
        partial(build_cache, 2, "values"),
        partial(build_scores, qk_matmul_output_mode),
    )
    return stages.build_outputs(site, attended, optional_outputs)


@ONNX.kernel("RotaryEmbedding", Kind.ATTENTION, since=23, types=FLOATS)
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    position_ids: Array | None = None,
    *,
    interleaved: int = 0,
    rotary_embedding_dim: int = 0,
    num_heads: int = 0,
) -> Array:
    split = kernels.split_heads(x, num_heads)
    length, size = split.shape[2:]
    pair_count = (rotary_embedding_dim or size) // 2
    if position_ids is None:
        require_shape("cos_cache", cos, (len(cos), length, pair_count))
        rotated = kernels.apply_rotary_embedding(split, cos, sin, bool(interleaved))
    else:
        require_shape("cos_cache", cos, (len(cos), pair_count))
        rotated = stages.apply_rotary_cache(split, cos, sin, position_ids, bool(interleaved))
    return kernels.merge_heads(rotated) if x.ndim == 3 else rotated
