"""Memory planning: one arena for each backend, and an offset in it for each root operand."""

from collections import defaultdict
from dataclasses import replace

from neurun_viz.core.compiler.passes.context import PassContext, define_pass
from neurun_viz.core.compiler.plan import Allocation, Arena, GraphPlan, Lifetime, State
from neurun_viz.core.compiler.planners import PLANNERS, Block, compute_extent, compute_peak
from neurun_viz.core.compiler.storage import find_root_operands, get_item_bytes, get_stored_bytes
from neurun_viz.core.compiler.target import Backend
from neurun_viz.core.support.text import format_bytes, format_plural


def _summarize(context: PassContext) -> str:
    counters = context.counters
    text = (
        f"{context.settings.planner} needs {format_bytes(counters['bytes'])} "
        f"in {format_plural(counters['arenas'], 'arena')}; the lower bound is {format_bytes(counters['bound'])}"
    )
    return f"{text}; {format_plural(counters['dynamic'], 'dynamic operand')} left out" if counters["dynamic"] else text


@define_pass("memory-planning", State.COMPILED, _summarize)
def plan_memory(plan: GraphPlan, context: PassContext) -> GraphPlan:
    sizes = {index: get_stored_bytes(plan.graph.operands[index]) for index in plan.lifetimes}
    members: defaultdict[str, list[tuple[int, int, Lifetime]]] = defaultdict(list)
    for index, lifetime in _compute_root_lifetimes(plan).items():
        if (size := sizes[index]) is not None:
            members[plan.locations[index].backend].append((index, size, lifetime))
    backends = (backend for backend in context.settings.target.backends if backend.name in members)
    arenas = tuple(_build_arena(plan, backend, members[backend.name], context) for backend in backends)
    dynamic = frozenset(index for index, size in sizes.items() if size is None)
    context.counters["dynamic"] += len(dynamic)
    return replace(plan, arenas=arenas, dynamic=dynamic)


def _compute_root_lifetimes(plan: GraphPlan) -> dict[int, Lifetime]:
    lifetimes = dict(plan.lifetimes)
    for child, root in find_root_operands(plan).items():
        child_lifetime, root_lifetime = lifetimes.pop(child), lifetimes[root]
        lifetimes[root] = Lifetime(
            min(child_lifetime.first, root_lifetime.first), max(child_lifetime.last, root_lifetime.last)
        )
    return lifetimes


def _build_arena(
    plan: GraphPlan, backend: Backend, members: list[tuple[int, int, Lifetime]], context: PassContext
) -> Arena:
    members.sort(key=lambda member: member[2].first)
    alignment = max(backend.alignment, *(get_item_bytes(plan.graph.operands[index]) for index, _, _ in members))
    blocks = [Block(size + -size % alignment, span.first, span.last) for _, size, span in members]
    offsets = PLANNERS[context.settings.planner](blocks)
    allocations = {
        index: Allocation(offset, size, lifetime)
        for (index, size, lifetime), offset in zip(members, offsets, strict=True)
    }
    size, (bound, position) = compute_extent(blocks, offsets), compute_peak(blocks)
    live = tuple(index for index, _, span in members if span.first <= position <= span.last)
    peak_operation = plan.graph.operations[plan.order[position]]
    context.counters.update(arenas=1, bytes=size, bound=bound)
    context.report(
        "added",
        f"an arena of {format_bytes(size)} on {backend.name} for {format_plural(len(members), 'operand')}; "
        f"{format_bytes(bound)} are live at its peak, {context.format_operation(peak_operation)}",
    )
    return Arena(backend.name, size, alignment, allocations, bound, peak_operation.index, live)
