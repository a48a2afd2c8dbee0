"""Merges the graphs of several TFLite or Circle models into one index space, with separate resources."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from neurun_viz.core.formats.tflite.shapes import DynamicAxes, Resizer
from neurun_viz.core.ir import Fault, Graph, Model, Operation
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import get_traits


@dataclass
class MergedGraphs:
    graphs: list[Graph]
    dynamic_axes: list[DynamicAxes]
    """By graph."""
    offsets: list[int] = field(default_factory=list)
    """By model: the new index of its graph 0."""
    faults: list[Fault] = field(default_factory=list)


def merge_graphs(main: Graph, models: Sequence[Model], names: Sequence[str]) -> MergedGraphs:
    """Append each model's graphs to `main`. Operations and operands keep their indices."""
    merged = MergedGraphs([main], [{}])
    previous_types: set[str] = set()
    previous_handles: set[bytes] = set()
    for model, name in zip(models, names, strict=True):
        assert isinstance(model.binder, Resizer)
        offset = len(merged.graphs)
        merged.offsets.append(offset)
        merged.dynamic_axes += model.binder.dynamic_axes
        merged.faults += (replace(fault, graph=fault.graph + offset) for fault in model.faults)
        merged.graphs += (_copy_graph(graph, name, offset, previous_types) for graph in model.graphs)
        previous_types.update(op.type for graph in model.graphs for op in graph.operations.values())
        handles = list(_find_constant_handles(merged.graphs[offset:]))
        merged.faults += (
            Fault(f"{operation} uses the same resource ID as an earlier model", graph, operation.index)
            for graph, operation, handle in handles
            if handle in previous_handles
        )
        previous_handles.update(handle for *_, handle in handles)
    return merged


def _copy_graph(source: Graph, model_name: str, offset: int, previous_types: set[str]) -> Graph:
    name = f"{model_name} subgraph {source.index} {source.name}".rstrip() if source.index else model_name
    graph = Graph(source.index + offset, name)
    graph.inputs, graph.outputs = source.inputs, source.outputs
    for operand in source.operands.values():
        graph.add_operand(replace(operand))
    for operation in source.operations.values():
        subgraphs = {role: index + offset for role, index in operation.subgraphs.items()}
        attributes = dict(operation.attributes)
        # A run has one namespace for resources, whereas each model has its own in a runtime.
        if operation.type == "VAR_HANDLE" and operation.type in previous_types:
            attributes["container"] = f"g{offset}/{attributes.get('container') or ''}".rstrip("/")
        elif operation.type == "HASHTABLE" and operation.type in previous_types:
            attributes["table_id"] = f"g{offset}/{attributes.get('table_id', 0)}"
        graph.add_operation(replace(operation, subgraphs=subgraphs, attributes=attributes))
    return graph


def _find_constant_handles(graphs: Sequence[Graph]) -> Iterator[tuple[int, Operation, bytes]]:
    """Early converters identified resources by int32 constants."""
    for graph in graphs:
        for operation in graph.operations.values():
            traits = get_traits(operation)
            index = next(iter(operation.inputs), None) if traits.kind is Kind.STATE and not traits.is_random else None
            if index is not None and (constant := graph.operands[index].constant) is not None:
                yield graph.index, operation, constant.value.tobytes()
