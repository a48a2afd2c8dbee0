"""Resize and its predecessor Upsample."""

import math

import numpy as np

from neurun_viz.core.kernels.interpolation import LINEAR, make_cubic_filter
from neurun_viz.core.kernels.precision import compute_in_float32
from neurun_viz.core.kernels.rearrange import normalize_axes, to_int_list
from neurun_viz.core.kernels.resize import CROP, Interpolator, ResizeAxis, extrapolate, resize_nearest
from neurun_viz.core.ops.checks import require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.onnx.attribute_checks import require_supported
from neurun_viz.core.ops.registry import ONNX
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit

_ASPECT_POLICIES = {"not_larger": np.min, "not_smaller": np.max}


@ONNX.kernel("Upsample", Kind.MOVEMENT, since=7, keeps_axes=True, family="resize")
def upsample_7(x: Array, *, scales: tuple[float, ...], mode: str = "nearest") -> Array:
    return resize_10(x, np.array(scales, np.float32), mode=mode)


@ONNX.kernel("Upsample", Kind.MOVEMENT, since=9, keeps_axes=True, family="resize")
@ONNX.kernel("Resize", Kind.MOVEMENT, since=10, keeps_axes=True)
def resize_10(x: Array, scales: Array, *, mode: str = "nearest") -> Array:
    return resize(x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=None)


@ONNX.kernel("Resize", Kind.MOVEMENT, since=11, keeps_axes=True)
@compute_in_float32
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str | None = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Dims = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Array:
    transformation = coordinate_transformation_mode
    indices = normalize_axes(axes or range(x.ndim), x.ndim)
    resize_axes = _resolve_axes(x, indices, scales, sizes, keep_aspect_ratio_policy)
    if transformation == CROP:
        resize_axes = _apply_roi(resize_axes, roi)
    resize_axes = sorted(s for s in resize_axes if (s.output_size, s.scale, s.start, s.end) != (s.input_size, 1, 0, 1))
    dims = list(x.shape)
    for resize_axis in resize_axes:
        dims[resize_axis.axis] = resize_axis.output_size
    check_allocation_limit(dims, max(x.itemsize, 4))
    if tuple(dims) == x.shape and transformation != CROP:
        # As in ONNX Runtime, an unchanged shape returns the input regardless of scales.
        return x
    if 0 in dims:
        return np.empty(dims, x.dtype)
    if not x.size:
        raise KernelError(f"X: cannot resize empty shape {list(x.shape)} to {dims}")
    require_supported("mode", mode, ("nearest", "linear", "cubic"))
    if mode == "nearest":
        resized = resize_nearest(x, resize_axes, transformation, nearest_mode)
    else:
        filter = LINEAR if mode == "linear" else make_cubic_filter(cubic_coeff_a)
        interpolator = Interpolator(filter, transformation, bool(antialias), bool(exclude_outside))
        resized = interpolator.resize(x, resize_axes)
    return extrapolate(resized, resize_axes, extrapolation_value) if transformation == CROP else resized


def _resolve_axes(
    x: Array, axes: list[int], scales: Array | None, sizes: Array | None, policy: str
) -> list[ResizeAxis]:
    provided = [values for values in (scales, sizes) if values is not None and values.size]
    if len(provided) != 1:
        raise KernelError(f"expected exactly one of scales and sizes, got {len(provided)}")
    require_shape("scales or sizes", provided[0], (len(axes),))
    input_sizes = np.array([x.shape[axis] for axis in axes], np.float32)
    if provided[0] is scales:
        factors = provided[0].astype(np.float32)
        if not all(0 < factor < math.inf for factor in factors.tolist()):
            raise KernelError(f"scales: expected positive finite values, got {factors.tolist()}")
        output_sizes = [int(size) for size in (input_sizes * factors).tolist()]
    else:
        output_sizes = to_int_list(provided[0])
        if min(output_sizes) < 0:
            raise KernelError(f"sizes: expected non-negative values, got {output_sizes}")
        factors = np.where(input_sizes > 0, provided[0].astype(np.float32) / input_sizes, np.float32(1))
        require_supported("keep_aspect_ratio_policy", policy, ("stretch", *_ASPECT_POLICIES))
        if policy in _ASPECT_POLICIES:
            factors[:] = _ASPECT_POLICIES[policy](factors)
            output_sizes = [int(size + 0.5) for size in (input_sizes * factors).tolist()]
    return [
        ResizeAxis(a, x.shape[a], size, factor)
        for a, size, factor in zip(axes, output_sizes, factors.tolist(), strict=True)
    ]


def _apply_roi(resize_axes: list[ResizeAxis], roi: Array | None) -> list[ResizeAxis]:
    if roi is None or roi.size != 2 * len(resize_axes):
        raise KernelError(f"roi: expected {2 * len(resize_axes)} elements for {CROP}, got {roi}")
    bounds = roi.astype(np.float32).reshape(2, -1).T.tolist()
    return [s._replace(start=start, end=end) for s, (start, end) in zip(resize_axes, bounds, strict=True)]
