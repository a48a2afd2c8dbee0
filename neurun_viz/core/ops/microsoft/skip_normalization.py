"""Layer normalization fused with a skip connection or with BERT's embedding sum."""

from collections.abc import Callable
from functools import partial

import numpy as np

from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels.affine import dequantize
from neurun_viz.core.kernels.normalization import compute_inverse_rms, compute_trailing_mean, layer_norm, rms_norm
from neurun_viz.core.kernels.precision import upcast_half
from neurun_viz.core.ops.checks import require_range, require_rank, require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.nodes import Add, annotate
from neurun_viz.core.ops.registry import BYTES, FLOATS, MICROSOFT
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.slots import LookupSlots
from neurun_viz.core.ops.type_rules import infer_embedding, infer_skip_layer_norm
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

_EPSILON = 1e-12


def _add_skip(x: Array, skip: Array) -> Array:
    return upcast_half(x) + np.broadcast_to(upcast_half(skip), x.shape)


def _build_skip_norm(site: Site, beta_slot: int | None, bias_slot: int, epsilon: float) -> Expr:
    """Outputs: output, mean, inv_std_var, input_skip_bias_sum. `beta_slot=None` selects RMS norm."""
    site.require_inputs(0, 1, 2)
    total = Apply("AddSkip", _add_skip, Load(0), Load(1), note="input plus skip", elementwise=True)
    summed = annotate(Add(total, Load(bias_slot)), "with the bias") if site.has_input(bias_slot) else total
    has_statistics = site.has_output(1) or site.has_output(2)

    def normalize(x: Array, gamma: Array, beta: Array | None = None) -> tuple[Array | None, ...]:
        require_shape("gamma", gamma, x.shape[-1:])
        mean = np.zeros_like(x[..., :1]) if beta_slot is None else compute_trailing_mean(x, -1)
        centered = x if beta_slot is None else x - mean
        y = rms_norm(centered, upcast_half(gamma), None if beta is None else upcast_half(beta), epsilon=epsilon)
        inverse = compute_inverse_rms(centered, -1, epsilon) if has_statistics else None
        return y.astype(gamma.dtype, copy=False), mean, inverse, x.astype(gamma.dtype, copy=False)

    return Apply("Normalize", normalize, summed, Load(2), *([] if beta_slot is None else [Load(beta_slot)]))


@MICROSOFT.tree("SkipLayerNormalization", Kind.NORMALIZATION, types=FLOATS, type_rule=infer_skip_layer_norm)
def skip_layer_normalization(site: Site, *, epsilon: float = _EPSILON) -> Expr:
    return _build_skip_norm(site, 3, 4, epsilon)


@MICROSOFT.tree("SkipSimplifiedLayerNormalization", Kind.NORMALIZATION, types=FLOATS, type_rule=infer_skip_layer_norm)
def skip_simplified_layer_normalization(site: Site, *, epsilon: float = _EPSILON) -> Expr:
    return _build_skip_norm(site, None, 3, epsilon)


def _gather_rows(name: str, ids: Array, table: Array) -> Array:
    require_rank(name, ids, 2)
    require_range(name, ids, 0, len(table) - 1)
    return upcast_half(table[ids])


def _build_positions() -> Expr:
    return Apply("Positions", lambda input_ids: np.arange(input_ids.shape[1])[None], Load(0))


def _dequantize(quantized: Array, scale: Array, zero_point: Array) -> Array:
    return dequantize(quantized, scale.item(), zero_point.item())


def _build_embed_norm(
    site: Site, dequantize_input: Callable[[Expr, int], Expr], positions: Expr, epsilon: float
) -> Expr:
    """`dequantize_input(value, slot)` converts a value read from input `slot` to float."""
    site.require_inputs(0, 2, 3, 5, 6)
    if site.has_input(1) != site.has_input(4):
        raise KernelError("segment_ids and segment_embedding must be provided together")

    def build_lookup(name: str, ids: Expr, slot: int) -> Expr:
        note = f"{name} embeddings"
        return dequantize_input(Apply("Embed", partial(_gather_rows, f"{name}_ids"), ids, Load(slot), note=note), slot)

    total = Add(build_lookup("input", Load(0), 2), build_lookup("position", positions, 3))
    if site.has_input(1):
        total = Add(total, build_lookup("segment", Load(1), 4))

    def normalize(x: Array, gamma: Array, beta: Array, mask: Array | None) -> tuple[Array, ...]:
        require_shape("mask", mask, x.shape[:2])
        y = layer_norm(x, upcast_half(gamma), upcast_half(beta), epsilon=epsilon)
        lengths = np.zeros(len(x), np.int32) if mask is None else (mask == 1).sum(1, np.int32)
        return y.astype(gamma.dtype, copy=False), lengths, x.astype(gamma.dtype, copy=False)

    parameters = (dequantize_input(Load(slot), slot) for slot in (5, 6))
    return Apply("Normalize", normalize, annotate(total, "embedding sum"), *parameters, Load(7))


@MICROSOFT.tree(
    "EmbedLayerNormalization",
    Kind.NORMALIZATION,
    types=FLOATS,
    typed_slot=2,
    ignores=("mask_index_type",),
    lookup_slots=LookupSlots(2, 0),
    type_rule=infer_embedding(2),
)
def embed_layer_normalization(site: Site, *, epsilon: float = _EPSILON) -> Expr:
    positions = Load(8) if site.has_input(8) else _build_positions()
    return _build_embed_norm(site, lambda value, slot: value, positions, epsilon)


@MICROSOFT.tree("QEmbedLayerNormalization", Kind.NORMALIZATION, types=BYTES, typed_slot=2, type_rule=infer_embedding(8))
def quantized_embed_layer_normalization(site: Site, *, epsilon: float = _EPSILON) -> Expr:
    """Inputs 2 to 6 have their scales in slots 8 to 12 and their zero points in slots 13 to 17."""

    def dequantize_input(quantized: Expr, slot: int) -> Expr:
        site.require_inputs(slot + 6, slot + 11)
        return Apply("Dequantize", _dequantize, quantized, Load(slot + 6), Load(slot + 11))

    return _build_embed_norm(site, dequantize_input, _build_positions(), epsilon)
