"""Decodes dense constants, including sub-byte types and strings."""

import math

import numpy as np

from neurun_viz.core.formats.elements import decode_elements
from neurun_viz.core.ir import DataType
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import ModelError
from neurun_viz.core.support.limits import Limits


def decode_dense(data: Array, dtype: DataType, dims: Dims, limits: Limits) -> Array:
    count = math.prod(dims)
    if dtype is DataType.STRING:
        return _decode_strings(data, count, limits).reshape(dims)
    return decode_elements(data, dtype, count).reshape(dims)


def _decode_strings(data: Array, count: int, limits: Limits) -> Array:
    """Buffer layout: the string count, the offset of each string and of the end, then the bytes."""
    header = 4 * (count + 2)
    if len(data) < header or data[:4].view("<i4")[0] != count:
        raise ModelError(f"invalid buffer header: expected {count:,} strings")
    offsets = data[4:header].view("<i4").astype(np.int64)
    lengths = np.diff(offsets)
    if offsets[0] < header or offsets[-1] > len(data) or (lengths < 0).any():
        raise ModelError("the offsets of its strings are out of bounds")
    limits.check("unpacked_bytes", count * int(lengths.max(initial=0)), "bytes of a string constant")
    content, bounds = data.tobytes(), offsets.tolist()
    return np.array([content[bounds[i] : bounds[i + 1]] for i in range(count)], "S")
