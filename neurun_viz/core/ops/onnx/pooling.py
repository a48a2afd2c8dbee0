"""Pooling operators."""

import math
from functools import partial
from typing import Any

from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels.deformation import max_pool_rois
from neurun_viz.core.kernels.pooling import count_window_elements, locate_maxima, unpool
from neurun_viz.core.kernels.precision import compute_in_float32, upcast_half
from neurun_viz.core.kernels.transposed_convolution import compute_transposed_geometry
from neurun_viz.core.kernels.window import Window
from neurun_viz.core.ops.checks import require_rank, require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import downcast_result
from neurun_viz.core.ops.onnx.attribute_checks import require_choice
from neurun_viz.core.ops.onnx.window import make_pool_window
from neurun_viz.core.ops.pooling import Pool, apply_float_function
from neurun_viz.core.ops.registry import BYTES, FLOATS, ONNX, OperationTraits
from neurun_viz.core.ops.roles import CHANNELS_FIRST
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError, UnsupportedError

_POOL = OperationTraits(types=FLOATS, input_roles=(CHANNELS_FIRST,), output_roles=(CHANNELS_FIRST, CHANNELS_FIRST))


@ONNX.tree("MaxPool", Kind.POOLING, **_POOL | {"types": FLOATS + BYTES})
def max_pool(site: Site, *, kernel_shape: Dims, storage_order: int = 0, **attributes: Any) -> Expr:
    pool = Pool(kernel_shape, make_pool_window(**attributes))
    maxima = Apply("WindowMax", pool.compute_max, Load(0))
    if all(index is None for index in site.operation.outputs[1:]):
        return maxima

    def locate(values: Array, x: Array) -> tuple[Array, Array]:
        return values, locate_maxima(upcast_half(x), upcast_half(values), pool.get_geometry(x), bool(storage_order))

    return Apply("WithIndices", locate, maxima, Load(0))


@ONNX.tree("AveragePool", Kind.POOLING, **_POOL | {"family": "mean"})
def average_pool(site: Site, *, kernel_shape: Dims, count_include_pad: int = 0, **attributes: Any) -> Expr:
    pool = Pool(kernel_shape, make_pool_window(**attributes))
    is_ambiguous = pool.window.ceil_mode and count_include_pad and max(pool.window.dilations, default=1) > 1
    x = Apply("CheckWindows", partial(_reject_partial_windows, pool), Load(0)) if is_ambiguous else Load(0)
    return downcast_result(site, pool.build_average(x, bool(count_include_pad)))


def _reject_partial_windows(pool: Pool, x: Array) -> Array:
    geometry = pool.get_geometry(x)
    if (count_window_elements(geometry, count_include_pad=True) < math.prod(geometry.kernel_shape)).any():
        raise UnsupportedError("unsupported dilated window beyond the padding: ONNX and ONNX Runtime disagree")
    return x


@ONNX.tree("LpPool", Kind.POOLING, **_POOL)
def lp_pool(site: Site, *, kernel_shape: Dims, p: float = 2, **attributes: Any) -> Expr:
    return _build_lp_pool(site, Pool(kernel_shape, make_pool_window(**attributes)), p)


def _build_lp_pool(site: Site, pool: Pool, p: float) -> Expr:
    if p <= 0:
        raise KernelError(f"p: expected a positive value, got {p}")
    powers = apply_float_function("AbsPower", lambda x: abs(x) ** p, Load(0))
    total = Apply("WindowSum", pool.compute_sum, powers, note="sum of each window")
    return downcast_result(site, apply_float_function("Root", lambda x: x ** (1 / p), total))


@ONNX.kernel("GlobalMaxPool", Kind.POOLING, **_POOL)
def global_max_pool(x: Array) -> Array:
    return Pool().compute_max(x)


@ONNX.tree("GlobalAveragePool", Kind.POOLING, **_POOL | {"family": "mean"})
def global_average_pool(site: Site) -> Expr:
    return downcast_result(site, Pool().build_average(Load(0)))


@ONNX.tree("GlobalLpPool", Kind.POOLING, **_POOL)
def global_lp_pool(site: Site, *, p: float = 2) -> Expr:
    return _build_lp_pool(site, Pool(), p)


@ONNX.kernel("MaxUnpool", Kind.POOLING, **_POOL | {"since": 9})
def max_unpool(
    x: Array,
    indices: Array,
    output_shape: Array | None = None,
    *,
    kernel_shape: Dims,
    pads: Dims = (),
    strides: Dims = (),
) -> Array:
    if output_shape is not None:
        return unpool(x, indices, tuple(output_shape.tolist()))
    geometry = compute_transposed_geometry(Window(strides, pads=pads), x.shape[2:], kernel_shape)
    return unpool(x, indices, (*x.shape[:2], *geometry.input_shape))


@ONNX.kernel("MaxRoiPool", Kind.POOLING, **_POOL)
@compute_in_float32
def max_roi_pool(x: Array, rois: Array, *, pooled_shape: Dims, spatial_scale: float = 1.0) -> Array:
    require_rank("X", x, 4)
    require_shape("rois", rois, (*rois.shape[:1], 5))
    require_choice("pooled_shape length", len(pooled_shape), [2])
    return max_pool_rois(x, rois, pooled_shape, spatial_scale)
