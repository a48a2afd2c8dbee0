"""Fusion rules for contractions: weights are prepacked, and bias and activation are applied in place."""

from typing import Any

import numpy as np

from neurun_viz.core.ir.expression import Apply, Expr, Load, Node
from neurun_viz.core.kernels.fixed_point import requantize_int32
from neurun_viz.core.kernels.fused_requantization import FusedRequantizer
from neurun_viz.core.ops.contraction import Contraction, choose_exact_float, subtract_zero_point
from neurun_viz.core.ops.convolution import Conv
from neurun_viz.core.ops.fusion import Constants, link, register_fusion_rule
from neurun_viz.core.ops.nodes import Add, Clamp, Requantize
from neurun_viz.core.ops.state import RunState
from neurun_viz.core.support.arrays import Array


def evaluate_constant(tree: Expr, constants: Constants) -> Any:
    """Evaluate `tree` if it reads only `constants`; otherwise return None."""
    slots = {node.slot for node in tree.walk() if isinstance(node, Load)}
    if not slots.issubset(constants):
        return None
    inputs = [constants[slot] if slot in slots else None for slot in range(max(slots, default=-1) + 1)]
    return link(tree)(inputs, RunState({}, 0))


@register_fusion_rule
def fuse_quantized_convolution(node: Node, constants: Constants) -> Expr | None:
    """Fuse 8-bit Clamp(Requantize(Add(Conv, bias))) into a blocked floating-point kernel."""
    if not (isinstance(node, Clamp) and node.dtype.itemsize == 1 and isinstance(node.arg, Requantize)):
        return None
    requantize = node.arg
    conv, bias = _split_bias(requantize.arg, constants)
    if not (isinstance(conv, Conv) and conv.integer_params and requantize.rescale is requantize_int32):
        return None
    stored = evaluate_constant(conv.args[1], constants)
    if stored is None or not stored.size:
        return None
    weights = subtract_zero_point(stored, conv.integer_params.weight_zero_point)
    input_zero_point = conv.integer_params.input_zero_point
    weight_sums, magnitudes = conv.sum_weights(weights)
    # The input keeps its stored range, [-128, 127] or [0, 255]; its zero point is folded into the bias.
    bound = float((128 * magnitudes if node.dtype.kind == "i" else 127.5 * (magnitudes + abs(weight_sums))).max())
    offsets = (0 if bias is None else bias) - input_zero_point * weight_sums
    multiplier, shift = (np.broadcast_to(a, weight_sums.shape) for a in (requantize.multiplier, requantize.shift))
    rescale = FusedRequantizer(multiplier, shift, offsets, requantize.zero_point, (node.low, node.high), node.dtype)

    def compute_reference(accumulators: Array, channels: Array) -> Array:
        rescaled = requantize_int32(accumulators, multiplier[channels], shift[channels])
        return node.compute(rescaled + requantize.zero_point)

    if not rescale.is_exact(compute_reference, bound):
        return None
    convolution = conv.bind_weights(weights.astype(choose_exact_float(bound), copy=False))
    return Apply(
        conv.name,
        lambda x: convolution.convolve_with_epilogue(x, input_zero_point, rescale, node.dtype),
        detach_arg(conv, 0),
    )


@register_fusion_rule
def fuse_contraction(node: Node, constants: Constants) -> Expr | None:
    """Prepack constant weights; for float32, also fuse the bias and the activation."""
    clamp = node if isinstance(node, Clamp) else None
    contraction, bias = _split_bias(clamp.arg if clamp else node, constants)
    if not isinstance(contraction, Contraction) or (contraction.integer_params and contraction is not node):
        return None
    weights = evaluate_constant(contraction.args[1], constants)
    if weights is None or (contraction is not node and weights.dtype != np.float32):
        return None
    if (bias is not None and bias.dtype != np.float32) or (clamp and clamp.dtype != np.float32):
        return None
    operator = contraction.prepare(weights)

    def compute(*values: Array) -> Array:
        sums = operator(*values)
        if bias is not None:
            sums += bias
        return sums.clip(clamp.low, clamp.high, out=sums) if clamp else sums

    args = [detach_arg(contraction, position) for position in range(contraction.arity) if position != 1]
    return Apply(contraction.name, compute, *args)


def _split_bias(tree: Expr, constants: Constants) -> tuple[Expr, Array | None]:
    if isinstance(tree, Add) and isinstance(tree.left, Contraction):
        bias = evaluate_constant(tree.right, constants)
        if bias is not None:
            return tree.left, bias
    return tree, None


def detach_arg(node: Node, position: int) -> Expr:
    """Detach an argument from a node that is being replaced, so that another node can own it."""
    arg = node.args[position]
    node.set_arg(position, Load(0))
    return arg
