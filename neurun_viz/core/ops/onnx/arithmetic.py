"""Arithmetic and mathematical functions."""

from functools import reduce

import numpy as np

from neurun_viz.core.ir.expression import Expr
from neurun_viz.core.kernels import activations, arithmetic
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import (
    NUMBERS,
    SIGNED,
    Formula,
    apply_formula,
    apply_variadic,
    define_formula,
    join_placeholders,
    load_inputs,
)
from neurun_viz.core.ops.onnx.attribute_checks import require_choice
from neurun_viz.core.ops.registry import FLOATS, ONNX
from neurun_viz.core.ops.site import Site

_TRIGONOMETRIC = ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan")

for _type in (*_TRIGONOMETRIC, "Exp", "Expm1", "Log", "Log1p", "Sqrt"):
    define_formula(ONNX, _type, getattr(np, _type.lower()), f"{_type.lower()}({{0}})", types=FLOATS)

define_formula(ONNX, "Ceil", np.ceil, "ceil({0})", types=FLOATS, foldable=True)
define_formula(ONNX, "Floor", np.floor, "floor({0})", types=FLOATS, foldable=True)
define_formula(ONNX, "Erf", activations.erf, "erf({0})", types=NUMBERS)
define_formula(ONNX, "Round", np.rint, "round({0}), ties to even", types=FLOATS)
define_formula(ONNX, "Reciprocal", np.reciprocal, "1 / {0}", types=FLOATS)
define_formula(ONNX, "Abs", np.abs, "|{0}|", types=NUMBERS)
define_formula(ONNX, "Neg", np.negative, "−({0})", types=FLOATS + SIGNED, foldable=True)
define_formula(ONNX, "Sign", np.sign, "sign({0})", types=NUMBERS)
define_formula(ONNX, "Add", np.add, "{0} + {1}", since=7, types=NUMBERS, foldable=True)
define_formula(ONNX, "Sub", np.subtract, "{0} − {1}", since=7, types=NUMBERS, foldable=True)
define_formula(ONNX, "Mul", np.multiply, "{0} × {1}", since=7, types=NUMBERS, foldable=True)
define_formula(ONNX, "Div", arithmetic.divide, "{0} / {1}", since=7, types=NUMBERS, foldable=True)


@ONNX.tree("Pow", Kind.ELEMENTWISE, since=7, types=NUMBERS)
def power(site: Site) -> Expr:
    return Formula("Pow", arithmetic.power, "({0}) ^ {1}", *load_inputs(site, 2))


@ONNX.tree("Mod", Kind.ELEMENTWISE, types=NUMBERS, foldable=True)
def modulo(site: Site, *, fmod: int = 0) -> Expr:
    require_choice("fmod", fmod, (0, 1))
    if fmod:
        return apply_formula(site, arithmetic.remainder, "fmod({0}, {1})", 2)
    return apply_formula(site, arithmetic.modulo, "{0} mod {1}", 2)


@ONNX.tree("Sum", Kind.ELEMENTWISE, types=FLOATS, family="reducesum")
def sum_(site: Site) -> Expr:
    return apply_variadic(site, arithmetic.add_n, join_placeholders(site, " + "))


@ONNX.tree("Mean", Kind.ELEMENTWISE, types=FLOATS)
def mean(site: Site) -> Expr:
    template = f"({join_placeholders(site, ' + ')}) / {len(site.operation.inputs)}"
    return apply_variadic(site, arithmetic.average, template)


@ONNX.tree("Max", Kind.ELEMENTWISE, types=NUMBERS, foldable=True)
def maximum(site: Site) -> Expr:
    return apply_variadic(site, lambda *values: reduce(np.maximum, values), f"max({join_placeholders(site, ', ')})")


@ONNX.tree("Min", Kind.ELEMENTWISE, types=NUMBERS, foldable=True)
def minimum(site: Site) -> Expr:
    return apply_variadic(site, lambda *values: reduce(np.minimum, values), f"min({join_placeholders(site, ', ')})")
