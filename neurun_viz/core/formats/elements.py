"""Decodes numeric constants. All formats are little-endian, with the first element in the lowest bits."""

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.kernels.affine import unpack_bits
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import ModelError


def decode_elements(data: bytes | Array, dtype: DataType, count: int) -> Array:
    packed = np.frombuffer(data, np.uint8)
    if len(packed) != (count * dtype.bits + 7) // 8:
        raise ModelError(f"data size {len(packed):,} bytes does not match {count:,} elements of {dtype}")
    if dtype is DataType.BOOL:
        return packed != 0
    if dtype.bits >= 8:
        return packed.view(dtype.numpy)
    # ml_dtypes stores a sub-byte value in the low bits of a byte.
    if 8 % dtype.bits == 0:
        return unpack_bits(packed, dtype.bits)[:count].view(dtype.numpy)
    stream = np.unpackbits(packed, count=count * dtype.bits, bitorder="little").reshape(count, dtype.bits)
    return np.packbits(stream, axis=1, bitorder="little").reshape(count).view(dtype.numpy)
