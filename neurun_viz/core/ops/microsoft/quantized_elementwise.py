"""ONNX Runtime's quantized elementwise operators, with the rounding of its x86 kernels.

Each tensor is followed by its scale and optional zero point.
"""

from collections.abc import Callable
from functools import partial
from itertools import zip_longest

import numpy as np

from neurun_viz.core.ir.expression import Apply, Expr, Load, Node
from neurun_viz.core.kernels.activations import leaky_relu
from neurun_viz.core.kernels.affine import saturate_like
from neurun_viz.core.kernels.quantized_activations import exact_sigmoid
from neurun_viz.core.ops.activations import SIGMOID, get_leaky_relu_template
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import BOOL, Formula, apply_infix, require_same_type
from neurun_viz.core.ops.nodes import annotate
from neurun_viz.core.ops.onnx.linear_stages import to_scalar
from neurun_viz.core.ops.onnx.softmax import make_axes_getter
from neurun_viz.core.ops.registry import BYTES, MICROSOFT, OperationTraits
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.slots import QUANTIZED_BINARY, QUANTIZED_UNARY
from neurun_viz.core.ops.type_rules import infer_as, infer_identity
from neurun_viz.core.support.arrays import Array

_UNARY = OperationTraits(types=BYTES, quantized_slots=QUANTIZED_UNARY, type_rule=infer_identity)
_BINARY = OperationTraits(types=BYTES, quantized_slots=QUANTIZED_BINARY, type_rule=infer_as("Add", 0, 3))


@MICROSOFT.tree("QLinearAdd", Kind.ELEMENTWISE, **_BINARY)
def qlinear_add(site: Site) -> Expr:
    require_same_type(site, (0, 3))
    terms: list[Expr] = []
    for slot in (0, 3):
        factor = apply_infix(_load_scale(site, slot + 1), "/", _load_scale(site, 6))
        terms += Load(slot), _load_zero_point(site, slot + 2), factor
    template = "({0} − {1}) × {2} + ({3} − {4}) × {5} + {6}"
    return _saturate(_round(Formula("Add", _add_rescaled, template, *terms, _load_zero_point(site, 7))))


@MICROSOFT.tree("QLinearMul", Kind.ELEMENTWISE, **_BINARY)
def qlinear_mul(site: Site) -> Expr:
    require_same_type(site, (0, 3))
    product = apply_infix(_center_input(site, 0), "×", _center_input(site, 3), "before requantization")
    factor = apply_infix(apply_infix(_load_scale(site, 1), "×", _load_scale(site, 4)), "/", _load_scale(site, 6))
    return _saturate(_round(apply_infix(apply_infix(product, "×", factor), "+", _load_zero_point(site, 7))))


@MICROSOFT.tree("QLinearSigmoid", Kind.ACTIVATION, **_UNARY)
def qlinear_sigmoid(site: Site) -> Expr:
    return _apply_in_float(site, exact_sigmoid, SIGMOID)


@MICROSOFT.tree("QLinearLeakyRelu", Kind.ACTIVATION, **_UNARY)
def qlinear_leaky_relu(site: Site, *, alpha: float = 0.01) -> Expr:
    return _apply_in_float(site, partial(leaky_relu, alpha=alpha), get_leaky_relu_template(alpha))


@MICROSOFT.tree("QLinearWhere", Kind.ELEMENTWISE, types=BOOL, type_rule=infer_as("Where", 0, 1, 4))
def qlinear_where(site: Site) -> Expr:
    require_same_type(site, (1, 4))
    float_result = Formula(
        "Select", np.where, "{1} if {0} else {2}", Load(0), _dequantize(site, 1), _dequantize(site, 4)
    )
    return _quantize(site, apply_infix(float_result, "/", _load_scale(site, 7)), zero_point_slot=8, dtype_slot=1)


@MICROSOFT.tree("QLinearSoftmax", Kind.NORMALIZATION, **_UNARY | {"keeps_axes": True})
def qlinear_softmax(site: Site, *, opset: int, axis: int = -1) -> Expr:
    get_axes = make_axes_getter(opset, axis)

    def compute_softmax(x: Array, scale: Array, output_scale: Array) -> Array:
        shifted = x - x.max(get_axes(x), keepdims=True, initial=np.iinfo(x.dtype).min).astype(float)
        exps = np.exp(shifted * scale)
        return exps * np.floor(1 / output_scale) / exps.sum(get_axes(x), keepdims=True)

    scaled = Apply(
        "Softmax", compute_softmax, Load(0), _load_scale(site, 1), _load_scale(site, 3), note="in output LSB"
    )
    return _quantize(site, scaled, zero_point_slot=4)


def _add_rescaled(
    a: Array, a_zero: Array, a_factor: Array, b: Array, b_zero: Array, b_factor: Array, zero_point: Array
) -> Array:
    if _is_inner_broadcast(a, b):
        a, a_zero, a_factor, b, b_zero, b_factor = b, b_zero, b_factor, a, a_zero, a_factor
    offset = zero_point - _multiply_add(a_zero, a_factor, b_factor * b_zero)
    return _multiply_add(a, a_factor, _multiply_add(b, b_factor, offset))


def _multiply_add(x: Array, factor: Array, addend: Array) -> Array:
    """Round to float32 once, like an FMA instruction."""
    return (x * factor.astype(np.float64) + addend).astype(np.float32)


def _is_inner_broadcast(a: Array, b: Array) -> bool:
    """Return whether `a` has size 1 on the innermost output axis whose size exceeds 1."""
    sizes = zip_longest(reversed(a.shape), reversed(b.shape), fillvalue=1)
    return next((a_size for a_size, b_size in sizes if max(a_size, b_size) > 1), 1) == 1


def _load_scale(site: Site, slot: int) -> Expr:
    site.require_inputs(slot)
    return Apply("Scale", _to_float_scalar, Load(slot))


def _load_zero_point(site: Site, slot: int) -> Expr:
    return Apply("ZeroPoint", _to_float_scalar, Load(slot)) if site.has_input(slot) else Apply("ZeroPoint", np.float32)


def _to_float_scalar(parameter: Array) -> Array:
    return to_scalar(parameter).astype(np.float32)


def _center_input(site: Site, slot: int) -> Expr:
    return apply_infix(Load(slot), "−", _load_zero_point(site, slot + 2), "minus the zero point")


def _dequantize(site: Site, slot: int) -> Expr:
    return apply_infix(_center_input(site, slot), "×", _load_scale(site, slot + 1), "dequantized input")


def _apply_in_float(site: Site, function: Callable[[Array], Array], template: str) -> Expr:
    name = site.operation.type.removeprefix("QLinear")
    float_result = Formula(name, function, template, _dequantize(site, 0), note="float result")
    return _quantize(site, apply_infix(float_result, "/", _load_scale(site, 3)), zero_point_slot=4)


def _round(scaled: Expr) -> Node:
    return Formula("Round", np.rint, "round({0})", scaled)


def _quantize(site: Site, scaled: Expr, zero_point_slot: int, dtype_slot: int = 0) -> Expr:
    return _saturate(apply_infix(_round(scaled), "+", _load_zero_point(site, zero_point_slot)), dtype_slot)


def _saturate(value: Node, dtype_slot: int = 0) -> Expr:
    return Formula("Saturate", saturate_like, "saturate({0})", annotate(value, "before saturation"), Load(dtype_slot))
