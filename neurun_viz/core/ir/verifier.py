"""Structural verification of a graph. Each Fault identifies the operation or operand."""

from collections.abc import Iterator

from neurun_viz.core.ir.graph import Graph
from neurun_viz.core.ir.model import Fault


def find_faults(graph: Graph) -> Iterator[Fault]:
    link_faults = [*_find_missing_graph_io(graph), *_find_inconsistent_links(graph)]
    yield from link_faults
    if not link_faults:
        yield from _find_producer_faults(graph)
        yield from _find_cycles(graph)


def _find_missing_graph_io(graph: Graph) -> Iterator[Fault]:
    for role, indices in (("input", graph.inputs), ("output", graph.outputs)):
        for index in indices:
            if index not in graph.operands:
                yield Fault(f"graph {role} %{index} does not exist", graph.index)


def _find_inconsistent_links(graph: Graph) -> Iterator[Fault]:
    operands, operations = graph.operands, graph.operations
    link_count = 0
    for operation_index, operation in operations.items():
        for slot, index in enumerate(operation.inputs):
            if index is not None:
                link_count += 1
                if index not in operands or (operation_index, slot) not in operands[index]._uses:
                    yield Fault(f"{operation} reads %{index}, whose use list lacks it", graph.index, operation_index)
        for index in operation.outputs:
            if index is not None:
                link_count += 1
                if index not in operands or operands[index].definition != operation_index:
                    yield Fault(f"{operation} writes %{index}, but is not its def", graph.index, operation_index)
    if link_count == sum(len(o._uses) + (o.definition is not None) for o in operands.values()):
        return
    for index, operand in operands.items():
        for operation_index, slot in operand.uses:
            if operation_index not in operations or operations[operation_index].inputs[slot : slot + 1] != (index,):
                message = f"%{index} lists a use by #{operation_index}, which does not read it"
                yield Fault(message, graph.index, operand=index)
        producer = operand.definition
        if producer is not None and (producer not in operations or index not in operations[producer].outputs):
            yield Fault(f"%{index} has the def #{producer}, which does not write it", graph.index, operand=index)


def _find_producer_faults(graph: Graph) -> Iterator[Fault]:
    graph_inputs, outputs = {*graph.inputs, *graph.captures}, set(graph.outputs)
    for index, operand in graph.operands.items():
        if operand.definition is not None:
            if index in graph_inputs:
                message = f"#{operand.definition} writes %{index}, which is an input of the graph"
                yield Fault(message, graph.index, operand.definition, index)
        elif operand.constant is None and not operand.is_variable and index not in graph_inputs:
            is_read = operand._uses or index in outputs
            # An empty tensor needs no data, and files use one for an omitted input.
            if is_read and operand.shape.element_count != 0:
                message = f"%{index} is read, but has no producer and is not an input or constant"
                yield Fault(message, graph.index, operand=index)


def _find_cycles(graph: Graph) -> Iterator[Fault]:
    if len(graph.compute_execution_order()) == len(graph.operations):
        return
    import networkx

    digraph = graph.to_networkx()
    for component in networkx.strongly_connected_components(digraph):
        first = min(component)
        if len(component) > 1 or digraph.has_edge(first, first):
            members = ", ".join(f"#{index}" for index in sorted(component)[:8])
            yield Fault(f"{graph.operations[first]} depends on itself through {members}", graph.index, first)
