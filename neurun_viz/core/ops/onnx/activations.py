"""Activations."""

from functools import partial

import numpy as np

from neurun_viz.core.ir.expression import Expr, Load
from neurun_viz.core.kernels import activations
from neurun_viz.core.kernels.precision import get_finite_range, upcast_half
from neurun_viz.core.ops import activations as nodes
from neurun_viz.core.ops.checks import require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import (
    NUMBERS,
    SIGNED,
    Formula,
    apply_formula,
    define_formula,
    downcast_result,
    load_inputs,
    require_same_type,
    upcast_input,
)
from neurun_viz.core.ops.onnx.attribute_checks import require_choice
from neurun_viz.core.ops.registry import FLOATS, ONNX
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

_FLOAT32_MAX = get_finite_range(np.dtype(np.float32))[1]
# By the input slots that are provided.
_CLIP_TEMPLATES = {(0,): "{0}", (0, 1): "max({0}, {1})", (0, 2): "min({0}, {1})", (0, 1, 2): "clamp({0}, {1}, {2})"}

define_formula(ONNX, "Relu", partial(activations.clamp, low=0), "max({0}, 0)", Kind.ACTIVATION, types=FLOATS + SIGNED)
define_formula(ONNX, "Sigmoid", activations.sigmoid, nodes.SIGMOID, Kind.ACTIVATION, types=FLOATS)
define_formula(ONNX, "Tanh", np.tanh, "tanh({0})", Kind.ACTIVATION, types=FLOATS)
define_formula(ONNX, "HardSwish", activations.hard_swish, nodes.HARD_SWISH, Kind.ACTIVATION, types=FLOATS)
define_formula(ONNX, "Softplus", activations.softplus, "log(1 + exp({0}))", Kind.ACTIVATION, types=FLOATS)
define_formula(ONNX, "Softsign", activations.softsign, "{0} / (1 + |{0}|)", Kind.ACTIVATION, types=FLOATS)
define_formula(ONNX, "Mish", activations.mish, "{0} × tanh(log(1 + exp({0})))", Kind.ACTIVATION, types=FLOATS)
ONNX.tree("PRelu", Kind.ACTIVATION, since=7, types=NUMBERS)(nodes.prelu)


@ONNX.tree("LeakyRelu", Kind.ACTIVATION, types=FLOATS)
def leaky_relu(site: Site, *, alpha: float = float(np.float32(0.01))) -> Expr:
    return nodes.leaky_relu(site, alpha)


@ONNX.tree("Elu", Kind.ACTIVATION, types=FLOATS)
def elu(site: Site, *, alpha: float = 1.0) -> Expr:
    template = f"{{0}} if {{0}} ≥ 0 else {alpha:.7g} × (exp({{0}}) − 1)"
    return apply_formula(site, partial(activations.elu, alpha=alpha), template)


@ONNX.tree("Selu", Kind.ACTIVATION, since=6, types=FLOATS)
def selu(site: Site, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Expr:
    template = f"{gamma:.7g} × ({{0}} if {{0}} ≥ 0 else {alpha:.7g} × (exp({{0}}) − 1))"
    return apply_formula(site, partial(activations.elu, alpha=alpha, gamma=gamma), template)


@ONNX.tree("Celu", Kind.ACTIVATION, types=FLOATS)
def celu(site: Site, *, alpha: float = 1.0) -> Expr:
    template = f"{{0}} if {{0}} ≥ 0 else {alpha:.7g} × (exp({{0}} / {alpha:.7g}) − 1)"
    return apply_formula(site, partial(activations.elu, alpha=alpha, width=alpha), template)


@ONNX.tree("HardSigmoid", Kind.ACTIVATION, types=FLOATS)
def hard_sigmoid(site: Site, *, alpha: float = 0.2, beta: float = 0.5) -> Expr:
    template = f"clamp({alpha:.7g} × {{0}} + {beta:.7g}, 0, 1)"
    return apply_formula(site, partial(activations.hard_sigmoid, alpha=alpha, beta=beta), template)


@ONNX.tree("ThresholdedRelu", Kind.ACTIVATION, types=FLOATS)
def thresholded_relu(site: Site, *, alpha: float = 1.0) -> Expr:
    template = f"{{0}} if {{0}} > {alpha:.7g} else 0"
    return apply_formula(site, partial(activations.thresholded_relu, alpha=alpha), template)


@ONNX.tree("Shrink", Kind.ACTIVATION, types=NUMBERS)
def shrink(site: Site, *, bias: float = 0.0, lambd: float = 0.5) -> Expr:
    template = f"{{0}} − sign({{0}}) × {bias:.7g} if |{{0}}| > {lambd:.7g} else 0"
    return apply_formula(site, partial(activations.shrink, bias=bias, threshold=lambd), template)


@ONNX.tree("Gelu", Kind.ACTIVATION, types=FLOATS)
def gelu(site: Site, *, approximate: str = "none") -> Expr:
    return nodes.gelu(load_inputs(site, 1)[0], _is_tanh(approximate))


@ONNX.tree("Swish", Kind.ACTIVATION, types=FLOATS)
def swish(site: Site, *, alpha: float = 1.0) -> Expr:
    return nodes.swish(load_inputs(site, 1)[0], alpha)


@ONNX.tree("GeGLU", Kind.ACTIVATION, types=FLOATS)
def geglu(site: Site, *, approximate: str = "none") -> Expr:
    return _apply_gate(site, nodes.gelu(upcast_input(site), _is_tanh(approximate)))


@ONNX.tree("SwiGLU", Kind.ACTIVATION, types=FLOATS)
def swiglu(site: Site, *, alpha: float = 1.0) -> Expr:
    return _apply_gate(site, nodes.swish(upcast_input(site), alpha))


@ONNX.tree("Clip", Kind.ACTIVATION, types=FLOATS)
def clip_1(site: Site, *, min: float = -_FLOAT32_MAX, max: float = _FLOAT32_MAX) -> Expr:
    return apply_formula(site, lambda x: activations.clamp(x, min, max), f"clamp({{0}}, {min:.7g}, {max:.7g})")


@ONNX.tree("Clip", Kind.ACTIVATION, since=11, types=NUMBERS)
def clip(site: Site) -> Expr:
    load_inputs(site, 1, optional=2)
    slots = [slot for slot in range(3) if site.has_input(slot)]
    require_same_type(site, slots)
    function = (lambda x, high: _clip(x, None, high)) if slots == [0, 2] else _clip
    return Formula("Clip", function, _CLIP_TEMPLATES[*slots], *map(Load, slots))


def _clip(x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    """An omitted `min` or `max` defaults to the dtype's finite limit."""
    for limit in (low, high):
        if limit is not None and limit.size != 1:
            raise KernelError(f"min or max: expected 1 element, got {limit.size}")
    minimum, maximum = get_finite_range(x.dtype)
    clipped = upcast_half(x).clip(minimum if low is None else low.item(), maximum if high is None else high.item())
    return clipped.astype(x.dtype, copy=False)


def _is_tanh(approximate: str) -> bool:
    require_choice("approximate", approximate, ("none", "tanh"))
    return approximate == "tanh"


def _apply_gate(site: Site, gate: Formula) -> Expr:
    def multiply(gates: Array, values: Array) -> Array:
        require_shape("input 1", values, gates.shape)
        return gates * values

    gate.note = "gate"
    return downcast_result(site, Formula("Multiply", multiply, "{0} × {1}", gate, load_inputs(site, 2)[1]))
