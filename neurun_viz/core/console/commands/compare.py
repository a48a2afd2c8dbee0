"""Commands that compare the run with a reference."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from neurun_viz.core.console.arguments import list_operands, parse_path
from neurun_viz.core.console.command_table import Reply
from neurun_viz.core.console.launch_config import open_named_reference
from neurun_viz.core.console.session import COMMANDS, Selection, Session
from neurun_viz.core.ir import OperandRef
from neurun_viz.core.support.errors import NeurunError

# The comparison modules are imported on first use, to keep the launch fast.


@COMMANDS.register("compare [REFERENCE]", keys="X", choices=lambda _: ("litert", "onnxruntime"))
def _compare_with_reference(session: Session, text: str) -> Reply:
    """Compare with another model, a dump, litert or onnxruntime. Without a reference, show the report."""
    from neurun_viz.core.reports.comparison import format_comparison, format_verdict

    if text:
        session.debugger.require_inputs()
        name = text if text.startswith("./") else str(parse_path(text))
        session.set_reference(open_named_reference(name, session.plan.model))
    comparison = session.require_comparison().comparison
    if not text:
        return Reply(format_comparison(comparison), comparison)
    summary = [*comparison.notes, *format_verdict(comparison)]
    return Reply(summary, comparison, lambda: [*comparison.notes, *format_comparison(comparison)])


@COMMANDS.register("divergence", keys="D")
def _goto_divergence(session: Session, _: str) -> Reply:
    """Go to the first divergence, or else to the largest local error, and show the difference."""
    from neurun_viz.core.analysis.findings import Finding
    from neurun_viz.core.debug.stops import Stop
    from neurun_viz.core.reports.comparison import format_verdict

    comparison = session.require_comparison().comparison
    divergence, lines = comparison.first_divergence, format_verdict(comparison)
    diverging_rows = [row for row in comparison.rows if divergence and row.pair.model_index == divergence.index]
    rows = diverging_rows or comparison.ranking
    if not rows:
        return Reply(lines)
    row, graph = rows[0], comparison.model.main
    operand = (graph, row.pair.model_index)
    sample = divergence.sample_id if divergence else row.local.worst_sample_id
    _seek_to_operand(session, sample.frame or 0, operand)
    session.jump_to(Selection((graph, row.operation.index), operand))
    session.display = "difference"
    _select_worst_element(session)
    if divergence is None:
        return Reply((f"{lines[0]}; the largest local error is at {row.operation}",))
    finding = Finding((graph, divergence.operation), divergence.reason, (graph, divergence.index))
    summary = f"first divergence: {row.operation} {divergence.sample_id}".rstrip()
    return Reply([summary], Stop.from_findings("breakpoint", session.timeline, finding), lambda: lines)


@COMMANDS.register("difference [OPERAND]", keys="6", aliases=["diff"], choices=list_operands)
def _show_difference(session: Session, text: str) -> Reply:
    """Show a value beside the reference's, with a heatmap of their difference."""
    from neurun_viz.core.console.side_by_side import format_side_by_side

    session.require_comparison()
    if text:
        session.select_operand(session.names.find_operand(text))
    session.display = "difference"
    return Reply(format_full_text=lambda: format_side_by_side(session))


@COMMANDS.register("ranking", keys="J")
def _list_local_errors(session: Session, _: str) -> Reply:
    """List the largest local errors, each with the evidence for its cause."""
    from neurun_viz.core.reports.comparison import format_ranking

    comparison = session.require_comparison().comparison
    return Reply(format_ranking(comparison) or ["no operation has a local error"], comparison.ranking)


@COMMANDS.register("harm", keys="Z")
def _rank_sensitivity(session: Session, _: str) -> Reply:
    """Rank the layers by sensitivity: the output error that each causes alone. Takes one run per layer."""
    from neurun_viz.core.reports.comparison import format_sensitivity

    live = session.require_comparison()
    live.enable_sensitivity()
    session.overlays["harm"] = partial(live.get_overlay, "harm")
    comparison = live.comparison
    return Reply(format_sensitivity(comparison) or ["no operation has a local error"], comparison.harm_ranking)


def _seek_to_operand(session: Session, frame: int, operand: OperandRef) -> None:
    """Seek to just after the step that writes `operand` in `frame`."""
    debugger = session.debugger
    debugger.goto_frame(frame)
    if (write_step := session.timeline.find_write_step(operand)) is None:
        raise NeurunError(f"the run stops before {session.names.format_operand(operand)} is computed")
    debugger.goto(write_step)


def _select_worst_element(session: Session) -> None:
    from neurun_viz.core.console.side_by_side import SideBySide

    tensor = session.get_selected_value()
    with suppress(NeurunError):
        element = SideBySide(tensor, session.require_comparison().get_reference_value(tensor)).find_worst_element()
        session.selection = replace(session.selection, element=element)
