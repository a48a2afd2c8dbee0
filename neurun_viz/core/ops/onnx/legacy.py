"""Operators before opset 7, with the `broadcast`, `axis` and `is_test` attributes."""

from collections.abc import Callable
from typing import Any

from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.ops import registry
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import BOOL, NUMBERS
from neurun_viz.core.ops.registry import FLOATS, ONNX
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError, UnsupportedError


def _build_opset_7(site: Site, attributes: dict[str, Any]) -> Expr:
    """Return the expression tree of the same operator in opset 7."""
    return registry.build_subtree(site, version=7, attributes=attributes)


def _align_second_input(site: Site, align: Callable[[Array, Array], Array]) -> Expr:
    tree = _build_opset_7(site, {})
    tree.set_arg(1, Apply("Align", align, Load(1), Load(0), note="aligned with the axes of input 0"))
    return tree


def _align_to_axis(second: Array, first: Array, axis: int) -> Array:
    if second.size == 1:
        return second.reshape(())
    if axis < 0 or second.shape != first.shape[axis : axis + second.ndim]:
        raise KernelError(f"B: shape {list(second.shape)} does not match {list(first.shape)} from axis {axis}")
    return second.reshape(second.shape + (1,) * (first.ndim - axis - second.ndim))


def _build_binary(site: Site, *, broadcast: int = 0, axis: int | None = None) -> Expr:
    if not broadcast or axis is None:
        return _build_opset_7(site, {})
    return _align_second_input(site, lambda second, first: _align_to_axis(second, first, axis))


for _type in ("Add", "Sub", "Mul", "Div", "Pow", "Less", "Greater"):
    ONNX.tree(_type, Kind.ELEMENTWISE, types=NUMBERS, foldable=_type != "Pow")(_build_binary)
for _type in ("And", "Or", "Xor"):
    ONNX.tree(_type, Kind.ELEMENTWISE, types=BOOL)(_build_binary)
ONNX.tree("Equal", Kind.ELEMENTWISE, types=NUMBERS + BOOL, foldable=True)(_build_binary)


@ONNX.tree("PRelu", Kind.ACTIVATION, types=FLOATS)
def prelu(site: Site) -> Expr:
    """A rank-1 `slope` is per channel."""
    return _align_second_input(site, lambda slope, x: _align_to_axis(slope, x, 1) if slope.ndim == 1 else slope)


@ONNX.tree("BatchNormalization", Kind.NORMALIZATION, types=FLOATS, keeps_axes=True)
@ONNX.tree("Dropout", Kind.OTHER, types=FLOATS, keeps_axes=True)
def build_inference_mode(site: Site, *, is_test: int = 0, **attributes: Any) -> Expr:
    if not is_test:
        raise UnsupportedError("unsupported is_test 0 before opset 7 (supported: 1)")
    return _build_opset_7(site, attributes)
