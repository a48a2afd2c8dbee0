"""Reads per-tensor, per-channel and blockwise quantization parameters."""

from collections.abc import Sequence

import numpy as np

from neurun_viz.core.formats.tflite.flatbuffer import REFERENCE as REF
from neurun_viz.core.formats.tflite.flatbuffer import TableSchema
from neurun_viz.core.formats.tflite.source import ReaderContext, format_operand_id
from neurun_viz.core.ir import Operand, Quantization
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import ModelError, UnsupportedError
from neurun_viz.core.support.text import format_dims

_PARAMETERS = TableSchema(None, None, REF, REF, "B", REF, "i")
_BLOCKWISE = TableSchema("i", "i", "i", REF)

_TFLITE_DETAILS = {1: "custom", 2: "blockwise", 3: "multi-axis"}
_CIRCLE_DETAILS = {1: "custom", 2: "MX", 3: "blockwise"}


def read_quantization(
    context: ReaderContext, position: int, graph: int, operand: Operand, operands: Sequence[Operand]
) -> Quantization | None:
    """Raises UnsupportedError for well-formed parameters that cannot be applied to `operand`."""
    reader = context.reader
    scales_offset, zero_points_offset, tag, details, axis = reader.read_table(position, _PARAMETERS)
    dims = operand.shape.static_dims or ()
    if tag and details:
        scheme = (_CIRCLE_DETAILS if context.is_circle else _TFLITE_DETAILS).get(tag, f"kind {tag}")
        if scheme != "blockwise":
            raise UnsupportedError(f"has {scheme} quantization, which is not supported")
        scales_index, zero_points_index, block_size, block_shape = reader.read_table(details, _BLOCKWISE)
        axis, block_size = _resolve_block(dims, block_size, reader.read_vector(block_shape))
        blocks = (*dims[:axis], -(-dims[axis] // block_size), *dims[axis + 1 :])
        scales = _read_block_values(context, operands, scales_index, blocks, "scales").astype(np.float32)
        zero_points = np.broadcast_to(np.int64(0), blocks)
        if zero_points_index >= 0:
            values = _read_block_values(context, operands, zero_points_index, blocks, "zero points")
            zero_points = values.astype(np.int64)
        return Quantization(scales, zero_points, axis, block_size)

    if not (stored_scales := reader.read_bytes(scales_offset, 4)):
        return None
    scales = np.frombuffer(stored_scales, "<f4")
    zero_points = np.frombuffer(reader.read_bytes(zero_points_offset, 8) or bytes(8), "<i8")
    if len(zero_points) != len(scales):
        if (zero_points != zero_points[0]).any():
            raise UnsupportedError(f"has {len(scales)} scales but {len(zero_points)} zero points")
        zero_points = np.full(len(scales), zero_points[0])
    if len(scales) == 1:
        return Quantization(scales, zero_points)
    if not 0 <= axis < len(dims) and dims.count(len(scales)) == 1:
        message = f"quantized_dimension {axis} is out of range; using the only axis that matches the scales"
        context.add_note(format_operand_id(graph, operand.index), message)
        axis = dims.index(len(scales))
    if not 0 <= axis < len(dims) or dims[axis] != len(scales):
        raise UnsupportedError(f"has {len(scales)} scales for axis {axis} of the shape {format_dims(dims)}")
    return Quantization(scales, zero_points, axis)


def _resolve_block(dims: Dims, size: int, shape: Dims) -> tuple[int, int]:
    """Return the block axis and size. An empty `shape` selects the last axis."""
    shape = shape or (*[1] * (len(dims) - 1), size)
    long_axes = [axis for axis, length in enumerate(shape) if length != 1] or [len(shape) - 1]
    if len(shape) != len(dims) or len(long_axes) > 1 or min(shape) < 1 or 0 in dims:
        raise UnsupportedError(f"has quantization blocks of {format_dims(shape)}, which are not supported")
    return long_axes[0], shape[long_axes[0]]


def _read_block_values(
    context: ReaderContext, operands: Sequence[Operand], index: int, blocks: Dims, kind: str
) -> Array:
    tensor = operands[index] if 0 <= index < len(operands) else None
    if tensor is None or tensor.constant is None or not (tensor.dtype.is_float or tensor.dtype.is_integer):
        raise UnsupportedError(f"reads its block {kind} from %{index}, which is not a numeric constant")
    context.reader.consume_budget(tensor.byte_size or 0)
    try:
        return tensor.constant.value.reshape(blocks)
    except (ModelError, ValueError) as error:
        raise UnsupportedError(f"needs {format_dims(blocks)} block {kind} from %{index}: {error}") from error
