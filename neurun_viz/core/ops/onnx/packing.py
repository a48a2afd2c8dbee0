"""Pack and Unpack: unsigned codes in a bit stream, least significant bit first."""

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.kernels.padding import pad_constant
from neurun_viz.core.kernels.rearrange import to_int
from neurun_viz.core.ops.checks import require_range
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.onnx.attribute_checks import require_choice
from neurun_viz.core.ops.registry import ONNX
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit

_WORD_TYPES: dict[int, np.dtype[np.unsignedinteger]] = {2: np.dtype("u1"), 12: np.dtype("<u4")}


@ONNX.kernel("Pack", Kind.MOVEMENT, since=29, types=(DataType.UINT8,))
def pack(
    x: Array, *, bits: int = 0, radix: int = 0, group_size: int = 0, axis: int = -1, output_type: int = 2
) -> Array:
    require_choice("output_type", output_type, _WORD_TYPES)
    word_type = _WORD_TYPES[output_type]
    base, powers, group_bits = _parse_grouping(bits, radix, group_size)
    require_range("input", x, 0, base - 1)
    check_allocation_limit(x.shape, 64)
    groups = _split_groups(np.moveaxis(x, axis, -1), len(powers)) @ powers
    stream = _flatten_groups((groups[..., None] >> np.arange(group_bits) & 1).astype(np.uint8))
    words = np.packbits(_split_groups(stream, 8 * word_type.itemsize), -1, bitorder="little").view(word_type)
    return np.moveaxis(words[..., 0], -1, axis)


@ONNX.kernel("Unpack", Kind.MOVEMENT, since=29, types=(DataType.UINT8, DataType.UINT32))
def unpack(x: Array, count: Array, *, bits: int = 0, radix: int = 0, group_size: int = 0, axis: int = -1) -> Array:
    base, powers, group_bits = _parse_grouping(bits, radix, group_size)
    code_count = to_int(count, "count")
    bit_count = -(-code_count // len(powers)) * group_bits
    if code_count < 0 or x.shape[axis] != -(-bit_count // (8 * x.itemsize)):
        raise KernelError(f"count={code_count} is inconsistent with {x.shape[axis]} input words")
    check_allocation_limit(x.shape, 64 * x.itemsize)
    stream = _flatten_groups(np.unpackbits(np.moveaxis(x, axis, -1)[..., None].view(np.uint8), -1, bitorder="little"))
    groups = _split_groups(stream[..., :bit_count], group_bits) @ (1 << np.arange(group_bits))
    require_range("packed group", groups, 0, base ** len(powers) - 1)
    return np.moveaxis(_flatten_groups(groups[..., None] // powers % base)[..., :code_count].astype(np.uint8), -1, axis)


def _parse_grouping(bits: int, radix: int, group_size: int) -> tuple[int, Array, int]:
    """Return the radix, the weight of each digit in a group, and the bits per group."""
    if 1 <= bits <= 8 and not (radix or group_size):
        radix, group_size = 1 << bits, 1
    elif bits or not (2 <= radix <= 256 and 1 <= group_size < 63 and radix**group_size < 1 << 63):
        raise KernelError(f"expected bits in [1, 8] or radix**group_size < 2**63, got {bits=}, {radix=}, {group_size=}")
    return radix, radix ** np.arange(group_size), (radix**group_size - 1).bit_length()


def _split_groups(rows: Array, size: int) -> Array:
    """Split the last axis into groups of `size`, zero-padding the last group."""
    padded = pad_constant(rows, [0] * rows.ndim, [0] * (rows.ndim - 1) + [-rows.shape[-1] % size])
    return padded.reshape(*rows.shape[:-1], padded.shape[-1] // size, size)


def _flatten_groups(groups: Array) -> Array:
    return groups.reshape(*groups.shape[:-2], groups.shape[-2] * groups.shape[-1])
