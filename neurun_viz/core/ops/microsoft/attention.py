"""Attention, QAttention and MultiHeadAttention."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels import attention as kernels
from neurun_viz.core.kernels.precision import upcast_half
from neurun_viz.core.ops import attention as stages
from neurun_viz.core.ops.checks import require_rank, require_shape
from neurun_viz.core.ops.contraction import IntegerParams, MatMul
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.nodes import Add, Multiply, annotate
from neurun_viz.core.ops.onnx.linear_stages import center_input, make_per_axis, to_scalar
from neurun_viz.core.ops.registry import BYTES, FLOATS, MICROSOFT
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.type_rules import infer_attention, infer_dtype
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError, UnsupportedError

_PARTS = _QUERY, _KEY, _VALUE = range(3)
_NOTES = ("queries", "keys", "values")
_MASK_VALUE = -10000.0


def _expand_key_mask(mask: Array, batch: int, q_length: int, kv_length: int) -> Array:
    if mask.shape == (batch,):
        return kernels.build_length_mask(kv_length, mask)
    if mask.shape == (2 * batch,):  # ends, then starts
        return kernels.build_length_mask(kv_length, mask[:batch]) & ~kernels.build_length_mask(kv_length, mask[batch:])
    if mask.shape in ((batch, kv_length), (batch, 1)):
        return mask[:, None, None] > 0
    if mask.shape == (batch, q_length, kv_length):
        return mask[:, None] > 0
    raise UnsupportedError(f"unsupported mask shape {list(mask.shape)} for {q_length}×{kv_length} scores")


def _apply_mask(
    causal: int, mask_value: float, x: Array, mask: Array | None, past: Array | None, bias: Array | None = None
) -> Array:
    batch, _, q_length, kv_length = x.shape
    if bias is not None:
        x = kernels.add_bias(x, bias)
    if mask is not None:
        x = kernels.add_bias(x, np.where(_expand_key_mask(mask, batch, q_length, kv_length), 0, mask_value))
    if causal and q_length > 1:
        if kv_length != q_length + (0 if past is None else past.shape[-2]):
            raise UnsupportedError("unsupported unidirectional=1 with unequal new key and query lengths")
        x = kernels.apply_window_mask(x, kv_length - q_length, right=0)
    return x


def _slice_qkv(sizes: Sequence[int], part: int, x: Array) -> Array:
    """Return the query, key or value slice of the last axis. A scalar applies to all three."""
    if x.size == 1:
        return x.reshape(())
    widths = sizes or (x.shape[-1] // 3,) * 3
    if len(widths) != 3 or sum(widths) != x.shape[-1]:
        raise KernelError(f"qkv_hidden_sizes: expected 3 sizes that sum to {x.shape[-1]}, got {list(widths)}")
    start = sum(widths[:part])
    return x[..., start : start + widths[part]]


def _build_attention(
    site: Site,
    project: Callable[[int], Expr],
    mask_slots: Sequence[int],
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0,
    mask_filter_value: float = _MASK_VALUE,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> Expr:
    """`mask_slots` are the slots of `mask_index`, `past` and, optionally, `attention_bias`."""
    stages.reject_features(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    past_slot = mask_slots[1]

    def get_heads(part: int) -> Expr:
        new = stages.split_heads(project(part), num_heads, _NOTES[part])
        if part == _QUERY or not site.has_input(past_slot):
            return new
        past_heads = Apply("Past", lambda key_value: upcast_half(key_value[part - 1]), Load(past_slot))
        return stages.append_to_cache(new, past_heads, _NOTES[part])

    def build_present() -> Expr:
        return Apply("Present", lambda *key_value: np.stack(key_value), get_heads(_KEY), get_heads(_VALUE))

    scores = stages.build_scores(get_heads(_QUERY), get_heads(_KEY), scale or None)
    scores = stages.apply_mask(partial(_apply_mask, unidirectional, mask_filter_value), scores, *map(Load, mask_slots))
    attended = stages.attend_values(stages.apply_softmax(scores), get_heads(_VALUE))
    return stages.build_outputs(site, stages.merge_heads(attended), [build_present], like=2 if site.has_input(2) else 0)


def _build_slice(sizes: Sequence[int], part: int, x: Expr) -> Expr:
    return Apply("Columns", partial(_slice_qkv, sizes, part), x, note=f"columns for the {_NOTES[part]}")


def _count_macs(past_slot: int, site: Site, inputs: Sequence[Dims], outputs: Sequence[Dims]) -> int:
    (batch, length, depth), columns, width = inputs[0], inputs[1][1], outputs[0][2]
    kv_length = length + (inputs[past_slot][3] if site.has_input(past_slot) else 0)
    return batch * length * (depth * columns + kv_length * (columns + width) // 2)


@MICROSOFT.tree(
    "Attention",
    Kind.ATTENTION,
    types=FLOATS,
    ignores=("rotary_embedding_dim",),
    macs=partial(_count_macs, 4),
    type_rule=infer_attention(0),
)
def attention(site: Site, *, qkv_hidden_sizes: Sequence[int] = (), **attributes: Any) -> Expr:
    site.require_inputs(0, 1)

    def project(part: int) -> Expr:
        product = MatMul(Load(0), _build_slice(qkv_hidden_sizes, part, Load(1)))
        if not site.has_input(2):
            return product
        return annotate(Add(product, _build_slice(qkv_hidden_sizes, part, Load(2))), "with the bias")

    return _build_attention(site, project, (3, 4, 5), **attributes)


@MICROSOFT.tree("QAttention", Kind.ATTENTION, types=BYTES, macs=partial(_count_macs, 8), type_rule=infer_attention(2))
def quantized_attention(site: Site, **attributes: Any) -> Expr:
    site.require_inputs(0, 1, 2, 3, 4)

    def project(part: int) -> Expr:
        x, weights = center_input(site, 0, 6, to_scalar), center_input(site, 1, 7, make_per_axis(-1))
        product = MatMul(x, _build_slice((), part, weights), integer_params=IntegerParams())
        scale = Apply("Scale", lambda a, b: upcast_half(a) * upcast_half(b), Load(3), Load(4))
        dequantized = annotate(Multiply(product, _build_slice((), part, scale)), "before the bias")
        return annotate(Add(dequantized, _build_slice((), part, Load(2))), "with the bias")

    return _build_attention(site, project, (5, 8), **attributes)


def _unpack_qkv(part: int, query: Array, key: Array | None, value: Array | None, bias: Array | None) -> Array:
    """Return the query, key or value plus its bias, from a separate or a packed input."""
    if key is None:
        require_shape("packed QKV", query, (*query.shape[:3], 3, query.shape[-1]))
        parts = [query[:, :, :, index].reshape(*query.shape[:2], -1) for index in _PARTS]
    elif value is None:
        require_shape("packed KV", key, (*key.shape[:3], 2, key.shape[-1]))
        parts = [query, *(key[:, :, :, index].reshape(*key.shape[:2], -1) for index in range(2))]
    else:
        parts = [query, key, value]
    require_rank("query", parts[_QUERY], 3)
    # A rank-4 key or value already includes its bias.
    if bias is None or parts[part].ndim == 4:
        return upcast_half(parts[part])
    width = parts[_QUERY].shape[2]
    return upcast_half(parts[part]) + _slice_qkv((width, width, len(bias) - 2 * width), part, upcast_half(bias))


def _count_mha_macs(site: Site, inputs: Sequence[Dims], outputs: Sequence[Dims]) -> int:
    source = inputs[1] if site.has_input(1) else inputs[0]
    kv_length = source[2 if len(source) == 4 else 1] + (inputs[6][2] if site.has_input(6) else 0)
    return (math.prod(inputs[0]) // (3 if len(inputs[0]) == 5 else 1) + math.prod(outputs[0])) * kv_length


@MICROSOFT.tree("MultiHeadAttention", Kind.ATTENTION, types=FLOATS, macs=_count_mha_macs, type_rule=infer_dtype(0, 4))
def multi_head_attention(
    site: Site, *, num_heads: int, unidirectional: int = 0, scale: float = 0, mask_filter_value: float = _MASK_VALUE
) -> Expr:
    site.require_inputs(0)
    stages.reject_features(past_sequence_length=site.has_input(8), cache_indirection=site.has_input(9))
    if site.has_input(6) != site.has_input(7):
        raise KernelError("past_key and past_value must be provided together")

    def get_heads(part: int) -> Expr:
        unpacked = Apply("Unpack", partial(_unpack_qkv, part), *map(Load, range(4)), note=_NOTES[part])
        new = stages.split_heads(unpacked, num_heads, _NOTES[part])
        return stages.append_to_cache(new, Load(5 + part), _NOTES[part]) if part and site.has_input(6) else new

    def build_scores() -> Expr:
        x = stages.build_scores(get_heads(_QUERY), get_heads(_KEY), scale or None)
        return stages.apply_mask(partial(_apply_mask, unidirectional, mask_filter_value), x, Load(4), Load(6), Load(5))

    attended = stages.merge_heads(stages.attend_values(stages.apply_softmax(build_scores()), get_heads(_VALUE)))
    return stages.build_outputs(site, attended, (partial(get_heads, _KEY), partial(get_heads, _VALUE), build_scores))
