"""Constant insertion and Permute insertion: copy operands to their consumers' locations."""

from collections.abc import Callable
from dataclasses import replace

from neurun_viz.core.compiler.passes.context import PassContext, define_pass
from neurun_viz.core.compiler.plan import GraphPlan, Placement, State, StorageLocation
from neurun_viz.core.compiler.storage import (
    describe_location,
    get_required_location,
    get_stored_layout,
    is_transferable,
)
from neurun_viz.core.ir import Operand, Operation
from neurun_viz.core.support.text import format_plural


class _Copier:
    """Creates one copy for each operand and required location, and redirects the consumers to it."""

    def __init__(self, plan: GraphPlan, context: PassContext) -> None:
        self._plan, self._context = plan, context
        self.graph = plan.graph.clone()
        self.locations = dict(plan.locations)
        self._copies: dict[tuple[int, StorageLocation], int] = {}
        self.created: list[tuple[Operand, int, Operation | None]] = []
        """The source, the copy's index, and its first consumer (None for a graph output)."""

    def redirect_consumers(self, predicate: Callable[[Operand], bool]) -> None:
        plan, target = self._plan, self._context.settings.target
        for op_index in plan.order:
            operation, rewired = plan.graph.operations[op_index], {}
            for slot, index in enumerate(operation.inputs):
                if index is not None and predicate(operand := plan.graph.operands[index]):
                    location = get_required_location(operand, plan.placements[op_index], target)
                    if (copy := self.get_or_create_copy(operand, location, operation)) != index:
                        rewired[slot] = copy
            if rewired:
                self.graph.replace_inputs(op_index, rewired)

    def get_or_create_copy(self, source: Operand, location: StorageLocation, consumer: Operation | None) -> int:
        if location == self.locations[source.index]:
            return source.index
        if (source.index, location) not in self._copies:
            index = self.graph.next_operand_index
            self.graph.add_operand(replace(source, index=index, origin=source.file_index))
            self._copies[source.index, location] = index
            self.locations[index] = location
            self.created.append((source, index, consumer))
        return self._copies[source.index, location]

    def explain_copy(self, source: Operand, copy: int, consumer: Operation | None) -> str:
        context = self._context
        source_location, target_location = (
            describe_location(source, self.locations[index]) for index in (source.index, copy)
        )
        requirement = f"{context.format_operation(consumer)} reads it" if consumer else "graph outputs are returned"
        return f"{context.prefix}%{source.index} is on {source_location}, and {requirement} on {target_location}"


def _is_uniform(plan: GraphPlan) -> bool:
    """Whether the plan uses a single backend and the file's axis order, so that no copy is needed."""
    locations = set(plan.locations.values())
    assignments = {(placement.backend, placement.layout) for placement in plan.placements.values()}
    return len(assignments) <= 1 and all(
        location == StorageLocation(backend) for location in locations for backend, _ in assignments
    )


def _summarize_constants(context: PassContext) -> str:
    count = len(context.changes)
    if not count:
        return "no constant is shared between backends or layouts"
    return f"added {format_plural(count, 'clone')} of constants that backends or layouts share"


@define_pass("constant-insertion", State.LOWERED, _summarize_constants)
def insert_constants(plan: GraphPlan, context: PassContext) -> GraphPlan:
    """The first consumer keeps the original. Clones share its data."""
    if _is_uniform(plan):
        return plan
    copier, inputs = _Copier(plan, context), set(plan.graph.inputs)
    copier.redirect_consumers(lambda o: o.is_constant and not o.is_variable and o.index not in inputs)
    for source, copy, consumer in copier.created:
        description = f"{context.prefix}%{copy} clones a constant: {copier.explain_copy(source, copy, consumer)}"
        context.report("added", description, operand=copy)
    return replace(plan, graph=copier.graph, locations=copier.locations) if copier.created else plan


def _summarize_permutes(context: PassContext) -> str:
    total, copies = context.counters.total(), context.counters["COPY"]
    if not total:
        return "no operand crosses between backends or layouts"
    return f"added {format_plural(total, 'Permute')}: {total - copies:,} to change the layout, {copies:,} only to copy"


@define_pass("permute-insertion", State.LOWERED, _summarize_permutes)
def insert_permutes(plan: GraphPlan, context: PassContext) -> GraphPlan:
    host = StorageLocation(context.settings.target.host.name)
    if _is_uniform(plan) and host in plan.locations.values():
        return plan
    copier, placements = _Copier(plan, context), dict(plan.placements)
    graph = copier.graph
    copier.redirect_consumers(lambda operand: is_transferable(plan, operand))
    outputs = (plan.graph.operands[index] for index in plan.graph.outputs)
    graph.outputs = tuple(
        copier.get_or_create_copy(o, host, None) if is_transferable(plan, o) else o.index for o in outputs
    )
    for source, copy, consumer in copier.created:
        before, after = (get_stored_layout(source, copier.locations[index]) for index in (source.index, copy))
        kind = "COPY" if before == after else f"{before}_TO_{after}"
        op_index, reason = graph.next_operation_index, copier.explain_copy(source, copy, consumer)
        origin = consumer.index if consumer else source.definition
        graph.add_operation(
            Operation(op_index, "Permute", (source.index,), (copy,), {"kind": kind}, "neurun", origin=origin)
        )
        placements[op_index] = Placement(host.backend, after or context.layout, f"on {host.backend}: {reason}")
        context.counters[kind] += 1
        description = f"{context.prefix}#{op_index} Permute {kind}: {reason}"
        context.report("added", description, operation=op_index, operand=copy)
    if not copier.created:
        return plan
    order = tuple(graph.compute_execution_order())
    return replace(plan, graph=graph, order=order, placements=placements, locations=copier.locations)
