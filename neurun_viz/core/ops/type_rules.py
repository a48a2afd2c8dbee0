"""Type rules for the operations that onnx's inference has no schema for.

A rule adds standard nodes whose outputs have the types and shapes of the operation's, but not its values.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import count, takewhile
from typing import Any, Protocol

from neurun_viz.core.ir import DataType
from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.errors import KernelError

type TypeRule = Callable[[NodeBuilder], Sequence[str]]


class NodeBuilder(Protocol):
    """A value is an input slot, or a name that one of the methods returned."""

    attributes: Mapping[str, Any]

    def has_input(self, slot: int) -> bool: ...
    def add_node(self, type: str, *inputs: int | str, **attributes: int) -> str: ...
    def add_tensor(self, dims: Dims | None, dtype: DataType = DataType.FLOAT32) -> str: ...
    def add_cast(self, value: int | str, dtype: DataType) -> str: ...
    def add_cast_like(self, value: int | str, like: int) -> str: ...
    def add_shapeless(self, like: int | str) -> str: ...
    def add_first_third(self, value: str) -> str: ...


def infer_as(type: str, *slots: int) -> TypeRule:
    return lambda builder: [builder.add_node(type, *slots)]


def infer_dtype(slot: int, output_count: int = 1) -> TypeRule:
    return lambda builder: [builder.add_shapeless(slot) for _ in range(output_count)]


def infer_pooling(type: str) -> TypeRule:
    return lambda builder: [
        builder.add_shapeless(0) if builder.attributes.get("channels_last") else builder.add_node(type, 0)
    ]


def infer_attention(dtype_slot: int) -> TypeRule:
    """The output has the hidden size of V, by default a third of the weight columns."""

    def infer(builder: NodeBuilder) -> Sequence[str]:
        if len(set(builder.attributes.get("qkv_hidden_sizes", ()))) > 1:
            return infer_dtype(dtype_slot, 2)(builder)
        values = builder.add_first_third(builder.add_node("MatMul", 0, 1))
        return [builder.add_cast_like(values, dtype_slot), builder.add_shapeless(dtype_slot)]

    return infer


def infer_embedding(dtype_slot: int) -> TypeRule:
    def infer(builder: NodeBuilder) -> Sequence[str]:
        rows = builder.add_cast_like(builder.add_node("Gather", 2, 0), dtype_slot)
        return [rows, builder.add_shapeless(builder.add_tensor(None, DataType.INT32)), rows]

    return infer


infer_identity = infer_as("Identity", 0)


def infer_layer_norm(builder: NodeBuilder) -> Sequence[str]:
    return [builder.add_cast_like(0, 1), *_add_statistics(builder)]


def infer_skip_layer_norm(builder: NodeBuilder) -> Sequence[str]:
    return [*infer_identity(builder), *_add_statistics(builder), *infer_identity(builder)]


def infer_group_query_attention(builder: NodeBuilder) -> Sequence[str]:
    infer_output = infer_identity if builder.has_input(1) else infer_dtype(0)
    return [*infer_output(builder), *infer_dtype(0, 2)(builder)]


def infer_fused_matmul(builder: NodeBuilder) -> Sequence[str]:
    is_transposed = any(builder.attributes.get(f"trans{name}") for name in ("A", "B", "BatchA", "BatchB"))
    return [builder.add_shapeless(0) if is_transposed else builder.add_node("MatMul", 0, 1)]


def infer_packed_matmul(builder: NodeBuilder) -> Sequence[str]:
    if not {"K", "N"} <= builder.attributes.keys():
        raise KernelError("the attributes K and N are required")
    weights = builder.add_tensor((builder.attributes["K"], builder.attributes["N"]))
    return [builder.add_node("MatMul", 0, weights)]


def infer_int32_matmul(builder: NodeBuilder) -> Sequence[str]:
    return [builder.add_cast(builder.add_node("MatMul", 0, 1), DataType.INT32)]


def infer_scaled_matmul(builder: NodeBuilder) -> Sequence[str]:
    return [builder.add_cast_like(builder.add_node("MatMul", 0, 1), 2)]


def infer_quantize(builder: NodeBuilder) -> Sequence[str]:
    return [builder.add_cast_like(0, 2) if builder.has_input(2) else builder.add_cast(0, DataType.UINT8)]


def infer_quantized_gemm(builder: NodeBuilder) -> Sequence[str]:
    return [builder.add_cast_like(builder.add_node("Gemm", 0, 3), 8 if builder.has_input(8) else 1)]


def infer_quantized_conv(builder: NodeBuilder) -> Sequence[str]:
    if builder.attributes.get("channels_last"):
        return [builder.add_shapeless(7)]
    return [builder.add_cast_like(builder.add_node("Conv", 0, 3), 7)]


def infer_quantized_concat(builder: NodeBuilder) -> Sequence[str]:
    return [builder.add_node("Concat", *takewhile(builder.has_input, count(2, 3)))]


def _add_statistics(builder: NodeBuilder) -> list[str]:
    return [builder.add_shapeless(builder.add_tensor(None)) for _ in range(2)]
