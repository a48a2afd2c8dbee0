"""Unused-operand elimination."""

from dataclasses import replace

from neurun_viz.core.compiler.passes.context import PassContext, define_pass
from neurun_viz.core.compiler.plan import GraphPlan, State
from neurun_viz.core.support.text import format_plural


def _summarize(context: PassContext) -> str:
    count = len(context.changes)
    return f"removed {format_plural(count, 'unused operand')}" if count else "every operand is in use"


@define_pass("unused-operand-elimination", State.LOWERED, _summarize)
def eliminate_unused_operands(plan: GraphPlan, context: PassContext) -> GraphPlan:
    graph = plan.graph
    used: set[int | None] = {*graph.inputs, *graph.outputs, *graph.captures}
    for operation in graph.operations.values():
        used.update(operation.inputs, operation.outputs)
        # Intermediates have no values, but the operation uses their quantization.
        intermediates = operation.attributes.get("intermediates")
        if operation.dialect.startswith("tflite") and type(intermediates) is tuple:
            used.update(intermediates)
    unused = [index for index in graph.operands if index not in used]
    if not unused:
        return plan
    graph = graph.clone()
    for index in unused:
        graph.remove_operand(index)
        context.report("removed", f"{context.prefix}%{index}: no operation reads or writes it", operand=index)
    return replace(plan, graph=graph)
