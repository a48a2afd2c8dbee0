"""Attaches quantization to operands. ONNX stores scales in operation inputs, not with the tensors."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from neurun_viz.core.ir import Constant, Graph, Operand, Operation, Quantization
from neurun_viz.core.ops.registry import get_traits
from neurun_viz.core.ops.slots import OUTPUT_SLOT
from neurun_viz.core.support.arrays import Array, Dims


class _LazyQuantization(Quantization):
    """Reads its constants lazily: the scales of a large blockwise model take hundreds of megabytes."""

    def __init__(self, scales: Constant, zero_points: Constant | None, dims: Dims, axis: int, block_size: int) -> None:
        self._scales, self._zero_points, self._dims = scales, zero_points, dims
        vars(self).update(axis=axis, block_size=block_size)

    @cached_property
    def scales(self) -> Array:
        return self._scales.value.astype(np.float32, copy=False).reshape(self._dims)

    @cached_property
    def zero_points(self) -> Array:
        if self._zero_points is None:
            return np.broadcast_to(np.int64(0), self._dims)
        return self._zero_points.value.astype(np.int64).reshape(self._dims)


def attach_quantization(graph: Graph, corrupt_operands: set[int]) -> None:
    """Take each operand's quantization from its producer, or else from its first consumer."""
    candidates = [
        (operation, slots) for operation in graph.operations.values() for slots in _iter_quantized_slots(operation)
    ]
    for operation, slots in sorted(candidates, key=lambda pair: pair[1][0] != OUTPUT_SLOT):
        value, scale, zero_point = (_get_operand(graph, operation, slot) for slot in slots)
        if value is None or scale is None or value.quantization or not value.dtype.is_integer:
            continue
        if scale.index in corrupt_operands or (zero_point is not None and zero_point.index in corrupt_operands):
            continue
        attributes, traits = operation.attributes, get_traits(operation).quantized_slots
        axis, block_size = attributes.get("axis", 1), attributes.get("block_size", 0)
        if traits and traits.get_axis:
            axis, block_size = traits.get_axis(attributes, slots[0]), 0
        if quantization := _build_quantization(value, scale, zero_point, axis, block_size):
            graph.update_operand(value.index, quantization=quantization)


def _iter_quantized_slots(operation: Operation) -> Iterator[tuple[int, int, int]]:
    if slots := get_traits(operation).quantized_slots:
        yield from slots.triples
        if (start := slots.variadic_start) is not None:
            yield from ((slot, slot + 1, slot + 2) for slot in range(start, len(operation.inputs), 3))


def _get_operand(graph: Graph, operation: Operation, slot: int) -> Operand | None:
    indices = operation.outputs[:1] if slot == OUTPUT_SLOT else operation.inputs[slot : slot + 1]
    index = next(iter(indices), None)
    return None if index is None else graph.operands[index]


def _build_quantization(
    value: Operand, scale: Operand, zero_point: Operand | None, axis: object, block_size: object
) -> Quantization | None:
    """Return None unless `scale` and `zero_point` are constants whose shapes match `value`."""
    scale_count = scale.shape.element_count
    if scale.constant is None or not scale.dtype.is_float or not scale_count:
        return None
    if zero_point and not (
        zero_point.constant and zero_point.dtype.is_integer and zero_point.shape.element_count == scale_count
    ):
        return None
    zero_points = zero_point.constant if zero_point else None
    if scale_count == 1:
        return _LazyQuantization(scale.constant, zero_points, (1,), 0, 0)
    dims, scale_dims = value.shape.dims, scale.shape.static_dims
    if not (dims and scale_dims and isinstance(axis, int) and -len(dims) <= axis < len(dims)):
        return None
    axis %= len(dims)
    size = dims[axis]
    if not isinstance(size, int) or not isinstance(block_size, int) or block_size < 0:
        return None
    expected = (*dims[:axis], -(-size // block_size), *dims[axis + 1 :]) if block_size else (size,)
    if scale_dims != expected:
        return None
    return _LazyQuantization(scale.constant, zero_points, scale_dims, axis, block_size)
