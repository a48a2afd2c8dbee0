"""Commands that change the graph view or recompile the model."""

from dataclasses import replace

from neurun_viz.core import render
from neurun_viz.core.analysis.operation_metrics import RUNTIME_OVERLAYS
from neurun_viz.core.compiler import PLANNERS, TARGETS, Plan, Snapshot
from neurun_viz.core.console.arguments import get_next_cyclic, parse_count, parse_path
from neurun_viz.core.console.command_table import Reply
from neurun_viz.core.console.session import COMMANDS, Selection, Session
from neurun_viz.core.reports.plan import build_plan_report, format_memory
from neurun_viz.core.support.errors import NeurunError, parse_choice
from neurun_viz.core.support.text import format_bytes, format_table

_MAX_CHANGES = 10


def _list_snapshot_names(session: Session) -> list[str]:
    return list(dict.fromkeys([*_list_states(session), *(s.name for s in session.plan.snapshots)]))


@COMMANDS.register("state STATE|PASS", is_required=True, keys="$", choices=_list_snapshot_names)
def _show_state(session: Session, name: str) -> Reply:
    """Show the graph in a state of the Plan, or after a single pass."""
    return _show_snapshot(session, session.plan.snapshot(name), by_state=name.lower() in _list_states(session))


@COMMANDS.register("next-state", keys="]", footer="state")
def _show_next_state(session: Session, _: str) -> Reply:
    """Show the next state: NONE, LOWERED, LINEARIZED, COMPILED."""
    return _shift_state(session, 1)


@COMMANDS.register("previous-state", keys="[")
def _show_previous_state(session: Session, _: str) -> Reply:
    """Show the previous state."""
    return _shift_state(session, -1)


@COMMANDS.register("next-pass", keys="}")
def _show_next_pass(session: Session, _: str) -> Reply:
    """Show the graph after the next pass, with what it added, removed or changed."""
    return _shift_pass(session, 1)


@COMMANDS.register("previous-pass", keys="{")
def _show_previous_pass(session: Session, _: str) -> Reply:
    """Show the graph after the previous pass."""
    return _shift_pass(session, -1)


@COMMANDS.register("target [NAME|FILE]", keys="T", choices=lambda _: TARGETS)
def _switch_target(session: Session, name: str) -> list[str]:
    """Compile for another target; without a name, the next built-in one. The execution position is kept."""
    choice = str(parse_path(name)) if name else get_next_cyclic([*TARGETS], session.plan.target.name)
    return _switch_plan(session, session.plan.recompile(target=choice, interpret=False))


@COMMANDS.register("planner [NAME]", keys="P", choices=lambda _: PLANNERS)
def _switch_planner(session: Session, name: str) -> list[str]:
    """Plan memory with another planner; without a name, the next one."""
    choice = name or get_next_cyclic([*PLANNERS], session.plan.planner)
    return _switch_plan(session, session.plan.recompile(planner=choice, interpret=False))


@COMMANDS.register("overlay [NAME]", keys="O", choices=lambda session: [*session.overlays, "off"])
def _switch_overlay(session: Session, name: str) -> Reply:
    """Color the graph by time, macs, bytes, range or saturation, or turn the overlay off."""
    names = [*session.overlays, "off"]
    choice = parse_choice(name, "overlay", names) if name else get_next_cyclic(names, session.overlay_name or "off")
    if choice == "off":
        session.overlay_name = None
        return Reply(["overlay off"])
    session.overlay_name = choice
    overlay = session.get_overlay()
    assert overlay is not None
    ranked = sorted(overlay.operation_values.items(), key=lambda item: -item[1].level)[:5]
    rows = [(session.names.format_operation(ref), overlay_value.text) for ref, overlay_value in ranked]
    if not rows:
        return Reply([f"{overlay.title}: {'updates as operations run' if choice in RUNTIME_OVERLAYS else 'no values'}"])
    summary = f"{overlay.title}: highest is {' at '.join(rows[0][::-1])}"
    return Reply([summary], None, lambda: [summary, *format_table(rows)])


@COMMANDS.register("sort", keys="~")
def _toggle_sorting(session: Session, _: str) -> str:
    """Toggle the list order between the overlay's metric, highest first, and execution order."""
    overlay = session.get_overlay()
    if overlay is None:
        raise NeurunError("no overlay is active", hint="Select a metric to sort by with overlay NAME.")
    session.is_sorted = not session.is_sorted
    return f"sorted by {overlay.title}" if session.is_sorted else "in execution order"


@COMMANDS.register("zoom-in", keys="+")
def _zoom_in(session: Session, _: str) -> str:
    """Show more detail in the graph."""
    return _shift_zoom(session, 1)


@COMMANDS.register("zoom-out", keys="-")
def _zoom_out(session: Session, _: str) -> str:
    """Show less detail in the graph."""
    return _shift_zoom(session, -1)


@COMMANDS.register("fold [DEPTH|off]", keys="z")
def _fold_scopes(session: Session, depth: str) -> str:
    """Fold name scopes at a depth and collapse repeated blocks; without a depth, one level deeper."""
    next_depth = get_next_cyclic([None, 1, 2, 3, 4], session.view.fold)
    fold = None if depth.lower() == "off" else parse_count(depth) if depth else next_depth
    session.view = replace(session.view, fold=fold, expanded_folds=frozenset())
    return "unfolded" if fold is None else f"folded at depth {fold}"


@COMMANDS.register("around [RADIUS|off]", keys="a")
def _toggle_neighborhood(session: Session, radius: str) -> str:
    """Draw only the neighborhood of the cursor, or the whole graph again."""
    if radius.lower() == "off" or (not radius and session.view.around is not None):
        session.view = replace(session.view, around=None)
        return "showing the whole graph"
    session.view = replace(session.view, around=session.cursor[1], radius=parse_count(radius, session.view.radius))
    return f"within {session.view.radius} edges of {session.names.format_operation(session.cursor)}"


@COMMANDS.register("memory", keys="m")
def _toggle_memory_view(session: Session, _: str) -> str | Reply:
    """Switch between the graph and its lifetimes or memory map, and report the arena usage."""
    plan = session.plan
    if plan.reason is not None:
        raise NeurunError(f"no memory plan: {plan.reason}")
    shows_chart = not session.view.should_show_lifetimes(session.snapshot.state)
    has_lifetimes = any(graph.lifetimes for graph in session.snapshot.graphs)
    session.view = replace(session.view, timeline=shows_chart, state=session.view.state if has_lifetimes else None)
    if not shows_chart:
        return "showing the graph"
    return Reply([_format_arena_size(plan)], None, lambda: format_memory(plan, build_plan_report(plan)))


@COMMANDS.register("graph", keys="|")
def _print_graph(session: Session, _: str) -> list[str]:
    """Print the graph as text."""
    return render.render_text(session.plan, session.view).splitlines()


@COMMANDS.register("export FILE", is_required=True, is_path=True, keys="e", footer="export")
def _export_diagram(session: Session, text: str) -> Reply:
    """Write the diagram of the current step as .svg, .png, .pdf or .dot."""
    paths = render.export(session.plan, parse_path(text), session.view, session.get_marks())
    return Reply([f"wrote {path}" for path in paths], paths)


def _list_states(session: Session) -> list[str]:
    return [state.value for state in session.plan.states]


def _shift_state(session: Session, offset: int) -> Reply:
    name = get_next_cyclic(_list_states(session), session.snapshot.state.value, offset)
    return _show_snapshot(session, session.plan.snapshot(name), by_state=True)


def _shift_pass(session: Session, offset: int) -> Reply:
    snapshot = get_next_cyclic(session.plan.snapshots, session.snapshot, offset)
    return _show_snapshot(session, snapshot, by_state=False)


def _show_snapshot(session: Session, snapshot: Snapshot, *, by_state: bool) -> Reply:
    session.view = replace(session.view, state=snapshot.state if by_state else snapshot.name, timeline=None)
    passes = [s for s in session.plan.snapshots if s.state is snapshot.state] if by_state else [snapshot]
    effective = [s for s in passes if s.changes] or passes[-1:]
    title = snapshot.state.name if by_state else f"{snapshot.name} ({snapshot.state.name})"
    summary = f"{title}: {'; '.join(s.summary for s in effective)}"
    changes = () if by_state else snapshot.changes[:_MAX_CHANGES]
    return Reply([summary], None, lambda: [summary, *(f"  {change.description}" for change in changes)])


def _switch_plan(session: Session, plan: Plan) -> list[str]:
    """The selection, jump history and breakpoints may refer to nodes that only the old Plan has."""
    names, selection = session.names, session.selection
    if selection.operation and (origin := names.get_operation(selection.operation).origin) is not None:
        selection = Selection((selection.operation[0], origin))
    elif selection.operand is not None and names.get_operand(selection.operand).origin is not None:
        selection = Selection(selection.operation)
    session.debugger.switch_plan(plan)
    session.jump_history.clear()
    session.select(selection)
    if all(session.view.state not in (None, s.state, s.name) for s in plan.snapshots):
        session.view = replace(session.view, state=None, timeline=None)
    memory = plan.reason or _format_arena_size(plan)
    return [f"target {plan.target.name}, planner {plan.planner}: {memory}", *plan.notes]


def _format_arena_size(plan: Plan) -> str:
    return f"arena {format_bytes(plan.arena_bytes)}, lower bound {format_bytes(plan.lower_bound_bytes)}"


def _shift_zoom(session: Session, offset: int) -> str:
    zoom = (session.default_zoom if session.view.zoom is None else session.view.zoom).shift(offset)
    session.view = replace(session.view, zoom=zoom)
    return f"zoom: {zoom.name.lower()}"
