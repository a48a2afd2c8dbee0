"""LinearAttention: attention with a fixed-size recurrent state."""

import math
from collections.abc import Sequence

import numpy as np

from neurun_viz.core.kernels.attention import grouped_matmul, merge_heads, split_heads
from neurun_viz.core.ops.checks import require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.onnx.attribute_checks import require_choice
from neurun_viz.core.ops.registry import FLOATS, ONNX
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit

# update_rule by (has decay, has beta).
_UPDATE_RULES = {(False, False): "linear", (True, False): "gated", (False, True): "delta", (True, True): "gated_delta"}


def _split_heads(x: Array, heads: int, query: Array) -> Array:
    require_shape("query, key, value, decay or beta", x, (*query.shape[:2], x.shape[-1]))
    return split_heads(x.astype(np.float32), heads)


def _count_macs(site: Site, inputs: Sequence[Dims], outputs: Sequence[Dims]) -> int:
    """Per token: one state update, one query product, and one key product if beta is provided."""
    key_size = inputs[1][-1] // int(site.operation.attributes["kv_num_heads"])
    return key_size * (math.prod(outputs[0]) + math.prod(inputs[2]) * (1 + site.has_input(5)))


@ONNX.kernel("LinearAttention", Kind.ATTENTION, since=27, types=FLOATS, ignores=("chunk_size",), macs=_count_macs)
def linear_attention(
    query: Array,
    key: Array,
    value: Array,
    past: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    *,
    site: Site,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    update_rule: str = "gated_delta",
    scale: float = 0,
) -> tuple[Array, Array, Array]:
    require_choice("update_rule", update_rule, [_UPDATE_RULES[decay is not None, beta is not None]])
    heads = v_num_heads or kv_num_heads
    q, k = _split_heads(query, q_num_heads, query), _split_heads(key, kv_num_heads, query)
    v = _split_heads(value, heads, query)
    if v_num_heads:
        require_choice("q_num_heads", q_num_heads, [kv_num_heads])
        if v_num_heads % kv_num_heads:
            raise KernelError(f"v_num_heads: expected a multiple of {kv_num_heads}, got {v_num_heads}")
        q, k = (x.repeat(v_num_heads // kv_num_heads, axis=1) for x in (q, k))
    decay_factors = None if decay is None else np.exp(_split_heads(decay, heads, query))
    rates = None if beta is None else _split_heads(beta, beta.shape[-1], query)

    batch, length = query.shape[:2]
    dims = (batch, heads, k.shape[3], v.shape[3])
    require_shape("past_state", past, dims)
    history_length = length if site.has_output(2) else 0
    check_allocation_limit((history_length + 1, *dims), 4)
    state = np.zeros(dims, np.float32) if past is None else past.astype(np.float32)
    history = np.empty((batch, history_length, *dims[1:]), query.dtype if past is None else past.dtype)
    output = np.empty((*q.shape[:3], dims[3]), np.float32)
    for step in range(length):
        index = np.s_[:, :, step : step + 1]
        if decay_factors is not None:
            state *= decay_factors[index].swapaxes(2, 3)
        state += k[index].swapaxes(2, 3) * (v[index] if rates is None else rates[index] * (v[index] - k[index] @ state))
        output[index] = grouped_matmul(q[index], state)
        if history_length:
            history[:, step] = state
    output *= scale or 1 / math.sqrt(dims[2])
    return merge_heads(output).astype(query.dtype), state.astype(history.dtype), history
