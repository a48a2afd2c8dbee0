"""TFLite's slicing and padding operations."""

from typing import Any

from neurun_viz.core.kernels import blocks, padding
from neurun_viz.core.kernels.rearrange import to_int_list
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import TFLITE
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.tflite.rearrange import CHANNELS_LAST_TRAITS, require_output_scale
from neurun_viz.core.ops.tflite.stored_integers import QUANTIZED, get_stored_zero
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError, UnsupportedError


@TFLITE.kernel("SLICE", Kind.MOVEMENT, keeps_axes=True, size_slots=(2,))
def slice_(x: Array, begin: Array, size: Array) -> Array:
    starts, counts = to_int_list(begin), to_int_list(size)
    if not len(starts) == len(counts) == x.ndim:
        raise KernelError(f"begin and size: expected {x.ndim} values each, got {starts} and {counts}")
    index = []
    for start, count, extent in zip(starts, counts, x.shape, strict=True):
        stop = extent if count == -1 else start + count
        if not 0 <= start <= stop <= extent:
            raise KernelError(f"begin {starts} and size {counts} are out of range for shape {list(x.shape)}")
        index.append(slice(start, stop))
    return x[tuple(index)]


@TFLITE.kernel("STRIDED_SLICE", Kind.MOVEMENT, keeps_axes=True, size_slots=(1, 2, 3))
def strided_slice(
    x: Array,
    begin: Array,
    end: Array,
    strides: Array,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Array:
    """numpy indexing; bit i of each mask applies to entry i. With `offset`, `end` is relative to `begin`."""
    if offset and (ellipsis_mask or new_axis_mask):
        raise UnsupportedError("offset is unsupported with a nonzero ellipsis_mask or new_axis_mask")
    index: list[Any] = []
    entries = zip(to_int_list(begin), to_int_list(end), to_int_list(strides), strict=True)
    for position, (start, stop, step) in enumerate(entries):
        bit = 1 << position
        if ellipsis_mask & bit:
            index.append(...)
        elif new_axis_mask & bit:
            index.append(None)
        elif shrink_axis_mask & bit:
            if step <= 0:
                raise KernelError(f"an axis in shrink_axis_mask requires a positive stride, got {step}")
            index.append(0 if begin_mask & bit else start)
        else:
            span = slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step)
            index.append(_apply_offset(span, stop, x.shape[position]) if offset else span)
    return x[tuple(index)]


def _apply_offset(span: slice, length: int, size: int) -> slice:
    start, _, step = span.indices(size)
    stop = start + length
    if not -1 <= stop <= size or start < 0:
        raise KernelError(f"begin {start} and offset {length} are out of range for axis size {size}")
    return slice(start, None if stop < 0 else stop, step)


@TFLITE.kernel("DYNAMIC_UPDATE_SLICE", Kind.MOVEMENT, keeps_axes=True)
def dynamic_update_slice(x: Array, update: Array, start: Array) -> Array:
    """`start` is clamped so that `update` lies within `x`."""
    if not update.ndim == start.size == x.ndim or any(map(int.__gt__, update.shape, x.shape, strict=False)):
        raise KernelError(f"update shape {list(update.shape)} at {start} does not fit shape {list(x.shape)}")
    index = []
    for requested, count, size in zip(to_int_list(start), update.shape, x.shape, strict=True):
        first = min(max(requested, 0), size - count)
        index.append(slice(first, first + count))
    result = x.copy()
    result[tuple(index)] = update
    return result


@TFLITE.kernel("PAD", Kind.MOVEMENT, keeps_axes=True, size_slots=(1,))
@TFLITE.kernel("PADV2", Kind.MOVEMENT, keeps_axes=True, size_slots=(1,))
def pad(x: Array, paddings: Array, value: Array | None = None, *, site: Site) -> Array:
    if value is not None and x.itemsize <= 2:
        require_output_scale(site, 2)
    return padding.pad_constant(x, *_split_paddings(paddings), _get_padding_value(site) if value is None else value)


@TFLITE.kernel("MIRROR_PAD", Kind.MOVEMENT, keeps_axes=True, size_slots=(1,))
def mirror_pad(x: Array, paddings: Array, *, mode: str = "REFLECT") -> Array:
    before, after = _split_paddings(paddings)
    for pad_before, pad_after, size in zip(before, after, x.shape, strict=False):
        if max(pad_before, pad_after) > max(size - (mode == "REFLECT"), 0):
            raise KernelError(f"padding {max(pad_before, pad_after)} is too large for axis size {size} in mode {mode}")
    return padding.pad_with_mode(x, before, after, mode.lower())


@TFLITE.kernel("DILATE", Kind.MOVEMENT, keeps_axes=True, size_slots=(1,))
def dilate(x: Array, dilations: Array, value: Array) -> Array:
    return padding.dilate(x, to_int_list(dilations), value)


@TFLITE.kernel("SPACE_TO_BATCH_ND", Kind.MOVEMENT, **CHANNELS_LAST_TRAITS | {"dynamic_shape": True})
def space_to_batch(x: Array, block: Array, paddings: Array, *, site: Site) -> Array:
    padded = padding.pad_constant(x, *_expand_paddings(x, block, paddings, 1), _get_padding_value(site))
    return blocks.space_to_batch(padded, to_int_list(block))


@TFLITE.kernel("BATCH_TO_SPACE_ND", Kind.MOVEMENT, **CHANNELS_LAST_TRAITS | {"size_slots": (1,)})
def batch_to_space(x: Array, block: Array, crops: Array) -> Array:
    uncropped = blocks.batch_to_space(x, to_int_list(block))
    return padding.pad_constant(uncropped, *_expand_paddings(x, block, crops, -1))


def _split_paddings(paddings: Array) -> tuple[list[int], list[int]]:
    amounts = to_int_list(paddings)
    if min(amounts, default=0) < 0:
        raise KernelError(f"paddings must be non-negative, got {amounts}")
    return amounts[::2], amounts[1::2]


def _expand_paddings(x: Array, block: Array, paddings: Array, sign: int) -> tuple[list[int], list[int]]:
    rest = [0] * (x.ndim - 1 - block.size)
    before, after = ([0, *(sign * amount for amount in side), *rest] for side in _split_paddings(paddings))
    return before, after


def _get_padding_value(site: Site) -> Array | None:
    """LiteRT pads with the zero point only in types of up to 16 bits."""
    output = site.get_output()
    return get_stored_zero(output) if output.dtype in QUANTIZED else None
