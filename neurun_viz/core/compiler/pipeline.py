"""Compiler driver: runs the passes, verifies the plan after each, and records the snapshots."""

from collections.abc import Iterable

from neurun_viz.core.compiler.passes.assignment import assign_backends
from neurun_viz.core.compiler.passes.concat_elimination import eliminate_concatenations
from neurun_viz.core.compiler.passes.context import Pass, PassContext, UnsupportedGraphError
from neurun_viz.core.compiler.passes.copies import insert_constants, insert_permutes
from neurun_viz.core.compiler.passes.linearization import linearize
from neurun_viz.core.compiler.passes.memory import plan_memory
from neurun_viz.core.compiler.passes.permute_elimination import eliminate_permutes
from neurun_viz.core.compiler.passes.unused_operands import eliminate_unused_operands
from neurun_viz.core.compiler.plan import GraphPlan, Plan, Snapshot, State
from neurun_viz.core.compiler.settings import CompilerSettings
from neurun_viz.core.compiler.storage import get_model_layout
from neurun_viz.core.compiler.target import Target
from neurun_viz.core.compiler.verifier import find_plan_faults
from neurun_viz.core.ir import Graph, Model
from neurun_viz.core.ir.verifier import find_faults
from neurun_viz.core.support.files import StrPath
from neurun_viz.core.support.gc_control import defer_gc
from neurun_viz.core.support.text import format_plural

PASSES = (
    eliminate_unused_operands,
    assign_backends,
    insert_constants,
    insert_permutes,
    eliminate_permutes,
    eliminate_concatenations,
    linearize,
    plan_memory,
)


def compile_model(
    model: Model,
    target: Target | StrPath | None = None,
    planner: str | None = None,
    *,
    overrides: Iterable[str] = (),
    interpret: bool = False,
) -> Plan:
    """Compile `model` for `target`: a built-in target's name, a TOML file or a Target.

    `target` and `planner` default to the nnpackage's config, then to `cpu` and the default planner.
    `overrides` are strings such as "CONV_2D=cpu", "12=cpu" and "g2#5=cpu". A model that cannot be compiled
    does not raise: its Plan has the state NOT_COMPILED and a `reason`, and can still be debugged.
    """
    settings = CompilerSettings.resolve(
        model, {"target": target, "planner": planner, "overrides": overrides, "interpret": interpret}
    )
    return run_passes(model, settings)


@defer_gc()
def run_passes(model: Model, settings: CompilerSettings) -> Plan:
    graphs = tuple(GraphPlan(graph, _compute_complete_order(graph)) for graph in model.graphs)
    operations, operands = sum(len(g.order) for g in graphs), sum(len(g.graph.operands) for g in graphs)
    summary = f"{format_plural(operations, 'operation')} and {format_plural(operands, 'operand')}, as in the file"
    snapshots = [Snapshot("model", State.NONE, graphs, summary=summary)]
    reason = _describe_faults(model) or settings.interpret_reason
    if reason is None:
        layout = get_model_layout(model)
        try:
            for compiler_pass in PASSES:
                snapshots.append(_apply_pass(compiler_pass, snapshots[-1], PassContext(model, settings, layout)))
            return Plan(model, tuple(snapshots), settings, run_passes)
        except UnsupportedGraphError as error:
            reason = str(error)
    interpreted = Snapshot("interpretation", State.NOT_COMPILED, graphs, summary=reason)
    return Plan(model, (snapshots[0], interpreted), settings, run_passes, reason)


def _compute_complete_order(graph: Graph) -> tuple[int, ...]:
    """Operations blocked by a cycle come last, so that an invalid graph is still displayed in full."""
    return tuple(dict.fromkeys((*graph.compute_execution_order(), *graph.operations)))


def _describe_faults(model: Model) -> str | None:
    faults = model.faults or [fault for graph in model.graphs for fault in find_faults(graph)]
    if not faults:
        return None
    location = "" if faults[0].graph == model.main else f" in g{faults[0].graph}"
    suffix = f" (and {format_plural(len(faults) - 1, 'more fault')})" if len(faults) > 1 else ""
    return f"the model is invalid{location}: {faults[0].message}{suffix}"


def _apply_pass(compiler_pass: Pass, previous: Snapshot, context: PassContext) -> Snapshot:
    graphs = []
    for context.graph, plan in enumerate(previous.graphs):
        graphs.append(compiler_pass.run(plan, context))
        for fault in find_plan_faults(graphs[-1], context.settings.target, verified=plan):
            raise AssertionError(f"{compiler_pass.name} produced invalid graph {context.graph}: {fault}")
    return Snapshot(
        compiler_pass.name, compiler_pass.state, tuple(graphs), tuple(context.changes), compiler_pass.summarize(context)
    )
