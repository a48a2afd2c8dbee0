"""Assigns each operand's domain and axis names from its roles in the operations that use it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from neurun_viz.core.ir import Domain, Graph, NodeShape, Operation
from neurun_viz.core.ops import registry
from neurun_viz.core.ops.definition import Definition

AxisLayout = tuple[Domain, str]


def assign_domains(graph: Graph) -> None:
    """Assign domains by role, and propagate them through operations that preserve axes.

    An operand with conflicting roles stays a plain Tensor. The operations must already be linked.
    """
    layouts: dict[int, set[AxisLayout]] = defaultdict(set)
    groups: list[list[int]] = []
    for operation in graph.operations.values():
        definition = registry.find_definition(operation)
        if definition is not None:
            for index, layout in _get_role_layouts(graph, operation, definition):
                layouts[index].add(layout)
            if definition.propagates_domain:
                groups.append(_find_aligned_operands(graph, operation, definition))
    layouts.update(_propagate_layouts(groups, dict(layouts)))
    make_shape = cache(NodeShape)
    for index, candidates in layouts.items():
        if len(candidates) == 1:
            graph.update_operand(index, shape=make_shape(graph.operands[index].shape.dims, *min(candidates)))


def _get_role_layouts(graph: Graph, operation: Operation, definition: Definition) -> Iterator[tuple[int, AxisLayout]]:
    for indices, roles in ((operation.inputs, definition.input_roles), (operation.outputs, definition.output_roles)):
        for index, role in zip(indices, roles, strict=False):
            if index is not None and role and (axes := role.get_layout(graph.operands[index].shape.rank)):
                yield index, (role.domain, axes)


def _find_aligned_operands(graph: Graph, operation: Operation, definition: Definition) -> list[int]:
    """Return the operands whose axes correspond to those of the first output."""
    if not operation.outputs or operation.outputs[0] is None:
        return []
    operands = graph.operands
    result = operands[operation.outputs[0]]
    rank = result.shape.rank
    # A paddings or sizes operand may match the data's rank, but rarely its dtype as well.
    accepts_any_dtype = not definition.keeps_axes
    return [
        index
        for index in (*operation.inputs, *operation.outputs)
        if index is not None
        and operands[index].shape.rank == rank
        and (accepts_any_dtype or operands[index].dtype is result.dtype)
    ]


def _propagate_layouts(groups: list[list[int]], roles: dict[int, set[AxisLayout]]) -> dict[int, set[AxisLayout]]:
    """For each connected component of operands without a role, return the roles adjacent to it."""
    groups_by_operand: dict[int, list[int]] = defaultdict(list)
    for group_index, group in enumerate(groups):
        for index in group:
            groups_by_operand[index].append(group_index)
    reached: dict[int, set[AxisLayout]] = {}
    visited: set[int] = set()
    for start in groups_by_operand:
        if start in roles or start in reached:
            continue
        adjacent_layouts = reached[start] = set()
        pending = [start]
        while pending:
            for group_index in groups_by_operand[pending.pop()]:
                if group_index in visited:
                    continue
                visited.add(group_index)
                for index in groups[group_index]:
                    if index in roles:
                        adjacent_layouts |= roles[index]
                    elif index not in reached:
                        reached[index] = adjacent_layouts
                        pending.append(index)
    return reached
