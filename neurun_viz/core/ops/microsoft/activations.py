"""ONNX Runtime's fused activations."""

from functools import partial

from neurun_viz.core.ir.expression import Expr, Load
from neurun_viz.core.ops.activations import gelu, swish
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import apply_infix, downcast_result, load_inputs, upcast_input
from neurun_viz.core.ops.registry import FLOATS, MICROSOFT
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.type_rules import infer_identity

_register = partial(MICROSOFT.tree, kind=Kind.ACTIVATION, types=FLOATS, type_rule=infer_identity)


@_register("Gelu")
def exact_gelu(site: Site) -> Expr:
    return gelu(load_inputs(site, 1)[0], approximate=False)


@_register("BiasGelu")
@_register("FastGelu")
def bias_gelu(site: Site) -> Expr:
    """FastGelu uses the tanh approximation, and its bias is optional."""
    is_fast = site.operation.type == "FastGelu"
    load_inputs(site, 2 - is_fast, optional=is_fast)
    value = upcast_input(site)
    if site.has_input(1):
        value = apply_infix(value, "+", Load(1), "before the activation")
    return downcast_result(site, gelu(value, approximate=is_fast))


@_register("QuickGelu")
def quick_gelu(site: Site, *, alpha: float = 1.702) -> Expr:
    return swish(load_inputs(site, 1)[0], alpha)
