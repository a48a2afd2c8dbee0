"""Sparse constants: each level of the traversal is dense or CSR, optionally with blocks."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neurun_viz.core.formats.elements import decode_elements
from neurun_viz.core.formats.tflite.flatbuffer import REFERENCE as REF
from neurun_viz.core.formats.tflite.flatbuffer import FlatBuffer, TableSchema
from neurun_viz.core.ir import DataType
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import ModelError
from neurun_viz.core.support.limits import Limits

_SPARSITY = TableSchema(REF, REF, REF)
_DIMENSION = TableSchema("b", "i", "B", REF, "B", REF)
_INDEX_VECTOR = TableSchema(REF)
_INDEX_TYPES = {1: "<i4", 2: "<u2", 3: "u1"}


class Level(NamedTuple):
    is_dense: bool
    size: int
    segments: Array
    indices: Array


@dataclass(frozen=True)
class Sparsity:
    order: Dims
    """The traversal order. Axes from the rank upward are block axes."""
    blocked_axes: Dims
    levels: list[Level]

    def densify(self, data: Array, dtype: DataType, dims: Dims, limits: Limits) -> Array:
        count = math.prod(dims)
        limits.check("unpacked_bytes", count * dtype.numpy.itemsize, "bytes of a sparse constant")
        stored_count = len(data) * 8 // dtype.bits
        offsets = np.zeros(1, np.int64)
        for level, (extent, stride) in zip(self.levels, self._compute_strides(dims), strict=True):
            if level.is_dense:
                limits.check("unpacked_bytes", len(offsets) * extent * 8, "bytes of a sparse index")
                offsets = (offsets[:, None] + np.arange(extent) * stride).reshape(-1)
            else:
                offsets = _expand_csr_level(offsets, level, extent, stride)
        if len(offsets) > stored_count:
            raise ModelError(f"sparse data: expected {len(offsets):,} values, got {stored_count:,}")
        dense = np.zeros(count, dtype.numpy)
        dense[offsets] = decode_elements(data, dtype, len(offsets))
        return dense.reshape(dims)

    def _compute_strides(self, dims: Dims) -> list[tuple[int, int]]:
        """Return the extent of each level, and its stride in the dense array."""
        rank, blocked = len(dims), self.blocked_axes
        if (
            sorted(self.order) != list(range(rank + len(blocked)))
            or len(self.levels) != len(self.order)
            or len(set(blocked) & set(range(rank))) != len(blocked)
        ):
            raise ModelError(f"its sparse order {self.order} and blocks {blocked} do not match rank {rank}")
        extents = [(size, math.prod(dims[axis + 1 :])) for axis, size in enumerate(dims)]
        for block_index, axis in enumerate(blocked):
            block = self.levels[self.order.index(rank + block_index)].size
            size, stride = extents[axis]
            if block <= 0 or size % block:
                raise ModelError(f"its sparse blocks of {block} do not divide axis {axis}, of size {size}")
            extents[axis] = size // block, stride * block
            extents.append((block, stride))
        for level, axis in zip(self.levels, self.order, strict=True):
            if level.is_dense and level.size != extents[axis][0]:
                raise ModelError(f"sparse axis {axis}: expected size {extents[axis][0]}, got {level.size}")
        return [extents[axis] for axis in self.order]


def _expand_csr_level(offsets: Array, level: Level, extent: int, stride: int) -> Array:
    segments, indices = level.segments.astype(np.int64), level.indices.astype(np.int64)
    counts = np.diff(segments)
    if len(segments) != len(offsets) + 1 or segments[0] or segments[-1] != len(indices) or (counts < 0).any():
        raise ModelError("the segments of its sparse index are inconsistent")
    if ((indices < 0) | (indices >= extent)).any():
        raise ModelError(f"sparse index out of range for axis size {extent}")
    return np.repeat(offsets, counts) + indices * stride


def read_sparsity(reader: FlatBuffer, position: int) -> Sparsity:
    def read_indices(tag: int, table: int) -> Array:
        if not table or tag not in _INDEX_TYPES:
            return np.zeros(0, np.int32)
        (values,) = reader.read_table(table, _INDEX_VECTOR)
        dtype = np.dtype(_INDEX_TYPES[tag])
        return np.frombuffer(reader.read_bytes(values, dtype.itemsize), dtype)

    def read_level(_: int, table: int) -> Level:
        format, size, segments_tag, segments, indices_tag, columns = reader.read_table(table, _DIMENSION)
        return Level(format == 0, size, read_indices(segments_tag, segments), read_indices(indices_tag, columns))

    order, blocked, levels = reader.read_table(position, _SPARSITY)
    return Sparsity(
        reader.read_vector(order), reader.read_vector(blocked), reader.map_tables(levels, "sparse level", read_level)
    )
