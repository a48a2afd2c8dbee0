"""Quantized operations that LiteRT computes with a lookup table (LUT) of a float function."""

from functools import cache

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Expr
from neurun_viz.core.kernels.fixed_point import round_half_away
from neurun_viz.core.kernels.quantized_activations import RealFunction, build_lookup_table, lookup_interpolated
from neurun_viz.core.ops.elementwise import Formula, Function, apply_formula
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.tflite.stored_integers import (
    add_zero_point,
    center_inputs,
    get_io_scales,
    get_zero_point,
)
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

_SATURATION_LIMIT = 2.0**20


def build_real_function(site: Site, float_function: Function, lut_function: RealFunction, template: str) -> Expr:
    if site.get_input().dtype.is_float:
        return apply_formula(site, float_function, template)
    return build_lut(site, lut_function, template)


def build_lut(site: Site, function: RealFunction, template: str, value: Expr | None = None) -> Expr:
    """Exact for 8 bits and interpolated for int16. `value` overrides the zero-centered input node."""
    value = value or center_inputs(site, 1)[0]
    input_scale, output_scale = get_io_scales(site)
    real_input = f"{{0}} × {input_scale:.9g}"
    if site.get_input().dtype is DataType.INT16:
        require_symmetric(site)
        table = cache(lambda: build_lookup_table(function, input_scale, 0, output_scale, np.float32))
        formula = f"{template.format(real_input)} / {output_scale:.9g}, interpolated in a 513-entry table"
        return add_zero_point(site, Formula("Interpolate", lambda x: lookup_interpolated(x, table()), formula, value))

    def quantize(real: Array) -> Array:
        scaled = real * (1 / np.float32(output_scale))
        return round_half_away(scaled.clip(-_SATURATION_LIMIT, _SATURATION_LIMIT)).astype(np.int64)

    real = Formula("Dequantize", lambda x: x.astype(np.float32) * input_scale, real_input, value, note="real input")
    result = Formula(site.operation.type, function, template, real, note="real result")
    return add_zero_point(site, Formula("Quantize", quantize, f"round({{0}} / {output_scale:.9g})", result))


def require_symmetric(site: Site) -> None:
    if any(zero_points := (get_zero_point(site.get_input()), get_zero_point(site.get_output()))):
        raise KernelError(f"int16 input and output zero points must be 0, got {zero_points}")
