"""Input and output stages of quantized elementwise operations. Intermediate values are int64."""

import math

import numpy as np

from neurun_viz.core.ir import DataType, Operand
from neurun_viz.core.ir.expression import Expr
from neurun_viz.core.kernels.fixed_point import (
    Requantizer,
    quantize_multiplier,
    requantize_int32,
    requantize_smaller_than_one,
)
from neurun_viz.core.ops.elementwise import Formula, load_inputs, require_same_type
from neurun_viz.core.ops.lookup_tables import Center
from neurun_viz.core.ops.nodes import Requantize
from neurun_viz.core.ops.registry import BYTES, FLOATS
from neurun_viz.core.ops.site import Site, get_quantization
from neurun_viz.core.ops.tflite.fused_activation import apply_activation
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

QUANTIZED = (*BYTES, DataType.INT16)
REAL_TYPES = (*FLOATS, *QUANTIZED)


def get_stored_zero(operand: Operand) -> Array:
    """The scalar that represents 0.0 in `operand`: its zero point if it is quantized, otherwise 0."""
    if operand.quantization is None or not operand.dtype.is_integer:
        return np.zeros((), operand.dtype.numpy)
    return np.array(operand.quantization.zero_point, operand.dtype.numpy)


def is_quantized(operand: Operand) -> bool:
    """8-bit operands are always quantized; int16 operands only if they have a scale."""
    return operand.dtype in BYTES or (operand.dtype is DataType.INT16 and operand.quantization is not None)


def get_scale(operand: Operand) -> float:
    scale = get_quantization(operand).scale
    if not 0 < scale < math.inf:
        raise KernelError(f"scale of %{operand.file_index} must be finite and positive, got {scale:g}")
    return scale


def get_io_scales(site: Site) -> tuple[float, float]:
    return get_scale(site.get_input()), get_scale(site.get_output())


def get_scale_ratio(site: Site) -> float:
    """Return the multiplier from the input scale to the output scale."""
    return get_scale(site.get_input()) / get_scale(site.get_output())


def get_zero_point(operand: Operand) -> int:
    return get_quantization(operand).zero_point


def get_pot_exponent(scale: float) -> int | None:
    """Return log2(scale) if it is an integer within LiteRT's tolerance, otherwise None."""
    exponent = math.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


def require_output_params(site: Site, scale: float, zero_point: int) -> None:
    """Validate the output quantization of a kernel that has a fixed output scale."""
    output = site.get_output()
    if not math.isclose(get_scale(output), scale, rel_tol=1e-3) or get_zero_point(output) != zero_point:
        expected = f"scale 1/{1 / scale:g}, zero point {zero_point}"
        raise KernelError(f"output: expected {expected}, got {output.quantization}")


def center_input(site: Site, slot: int = 0) -> Center:
    operand = site.get_input(slot)
    return Center(slot, get_zero_point(operand), operand.dtype.numpy)


def center_inputs(site: Site, count: int) -> list[Center]:
    load_inputs(site, count)
    require_same_type(site, range(count))
    return [center_input(site, slot) for slot in range(count)]


def apply_rescale(value: Expr, multiplier: float, note: str, left_shift: int = 0) -> Formula:
    """Build value × 2^left_shift × multiplier. With a `left_shift`, `multiplier` should be below 1."""
    # LiteRT aborts if the multiplier is exactly 1, so that case follows the mathematical definition.
    rescale = requantize_smaller_than_one if left_shift and multiplier != 1 else requantize_int32
    fixed_point = quantize_multiplier(multiplier)
    template = f"round({{0}} × {multiplier * 2**left_shift:.9g})"
    return Formula("Rescale", lambda x: rescale(x << left_shift, *fixed_point), template, value, note=note)


def rescale_to_common_scale(site: Site, left_shift: int) -> tuple[Expr, Expr, float]:
    """Return both inputs rescaled to a common scale, and that scale."""
    scales = [get_scale(site.get_input(slot)) for slot in (0, 1)]
    common = 2 * max(scales)
    left, right = (
        apply_rescale(value, scale / common, "at the common scale", left_shift)
        for value, scale in zip(center_inputs(site, 2), scales, strict=True)
    )
    return left, right, common / (1 << left_shift)


def requantize(
    site: Site, value: Expr, multiplier: float, activation: str = "NONE", rescale: Requantizer = requantize_int32
) -> Expr:
    """Convert `value` to the output scale with `multiplier`, add the zero point and apply `activation`."""
    output = site.get_output()
    result = Requantize(value, *quantize_multiplier(multiplier), get_zero_point(output), rescale)
    return apply_activation(result, activation, output)


def add_zero_point(site: Site, value: Expr, activation: str = "NONE", zero_point: int | None = None) -> Expr:
    """Add the zero point to a `value` that is at the output scale, then apply `activation` and saturate."""
    offset = get_zero_point(site.get_output()) if zero_point is None else zero_point
    shifted = Formula("Offset", lambda x: x + offset, f"{{0}} + zero point {offset}", value, note="before saturation")
    return apply_activation(shifted, activation, site.get_output())
