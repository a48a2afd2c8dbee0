"""Sequence and optional operators. An optional is represented by its element, or by a scalar None."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from neurun_viz.core.kernels.sequences import make_sequence
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import ONNX
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit


def _normalize_position(sequence: Array, position: Array | int, *, allow_end: bool = False) -> int:
    index, length = np.asarray(position).item(), len(sequence)
    if not -length <= index < length + allow_end:
        raise KernelError(f"position {index} is out of range for sequence length {length}")
    return index + length if index < 0 else index


@ONNX.kernel("SequenceEmpty", Kind.MOVEMENT, since=11, ignores=("dtype",))
def sequence_empty() -> Array:
    return make_sequence(())


@ONNX.kernel("SequenceConstruct", Kind.MOVEMENT, since=11)
def sequence_construct(*tensors: Array) -> Array:
    # Sequence operators copy elements, because an input's buffer is reused after its lifetime.
    return make_sequence(tensor.copy() for tensor in tensors)


@ONNX.kernel("SequenceInsert", Kind.MOVEMENT, since=11)
def sequence_insert(sequence: Array, tensor: Array, position: Array | None = None) -> Array:
    index = _normalize_position(sequence, len(sequence) if position is None else position, allow_end=True)
    return np.concatenate([sequence[:index], make_sequence([tensor.copy()]), sequence[index:]])


@ONNX.kernel("SequenceErase", Kind.MOVEMENT, since=11)
def sequence_erase(sequence: Array, position: Array | None = None) -> Array:
    return np.delete(sequence, _normalize_position(sequence, -1 if position is None else position))


@ONNX.kernel("SequenceAt", Kind.MOVEMENT, since=11)
def sequence_at(sequence: Array, position: Array) -> Array:
    return sequence[_normalize_position(sequence, position)]


@ONNX.kernel("SequenceLength", Kind.MOVEMENT, since=11)
def sequence_length(sequence: Array) -> Array:
    return np.array(len(sequence), np.int64)


@ONNX.kernel("SplitToSequence", Kind.MOVEMENT, since=11)
def split_to_sequence(x: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1) -> Array:
    length = x.shape[normalize_axis_index(axis, x.ndim)]
    if split is None or split.ndim == 0:
        size = 1 if split is None else int(split)
        if size < 1:
            raise KernelError(f"split: expected a positive size, got {size}")
        ends = np.arange(size, length + size, size)
    elif split.ndim == 1 and np.all(split >= 0) and split.sum() == length:
        ends = np.cumsum(split)
    else:
        raise KernelError(f"split: expected non-negative sizes that sum to {length}, got {split.tolist()}")
    parts = np.split(x, ends, axis)[:-1]
    return make_sequence((part if keepdims or split is not None else part.squeeze(axis)).copy() for part in parts)


@ONNX.kernel("ConcatFromSequence", Kind.MOVEMENT, since=11)
def concat_from_sequence(sequence: Array, *, axis: int, new_axis: int = 0) -> Array:
    if not len(sequence):
        raise KernelError("input_sequence is empty")
    check_allocation_limit([sum(tensor.nbytes for tensor in sequence)], 1)
    return np.stack(list(sequence), axis) if new_axis else np.concatenate(list(sequence), axis)


def _is_empty(optional: Any) -> bool:
    return optional is None or (optional.dtype == object and optional.ndim == 0)


@ONNX.kernel("Optional", Kind.MOVEMENT, since=15, ignores=("type",))
def optional(value: Array | None = None) -> Array:
    return np.array(None) if value is None else value


@ONNX.kernel("OptionalHasElement", Kind.MOVEMENT, since=15)
def optional_has_element(value: Array | None = None) -> Array:
    return np.array(not _is_empty(value))


@ONNX.kernel("OptionalGetElement", Kind.MOVEMENT, since=15)
def optional_get_element(value: Array) -> Array:
    if _is_empty(value):
        raise KernelError("optional input is empty")
    return value
