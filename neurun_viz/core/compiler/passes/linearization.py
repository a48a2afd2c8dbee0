"""Linearization: computes the lifetime of each activation in the execution order."""

from dataclasses import replace

from neurun_viz.core.compiler.passes.context import PassContext, define_pass
from neurun_viz.core.compiler.plan import GraphPlan, Lifetime, State
from neurun_viz.core.compiler.storage import is_activation
from neurun_viz.core.support.text import format_plural


def _summarize(context: PassContext) -> str:
    reordered_count = len(context.changes)
    order = f"in file order except {reordered_count:,}" if reordered_count else "in file order"
    operations, lifetimes = context.counters["operations"], context.counters["lifetimes"]
    return f"{format_plural(operations, 'operation')} {order}, {format_plural(lifetimes, 'lifetime')}"


@define_pass("linearization", State.LINEARIZED, _summarize)
def linearize(plan: GraphPlan, context: PassContext) -> GraphPlan:
    graph = plan.graph
    last_read = {i: position for position, n in enumerate(plan.order) for i in graph.operations[n].inputs}
    last_read |= dict.fromkeys(graph.outputs, len(plan.order) - 1)
    lifetimes = {
        index: Lifetime(position, last_read.get(index, position))
        for position, op_index in enumerate(plan.order)
        for index in graph.operations[op_index].outputs
        if index is not None and is_activation(plan, graph.operands[index])
    }
    _report_reordering(plan, context)
    context.counters.update(operations=len(plan.order), lifetimes=len(lifetimes))
    return replace(plan, lifetimes=lifetimes)


def _report_reordering(plan: GraphPlan, context: PassContext) -> None:
    min_later_index = plan.graph.next_operation_index
    for op_index in reversed(plan.order):
        operation = plan.graph.operations[op_index]
        if operation.dialect == "neurun":
            continue
        if op_index > min_later_index:
            label, other = context.format_operation(operation), f"{context.prefix}#{min_later_index}"
            context.report("changed", f"{label} runs before {other}, which depends on it", operation=op_index)
        min_later_index = min(min_later_index, op_index)
