"""Expression nodes for floating-point softmax and normalization, shared by several formats."""

from collections.abc import Callable

import numpy as np

from neurun_viz.core.ir.expression import Apply, Expr, Load, Node
from neurun_viz.core.kernels import activations
from neurun_viz.core.kernels.normalization import compute_inverse_rms, compute_trailing_mean, sum_windows
from neurun_viz.core.ops.elementwise import Formula, apply_infix, downcast_result, load_inputs, upcast_input
from neurun_viz.core.ops.fusion import Constants, fuse, register_fusion_rule
from neurun_viz.core.ops.linear_fusion import detach_arg
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError

AxesGetter = Callable[[Array], Dims]


def softmax(site: Site, get_axes: AxesGetter, beta: float = 1.0) -> Expr:
    exponents = _subtract_max(site, get_axes)
    if beta != 1:
        exponents = Formula("Multiply", lambda x: x * beta, f"{{0}} × {beta:.7g}", exponents)
    exps = Formula("Exp", np.exp, "exp({0})", exponents, note="before division by the sum")
    result = Apply("DivideBySum", lambda x: activations.divide_by_sum(x, get_axes(x)), exps)
    return downcast_result(site, result)


def log_softmax(site: Site, get_axes: AxesGetter) -> Expr:
    logits = _subtract_max(site, get_axes)
    result = Apply("LogSoftmax", lambda x: activations.subtract_log_sum_exp(x, get_axes(x)), logits)
    return downcast_result(site, result)


def subtract_mean(value: Expr, axis: int) -> Expr:
    """Subtract the mean over `axis` and all later axes."""
    return Apply("Center", lambda x: x - compute_trailing_mean(x, axis), value, note="minus the mean")


def divide_by_rms(value: Expr, axis: int, epsilon: float) -> Expr:
    """Divide by the root mean square over `axis` and all later axes."""
    return Apply("Normalize", lambda x: x * compute_inverse_rms(x, axis, epsilon), value, note="normalized")


def apply_affine(value: Expr, scale: Expr, bias: Expr | None = None) -> Expr:
    product = apply_infix(value, "×", scale, "" if bias is None else "before bias")
    return product if bias is None else _BiasAdd("Add", np.add, "{0} + {1}", product, bias)


class _BiasAdd(Formula):
    """An addition whose first argument is a temporary array that may be overwritten."""


@register_fusion_rule
def _fuse_bias_add(node: Node, constants: Constants) -> Expr | None:
    def add(product: Array, bias: Array) -> Array:
        can_overwrite = product.dtype == bias.dtype and product.shape == np.broadcast(product, bias).shape != ()
        return np.add(product, bias, out=product if can_overwrite else None)

    if not isinstance(node, _BiasAdd):
        return None
    return Apply(node.name, add, *(fuse(detach_arg(node, position), constants) for position in (0, 1)))


def broadcast_channels(vector: Expr, axis: int) -> Expr:
    """Reshape a per-channel vector to broadcast along `axis` of input 0."""

    def reshape_vector(values: Array, x: Array) -> Array:
        if values.shape != (x.shape[axis],):
            raise KernelError(f"channel parameters: expected shape [{x.shape[axis]}], got {list(values.shape)}")
        return values.reshape(values.shape + (1,) * (len(x.shape[axis:]) - 1))

    return Apply("AlongChannels", reshape_vector, vector, Load(0))


def build_lrn(site: Site, axis: int, before: int, after: int, bias: float, alpha: float, beta: float) -> Expr:
    """The window spans `before` and `after` neighbors along `axis`."""
    load_inputs(site, 1)
    if min(before, after) < 0:
        raise KernelError(f"window size must be positive, got {before + after + 1}")
    squares = Apply(
        "SumOfSquares",
        lambda x: sum_windows(x * x, axis, before, after),
        upcast_input(site),
        note="over neighboring channels",
    )
    template = f"{{0}} / ({bias:.7g} + {alpha:.7g} × {{1}}) ^ {beta:.7g}"
    result = Formula("Normalize", lambda x, sums: x * (bias + alpha * sums) ** -beta, template, Load(0), squares)
    return downcast_result(site, result)


def _subtract_max(site: Site, get_axes: AxesGetter) -> Expr:
    load_inputs(site, 1)
    value = upcast_input(site)
    return Apply("SubtractMax", lambda x: activations.subtract_max(x, get_axes(x)), value, note="minus the maximum")
