"""Floating-point activations shared by several formats."""

from functools import partial

from neurun_viz.core.ir.expression import Expr
from neurun_viz.core.kernels import activations
from neurun_viz.core.ops.elementwise import Formula, apply_formula
from neurun_viz.core.ops.site import Site

SIGMOID = "1 / (1 + exp(−({0})))"
HARD_SWISH = "{0} × clamp({0} + 3, 0, 6) / 6"


def get_gelu_template(approximate: bool) -> str:
    if approximate:
        return "{0} × (1 + tanh(sqrt(2 / π) × ({0} + 0.044715 × ({0})³))) / 2"
    return "{0} × (1 + erf({0} / sqrt(2))) / 2"


def gelu(value: Expr, approximate: bool) -> Formula:
    function = partial(activations.gelu, approximate=approximate)
    return Formula("Gelu", function, get_gelu_template(approximate), value)


def swish(value: Expr, alpha: float) -> Formula:
    template = f"{{0}} / (1 + exp(−{alpha:.7g} × {{0}}))"
    return Formula("Swish", partial(activations.swish, alpha=alpha), template, value)


def get_leaky_relu_template(alpha: float) -> str:
    return f"{{0}} if {{0}} ≥ 0 else {{0}} × {alpha:.7g}"


def leaky_relu(site: Site, alpha: float) -> Expr:
    return apply_formula(site, partial(activations.leaky_relu, alpha=alpha), get_leaky_relu_template(alpha))


def prelu(site: Site) -> Expr:
    return apply_formula(site, activations.prelu, "{0} if {0} ≥ 0 else {0} × {1}", 2)
