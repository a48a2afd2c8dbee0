"""Builds the ModelProto that is passed to onnx's shape inference instead of the file.

It is topologically sorted, has unique names and inlined functions, and omits the weights and the declared
types that inference can derive.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from neurun_viz.core.formats.onnx import type_rules
from neurun_viz.core.formats.onnx.attributes import get_subgraphs, get_value_field
from neurun_viz.core.formats.onnx.messages import DEFAULT_DOMAIN, ONNX_DOMAINS, decode_string, proto
from neurun_viz.core.formats.onnx.structure import ParsedGraph
from neurun_viz.core.formats.onnx.value_types import ELEMENT_CODES, ValueType, write_type
from neurun_viz.core.ir import DataType, Graph, Operand, Operation
from neurun_viz.core.ops.type_rules import TypeRule
from neurun_viz.core.support.errors import NeurunError

# Inference reads the values of shapes, axes, pads and scales. Anything longer is a weight.
_MAX_ELEMENTS_BY_DTYPE = {DataType.INT64: 512, DataType.INT32: 512, DataType.FLOAT32: 8, DataType.FLOAT64: 1}

InputTypes = Mapping[int, proto.TypeProto | None]
Constants = Mapping[int, Operand]
"""Maps an operand index of the current graph to its constant, defined there or in a caller."""


class InferenceModelBuilder:
    def __init__(
        self,
        bodies: Sequence[ParsedGraph],
        graphs: Sequence[Graph],
        get_declared_type: Callable[[ParsedGraph, int], proto.TypeProto | None],
    ) -> None:
        self._bodies, self._graphs, self._get_declared_type = bodies, graphs, get_declared_type
        self._opsets = dict(bodies[0].opsets)
        self.names = [[f"{body.index}:{i}" for i in range(len(body.operands))] for body in bodies]
        """By graph index and operand index. Aliases of one value share a name."""

    def build_model(self, order: Iterable[int], input_types: InputTypes, constants: Constants) -> proto.ModelProto:
        """Return a model of the main graph's operations in `order`, reading `input_types` and `constants`."""
        model = proto.ModelProto(ir_version=proto.IR_VERSION)
        for index, type in input_types.items():
            model.graph.input.add(name=self.names[0][index], type=type)
        self._write_graph(self._bodies[0], order, constants, model.graph)
        for domain, version in self._opsets.items():
            model.opset_import.add(domain="" if domain == DEFAULT_DOMAIN else domain, version=version)
        return model

    def _write_graph(
        self, body: ParsedGraph, order: Iterable[int], constants: Constants, target: proto.GraphProto
    ) -> None:
        names = self.names[body.index]
        for index, operand in constants.items():
            # Inference does not look outside a subgraph for values, so each body gets its own copy.
            names[index] = f"{body.index}:{index}"
            _write_constant(operand, names[index], target)
        for operation_index in order:
            operation = body.operations[operation_index]
            callee_index = operation.subgraphs.get("function")
            if callee_index is None or not self._bodies[callee_index].is_local_function:
                self._write_node(body, operation, constants, target)
            if callee_index is not None:
                self._inline_call(self._bodies[callee_index], body, operation, constants, target)

    def _write_node(
        self, body: ParsedGraph, operation: Operation, constants: Constants, target: proto.GraphProto
    ) -> None:
        names = self.names[body.index]
        explicit_count = len(operation.inputs) - operation.capture_count
        node = target.node.add(op_type=operation.type)
        node.input.extend(["" if index is None else names[index] for index in operation.inputs[:explicit_count]])
        node.output.extend(["" if index is None else names[index] for index in operation.outputs])
        if operation.subgraphs:
            self._write_subgraphs(body, operation, constants, node)
        elif operation.attributes:
            node.attribute.extend(body.nodes[operation.index].attribute)
        if type_rule := type_rules.find_type_rule(operation):
            self._write_type_rule(type_rule, body, operation, target)
            return
        if operation.dialect != DEFAULT_DOMAIN:
            node.domain = operation.dialect
            self._opsets.setdefault(operation.dialect, operation.version)
        if operation.dialect not in ONNX_DOMAINS:
            for index in operation.outputs:
                if index in body.declared:
                    target.value_info.add(name=names[index], type=self._get_declared_type(body, index))

    def _write_type_rule(
        self, type_rule: TypeRule, body: ParsedGraph, operation: Operation, target: proto.GraphProto
    ) -> None:
        """Replace the last node of `target` with the nodes of its `type_rule`."""
        node = target.node.pop()
        builder = type_rules.ProtoNodeBuilder(operation, node, target)
        # The executor reports invalid attributes.
        with suppress(NeurunError, ValueError, TypeError):
            for index, name, value in zip(operation.outputs, node.output, type_rule(builder), strict=False):
                if index is not None:
                    target.node.add(op_type="Identity", input=[value], output=[name])
                    if value in builder.shapeless and (declared := self._get_declared_type(body, index)):
                        target.value_info.add(name=name, type=declared).type.tensor_type.elem_type = 0

    def _write_subgraphs(
        self, body: ParsedGraph, operation: Operation, constants: Constants, node: proto.NodeProto
    ) -> None:
        """Copy the attributes of `operation` to `node`, rebuilding those that are graphs."""
        for attribute in body.nodes[operation.index].attribute:
            if get_value_field(attribute) == "g":
                inner = self._bodies[operation.subgraphs[next(iter(get_subgraphs(attribute)))]]
                names = self.names[inner.index]
                target = node.attribute.add(name=decode_string(attribute.name), type=proto.AttributeProto.GRAPH).g
                for index in inner.inputs:
                    target.input.add(name=names[index], type=self._get_declared_type(inner, index))
                captured = operation.inputs[len(node.input) :]
                sources = {index: captured[position] for index, position in inner.captures.items()}
                self._write_inner(inner, body, sources, constants, target)
                for slot, index in enumerate(inner.outputs):
                    # Inference types only the outputs that a node of the subgraph itself writes.
                    result = target.output.add(name=f"{inner.index}>{slot}")
                    target.node.add(op_type="Identity", input=[names[index]], output=[result.name])
            elif not attribute.graphs:
                node.attribute.append(attribute)

    def _inline_call(
        self, callee: ParsedGraph, caller: ParsedGraph, call: Operation, constants: Constants, target: proto.GraphProto
    ) -> None:
        arguments = (index for index in call.inputs if index is not None)
        self._write_inner(callee, caller, dict(zip(callee.inputs, arguments, strict=True)), constants, target)
        if callee.is_local_function:
            for index, result in zip(call.outputs, callee.outputs, strict=True):
                if index is not None:
                    self.names[caller.index][index] = self.names[callee.index][result]

    def _write_inner(
        self,
        inner: ParsedGraph,
        outer: ParsedGraph,
        sources: Mapping[int, int | None],
        constants: Constants,
        target: proto.GraphProto,
    ) -> None:
        """`sources` maps operand indices of `inner` to those of `outer`."""
        inner_constants = {operand.index: operand for operand in inner.operands if operand.constant}
        for index, source in sources.items():
            if source is not None:
                self.names[inner.index][index] = self.names[outer.index][source]
                if source in constants:
                    inner_constants[index] = constants[source]
        self._write_graph(inner, self._graphs[inner.index].compute_execution_order(), inner_constants, target)


def _write_constant(operand: Operand, name: str, target: proto.GraphProto) -> None:
    elements, max_elements = operand.shape.element_count, _MAX_ELEMENTS_BY_DTYPE.get(operand.dtype, -1)
    target.value_info.add(name=name, type=write_type(ValueType(operand.dtype, operand.shape.dims)))
    if operand.constant and elements is not None and elements <= max_elements:
        # Unreadable data is a fault of the model already, or stops the run that needs it.
        with suppress(NeurunError):
            value, code = operand.constant.value, ELEMENT_CODES[operand.dtype]
            target.initializer.add(name=name, data_type=code, dims=value.shape, raw_data=value.tobytes())
