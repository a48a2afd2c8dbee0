"""Verifies a GraphPlan. The pipeline runs the checks after each pass, on the fields that changed."""

from bisect import bisect_left
from collections.abc import Iterator

from neurun_viz.core.compiler.plan import Arena, GraphPlan
from neurun_viz.core.compiler.storage import (
    find_root_operands,
    get_required_location,
    get_storage_key,
    get_stored_bytes,
    is_transferable,
)
from neurun_viz.core.compiler.target import Target
from neurun_viz.core.ir.verifier import find_faults


def find_plan_faults(plan: GraphPlan, target: Target, verified: GraphPlan | None = None) -> Iterator[str]:
    """Yield a message for each violated invariant, skipping the fields shared with `verified`."""

    def has_changed(*names: str) -> bool:
        return any(getattr(plan, name) is not getattr(verified, name, None) for name in names)

    if has_changed("graph"):
        yield from (fault.message for fault in find_faults(plan.graph))
    if has_changed("graph", "order"):
        yield from _check_order(plan)
    if plan.placements and has_changed("graph", "placements"):
        yield from _check_coverage(plan)
    if plan.arenas and has_changed("arenas"):
        yield from _check_input_locations(plan, target)
        yield from _check_allocations(plan)
        for arena in plan.arenas:
            yield from _check_overlaps(arena)


def _check_order(plan: GraphPlan) -> Iterator[str]:
    operands, operations = plan.graph.operands, plan.graph.operations
    if len(plan.order) != len(operations) or set(plan.order) != operations.keys():
        yield "the order does not list each operation once"
        return
    executed: set[int | None] = {None}
    for operation_index in plan.order:
        for index in operations[operation_index].inputs:
            if index is not None and operands[index].definition not in executed:
                yield f"{operations[operation_index]} runs before %{index} is written"
        executed.add(operation_index)


def _check_coverage(plan: GraphPlan) -> Iterator[str]:
    for operation_index in plan.graph.operations.keys() ^ plan.placements.keys():
        yield f"#{operation_index} is in only one of operations and placements"
    for index in plan.graph.operands.keys() ^ plan.locations.keys():
        yield f"%{index} is in only one of operands and locations"


def _check_input_locations(plan: GraphPlan, target: Target) -> Iterator[str]:
    """Each input must be in its consumer's address space and layout."""
    for operation_index, operation in plan.graph.operations.items():
        for index in operation.inputs if operation.dialect != "neurun" else ():
            if index is None:
                continue
            operand = plan.graph.operands[index]
            actual = plan.locations[index]
            expected = get_required_location(operand, plan.placements[operation_index], target)
            if actual is expected or not is_transferable(plan, operand):
                continue
            if get_storage_key(operand, actual, target) != get_storage_key(operand, expected, target):
                yield f"{operation} cannot read %{index} from {actual.backend}"


def _check_allocations(plan: GraphPlan) -> Iterator[str]:
    """Each static activation must be allocated from its definition to its last use in the graph."""
    allocations = {index: entry for arena in plan.arenas for index, entry in arena.allocations.items()}
    positions = {operation_index: position for position, operation_index in enumerate(plan.order)}
    root_operands, outputs = find_root_operands(plan), set(plan.graph.outputs)
    for index, operand in plan.graph.operands.items():
        if operand.definition is None or index in plan.dynamic or not is_transferable(plan, operand):
            continue
        allocation = allocations.get(root_operands.get(index, index))
        if allocation is None or allocation.size < (get_stored_bytes(operand) or 0):
            yield f"%{index} has no allocation of sufficient size"
            continue
        first = positions[operand.definition]
        last = max((positions[use.operation] for use in operand.uses), default=first)
        last = len(plan.order) - 1 if index in outputs else last
        if first < allocation.lifetime.first or last > allocation.lifetime.last:
            yield f"%{index} is live outside the lifetime of its allocation"


def _check_overlaps(arena: Arena) -> Iterator[str]:
    events = []
    for index, allocation in arena.allocations.items():
        start, end = allocation.offset, allocation.offset + allocation.size
        if start % arena.alignment or start < 0 or end > arena.size:
            yield f"%{index} is misaligned or outside the arena of {arena.backend}"
        if allocation.size:
            events.append((allocation.lifetime.first, True, (start, end, index)))
            events.append((allocation.lifetime.last + 1, False, (start, end, index)))
    live: list[tuple[int, int, int]] = []
    for position, is_allocation, block in sorted(events):
        insertion_index = bisect_left(live, block)
        if not is_allocation:
            del live[insertion_index]
            continue
        for start, end, other in live[max(insertion_index - 1, 0) : insertion_index + 1]:
            if start < block[1] and block[0] < end:
                yield f"%{other} and %{block[2]} overlap on {arena.backend}, both live at step {position}"
        live.insert(insertion_index, block)
