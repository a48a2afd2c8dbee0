"""Writes the nodes of an operation's type rule into the graph passed to onnx's shape inference."""

from neurun_viz.core.formats.onnx.messages import proto
from neurun_viz.core.formats.onnx.value_types import ELEMENT_CODES, ValueType, write_type
from neurun_viz.core.ir import DataType, Operation
from neurun_viz.core.ops.registry import get_traits
from neurun_viz.core.ops.type_rules import TypeRule
from neurun_viz.core.support.arrays import Dims


class ProtoNodeBuilder:
    """Adds nodes to a graph. A value is an input slot, or a name that one of the methods returned."""

    def __init__(self, operation: Operation, node: proto.NodeProto, graph: proto.GraphProto) -> None:
        self.attributes, self._node, self._graph = operation.attributes, node, graph
        self._prefix, self._count = "+".join(node.output), 0
        self.shapeless: set[str] = set()
        """The values whose shapes must come from the file's declarations."""

    def has_input(self, slot: int) -> bool:
        return bool(self._get_name(slot))

    def add_node(self, type: str, *inputs: int | str, **attributes: int) -> str:
        """The node also gets the operation's attributes; inference ignores unknown ones."""
        node = self._graph.node.add(op_type=type, input=map(self._get_name, inputs), output=[self._generate_name()])
        node.attribute.extend(attribute for attribute in self._node.attribute if attribute.name not in attributes)
        for name, value in attributes.items():
            node.attribute.add(name=name, type=proto.AttributeProto.INT, i=value)
        return str(node.output[0])

    def add_cast(self, value: int | str, dtype: DataType) -> str:
        return self.add_node("Cast", value, to=ELEMENT_CODES[dtype])

    def add_cast_like(self, value: int | str, like: int) -> str:
        return self.add_node("Where", value, *[self.add_node("ReduceMax", like, keepdims=0)] * 2)

    def add_first_third(self, value: str) -> str:
        """Split the last axis of `value` into three equal parts and return the first."""
        first = self.add_node("Split", value, axis=-1, num_outputs=3)
        self._graph.node[-1].output.extend(self._generate_name() for _ in range(2))
        return first

    def add_shapeless(self, like: int | str) -> str:
        name = self.add_node("Add", like, self.add_tensor(None))
        self.shapeless.add(name)
        return name

    def add_tensor(self, dims: Dims | None, dtype: DataType = DataType.FLOAT32) -> str:
        type = write_type(ValueType(dtype, dims))
        return str(self._graph.value_info.add(name=self._generate_name(), type=type).name)

    def _get_name(self, value: int | str) -> str:
        return value if isinstance(value, str) else "".join(self._node.input[value : value + 1])

    def _generate_name(self) -> str:
        self._count += 1
        return f"{self._prefix}+{self._count}"


def find_type_rule(operation: Operation) -> TypeRule | None:
    is_standard = operation.type == "LayerNormalization" and operation.version >= 17
    return None if is_standard else get_traits(operation).type_rule
