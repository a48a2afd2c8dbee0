"""TFLite's image resizing."""

from neurun_viz.core.ir import DataType
from neurun_viz.core.kernels import bilinear
from neurun_viz.core.kernels.bilinear import AxisSampler
from neurun_viz.core.kernels.rearrange import to_int_list
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import TFLITE
from neurun_viz.core.ops.tflite.rearrange import CHANNELS_LAST_TRAITS
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit

_PIXEL_TYPES = (DataType.FLOAT32, DataType.UINT8, DataType.INT8, DataType.INT16)


@TFLITE.kernel(
    "RESIZE_BILINEAR",
    Kind.MOVEMENT,
    **CHANNELS_LAST_TRAITS | {"types": _PIXEL_TYPES, "family": "resize", "size_slots": (1,)},
)
def resize_bilinear(x: Array, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Array:
    if align_corners and half_pixel_centers:
        raise KernelError("align_corners and half_pixel_centers are mutually exclusive")
    return bilinear.resize_bilinear(x, *_make_samplers(x, size, align_corners, half_pixel_centers))


@TFLITE.kernel(
    "RESIZE_NEAREST_NEIGHBOR", Kind.MOVEMENT, **CHANNELS_LAST_TRAITS | {"family": "resize", "size_slots": (1,)}
)
def resize_nearest(x: Array, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Array:
    return bilinear.resize_nearest(x, *_make_samplers(x, size, align_corners, half_pixel_centers))


def _make_samplers(x: Array, size: Array, align_corners: bool, half_pixel_centers: bool) -> list[AxisSampler]:
    new_size = to_int_list(size)
    if x.ndim != 4 or len(new_size) != 2 or min(*new_size, *x.shape) < 1:
        raise KernelError(f"input shape {list(x.shape)} cannot be resized to size {new_size}")
    # Columns are resized first, at the input height.
    check_allocation_limit((len(x), max(new_size[0], x.shape[1]), new_size[1], x.shape[3]), x.itemsize)
    check_allocation_limit((sum(new_size), 4), 8)
    return [AxisSampler(x.shape[axis + 1], new_size[axis], align_corners, half_pixel_centers) for axis in (0, 1)]
