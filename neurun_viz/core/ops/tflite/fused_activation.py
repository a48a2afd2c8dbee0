"""TFLite's fused_activation_function."""

import math

import numpy as np

from neurun_viz.core.ir import Operand
from neurun_viz.core.ir.expression import Expr
from neurun_viz.core.kernels.affine import quantize
from neurun_viz.core.kernels.precision import get_finite_range
from neurun_viz.core.ops.nodes import Clamp
from neurun_viz.core.support.errors import KernelError, UnsupportedError

ACTIVATION_RANGES = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}


def _get_float_range(activation: str) -> tuple[float, float]:
    if activation not in ACTIVATION_RANGES:
        raise UnsupportedError(f"unsupported fused activation {activation} (supported: {', '.join(ACTIVATION_RANGES)})")
    return ACTIVATION_RANGES[activation]


def get_activation_range(activation: str, output: Operand) -> tuple[float, float]:
    """Return the minimum and maximum stored value of `output` after `activation`."""
    low, high = _get_float_range(activation)
    if not output.dtype.is_integer:
        return low, high
    limits = output.dtype.value_range
    if output.quantization is None:
        return int(max(low, limits[0])), int(min(high, limits[1]))
    scale, zero_point = output.quantization.scale, output.quantization.zero_point
    if 0 < scale * 2**31 <= high < math.inf:
        raise KernelError(f"the limit {high:g} of {activation} overflows int32 at the output scale {scale:g}")
    stored = quantize(np.array([low, high], np.float32), scale, zero_point, limits, np.int64)
    return int(stored[0]), int(stored[1])


def clamp_finite(value: Expr, activation: str) -> Expr:
    """Apply `activation` to a float32 result. LiteRT clamps to the finite range even for NONE."""
    (low, high), (float_min, float_max) = _get_float_range(activation), get_finite_range(np.dtype(np.float32))
    return Clamp(value, max(low, float_min), min(high, float_max), np.float32)


def apply_activation(value: Expr, activation: str, output: Operand) -> Expr:
    """Apply `activation`. A quantized `value` is also saturated and cast to the dtype of `output`."""
    if activation == "NONE" and not (output.dtype.is_integer and output.quantization):
        return value
    return Clamp(value, *get_activation_range(activation, output), output.dtype.numpy)
