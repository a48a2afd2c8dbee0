"""Zero point subtraction and requantization for integer convolutions and matrix multiplications."""

from collections.abc import Callable

import numpy as np

import neurun_viz.core.ops.linear_fusion  # noqa: F401  (registers the rules for these trees)
from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr, Load, Node
from neurun_viz.core.kernels.affine import broadcast_parameter, saturate_like
from neurun_viz.core.kernels.precision import upcast_half
from neurun_viz.core.ops.elementwise import Formula
from neurun_viz.core.ops.nodes import Multiply, annotate
from neurun_viz.core.ops.registry import BYTES
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

Broadcaster = Callable[[Array, Array], Array]
"""Reshapes a scale or zero point (first argument) to broadcast against an operand (second)."""


def make_per_axis(axis: int) -> Broadcaster:
    return lambda parameter, operand: broadcast_parameter(parameter, operand.shape, axis)


def to_scalar(parameter: Array, operand: Array | None = None) -> Array:
    if parameter.size != 1:
        raise KernelError(f"per-tensor scale or zero point: expected 1 element, got {parameter.size}")
    return parameter.reshape(())


def center_input(site: Site, slot: int, zero_point_slot: int, broadcast: Broadcaster) -> Expr:
    """Return the 8-bit input in `slot` minus the optional zero point in `zero_point_slot`."""
    if site.get_input(slot).dtype not in (*BYTES, DataType.UNKNOWN):
        raise KernelError(f"input {slot}: expected int8 or uint8, got {site.get_input(slot).dtype}")
    if not site.has_input(zero_point_slot):
        return Load(slot)

    def subtract(x: Array, zero_point: Array) -> Array:
        return np.subtract(x, broadcast(zero_point, x), dtype=np.int16)

    return Apply("Center", subtract, Load(slot), Load(zero_point_slot), note="minus the zero point")


def _round_and_saturate(scaled: Array, zero_point: Array) -> Array:
    """Round half to even, add `zero_point` and saturate to its dtype."""
    return saturate_like(np.rint(scaled) + to_scalar(zero_point), zero_point)


def requantize(site: Site, product: Expr, multiplier: Expr, zero_point_slot: int) -> Expr:
    site.require_inputs(zero_point_slot)
    scaled = annotate(Multiply(product, multiplier), "before rounding")
    return Formula("Round", _round_and_saturate, "saturate(round({0}) + zero point {1})", scaled, Load(zero_point_slot))


def build_multiplier(site: Site, function: Callable[..., Array], *slots: int) -> Node:
    """Return the requantization multiplier: `function` of the inputs in `slots`, in float32."""
    site.require_inputs(*slots)

    def compute(*values: Array) -> Array:
        return np.asarray(function(*map(upcast_half, values)))

    return Apply("Scale", compute, *map(Load, slots), note="accumulator scale")
