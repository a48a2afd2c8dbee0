"""Infers the type of every operand with onnx's shape inference."""

import re
from collections.abc import Mapping, Sequence

from neurun_viz.core.formats.onnx import inference_client
from neurun_viz.core.formats.onnx.inference_model import Constants, InferenceModelBuilder, InputTypes
from neurun_viz.core.formats.onnx.messages import proto
from neurun_viz.core.formats.onnx.structure import ParsedGraph
from neurun_viz.core.formats.onnx.value_types import ValueType, read_type, write_type
from neurun_viz.core.ir import Graph
from neurun_viz.core.support.arrays import Dims

_MAX_ATTEMPTS = 10
_FAILED_NODE_PATTERN = re.compile(r"\[ShapeInferenceError\] \(op_type:\w+, node name: (\d+)\)")


class TypeInference:
    """The operand types for one set of input shapes."""

    def __init__(self, bodies: Sequence[ParsedGraph], graphs: Sequence[Graph], shapes: Mapping[int, Dims]) -> None:
        self.bodies, self.graphs = bodies, graphs
        self.order = graphs[0].compute_execution_order()
        self.failure: str | None = None
        """The error message if inference failed, which leaves only the declared types."""
        self._model_builder = InferenceModelBuilder(bodies, graphs, self.get_declared_type)
        self._types: dict[str, proto.TypeProto] = {}
        self._parsed_types: dict[bytes, ValueType] = {}
        self._dimension_names: set[str] = set()
        self._shapes = shapes
        main = bodies[0]
        self._dimension_sizes = _resolve_named_dimensions(main, shapes)
        input_types = {index: self.get_declared_type(main, index) for index in main.inputs}
        constants = {operand.index: operand for operand in main.operands if operand.constant}
        self._run_inference(self.order, input_types, constants)

    def infer_again(self, order: Sequence[int], constants: Constants) -> None:
        """Infer these operations of the main graph again, now that more of their inputs are constants."""
        operations = [self.bodies[0].operations[operation_index] for operation_index in order]
        written_operands = {index for operation in operations for index in operation.outputs}
        read_operands = {i for operation in operations for i in operation.inputs if i is not None} - written_operands
        input_types = {index: self._find_type(0, index) for index in read_operands if index not in constants}
        self._run_inference(order, input_types, {i: constants[i] for i in read_operands if i in constants})

    def get_inferred_type(self, graph: int, index: int) -> ValueType:
        type = self._find_type(graph, index)
        if type is None:
            return ValueType()
        key = type.SerializeToString()
        if key not in self._parsed_types:
            self._parsed_types[key] = read_type(type, self._dimension_names)
        return self._parsed_types[key]

    def serialize_type(self, graph: int, index: int | None) -> bytes:
        """Return an operand's type as a serialized TypeProto, or b"" if it is unknown."""
        type = None if index is None else self._find_type(graph, index)
        return b"" if type is None else type.SerializeToString()

    def get_declared_type(self, body: ParsedGraph, index: int) -> proto.TypeProto | None:
        """Return an operand's declared type, with named dimensions bound by the input shapes."""
        type = body.declared.get(index)
        if type is None or not type.HasField("tensor_type"):
            return type
        dtype, dims = read_type(type)
        if body.index == 0 and index in self._shapes:
            dims = self._shapes[index]
        elif dims is not None:
            dims = tuple(self._dimension_sizes.get(size, size) if isinstance(size, str) else size for size in dims)
            self._dimension_names.update(size for size in dims if isinstance(size, str))
        return write_type(ValueType(dtype, dims))

    def _find_type(self, graph: int, index: int) -> proto.TypeProto | None:
        return self._types.get(self._model_builder.names[graph][index])

    def _run_inference(self, order: Sequence[int], input_types: InputTypes, constants: Constants) -> None:
        model = self._model_builder.build_model(order, input_types, constants)
        propagate_data = True
        for _ in range(_MAX_ATTEMPTS):
            try:
                model = inference_client.infer_shapes(model, propagate_data=propagate_data)
                self.failure = None
                break
            except inference_client.OnnxInferenceError as error:
                self.failure = str(error)
            # One malformed node fails the whole inference, and the message identifies it only by name.
            nodes = model.graph.node
            match = _FAILED_NODE_PATTERN.match(self.failure)
            if match and (failed_node := next((node for node in nodes if node.name == match[1]), None)):
                nodes.remove(failed_node)
            elif self.failure.startswith("[ShapeInferenceError]") and nodes and not nodes[0].name:
                for position, node in enumerate(nodes):
                    node.name = str(position)
            elif propagate_data:
                # Data propagation infers more shapes, but can exceed the memory limit.
                propagate_data = False
            else:
                break
        self._collect_types(model.graph)

    def _collect_types(self, graph: proto.GraphProto) -> None:
        for values in (graph.value_info, graph.input):
            self._types.update((value.name, value.type) for value in values)
        if len(self.bodies) > 1:
            for node in graph.node:
                for attribute in node.attribute:
                    if attribute.HasField("g"):
                        self._collect_types(attribute.g)


def _resolve_named_dimensions(main: ParsedGraph, shapes: Mapping[int, Dims]) -> dict[str, int]:
    """Return the size of each named dimension that is consistent across `shapes`."""
    sizes: dict[str, set[int]] = {}
    for index, dims in shapes.items():
        declared = read_type(main.declared[index]).dims if index in main.declared else None
        for name, size in zip(declared or (), dims, strict=False):
            if isinstance(name, str):
                sizes.setdefault(name, set()).add(size)
    return {name: min(candidates) for name, candidates in sizes.items() if len(candidates) == 1}
