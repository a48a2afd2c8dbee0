"""The parameters of each NNAPI operation, and its TFLite equivalent."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neurun_viz.core.formats.nnapi.codes import NnapiError
from neurun_viz.core.formats.nnapi.operands import DraftOperand
from neurun_viz.core.ir import DataType
from neurun_viz.core.support.arrays import Array


@dataclass
class DraftOperation:
    type: str
    inputs: list[DraftOperand | Array]
    """An array is a constant TFLite operand, which gets its index in `finish`."""
    outputs: list[DraftOperand]
    attributes: dict[str, Any] = field(default_factory=dict)
    boolean_operands: list[DraftOperand] = field(default_factory=list)
    """Operands that are treated as bool, regardless of their declared type."""

    def get_operand(self, slot: int) -> DraftOperand:
        operand = self.inputs[slot]
        assert isinstance(operand, DraftOperand)
        return operand


@dataclass(frozen=True)
class OperationSignature:
    parameters: str
    """NNAPI's inputs in order. `name:kind` is a scalar that becomes an attribute; `name...` takes one or
    more operands and `name?` is optional."""
    adapt: Callable[[DraftOperation], None] | None = None
    outputs: int | str = 1
    """The output count, or the name of the attribute that specifies it."""


def _adapt_reshape(operation: DraftOperation) -> None:
    # A static output shape takes precedence over the shape operand.
    if (dims := operation.outputs[0].shape.static_dims) is not None:
        operation.attributes["new_shape"] = dims
        del operation.inputs[1]


def _adapt_resize(operation: DraftOperation) -> None:
    size = operation.attributes.pop("height"), operation.attributes.pop("width")
    shape = operation.outputs[0].shape
    if shape.static_dims and shape.static_dims[1:3] != size:
        raise NnapiError(f"height {size[0]} and width {size[1]} do not match output shape {shape}")
    operation.inputs.append(np.array(size, np.int32))


def _adapt_squeeze(operation: DraftOperation) -> None:
    operation.attributes["squeeze_dims"] = ()
    if len(operation.inputs) > 1 and not (axes := operation.get_operand(1)).is_omitted:
        if axes.value is None or axes.dtype is not DataType.INT32:
            raise NnapiError(f"axes (%{axes.index}) must be an int32 constant that is already set")
        operation.attributes["squeeze_dims"] = tuple(axes.value.ravel().tolist())
    del operation.inputs[1:]


def _adapt_transpose(operation: DraftOperation) -> None:
    if len(operation.inputs) == 1 or operation.get_operand(1).is_omitted:
        if (rank := operation.get_operand(0).shape.rank) is None:
            raise NnapiError("an input of unknown rank needs a permutation")
        operation.inputs[1:] = [np.arange(rank - 1, -1, -1, dtype=np.int32)]


def _adapt_split(operation: DraftOperation) -> None:
    operation.inputs.insert(0, np.array(operation.attributes.pop("axis"), np.int32))


def _adapt_top_k(operation: DraftOperation) -> None:
    operation.inputs.append(np.array(operation.attributes.pop("k"), np.int32))


def _adapt_arg_max(operation: DraftOperation) -> None:
    operation.inputs.append(np.array(operation.attributes.pop("axis"), np.int32))
    operation.attributes["output_type"] = "INT32"


def _adapt_pack(operation: DraftOperation) -> None:
    if (count := operation.attributes["values_count"]) != len(operation.inputs):
        raise NnapiError(f"values_count: expected {len(operation.inputs)}, got {count}")


def _adapt_shape(operation: DraftOperation) -> None:
    operation.attributes["out_type"] = "INT32"


def _adapt_comparison(operation: DraftOperation) -> None:
    operation.boolean_operands = operation.outputs


def _adapt_logical(operation: DraftOperation) -> None:
    operation.boolean_operands = [*map(operation.get_operand, range(len(operation.inputs))), *operation.outputs]


_FUSE = "fused_activation_function:fuse"
_WINDOW = "padding:window stride_w:positive stride_h:positive"
_POOL = f"x {_WINDOW} filter_width:positive filter_height:positive {_FUSE}"

_SIGNATURE_GROUPS = {
    "ABS CAST COS DEQUANTIZE EXP FLOOR LOGISTIC NEG ROUND RSQRT SQRT ZEROS_LIKE": OperationSignature("x"),
    "ADD ADDV2 SUB MUL DIV": OperationSignature(f"a b {_FUSE}"),
    "ARGMAX": OperationSignature("x axis:int", _adapt_arg_max),
    "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D": OperationSignature(_POOL),
    "BATCH_MATMUL": OperationSignature("a b adj_x:bool adj_y:bool"),
    "BROADCAST_TO": OperationSignature("x shape"),
    "CONCATENATION": OperationSignature("tensors... axis:int"),
    "CONV_2D": OperationSignature(f"x filter bias {_WINDOW} {_FUSE}"),
    "DEPTHWISE_CONV_2D": OperationSignature(f"x filter bias {_WINDOW} depth_multiplier:positive {_FUSE}"),
    "EQUAL NOT_EQUAL GREATER_EQUAL LESS": OperationSignature("a b", _adapt_comparison),
    "FILL": OperationSignature("shape value"),
    "FULLY_CONNECTED": OperationSignature(f"x weights bias {_FUSE}"),
    "GATHER": OperationSignature("x axis:int indices"),
    "LOGICAL_AND LOGICAL_OR": OperationSignature("a b", _adapt_logical),
    "LOGICAL_NOT": OperationSignature("x", _adapt_logical),
    "MEAN REDUCE_MAX REDUCE_MIN REDUCE_SUM": OperationSignature("x axes keep_dims:bool"),
    "ONE_HOT": OperationSignature("indices depth on_value off_value axis:int"),
    "PACK": OperationSignature("tensors... values_count:positive axis:int", _adapt_pack),
    "PAD": OperationSignature("x paddings"),
    "PRELU": OperationSignature("x alpha"),
    "RANGE": OperationSignature("start limit delta"),
    "RELU RELU1 RELU6 TANH": OperationSignature("x"),
    "RESHAPE": OperationSignature("x shape", _adapt_reshape),
    "RESIZE_BILINEAR": OperationSignature("x height:positive width:positive", _adapt_resize),
    "REVERSE": OperationSignature("x axes"),
    "SELECT_V2": OperationSignature("condition a b"),
    "SHAPE": OperationSignature("x", _adapt_shape),
    "SOFTMAX": OperationSignature("x beta:float"),
    "SPLIT": OperationSignature("x axis:int num_splits:positive", _adapt_split, "num_splits"),
    "SPLIT_V": OperationSignature("x sizes axis num_splits:positive", None, "num_splits"),
    "SQUARED_DIFFERENCE": OperationSignature("a b"),
    "SQUEEZE": OperationSignature("x axes?", _adapt_squeeze),
    "STRIDED_SLICE": OperationSignature("x begin end strides begin_mask:int end_mask:int shrink_axis_mask:int"),
    "TOPK_V2": OperationSignature("x k:positive", _adapt_top_k, 2),
    "TRANSPOSE": OperationSignature("x permutation?", _adapt_transpose),
    "TRANSPOSE_CONV": OperationSignature("output_shape filter x padding:padding stride_w:positive stride_h:positive"),
    "UNPACK": OperationSignature("x num:positive axis:int", None, "num"),
}

SIGNATURES = {name: signature for names, signature in _SIGNATURE_GROUPS.items() for name in names.split()}
"""By name without _EX: an operation with both codes has the same parameters in each."""

TFLITE_NAMES = {
    "ADDV2": "ADD",
    "ARGMAX": "ARG_MAX",
    "REDUCE_SUM": "SUM",
    "RELU1": "RELU_N1_TO_1",
    "REVERSE": "REVERSE_V2",
}
"""The operations that TFLite names differently."""
