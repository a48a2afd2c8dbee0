"""Comparisons, logic, bitwise operations and selection."""

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels.arithmetic import shift_right_clamped
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import (
    BOOL,
    INTEGERS,
    NUMBERS,
    SIGNED,
    Formula,
    apply_formula,
    build_select,
    define_formula,
)
from neurun_viz.core.ops.registry import BYTES, TFLITE
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.tflite.stored_integers import (
    QUANTIZED,
    apply_rescale,
    center_inputs,
    get_scale,
    rescale_to_common_scale,
)
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

_EQUALITIES = ("EQUAL", "NOT_EQUAL")
_COMPARISONS: dict[str, tuple[np.ufunc, str]] = {
    "EQUAL": (np.equal, "{0} = {1}"),
    "NOT_EQUAL": (np.not_equal, "{0} ≠ {1}"),
    "LESS": (np.less, "{0} < {1}"),
    "LESS_EQUAL": (np.less_equal, "{0} ≤ {1}"),
    "GREATER": (np.greater, "{0} > {1}"),
    "GREATER_EQUAL": (np.greater_equal, "{0} ≥ {1}"),
}

define_formula(TFLITE, "LOGICAL_AND", np.logical_and, "{0} and {1}", types=BOOL)
define_formula(TFLITE, "LOGICAL_OR", np.logical_or, "{0} or {1}", types=BOOL)
define_formula(TFLITE, "LOGICAL_NOT", np.logical_not, "not {0}", types=BOOL)
define_formula(TFLITE, "BITWISE_XOR", np.bitwise_xor, "{0} xor {1}", types=INTEGERS)
define_formula(TFLITE, "RIGHT_SHIFT", shift_right_clamped, "{0} >> {1}", types=INTEGERS)
define_formula(TFLITE, "STABLEHLO_AND", np.bitwise_and, "{0} and {1}", types=INTEGERS + BOOL)
define_formula(TFLITE, "STABLEHLO_SHIFT_LEFT", np.left_shift, "{0} << {1}", types=SIGNED)


def _is_rescaled(site: Site) -> bool:
    return site.get_input().dtype in QUANTIZED and site.get_input().quantization is not None


def _describe_large_scales(site: Site) -> str | None:
    is_8_bit = _is_rescaled(site) and site.get_input().dtype in BYTES
    if is_8_bit and max(get_scale(site.get_input(slot)) for slot in (0, 1)) > 1:
        return "only the sign of an input with a scale above 1 is compared, as in LiteRT's kernel on x86"
    return None


def compare(site: Site) -> Expr:
    function, template = _COMPARISONS[site.operation.type]
    if not _is_rescaled(site):
        return apply_formula(site, function, template, 2)
    if site.get_input().dtype is DataType.INT16:
        left, right, _ = rescale_to_common_scale(site, left_shift=14)
    else:
        left, right = (
            apply_rescale(value, get_scale(site.get_input(value.slot)), "real value, in units of 1/256", left_shift=8)
            for value in center_inputs(site, 2)
        )
    return Formula("Compare", function, template, left, right)


for _type in _COMPARISONS:
    _types = (*NUMBERS, *BOOL, DataType.STRING) if _type in _EQUALITIES else NUMBERS
    TFLITE.tree(_type, Kind.ELEMENTWISE, types=_types, caveat=_describe_large_scales)(compare)


@TFLITE.tree("SELECT_V2", Kind.ELEMENTWISE, types=BOOL, family="where")
def select_v2(site: Site) -> Expr:
    return build_select(site, Load(0))


@TFLITE.tree("SELECT", Kind.ELEMENTWISE, types=BOOL, family="where")
def select(site: Site) -> Expr:
    return build_select(site, Apply("Align", _align_condition, *site.make_loads(), note="the condition"))


def _align_condition(condition: Array, true_values: Array, false_values: Array) -> Array:
    """A rank-1 condition selects along axis 0, whereas broadcasting would align it with the last axis."""
    if condition.size == true_values.size == false_values.size == 1:
        return condition
    if true_values.shape != false_values.shape or condition.shape not in ((), true_values.shape[:1], true_values.shape):
        shapes = ", ".join(str(list(x.shape)) for x in (condition, true_values, false_values))
        raise KernelError(f"incompatible shapes of condition, x and y: {shapes}")
    return condition.reshape(condition.shape + (1,) * (true_values.ndim - condition.ndim))
