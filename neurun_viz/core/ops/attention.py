"""Expression nodes shared by all attention operations: scores, mask, softmax and weighted sum."""

from collections.abc import Callable, Sequence
from functools import partial

from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels import attention
from neurun_viz.core.kernels.precision import is_half
from neurun_viz.core.ops.checks import require_range, require_shape
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import UnsupportedError


def split_heads(x: Expr, head_count: int | None, note: str) -> Expr:
    return Apply("SplitHeads", partial(attention.split_heads, heads=head_count), x, note=note)


def append_to_cache(new: Expr, past: Expr, note: str) -> Expr:
    return Apply("Append", attention.concatenate_past, new, past, note=f"past and new {note}")


def build_scores(query: Expr, key: Expr, scale: float | None) -> Expr:
    return Apply("Scores", partial(attention.compute_scores, scale=scale), query, key, note="scaled query · key")


def apply_softcap(x: Expr, limit: float) -> Expr:
    if limit <= 0:
        return x
    cap = partial(attention.apply_softcap, limit=limit)
    return Apply("SoftCap", cap, x, note="capped scores", elementwise=True)


def apply_mask(mask: Callable[..., Array], x: Expr, *args: Expr) -> Expr:
    return Apply("Mask", mask, x, *args, note="masked scores")


def apply_softmax(x: Expr, *args: Expr, function: Callable[..., Array] = attention.compute_probabilities) -> Expr:
    return Apply("Softmax", function, x, *args, note="attention weights")


def attend_values(probabilities: Expr, value: Expr) -> Expr:
    return Apply("Attend", attention.grouped_matmul, probabilities, value, note="weighted values, per head")


def merge_heads(attended: Expr) -> Expr:
    return Apply("MergeHeads", attention.merge_heads, attended)


def build_outputs(site: Site, first: Expr, extras: Sequence[Callable[[], Expr]], like: int = 0) -> Expr:
    """Build the root node. Of the optional outputs in `extras`, only those in use are built."""
    slots = [slot for slot in range(1, len(extras) + 1) if site.has_output(slot)]
    values = first, *(extras[slot - 1]() for slot in slots)
    return Apply("Outputs", partial(_downcast_outputs, (0, *slots)), Load(like), *values)


def _downcast_outputs(slots: Sequence[int], like: Array, *values: Array) -> tuple[Array | None, ...]:
    """Downcast float32 results if `like` is half precision. A half-precision cache keeps its dtype."""
    results: list[Array | None] = [None] * (max(slots) + 1)
    for slot, value in zip(slots, values, strict=True):
        results[slot] = value.astype(like.dtype) if is_half(like) and not is_half(value) else value
    return tuple(results)


def apply_rotary_cache(x: Array, cos: Array, sin: Array, positions: Array, interleaved: bool) -> Array:
    """Apply a rotary embedding, with `positions` as row indices into the `cos` and `sin` caches."""
    require_shape("position_ids", positions, (len(x), x.shape[2]))
    require_range("position_ids", positions, 0, len(cos) - 1)
    return attention.apply_rotary_embedding(x, cos[positions], sin[positions], interleaved)


def reject_features(**features: object) -> None:
    for name, is_set in features.items():
        if is_set:
            raise UnsupportedError(f"unsupported attribute or input {name!r}")
