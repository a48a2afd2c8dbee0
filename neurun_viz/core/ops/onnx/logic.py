"""Comparisons, logic, bitwise operations and selection."""

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Expr, Load
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import BOOL, INTEGERS, NUMBERS, apply_formula, build_select, define_formula
from neurun_viz.core.ops.onnx.attribute_checks import require_choice
from neurun_viz.core.ops.registry import ONNX
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array

_ANY_FLOAT = tuple(dtype for dtype in DataType if dtype.is_float)

define_formula(ONNX, "Equal", np.equal, "{0} = {1}", since=7, types=(*NUMBERS, *BOOL, DataType.STRING), foldable=True)
define_formula(ONNX, "Less", np.less, "{0} < {1}", since=7, types=NUMBERS, foldable=True)
define_formula(ONNX, "LessOrEqual", np.less_equal, "{0} ≤ {1}", types=NUMBERS)
define_formula(ONNX, "Greater", np.greater, "{0} > {1}", since=7, types=NUMBERS, foldable=True)
define_formula(ONNX, "GreaterOrEqual", np.greater_equal, "{0} ≥ {1}", types=NUMBERS)
define_formula(ONNX, "And", np.logical_and, "{0} and {1}", since=7, types=BOOL)
define_formula(ONNX, "Or", np.logical_or, "{0} or {1}", since=7, types=BOOL)
define_formula(ONNX, "Xor", np.logical_xor, "{0} xor {1}", since=7, types=BOOL)
define_formula(ONNX, "Not", np.logical_not, "not {0}", types=BOOL, foldable=True)
define_formula(ONNX, "BitwiseAnd", np.bitwise_and, "{0} and {1}", types=INTEGERS)
define_formula(ONNX, "BitwiseOr", np.bitwise_or, "{0} or {1}", types=INTEGERS)
define_formula(ONNX, "BitwiseXor", np.bitwise_xor, "{0} xor {1}", types=INTEGERS)
define_formula(ONNX, "BitwiseNot", np.invert, "not {0}", types=INTEGERS)
define_formula(ONNX, "IsNaN", np.isnan, "{0} is NaN", types=_ANY_FLOAT)


@ONNX.tree("IsInf", Kind.ELEMENTWISE, types=_ANY_FLOAT)
def is_inf(site: Site, *, detect_negative: int = 1, detect_positive: int = 1) -> Expr:
    def detect(x: Array) -> Array:
        return np.isinf(x) & np.where(np.signbit(x), bool(detect_negative), bool(detect_positive))

    detected = [text for text, is_enabled in (("−∞", detect_negative), ("+∞", detect_positive)) if is_enabled]
    return apply_formula(site, detect, f"{{0}} is one of ({', '.join(detected)})")


@ONNX.tree("BitShift", Kind.ELEMENTWISE, types=INTEGERS)
def bit_shift(site: Site, *, direction: str) -> Expr:
    require_choice("direction", direction, ("LEFT", "RIGHT"))
    if direction == "LEFT":
        return apply_formula(site, np.left_shift, "{0} << {1}", 2)
    return apply_formula(site, np.right_shift, "{0} >> {1}", 2)


@ONNX.tree("Where", Kind.ELEMENTWISE, types=BOOL, foldable=True)
def where(site: Site) -> Expr:
    return build_select(site, Load(0))
