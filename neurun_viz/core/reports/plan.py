"""The `plan` report: states, passes, placements with their reasons, and memory."""

from collections.abc import Mapping
from typing import Any

from neurun_viz.core.compiler import GraphPlan, Plan
from neurun_viz.core.inputs.assumed_shapes import describe_assumed_shapes
from neurun_viz.core.reports.sections import join_sections, truncate_list
from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.options import format_option
from neurun_viz.core.support.text import escape_unprintable, format_bytes, format_plural, format_table

_MAX_LISTED_CHANGES = 6
_MAX_LISTED_OPERANDS = 8


def build_plan_report(plan: Plan, assumed_shapes: Mapping[str, Dims] | None = None) -> dict[str, Any]:
    main = plan.model.main
    return {
        "state": plan.state.name,
        "reason": plan.reason,
        "states": [state.name for state in plan.states],
        "target": plan.target.name,
        "planner": plan.planner,
        "arena_bytes": plan.arena_bytes,
        "lower_bound_bytes": plan.lower_bound_bytes,
        "dynamic_operands": sum(len(graph.dynamic) for graph in plan.graphs),
        "assumed_shapes": dict(assumed_shapes or {}),
        "passes": [
            {
                "name": snapshot.name,
                "state": snapshot.state.name,
                "summary": snapshot.summary,
                "changes": [
                    {"effect": c.effect, "graph": c.graph, "description": c.description} for c in snapshot.changes
                ],
            }
            for snapshot in plan.snapshots[1:]
        ],
        "operations": _serialize_operations(plan.graphs[main]),
        "subgraphs": [
            {"graph": graph.graph.index, "operations": _serialize_operations(graph)}
            for graph in plan.graphs
            if graph.graph.index != main
        ],
        "arenas": [
            {
                "graph": graph.graph.index,
                "backend": arena.backend,
                "bytes": arena.size,
                "lower_bound_bytes": arena.lower_bound,
                "alignment": arena.alignment,
                "peak_operation": arena.peak_operation,
                "live_at_peak": list(arena.live_at_peak),
                "allocations": [
                    {
                        "operand": index,
                        "offset": a.offset,
                        "bytes": a.size,
                        "first": a.lifetime.first,
                        "last": a.lifetime.last,
                    }
                    for index, a in arena.allocations.items()
                ],
            }
            for graph in plan.graphs
            for arena in graph.arenas
        ],
        "notes": list(plan.notes),
    }


def format_plan(plan: Plan, info: dict[str, Any]) -> list[str]:
    summary = [" → ".join(info["states"]), f"target {info['target']}, planner {info['planner']}"]
    summary += describe_assumed_shapes(info["assumed_shapes"])
    entries_by_graph = {plan.model.main: info["operations"]} | {g["graph"]: g["operations"] for g in info["subgraphs"]}
    rows = [
        (f"{plan.model.get_graph_prefix(graph)}#{op['index']}", op["type"], op["layout"] or "", op["reason"])
        for graph, entries in entries_by_graph.items()
        for op in entries
    ]
    sections = {
        plan.model.name: [*summary, *filter(None, [info["reason"]]), *info["notes"]],
        "Passes": [line for entry in info["passes"] for line in _format_pass(entry)],
        "Operations, in execution order": format_table(rows, right_aligned={0}),
        "Memory (activations only)": format_memory(plan, info),
    }
    return [escape_unprintable(line) for line in join_sections(sections)]


def _serialize_operations(plan: GraphPlan) -> list[dict[str, Any]]:
    entries = []
    for index in plan.order:
        operation, placement = plan.graph.operations[index], plan.placements.get(index)
        entries.append(
            {
                "index": index,
                "type": operation.type,
                "backend": placement.backend if placement else "interpreter",
                "layout": placement.layout if placement else None,
                "reason": placement.reason if placement else "interpreted: the plan is not compiled",
                "origin": operation.origin,
            }
        )
    return entries


def _format_pass(entry: dict[str, Any]) -> list[str]:
    changes = truncate_list([change["description"] for change in entry["changes"]], _MAX_LISTED_CHANGES)
    return [f"{entry['name']} ({entry['state']}): {entry['summary']}", *(f"    {change}" for change in changes)]


def format_memory(plan: Plan, info: dict[str, Any]) -> list[str]:
    lines = []
    for arena in info["arenas"]:
        prefix = plan.model.get_graph_prefix(arena["graph"])
        lines.append(f"{prefix} {arena['backend']}: {_format_size(arena['bytes'], arena)}".lstrip())
        if arena["peak_operation"] is not None:
            sizes = {allocation["operand"]: allocation["bytes"] for allocation in arena["allocations"]}
            largest = sorted(arena["live_at_peak"], key=lambda index: -sizes[index])
            live = [f"{prefix}%{index} {format_bytes(sizes[index])}" for index in largest]
            live = truncate_list(live, _MAX_LISTED_OPERANDS, suffix="")
            peak = plan.graphs[arena["graph"]].graph.operations[arena["peak_operation"]]
            lines.append(f"    peak at {prefix}{peak}, live operands: {', '.join(live)}")
    if len(info["arenas"]) > 1:
        lines.append(f"total: {_format_size(info['arena_bytes'], info)}")
    if info["dynamic_operands"]:
        options = ", ".join(map(format_option, ("dims", "shapes", "inputs")))
        lines.append(f"excludes {format_plural(info['dynamic_operands'], 'operand')} of unknown size; see {options}")
    return lines


def _format_size(size: int, entry: dict[str, Any]) -> str:
    bound = entry["lower_bound_bytes"]
    ratio = f" (×{size / bound:.3f})" if bound else ""
    return f"{format_bytes(size)} ({size:,} bytes), lower bound {bound:,}{ratio}"
