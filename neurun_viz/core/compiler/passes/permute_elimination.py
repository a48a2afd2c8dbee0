"""Permute elimination: removes a Permute whose output bytes already exist in the same address space."""

from collections import defaultdict
from dataclasses import replace
from typing import cast

from neurun_viz.core.compiler.passes.context import PassContext, define_pass
from neurun_viz.core.compiler.plan import GraphPlan, State, StorageLocation
from neurun_viz.core.compiler.storage import get_storage_key
from neurun_viz.core.ir import Operand
from neurun_viz.core.support.text import escape_unprintable, format_plural


def _summarize(context: PassContext) -> str:
    removed, permute_count = len(context.changes), context.counters["Permutes"]
    if not permute_count:
        return "no Permutes"
    if not removed:
        return "every Permute is needed"
    return f"removed {removed:,} of {format_plural(permute_count, 'Permute')} as redundant"


@define_pass("permute-elimination", State.LOWERED, _summarize)
def eliminate_permutes(plan: GraphPlan, context: PassContext) -> GraphPlan:
    """The source operand is always retained, so that the file's operands keep their indices."""
    replacements = _find_replacements(plan, context)
    if not replacements:
        return plan
    graph, locations, placements = plan.graph.clone(), dict(plan.locations), dict(plan.placements)
    graph.outputs = tuple(replacements.get(index, index) for index in graph.outputs)
    rewired: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for copy, replacement in replacements.items():
        for use in graph.operands[copy].uses:
            rewired[use.operation][use.slot] = replacement
    for op_index, by_slot in rewired.items():
        graph.replace_inputs(op_index, by_slot)
    for copy, replacement in replacements.items():
        op_index = cast(int, graph.operands[copy].definition)
        reason = _explain_removal(graph.operands[replacement], locations[replacement], locations[copy], context.prefix)
        description = f"{context.prefix}#{op_index} Permute: {reason}, so consumers use {context.prefix}%{replacement}"
        context.report("removed", description, operation=op_index, operand=copy)
        graph.remove_operation(op_index)
        graph.remove_operand(copy)
        del locations[copy], placements[op_index]
    order = tuple(op_index for op_index in plan.order if op_index in placements)
    return replace(plan, graph=graph, order=order, placements=placements, locations=locations)


def _find_replacements(plan: GraphPlan, context: PassContext) -> dict[int, int]:
    """Map each redundant copy to its replacement: the source or an earlier copy."""
    target, replacements = context.settings.target, {}
    available: dict[object, int] = {}
    for op_index in plan.order:
        operation = plan.graph.operations[op_index]
        if operation.dialect == "neurun" and operation.type == "Permute":
            context.counters["Permutes"] += 1
            source, copy = operation.inputs[0], operation.outputs[0]
            assert source is not None and copy is not None
            for index in (source, copy):
                key = get_storage_key(plan.graph.operands[source], plan.locations[index], target)
                replacement = available.setdefault((source, key), index)
            if replacement != copy:
                replacements[copy] = replacement
    return replacements


def _explain_removal(operand: Operand, retained: StorageLocation, removed: StorageLocation, prefix: str) -> str:
    reasons = []
    if retained.backend != removed.backend:
        reasons.append(f"{retained.backend} and {removed.backend} share their memory")
    if retained.axis_order != removed.axis_order:
        shape = escape_unprintable(operand.shape.dims_text)
        reasons.append(f"{prefix}%{operand.file_index} is {shape}, the same bytes in either layout")
    return " and ".join(reasons)
