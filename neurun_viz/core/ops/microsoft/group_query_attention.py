"""GroupQueryAttention, whose KV cache buffers have a separate length for each batch item."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels import attention as kernels
from neurun_viz.core.kernels.normalization import rms_norm
from neurun_viz.core.kernels.precision import upcast_half
from neurun_viz.core.ops import attention as stages
from neurun_viz.core.ops.checks import require_range, require_rank, require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import FLOATS, MICROSOFT
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.type_rules import infer_group_query_attention
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit

_SEQLENS_K, _TOTAL, _COS, _SIN, _POSITIONS, _BIAS, _SINKS, _QUERY_NORM = 5, 6, 7, 8, 9, 10, 11, 14
_NOTES = ("queries", "keys", "values")


def _get_past_lengths(query: Array, seqlens_k: Array, total: Array) -> Array:
    """Return each batch item's cached length: 0 for a first prompt, which may be padded."""
    require_rank("query", query, 3)
    (batch, length), last = query.shape[:2], seqlens_k.reshape(-1).astype(np.int64)
    is_prompt = length == total.item()
    require_shape("seqlens_k", last, (batch,))
    require_range("seqlens_k", last, 0 if is_prompt else length - 1, total.item() - 1)
    return np.zeros_like(last) if is_prompt else last + 1 - length


def _get_positions(query: Array, position_ids: Array | None, past_lengths: Array, total: Array) -> Array:
    """For a first prompt, positions are consecutive from the first of `position_ids`."""
    offsets = np.arange(query.shape[1])
    if position_ids is None:
        return past_lengths[:, None] + offsets
    is_prompt = len(offsets) == total.item()
    return np.broadcast_to(position_ids.flat[0] + offsets, query.shape[:2]) if is_prompt else position_ids


def _append_to_cache(new: Array, past: Array | None, past_lengths: Array, total: Array) -> Array:
    batch, heads, length, size = new.shape
    past = new[:, :, :0] if past is None else past
    require_shape("past_key or past_value", past, (batch, heads, past.shape[-2], size))
    require_range("past sequence length", past_lengths, 0, past.shape[2])
    dims = (batch, heads, max(past.shape[2], total.item()), size)
    check_allocation_limit(dims, new.itemsize)
    present = np.zeros(dims, new.dtype)
    for item, start in enumerate(past_lengths):
        present[item, :, :start] = past[item, :, :start]
        present[item, :, start : start + length] = new[item]
    return present


def _count_cached(totals: Array, capacity: int, window: int) -> Array:
    """Return the lengths of a sliding cache. Overflow evicts capacity - window + 1 positions at once."""
    if not 0 < window <= capacity:
        raise KernelError(f"local_window_size: expected 1 to {capacity} (the cache capacity), got {window}")
    eviction_size = capacity - window + 1
    return np.where(totals <= capacity, totals, totals + (capacity - totals) // eviction_size * eviction_size)


def _expand_cache(window: int, past: Array, past_lengths: Array) -> Array:
    """Expand a sliding cache to absolute sequence positions, with zeros for evicted entries."""
    dims = (*past.shape[:2], int(past_lengths.max(initial=0)), past.shape[3])
    check_allocation_limit(dims, past.itemsize)
    full_cache = np.zeros(dims, past.dtype)
    for item, length in enumerate(_count_cached(past_lengths, past.shape[2], window)):
        full_cache[item, :, past_lengths[item] - length : past_lengths[item]] = past[item, :, :length]
    return full_cache


def _compact_cache(window: int, full_cache: Array, past: Array, seqlens_k: Array) -> Array:
    present, ends = np.zeros_like(past), seqlens_k.reshape(-1) + 1
    for item, length in enumerate(_count_cached(ends, past.shape[2], window)):
        present[item, :, :length] = full_cache[item, :, ends[item] - length : ends[item]]
    return present


def _trim_cache(cache: Array, total: Array) -> Array:
    return cache[:, :, : total.item()]


def _apply_mask(left: int, right: int, x: Array, past_lengths: Array, last: Array, bias: Array | None) -> Array:
    if bias is not None:
        x = kernels.add_bias(x, bias)
    x = np.where(kernels.build_length_mask(x.shape[3], last + 1), x, -np.inf)
    return kernels.apply_window_mask(x, past_lengths, left, right)


def _count_macs(site: Site, inputs: Sequence[Dims], outputs: Sequence[Dims]) -> int:
    """Count MACs for a full cache."""
    return 2 * math.prod(outputs[0]) * (outputs[1][2] if site.has_output(1) else inputs[0][1])


@MICROSOFT.tree(
    "GroupQueryAttention",
    Kind.ATTENTION,
    types=FLOATS,
    ignores=("kv_cache_bit_width",),
    macs=_count_macs,
    type_rule=infer_group_query_attention,
)
def group_query_attention(
    site: Site,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0,
    k_norm_epsilon: float = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
) -> Expr:
    stages.reject_features(
        qk_output=qk_output,
        k_quant_type=k_quant_type != "NONE",
        v_quant_type=v_quant_type != "NONE",
        query_seqlens=any(map(site.has_input, range(16, len(site.operation.inputs)))),
    )
    site.require_inputs(0, _SEQLENS_K, _TOTAL, *((_COS, _SIN) if do_rotary else ()))
    if sliding_window_cache:
        site.require_inputs(3, 4)
    if site.has_input(1) != site.has_input(2):
        raise KernelError("key and value must be provided together")
    if local_window_size == 0:
        raise KernelError("local_window_size: expected a positive value or -1, got 0")
    counts = (num_heads, kv_num_heads, kv_num_heads)

    def build_lengths() -> Expr:
        loads = Load(0), Load(_SEQLENS_K), Load(_TOTAL)
        return Apply("PastLengths", _get_past_lengths, *loads, note="positions cached before this step")

    def get_heads(part: int) -> Expr:
        if site.has_input(1):
            x = stages.split_heads(Load(part), counts[part], _NOTES[part])
        else:
            head_slice = slice(sum(counts[:part]), sum(counts[: part + 1]))
            packed = stages.split_heads(Load(0), sum(counts), "packed queries, keys and values")
            x = Apply("Unpack", lambda heads: heads[:, head_slice], packed, note=_NOTES[part])
        if part < 2 and site.has_input(_QUERY_NORM + part):
            norm = partial(rms_norm, epsilon=(q_norm_epsilon, k_norm_epsilon)[part] or qk_norm_epsilon)
            x = Apply("Normalize", norm, x, Load(_QUERY_NORM + part), note=f"normalized {_NOTES[part]}")
        if part < 2 and do_rotary:
            loads = Load(0), Load(_POSITIONS), build_lengths(), Load(_TOTAL)
            positions = Apply("Positions", _get_positions, *loads)
            rotate = partial(stages.apply_rotary_cache, interleaved=bool(rotary_interleaved))
            x = Apply("Rotate", rotate, x, Load(_COS), Load(_SIN), positions, note=f"rotated {_NOTES[part]}")
        return x

    def build_cache(part: int) -> Expr:
        past: Expr = Load(2 + part)
        if sliding_window_cache:
            past = Apply("ExpandCache", partial(_expand_cache, local_window_size), past, build_lengths())
        args = past, build_lengths(), Load(_TOTAL)
        return Apply("Append", _append_to_cache, get_heads(part), *args, note=f"past and new {_NOTES[part]}")

    def build_present(part: int) -> Expr:
        if not sliding_window_cache:
            return build_cache(part)
        compact = partial(_compact_cache, local_window_size)
        return Apply("CompactCache", compact, build_cache(part), Load(2 + part), Load(_SEQLENS_K))

    def compute_softmax(x: Array, sinks: Array | None) -> Array:
        smoothing = np.zeros(1) if smooth_softmax == 1 else None
        return kernels.compute_probabilities(x, smoothing if sinks is None else upcast_half(sinks))

    keys, values = (Apply("TrimCache", _trim_cache, build_cache(part), Load(_TOTAL)) for part in (1, 2))
    scores = stages.apply_softcap(stages.build_scores(get_heads(0), keys, scale or None), softcap)
    mask = partial(_apply_mask, local_window_size - 1, 0 if causal else -1)
    scores = stages.apply_mask(mask, scores, build_lengths(), Load(_SEQLENS_K), Load(_BIAS))
    attended = stages.attend_values(stages.apply_softmax(scores, Load(_SINKS), function=compute_softmax), values)
    present = partial(build_present, 1), partial(build_present, 2)
    return stages.build_outputs(site, stages.merge_heads(attended), present)
