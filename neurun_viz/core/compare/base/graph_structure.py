"""Format-independent queries on a graph's structure."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeGuard

from neurun_viz.core.compiler.plan import Plan
from neurun_viz.core.ir import Graph, Operation
from neurun_viz.core.ops import registry
from neurun_viz.core.ops.definition import LINEAR, Kind

COPY_KINDS = (Kind.MOVEMENT, Kind.QUANTIZATION)
_FUSABLE_KINDS = (Kind.ACTIVATION, Kind.ELEMENTWISE, Kind.QUANTIZATION)


@dataclass(frozen=True)
class FusionChain:
    """An operation and the successors that a converter may fuse into it: bias, normalization, activation."""

    operations: tuple[Operation, ...]
    output_indices: tuple[int, ...]
    """The output index of each operation. Only the last is used outside the chain."""

    @property
    def head(self) -> Operation:
        return self.operations[0]

    @property
    def result_index(self) -> int:
        return self.output_indices[-1]

    def get_successors(self, index: int) -> tuple[Operation, ...]:
        return self.operations[self.output_indices.index(index) + 1 :]


def get_family(operation: Operation) -> str:
    """Return the name shared by equivalent operations across formats and precisions."""
    return registry.get_traits(operation).family or registry.normalize_type_name(operation.type)


def get_fused_activation(operation: Operation) -> str | None:
    activation = operation.attributes.get("fused_activation_function", "NONE")
    return None if activation == "NONE" else str(activation)


def _classify_operation(graph: Graph, operation: Operation) -> Kind:
    """An embedding lookup counts as a layer, not as data movement."""
    if get_family(operation) == "gather":
        dtypes = (graph.operands[i].dtype for i in operation.inputs if i is not None and graph.operands[i].is_constant)
        if any(dtype.is_float or (dtype.is_integer and dtype.bits <= 16) for dtype in dtypes):
            return Kind.OTHER
    return registry.get_kind(operation)


class GraphStructure:
    """The structure of the main graph before compilation."""

    def __init__(self, plan: Plan) -> None:
        self.graph = graph = plan.model.graph
        self.operations = [graph.operations[n] for n in plan.graphs[graph.index].order if n in graph.operations]
        self._positions = {operation: position for position, operation in enumerate(self.operations)}
        self.kinds = {operation.index: _classify_operation(graph, operation) for operation in self.operations}
        self.computed_operands = [index for op in self.operations for index in op.outputs if index is not None]
        self.constant_operands = {i for i, o in graph.operands.items() if o.is_constant and not o.is_variable}
        """Constants, and operands computed only from constants."""
        self.constant_operands.difference_update(graph.inputs)
        self.shape_operands: set[int] = set()
        """Operands computed only from shapes and constants."""
        for operation in self.operations:
            inputs = [index for index in operation.inputs if index is not None]
            outputs = (index for index in operation.outputs if index is not None)
            if registry.get_traits(operation).reads_only_shape:
                self.shape_operands.update(outputs)
            elif inputs and all(index in self.constant_operands or index in self.shape_operands for index in inputs):
                definition = registry.find_definition(operation)
                if definition is None or not definition.is_pure:
                    continue
                if self.constant_operands.issuperset(inputs):
                    self.constant_operands.update(outputs)
                elif self.kinds[operation.index] is not Kind.OTHER:
                    self.shape_operands.update(outputs)

    def is_layer(self, operation: Operation) -> bool:
        """Whether `operation` is of a kind that has quantizable weights."""
        kind = self.kinds[operation.index]
        is_lookup = kind is Kind.OTHER and get_family(operation) == "gather"
        return is_lookup or kind in (*LINEAR, Kind.RECURRENT, Kind.ATTENTION)

    def is_data(self, index: int | None) -> TypeGuard[int]:
        return index is not None and index not in self.constant_operands and index not in self.shape_operands

    def get_data_inputs(self, operation: Operation) -> list[int]:
        return [
            i for i in dict.fromkeys(operation.inputs) if self.is_data(i) and not self.graph.operands[i].is_variable
        ]

    def get_constant_inputs(self, operation: Operation) -> list[int]:
        return [index for index in operation.inputs if index in self.constant_operands]

    def get_producer(self, index: int) -> Operation | None:
        operation_index = self.graph.operands[index].definition
        return None if operation_index is None else self.graph.operations[operation_index]

    def get_sole_consumer(self, index: int) -> Operation | None:
        """Consumers that read only the operand's shape are ignored."""
        consumers = (self.graph.operations[n] for n in {use.operation for use in self.graph.operands[index].uses})
        data_consumers = [op for op in consumers if not self.shape_operands.issuperset(op.outputs) or not op.outputs]
        return data_consumers[0] if len(data_consumers) == 1 and index not in self.graph.outputs else None

    def iter_compute_consumers(self, index: int) -> Iterator[Operation]:
        """Yield the consumers of operand `index`, following it through data movement operations."""
        pending, seen = [index], set()
        while pending:
            for use in self.graph.operands[pending.pop()].uses:
                operation = self.graph.operations[use.operation]
                results = [i for i in operation.outputs if self.is_data(i)]
                if results and operation.index not in seen:
                    seen.add(operation.index)
                    if self.kinds.get(operation.index) is Kind.MOVEMENT:
                        pending += results
                    else:
                        yield operation

    @cached_property
    def chains(self) -> dict[int, FusionChain]:
        """Maps each operand to the chain that produces it."""
        chains: dict[int, FusionChain] = {}
        for head in self.operations:
            for head_output in head.outputs:
                if not self.is_data(head_output) or head_output in chains:
                    continue
                operations, results = [head], [head_output]
                can_fuse = self.kinds[head.index] is not Kind.MOVEMENT
                while can_fuse and (link := self._find_fusable_consumer(results[-1])):
                    operations.append(link[0])
                    results.append(link[1])
                chains.update(dict.fromkeys(results, FusionChain(tuple(operations), tuple(results))))
        return chains

    @cached_property
    def roots(self) -> dict[int, int]:
        """Maps each moved, padded or requantized operand to its source operand."""
        roots: dict[int, int] = {}
        for operation in self.operations:
            inputs = self.get_data_inputs(operation)
            if self.kinds[operation.index] in COPY_KINDS and len(inputs) == 1 == len(operation.outputs):
                roots[operation.outputs[0] or 0] = roots.get(inputs[0], inputs[0])
        return roots

    def build_groups(self, output_indices: Iterable[int], paired: Container[int]) -> dict[int, tuple[Operation, ...]]:
        """Map each of `output_indices` to its producer and the unpaired ancestors not in an earlier group."""
        assigned: set[Operation] = set()
        groups = {}
        for output_index in output_indices:
            members = list(filter(None, [self.get_producer(output_index)]))
            assigned.update(members)
            for member in members:  # The list grows during the loop.
                for index in self.get_data_inputs(member):
                    if index not in paired and (producer := self.get_producer(index)) and producer not in assigned:
                        assigned.add(producer)
                        members.append(producer)
            groups[output_index] = tuple(sorted(members, key=self._positions.__getitem__))
        return groups

    def _find_fusable_consumer(self, index: int) -> tuple[Operation, int] | None:
        consumer = self.get_sole_consumer(index)
        if consumer is None or len(consumer.outputs) != 1 or consumer.outputs[0] is None:
            return None
        is_fusable = self.kinds.get(consumer.index) in _FUSABLE_KINDS or get_family(consumer) == "batchnormalization"
        return (consumer, consumer.outputs[0]) if is_fusable and self.get_data_inputs(consumer) == [index] else None
