"""Marks the declared dimensions that are only placeholders as dynamic. It does not infer shapes.

A converter writes 1 for each axis that is -1 in a tensor's shape signature. That is the actual size where the
axis equals an input's axis, such as the batch, and a placeholder everywhere else.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from neurun_viz.core.ir import Graph, Model, NodeShape, Operation
from neurun_viz.core.ir.shape import UNKNOWN_SHAPE
from neurun_viz.core.ops.registry import TFLITE_CUSTOM, get_traits
from neurun_viz.core.support.arrays import Dims

DynamicAxes = Mapping[int, tuple[int, ...]]
"""By operand index: the axes that are -1 in the shape signature."""


def clear_placeholder_dims(graph: Graph, dynamic_axes: DynamicAxes, ranked: Collection[int], is_entry: bool) -> None:
    """Mark as dynamic each dimension that is a placeholder even for the default input shapes."""
    operands = graph.operands
    for index, operand in operands.items():
        if operand.shape.dims == () and operand.definition is not None and operand.dtype.bits:
            # Older files never set has_rank; in those, only custom operation outputs have unknown rank.
            is_custom = graph.operations[operand.definition].dialect == TFLITE_CUSTOM.name
            if index not in ranked and (ranked or is_custom):
                graph.update_operand(index, shape=UNKNOWN_SHAPE)
    if not dynamic_axes:
        return

    def mark_dynamic(indices: Iterable[int | None]) -> None:
        for index in indices:
            if index is not None and index in dynamic_axes:
                graph.update_operand(index, shape=erase_axes(operands[index].shape, dynamic_axes[index]))

    if not is_entry:
        mark_dynamic(graph.inputs)
    known_values = {index for index, operand in operands.items() if operand.is_constant}
    for op_index in graph.compute_execution_order():
        operation = graph.operations[op_index]
        inputs = [index for index in operation.inputs if index is not None]
        is_static = all(operands[index].shape.static_dims is not None for index in inputs)
        if is_static and (get_traits(operation).reads_only_shape or (inputs and known_values.issuperset(inputs))):
            known_values.update(index for index in operation.outputs if index is not None)
        if not is_static or not _has_valid_declared_shape(graph, operation, dynamic_axes, known_values):
            mark_dynamic(operation.outputs)


def _has_valid_declared_shape(
    graph: Graph, operation: Operation, dynamic_axes: DynamicAxes, known_values: set[int]
) -> bool:
    """`known_values` contains the operands whose values are independent of the input values."""
    type, inputs, traits = operation.type, operation.inputs, get_traits(operation)
    is_extension = operation.dialect == TFLITE_CUSTOM.name or type.startswith("STABLEHLO_")
    if is_extension or traits.dynamic_shape or traits.reads_only_shape or traits.form == "control":
        return False
    outputs = [index for index in operation.outputs if index is not None]
    if type in ("RESHAPE", "FULLY_CONNECTED") and inputs and inputs[0] is not None and outputs:
        input_shape, result = graph.operands[inputs[0]].shape, graph.operands[outputs[0]].shape
        if type == "FULLY_CONNECTED":
            return input_shape.rank == result.rank
        return input_shape.element_count == result.element_count
    if traits.size_slots is None:
        return any(index in dynamic_axes for index in inputs)
    sizes = [inputs[slot] for slot in traits.size_slots if slot < len(inputs)]
    if not known_values.issuperset(index for index in sizes if index is not None):
        return False
    concatenates_batch = traits.family == "concat" and any(
        operation.attributes.get("axis", 0) in (0, -(graph.operands[index].shape.rank or 0)) for index in outputs
    )
    return not concatenates_batch and all(dynamic_axes.get(index, (0,)) == (0,) for index in outputs)


@dataclass(frozen=True)
class Resizer:
    """A Model.binder that sets the input shapes and marks the dependent dimensions as dynamic."""

    defaults: Sequence[Graph]
    dynamic_axes: Sequence[DynamicAxes]

    def __call__(self, model: Model, shapes: Mapping[int, Dims]) -> Model:
        graphs = tuple(graph.clone() for graph in model.graphs)
        for graph, default in zip(graphs, self.defaults, strict=True):
            for index, operand in default.operands.items():
                if graph.operands[index].shape is not operand.shape and index not in graph.inputs:
                    graph.update_operand(index, shape=operand.shape)
        main, declared = graphs[model.main], self.defaults[model.main].operands
        for index, dims in shapes.items():
            main.update_operand(index, shape=declared[index].shape.with_dims(dims))

        input_dims = {index: main.operands[index].shape.static_dims for index in main.inputs}
        changed = {i: dims for i, dims in input_dims.items() if dims is not None and dims != declared[i].shape.dims}
        # Shape signatures identify the dynamic axes only if the inputs match their own signatures.
        matches_signature = all(
            erase_axes(declared[index].shape, self.dynamic_axes[model.main].get(index, ())).is_compatible(dims)
            for index, dims in changed.items()
        )
        keeps_rank = all(declared[index].shape.rank == len(dims) for index, dims in changed.items())
        for graph_index, index in _find_dependents(graphs, model.main, changed):
            shape = graphs[graph_index].operands[index].shape
            axes = self.dynamic_axes[graph_index].get(index, ()) if matches_signature else range(shape.rank or 0)
            graphs[graph_index].update_operand(index, shape=erase_axes(shape, axes) if keeps_rank else UNKNOWN_SHAPE)
        return replace(model, graphs=graphs)


def _find_dependents(graphs: Sequence[Graph], main: int, inputs: Iterable[int]) -> set[tuple[int, int]]:
    """Return (graph, index) of each operand that depends on `inputs`, including in called subgraphs."""
    reached: set[tuple[int, int]] = set()
    visited: set[tuple[int, int]] = set()
    pending = [(main, index) for index in inputs]
    while pending:
        graph, index = pending.pop()
        for op_index, _ in graphs[graph].operands[index].uses:
            if (graph, op_index) in visited:
                continue
            visited.add((graph, op_index))
            operation = graphs[graph].operations[op_index]
            successors = {(graph, output) for output in operation.outputs if output is not None}
            successors.update((callee, i) for callee in operation.subgraphs.values() for i in graphs[callee].inputs)
            pending += successors - reached
            reached |= successors
    return reached


def erase_axes(shape: NodeShape, axes: Collection[int]) -> NodeShape:
    if shape.dims is None or not axes:
        return shape
    return replace(shape, dims=tuple(None if axis in axes else size for axis, size in enumerate(shape.dims)))
