"""Converts ONNX's name-based graphs to index-based operands and operations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from neurun_viz.core.formats.onnx.attributes import (
    AnyTensorProto,
    get_constant_tensor,
    get_subgraphs,
    get_value_field,
    read_attribute,
)
from neurun_viz.core.formats.onnx.external import DataFileError
from neurun_viz.core.formats.onnx.functions import LocalFunctions, bind_attributes
from neurun_viz.core.formats.onnx.messages import DEFAULT_DOMAIN, decode_string, get_opsets, proto
from neurun_viz.core.formats.onnx.tensors import OnnxTensorReader, get_dtype
from neurun_viz.core.ir import Constant, DataType, Fault, NodeShape, Operand, Operation
from neurun_viz.core.ir.shape import UNKNOWN_SHAPE
from neurun_viz.core.ops import registry
from neurun_viz.core.support.errors import ModelError

_MAX_OPSET = (1 << 31) - 1


@dataclass(eq=False)
class ParsedGraph:
    """One graph or function call before linking, with the messages that shape inference needs."""

    index: int
    name: str
    opsets: Mapping[str, int]
    depth: int = 0
    outer: ParsedGraph | None = None
    """The enclosing scope."""
    captured: dict[int, int] = field(default_factory=dict)
    """Operands of `outer` by position among the caller's captured inputs; shared by all its subgraphs."""
    operands: list[Operand] = field(default_factory=list)
    operations: dict[int, Operation] = field(default_factory=dict)
    inputs: tuple[int, ...] = ()
    listed_inputs: tuple[int, ...] = ()
    """All graph inputs, including those that have an initializer."""
    outputs: tuple[int, ...] = ()
    captures: dict[int, int] = field(default_factory=dict)
    names: dict[str, int | None] = field(default_factory=lambda: {"": None})
    """Operand indices by name; None for an omitted input or output."""
    nodes: dict[int, proto.NodeProto] = field(default_factory=dict)
    declared: dict[int, proto.TypeProto] = field(default_factory=dict)
    unreadable: set[int] = field(default_factory=set)
    """Constants whose data is corrupt or missing."""
    node_count: int = 0
    is_local_function: bool = False

    def add_operand(self, name: str) -> int:
        index = len(self.operands)
        self.operands.append(Operand(index, decode_string(name), DataType.UNKNOWN, UNKNOWN_SHAPE))
        if name:
            self.names.setdefault(name, index)
        return index

    def resolve_name(self, name: str) -> int | None:
        """Return the operand index of `name`. An undefined name is added, for the verifier to report."""
        if name not in self.names:
            if self.outer is None or not self.outer._is_in_scope(name):
                self.add_operand(name)
            elif (source := self.outer.resolve_name(name)) is None:
                self.names[name] = None
            else:
                self.captures[self.add_operand(name)] = self.captured.setdefault(source, len(self.captured))
        return self.names[name]

    def _is_in_scope(self, name: str) -> bool:
        return name in self.names or (self.outer is not None and self.outer._is_in_scope(name))


class GraphParser:
    """Parses all graphs and function calls of a model, and indexes them in traversal order."""

    def __init__(self, model: proto.ModelProto, tensors: OnnxTensorReader) -> None:
        self.bodies: list[ParsedGraph] = []
        self.faults: list[Fault] = []
        self._tensors = tensors
        self._limits = tensors.limits
        self._functions = LocalFunctions(model.functions, self._limits)
        self._node_count = 0
        self._invalid_files: set[str] = set()
        opsets = {DEFAULT_DOMAIN: 1} | get_opsets(model)
        self._read_graph(model.graph, self._add_body(model.graph.name, opsets, 0))

    def expand_function(self, caller: ParsedGraph, node_index: int, function: proto.FunctionProto) -> ParsedGraph:
        """Instantiate `function` as a new subgraph of the operation that calls it."""
        call = caller.operations[node_index]
        if len(call.inputs) > len(function.input) or len(call.outputs) > len(function.output):
            raise ModelError("has more inputs or outputs than its function")
        function = bind_attributes(function, caller.nodes[node_index])
        body = self._add_body(function.name, {**caller.opsets, **get_opsets(function)}, caller.depth + 1)
        provided_inputs = [name for name, index in zip(function.input, call.inputs, strict=False) if index is not None]
        body.inputs = tuple(map(body.add_operand, provided_inputs))
        body.names = dict.fromkeys(function.input) | body.names
        self._read_nodes(function.node, body)
        # A schema's function computes only the requested outputs; the others get a placeholder.
        outputs = list(zip(function.output, call.outputs, strict=False))
        requested_names = [name for name, index in outputs if index is not None]
        self._read_outputs([requested_names[-1] if index is None else name for name, index in outputs], body)
        self._read_declarations(function.value_info, body)
        caller.operations[node_index] = replace(call, subgraphs={**call.subgraphs, "function": body.index})
        return body

    def _add_body(self, name: str, opsets: Mapping[str, int], depth: int) -> ParsedGraph:
        self._limits.check("nesting", depth, "depth of subgraphs and function calls")
        self._limits.check("graphs", len(self.bodies) + 1, "graphs in the model")
        opsets = {domain: min(max(version, 1), _MAX_OPSET) for domain, version in opsets.items()}
        self.bodies.append(ParsedGraph(len(self.bodies), decode_string(name), opsets, depth))
        return self.bodies[-1]

    def _read_graph(self, graph: proto.GraphProto, body: ParsedGraph) -> None:
        inputs = [self._define_name(value.name, body) for value in graph.input]
        initializers: list[tuple[str, AnyTensorProto]] = [(tensor.name, tensor) for tensor in graph.initializer]
        initializers += [(tensor.values.name, tensor) for tensor in graph.sparse_initializer]
        for name, tensor in initializers:
            index = body.names.get(name)
            if index is None or body.operands[index].is_constant:
                index = self._define_name(name, body)
            self._attach_constant(tensor, body, index)
        body.listed_inputs = tuple(inputs)
        body.inputs = tuple(index for index in inputs if not body.operands[index].is_constant)
        self._read_nodes(graph.node, body)
        self._read_outputs([value.name for value in graph.output], body)
        self._read_declarations([*graph.value_info, *graph.output], body)
        body.declared.update(zip(inputs, (value.type for value in graph.input), strict=True))

    def _read_nodes(self, repeated: Sequence[proto.NodeProto], body: ParsedGraph) -> None:
        self._limits.check("operations", self._node_count + len(repeated), "operations in the model")
        self._node_count += len(repeated)
        nodes, body.node_count = list(repeated), len(repeated)
        # Define all outputs first, because the nodes may not be in topological order.
        outputs = [
            _trim_omitted_slots(
                [self._define_name(name, body, node_index) if name else None for name in node.output[:]]
            )
            for node_index, node in enumerate(nodes)
        ]
        for node_index, node in enumerate(nodes):
            is_constant = node.op_type == "Constant" and node.domain in ("", DEFAULT_DOMAIN)
            tensor = get_constant_tensor(node) if is_constant else None
            if tensor is not None and (index := outputs[node_index][0]) is not None:
                self._attach_constant(tensor, body, index)
                continue
            if is_constant:
                self._report_fault(body, node_index, node, "must have one value attribute, one output and no inputs")
            self._read_operation(node, node_index, outputs[node_index], body)

    def _read_operation(
        self, node: proto.NodeProto, node_index: int, outputs: tuple[int | None, ...], body: ParsedGraph
    ) -> None:
        inputs = _trim_omitted_slots([body.resolve_name(name) for name in node.input[:]])
        attributes: dict[str, Any] = {}
        subgraphs: dict[str, int] = {}
        captured: dict[int, int] = {}
        for attribute in node.attribute:
            value_field = get_value_field(attribute)
            if value_field in ("g", "graphs"):
                for role, graph in get_subgraphs(attribute).items():
                    inner = self._add_body(graph.name, body.opsets, body.depth + 1)
                    inner.outer, inner.captured, subgraphs[role] = body, captured, inner.index
                    self._read_graph(graph, inner)
                continue
            name = decode_string(attribute.name)
            try:
                if name in attributes:
                    raise ModelError("is duplicated")
                attributes[name] = read_attribute(attribute, value_field, self._tensors)
            except ModelError as error:
                self._report_fault(body, node_index, node, f"has an attribute {name!r} that {error}")
        dialect = decode_string(node.domain) or DEFAULT_DOMAIN
        if dialect in _OTHER_DIALECTS:
            dialect = f"onnx:{dialect}"
        body.nodes[node_index] = node
        body.operations[node_index] = operation = Operation(
            node_index,
            decode_string(node.op_type),
            (*inputs, *captured),
            outputs,
            attributes,
            dialect,
            body.opsets.get(dialect, 1),
            decode_string(node.name),
            subgraphs,
            len(captured),
        )
        function = self._functions.find_callee(node) if self._functions else None
        if function is not None and needs_function(operation):
            try:
                nodes, graphs = self._functions.compute_expanded_size(node)
                self._limits.check("operations", self._node_count + nodes, "operations in the model")
                self._limits.check("graphs", len(self.bodies) + graphs, "graphs in the model")
                self.expand_function(body, node_index, function).is_local_function = True
            except ModelError as error:
                self._report_fault(body, node_index, node, f"cannot be expanded: {error}")

    def _read_outputs(self, names: Sequence[str], body: ParsedGraph) -> None:
        resolved = ((name, body.resolve_name(name)) for name in names)
        body.outputs = tuple(body.add_operand(name) if index is None else index for name, index in resolved)

    def _read_declarations(self, values: Sequence[proto.ValueInfoProto], body: ParsedGraph) -> None:
        for value in values:
            index = body.names.get(value.name)
            if index is not None and value.type.WhichOneof("value"):
                body.declared[index] = value.type

    def _define_name(self, name: str, body: ParsedGraph, producer: int | None = None) -> int:
        existing_index = body.names.get(name)
        index = body.add_operand(name)
        if existing_index is not None:
            message = f"%{index} and %{existing_index} both define the name {decode_string(name)!r}"
            self.faults.append(Fault(message, body.index, producer, index))
        return index

    def _attach_constant(self, tensor: AnyTensorProto, body: ParsedGraph, index: int) -> None:
        operand = body.operands[index]
        operand.shape = NodeShape(tuple(size if size >= 0 else None for size in tensor.dims[:]))
        try:
            if isinstance(tensor, proto.TensorProto):
                operand.dtype = get_dtype(tensor)
                operand.constant = Constant(self._tensors.make_dense_decoder(tensor))
            else:
                operand.dtype = get_dtype(tensor.values)
                operand.constant = Constant(self._tensors.make_sparse_decoder(tensor))
        except ModelError as error:
            message = f"%{index} {operand.name!r} {error}"
            operand.constant = Constant.from_error(ModelError, message)
            body.unreadable.add(index)
            # Report one fault per data file, not one per tensor.
            if not isinstance(error, DataFileError) or error.location not in self._invalid_files:
                self.faults.append(Fault(message, body.index, None, index))
            if isinstance(error, DataFileError):
                self._invalid_files.add(error.location)

    def _report_fault(self, body: ParsedGraph, node_index: int, node: proto.NodeProto, message: str) -> None:
        self.faults.append(Fault(f"#{node_index} {decode_string(node.op_type)} {message}", body.index, node_index))


# An ONNX domain with one of these names must not resolve to that dialect's definitions.
_OTHER_DIALECTS = (registry.TFLITE.name, registry.TFLITE_CUSTOM.name, registry.NEURUN.name)


def needs_function(operation: Operation) -> bool:
    """Whether a function may implement `operation`. A function body cannot access captured values."""
    return not operation.capture_count and registry.find_definition(operation) is None


def _trim_omitted_slots(slots: list[int | None]) -> tuple[int | None, ...]:
    while slots and slots[-1] is None:
        slots.pop()
    return tuple(slots)
