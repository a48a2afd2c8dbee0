"""Normalizations, with Circle's INSTANCE_NORM and RMS_NORM."""

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels.fixed_point import requantize_int32
from neurun_viz.core.kernels.fixed_point_math import inverse_square_root
from neurun_viz.core.kernels.reductions import reduce_l2
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import Formula, apply_infix, downcast_result, load_inputs, upcast_input
from neurun_viz.core.ops.normalization import apply_affine, build_lrn, divide_by_rms, subtract_mean
from neurun_viz.core.ops.registry import BYTES, FLOATS, TFLITE
from neurun_viz.core.ops.roles import BIAS, CHANNELS_LAST
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.tflite.fused_activation import apply_activation
from neurun_viz.core.ops.tflite.stored_integers import add_zero_point, center_inputs, require_output_params
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import UnsupportedError

_MIN_NORM = 1e-6


@TFLITE.tree("L2_NORMALIZATION", Kind.NORMALIZATION, types=(*FLOATS, *BYTES), keeps_axes=True)
def l2_normalization(site: Site, *, fused_activation_function: str = "NONE") -> Expr:
    if fused_activation_function != "NONE":
        raise UnsupportedError(f"unsupported fused activation {fused_activation_function} (supported: NONE)")
    if site.get_input().dtype.is_float:
        norm = Apply(
            "Norm", lambda x: np.maximum(reduce_l2(x, (-1,), True), _MIN_NORM), upcast_input(site), note="norm"
        )
        return downcast_result(site, apply_infix(load_inputs(site, 1)[0], "/", norm))
    is_unsigned = site.get_input().dtype is DataType.UINT8
    require_output_params(site, 1 / 128, 128 if is_unsigned else 0)

    def divide_by_norm(x: Array, squares: Array) -> Array:
        multiplier, shift = inverse_square_root(squares)
        if is_unsigned:
            return requantize_int32(x << 7, multiplier, shift)
        return requantize_int32(x, multiplier, shift + 7)

    squares = Apply("SumOfSquares", lambda x: np.vecdot(x, x)[..., None], *center_inputs(site, 1))
    template = "round(128 × {0} / sqrt({1}))"
    return add_zero_point(site, Formula("Normalize", divide_by_norm, template, *center_inputs(site, 1), squares))


@TFLITE.tree(
    "LOCAL_RESPONSE_NORMALIZATION",
    Kind.NORMALIZATION,
    types=FLOATS,
    input_roles=(CHANNELS_LAST,),
    output_roles=(CHANNELS_LAST,),
)
def local_response_normalization(
    site: Site, *, radius: int = 0, bias: float = 0.0, alpha: float = 0.0, beta: float = 0.0
) -> Expr:
    return build_lrn(site, -1, radius, radius, bias, alpha, beta)


@TFLITE.tree("INSTANCE_NORM", Kind.NORMALIZATION, types=FLOATS, input_roles=(None, BIAS, BIAS), keeps_axes=True)
def instance_norm(site: Site, *, epsilon: float = 0.0, fused_activation_function: str = "NONE") -> Expr:
    """The layout is NHWC for rank 4 and NCW for rank 3."""
    _, scale, bias = load_inputs(site, 3)
    channels_first = Apply("ChannelsFirst", lambda x: x if x.ndim == 3 else np.moveaxis(x, -1, 1), upcast_input(site))
    value = divide_by_rms(subtract_mean(channels_first, 2), 2, epsilon)
    restored = Apply("RestoreLayout", lambda x: x if x.ndim == 3 else np.moveaxis(x, 1, -1), value)
    scale_and_bias = (Apply("AlongChannels", _reshape_parameter, load, Load(0)) for load in (scale, bias))
    result = downcast_result(site, apply_affine(restored, *scale_and_bias))
    return apply_activation(result, fused_activation_function, site.get_output())


@TFLITE.tree("RMS_NORM", Kind.NORMALIZATION, types=FLOATS, keeps_axes=True)
def rms_norm(site: Site, *, epsilon: float = 0.0) -> Expr:
    """Normalizes the last axis. Early Circle files have a bias as input 2."""
    _, scale = load_inputs(site, 2, optional=1)
    value = divide_by_rms(upcast_input(site), -1, epsilon)
    return downcast_result(site, apply_affine(value, scale, Load(2) if site.has_input(2) else None))


def _reshape_parameter(values: Array, x: Array) -> Array:
    return values.reshape(-1, 1) if x.ndim == 3 else values.reshape(-1)
