"""CAST, which converts stored values to the output's dtype and ignores the quantization parameters."""

from neurun_viz.core.ir.expression import Expr
from neurun_viz.core.kernels import casts
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import apply_formula
from neurun_viz.core.ops.registry import TFLITE
from neurun_viz.core.ops.site import Site


@TFLITE.tree("CAST", Kind.ELEMENTWISE, ignores=("in_data_type", "out_data_type"), reshapes_or_casts=True)
def cast(site: Site) -> Expr:
    target = site.get_output().dtype
    dtype = target.numpy
    return apply_formula(site, lambda x: casts.cast_clamped(x, dtype), f"{target}({{0}})")
