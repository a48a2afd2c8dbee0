"""Commands that change the execution position."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from neurun_viz.core.analysis.expression_trees import build_tree_rows
from neurun_viz.core.console.arguments import list_operations, parse_count
from neurun_viz.core.console.command_table import Reply
from neurun_viz.core.console.session import COMMANDS, Selection, Session
from neurun_viz.core.console.status_text import format_stack, report_stop
from neurun_viz.core.debug.stops import Stop
from neurun_viz.core.reports.run import format_summary
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.tensors.values import describe_type


@COMMANDS.register("next [COUNT]", keys="n", aliases=["n"], footer="next")
def _step_over(session: Session, count: str) -> Reply:
    """Run the next operation, with its subgraphs. Inside an expression tree, go to the next node."""
    stage = session.selection.stage
    if stage is not None and not count and stage + 1 < len(session.get_stages()):
        return _show_stage(session, stage + 1)
    return _repeat_step(session, session.debugger.step, count)


@COMMANDS.register("back [COUNT]", keys="p", aliases=["previous"], footer="back")
def _step_back(session: Session, count: str) -> Reply:
    """Go back one operation, or one node of an expression tree."""
    stage = session.selection.stage
    if stage is not None and not count:
        return _show_stage(session, stage - 1) if stage else _leave_tree(session)
    return _repeat_step(session, session.debugger.back, count)


@COMMANDS.register("into", keys="s", aliases=["s", "step"], footer="into")
def _step_into(session: Session, _: str) -> Reply:
    """Step into the next operation's subgraph, or through the cursor's expression tree."""
    next_operation, stage = session.timeline.next_operation, session.selection.stage
    node = 0 if stage is None else stage + 1
    if next_operation is None or session.cursor not in (next_operation, session.debugger.last_operation):
        return _show_stage(session, node) if node < len(session.get_stages()) else _leave_tree(session)
    is_control = any(session.names.get_operation(ref).subgraphs for ref in (next_operation, session.cursor))
    # A single-node tree has no value other than the operation's output.
    if (stage is not None or not is_control) and max(node, 1) < _count_stages(session):
        return _show_stage(session, node)
    return report_stop(session, session.debugger.step(into=True))


@COMMANDS.register("out", keys="o", aliases=["finish"])
def _step_out(session: Session, _: str) -> Reply:
    """Step out of the expression tree, or run until the subgraph's caller completes."""
    if session.selection.stage is not None:
        return _leave_tree(session)
    return report_stop(session, session.debugger.step_out())


@COMMANDS.register("continue", keys="c", aliases=["c", "run"], footer="continue")
def _continue_forward(session: Session, _: str) -> Reply:
    """Run to a breakpoint or to the end."""
    return report_stop(session, session.debugger.run())


@COMMANDS.register("reverse", keys="C", aliases=["rc", "reverse-continue"])
def _continue_backward(session: Session, _: str) -> Reply:
    """Go back to a breakpoint or to the start."""
    return report_stop(session, session.debugger.run_back())


@COMMANDS.register("until [OPERATION]", keys="t", choices=list_operations)
def _run_to_operation(session: Session, text: str) -> Reply:
    """Go to just after this operation, or the one at the cursor."""
    debugger = session.debugger
    ref = session.names.find_operation(text) if text else session.cursor
    executed_step = session.timeline.find_completion_step(ref)
    # In a subgraph, run to the next iteration; in the main graph, stay in the current frame.
    if executed_step is not None and ref[0] == debugger.stack[0].graph:
        return report_stop(session, debugger.goto(executed_step))
    return report_stop(session, debugger.run_to(ref))


@COMMANDS.register("goto STEP", is_required=True, keys="g")
def _goto_step(session: Session, step: str) -> Reply:
    """Go to a step by its number, forward or backward."""
    return report_stop(session, session.debugger.goto(parse_count(step)))


@COMMANDS.register("frame [NUMBER]", keys="F")
def _goto_frame(session: Session, number: str) -> Reply:
    """Go to the end of a frame of the input sequence; without a number, of the next unfinished frame."""
    debugger = session.debugger
    next_frame = debugger.frame + session.timeline.step_id.is_end
    return report_stop(session, debugger.goto_frame(parse_count(number, next_frame)))


@COMMANDS.register("again [SIGNATURE]", keys="A", choices=lambda session: session.plan.model.signatures)
def _invoke_again(session: Session, signature: str) -> Reply:
    """Run another frame on the last input, or another signature on random input. Variables persist."""
    session.debugger.require_inputs()
    return report_stop(session, session.debugger.invoke(signature=signature or None))


@COMMANDS.register("restart", keys="r")
def _restart_run(session: Session, _: str) -> Reply:
    """Go back to the start. Breakpoints and edits are kept."""
    session.debugger.restart()
    return report_stop(session, None)


@COMMANDS.register("pause", keys=["space"])
def _pause_run(session: Session, _: str) -> None:
    """Pause a run after the current operation. Outside the TUI, press Ctrl-C."""
    session.debugger.pause()


@COMMANDS.register("stack", keys="K", aliases=["where", "bt"])
def _show_stack(session: Session, _: str) -> list[str]:
    """Show the call stack, with the iteration of each loop."""
    return format_stack(session)


def _repeat_step(session: Session, step: Callable[[], Stop | None], count: str) -> Reply:
    debugger, stop = session.debugger, None
    for _ in range(parse_count(count)):
        position = debugger.position
        if (stop := step()) is not None or debugger.position == position or debugger.is_paused:
            break
    return report_stop(session, stop)


def _count_stages(session: Session) -> int:
    """Return 0 for an operation that cannot run; executing it reports the reason."""
    try:
        return len(session.get_stages())
    except NeurunError:
        return 0


def _show_stage(session: Session, stage_index: int) -> Reply:
    stages = session.get_stages()
    if not stages:
        raise NeurunError(f"{session.names.format_operation(session.cursor)} computes no value")
    stage, previous = stages[stage_index], session.selection
    keeps_shape = previous.stage is not None and stages[previous.stage].value.shape == stage.value.shape
    selection = previous if keeps_shape else Selection(session.cursor)
    session.select(replace(selection, stage=stage_index))
    note = f" ({stage.row.note})" if stage.row.note else ""
    summary = (
        f"inside {session.names.format_operation(session.cursor)}, node {stage_index + 1} of {len(stages)}: "
        f"{stage.row.label}{note}, {describe_type(stage.operand, stage.value)}"
    )

    def format_full_text() -> Iterator[str]:
        yield summary
        for row in build_tree_rows(session.timeline, session.cursor, stage.row.node.root):
            yield f"{'▶' if row.node is stage.row.node else ' '} {row.guide}{row.label}  {row.note}".rstrip()
        yield from format_summary(stage.operand, stage.value)

    return Reply([summary], stage.value, format_full_text)


def _leave_tree(session: Session) -> Reply:
    session.select(Selection(session.cursor))
    return Reply((f"left the tree of {session.names.format_operation(session.cursor)}",))
