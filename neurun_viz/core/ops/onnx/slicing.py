"""Slice, Pad and CenterCropPad."""

from collections.abc import Sequence

import numpy as np

from neurun_viz.core.kernels import padding
from neurun_viz.core.kernels.rearrange import FULL_SLICE, normalize_axes, to_int_list
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import ONNX
from neurun_viz.core.ops.type_rules import infer_dtype
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError

_UNBOUNDED_ENDS = (2**31 - 1, 2**63 - 1)
"""ONNX Runtime treats these `ends` as unbounded, even with a negative step."""


@ONNX.kernel("Slice", Kind.MOVEMENT, keeps_axes=True, foldable=True)
def slice_1(x: Array, *, starts: Dims, ends: Dims, axes: Dims = ()) -> Array:
    return slice_(x, np.array(starts), np.array(ends), np.array(axes))


# Exporters emitted DynamicSlice before opset 10.
@ONNX.kernel("DynamicSlice", Kind.MOVEMENT, keeps_axes=True, type_rule=infer_dtype(0))
@ONNX.kernel("Slice", Kind.MOVEMENT, since=10, keeps_axes=True, foldable=True)
def slice_(x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> Array:
    count = starts.size
    axis_list = range(count) if axes is None or not axes.size else to_int_list(axes)
    step_list = (1,) * count if steps is None or not steps.size else to_int_list(steps)
    index = [FULL_SLICE] * x.ndim
    for start, end, axis, step in zip(to_int_list(starts), to_int_list(ends), axis_list, step_list, strict=True):
        if not -x.ndim <= axis < x.ndim or index[axis] is not FULL_SLICE:
            raise KernelError(f"axes: {axis} is repeated or out of range for rank {x.ndim}")
        if step < 0:
            # Unlike in numpy, a start below -size is clamped to the first element.
            index[axis] = slice(max(start, -x.shape[axis]), None if end in _UNBOUNDED_ENDS else end, step)
        else:
            index[axis] = slice(start, end, step)
    return x[tuple(index)]


@ONNX.kernel("Pad", Kind.MOVEMENT, since=2, keeps_axes=True)
def pad_2(x: Array, *, pads: Dims, mode: str = "constant", value: float = 0.0) -> Array:
    return pad(x, np.array(pads), np.array(value), mode=mode)


@ONNX.kernel("Pad", Kind.MOVEMENT, since=11, keeps_axes=True)
def pad(
    x: Array, pads: Array, value: Array | None = None, axes: Array | None = None, *, mode: str = "constant"
) -> Array:
    pad_sizes = to_int_list(pads)
    begins, ends = pad_sizes[: len(pad_sizes) // 2], pad_sizes[len(pad_sizes) // 2 :]
    if axes is not None:
        begins, ends = (_expand_to_rank(side, to_int_list(axes), x.ndim) for side in (begins, ends))
    if mode == "constant":
        return padding.pad_constant(x, begins, ends, value if value is not None and value.size else None)
    return padding.pad_with_mode(x, begins, ends, mode)


@ONNX.kernel("CenterCropPad", Kind.MOVEMENT, since=18, keeps_axes=True)
def center_crop_pad(x: Array, shape: Array, *, axes: Dims | None = None) -> Array:
    target_axes = range(x.ndim) if axes is None else axes
    deltas = [size - x.shape[axis] for axis, size in zip(target_axes, to_int_list(shape), strict=True)]
    deltas = _expand_to_rank(deltas, target_axes, x.ndim)
    # An odd amount pads or crops the extra element at the end.
    begins = [int(delta / 2) for delta in deltas]
    ends = [delta - begin for delta, begin in zip(deltas, begins, strict=True)]
    return padding.pad_constant(x, begins, ends)


def _expand_to_rank(pad_sizes: Sequence[int], axes: Sequence[int], rank: int) -> list[int]:
    by_axis = dict(zip(normalize_axes(axes, rank), pad_sizes, strict=True))
    return [by_axis.get(axis, 0) for axis in range(rank)]
