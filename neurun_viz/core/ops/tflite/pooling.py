"""TFLite's pooling operations. As in LiteRT, they operate on stored integers and do not requantize."""

from collections.abc import Callable
from functools import partial

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.nodes import Clamp, downcast
from neurun_viz.core.ops.pooling import Pool, apply_float_function
from neurun_viz.core.ops.registry import TFLITE
from neurun_viz.core.ops.roles import CHANNELS_LAST
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.tflite.fused_activation import apply_activation, clamp_finite, get_activation_range
from neurun_viz.core.ops.tflite.schemes import TYPES
from neurun_viz.core.ops.tflite.window import make_window
from neurun_viz.core.support.arrays import Array, Dims


def _define_pool(type: str, types: tuple[DataType, ...], build_pool: Callable[[Pool], Expr], family: str = "") -> None:
    @TFLITE.tree(
        type, Kind.POOLING, types=types, input_roles=(CHANNELS_LAST,), output_roles=(CHANNELS_LAST,), family=family
    )
    def pool_2d(
        site: Site,
        *,
        padding: str = "SAME",
        stride_w: int = 0,
        stride_h: int = 0,
        filter_width: int = 0,
        filter_height: int = 0,
        fused_activation_function: str = "NONE",
        explicit_padding: Dims = (),
    ) -> Expr:
        window, output = make_window(padding, (stride_h, stride_w), (), explicit_padding), site.get_output()
        value = build_pool(Pool((filter_height, filter_width), window, channels_last=True))
        if output.dtype.is_integer:
            return Clamp(value, *get_activation_range(fused_activation_function, output), output.dtype.numpy)
        if output.dtype is DataType.FLOAT32:
            return clamp_finite(value, fused_activation_function)
        return downcast(apply_activation(value, fused_activation_function, output), output.dtype)


def _compute_max(pool: Pool, x: Array) -> Array:
    """LiteRT ignores NaN, even if the window contains only NaN."""
    maxima = pool.compute_max(x, np.fmax)
    return np.where(is_nan, -np.inf, maxima) if (is_nan := np.isnan(maxima)).any() else maxima


_define_pool("AVERAGE_POOL_2D", TYPES, lambda pool: pool.build_average(Load(0)), family="mean")
_define_pool("MAX_POOL_2D", TYPES, lambda pool: Apply("WindowMax", partial(_compute_max, pool), Load(0)))
_define_pool(
    "L2_POOL_2D",
    (DataType.FLOAT32,),
    lambda pool: apply_float_function(
        "Sqrt", np.sqrt, pool.build_average(apply_float_function("Square", np.square, Load(0)))
    ),
)
