"""Cast and CastLike."""

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr
from neurun_viz.core.kernels import casts
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import apply_formula, load_inputs
from neurun_viz.core.ops.onnx.element_types import get_element_type
from neurun_viz.core.ops.registry import ONNX
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array


@ONNX.tree("Cast", Kind.ELEMENTWISE, since=6, reshapes_or_casts=True, foldable=True)
def cast(site: Site, *, to: int, saturate: int = 1, round_mode: str = "up") -> Expr:
    target = get_element_type("to", to)
    return apply_formula(site, lambda x: _convert(x, target, saturate, round_mode), f"{target}({{0}})")


@ONNX.tree("CastLike", Kind.ELEMENTWISE)
def cast_like(site: Site, *, saturate: int = 1, round_mode: str = "up") -> Expr:
    def convert(x: Array, like: Array) -> Array:
        return _convert(x, DataType.from_numpy(like.dtype), saturate, round_mode)

    return Apply("CastLike", convert, *load_inputs(site, 2))


def _convert(x: Array, target: DataType, saturate: int, round_mode: str) -> Array:
    if target is DataType.STRING:
        return casts.cast_to_string(x)
    if x.dtype.kind == "U":
        x = casts.parse_strings(x, target.is_integer)
    if target is DataType.FLOAT8_E8M0:
        return casts.cast_to_e8m0(x, target.numpy, bool(saturate), round_mode)
    if saturate and target.is_float and target.bits == 8:
        return casts.cast_saturating(x, target.numpy)
    return casts.cast(x, target.numpy)
