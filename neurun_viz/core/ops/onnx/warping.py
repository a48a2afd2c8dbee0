"""GridSample, AffineGrid and Col2Im."""

import math

import numpy as np

from neurun_viz.core.kernels import warping
from neurun_viz.core.kernels.interpolation import LINEAR, make_cubic_filter
from neurun_viz.core.kernels.padding import pad_constant
from neurun_viz.core.kernels.precision import compute_in_float32, upcast_half
from neurun_viz.core.kernels.rearrange import FULL_SLICE, broadcast_to, to_int_list
from neurun_viz.core.ops.checks import require_rank, require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.onnx.attribute_checks import require_supported
from neurun_viz.core.ops.onnx.rearrange import NCHW_TRAITS
from neurun_viz.core.ops.registry import FLOATS, ONNX
from neurun_viz.core.ops.roles import CHANNELS_FIRST
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError, UnsupportedError

_CUBIC = make_cubic_filter(-0.75)
_FILTERS = {"nearest": None, "linear": LINEAR, "bilinear": LINEAR, "cubic": _CUBIC, "bicubic": _CUBIC}


@ONNX.kernel("GridSample", Kind.MOVEMENT, **(NCHW_TRAITS | {"since": 16}))
@compute_in_float32
def grid_sample(
    x: Array, grid: Array, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Array:
    paddings = {"zeros": None, "border": "edge", "reflection": "reflect" if align_corners else "symmetric"}
    require_supported("mode", mode, _FILTERS)
    require_supported("padding_mode", padding_mode, paddings)
    if x.dtype.kind != "f" and (_FILTERS[mode] or x.dtype.kind in "SU"):
        raise UnsupportedError(f"unsupported input type {x.dtype} for mode {mode!r}")
    if x.ndim < 3 or (grid.ndim, len(grid), grid.shape[-1]) != (x.ndim, len(x), x.ndim - 2):
        raise KernelError(f"grid: shape {list(grid.shape)} is incompatible with X shape {list(x.shape)}")
    return warping.sample_grid(x, upcast_half(grid), _FILTERS[mode], paddings[padding_mode], bool(align_corners))


@ONNX.kernel("AffineGrid", Kind.MOVEMENT, since=20, types=FLOATS)
@compute_in_float32
def affine_grid(theta: Array, size: Array, *, align_corners: int = 0) -> Array:
    batch, _, *sizes = to_int_list(size)
    require_shape("theta", theta, (batch, len(sizes), len(sizes) + 1))
    return warping.affine_grid(theta, tuple(sizes), bool(align_corners))


@ONNX.kernel("Col2Im", Kind.MOVEMENT, since=18, output_roles=(CHANNELS_FIRST,))
@compute_in_float32
def col2im(
    x: Array, image_shape: Array, block_shape: Array, *, dilations: Dims = (), pads: Dims = (), strides: Dims = ()
) -> Array:
    require_rank("input", x, 3)
    image, block = to_int_list(image_shape), to_int_list(block_shape)
    rank = len(image)
    dilations, strides, pads = dilations or (1,) * rank, strides or (1,) * rank, pads or (0, 0) * rank
    if min(*image, *block, *dilations, *strides) < 1 or min(pads) < 0:
        raise KernelError(f"invalid sizes or attributes: {image=}, {block=}, {dilations=}, {strides=}, {pads=}")
    padded = [sum(parts) for parts in zip(pads[:rank], image, pads[rank:], strict=True)]
    axes = zip(padded, block, dilations, strides, strict=True)
    counts = [(size - dilation * (taps - 1) - 1) // stride + 1 for size, taps, dilation, stride in axes]
    channels, remainder = divmod(x.shape[1], math.prod(block))
    if remainder or not x.size or min(counts) < 1 or x.shape[2] != math.prod(counts):
        raise KernelError(f"input: expected {counts} blocks of shape {block}, got shape {list(x.shape)}")
    columns = x.reshape(len(x), channels, *block, *counts)
    output = broadcast_to((len(x), channels, *padded), np.zeros((), x.dtype))
    for tap in np.ndindex(*block):
        spans = zip(tap, dilations, strides, counts, strict=True)
        covered = [slice(t * d, t * d + n * s, s) for t, d, s, n in spans]
        output[FULL_SLICE, FULL_SLICE, *covered] += columns[:, :, *tap]
    crops = [-pad for pad in pads]
    return pad_constant(output, [0, 0, *crops[:rank]], [0, 0, *crops[rank:]])
