"""Commands for breakpoints and watches."""

from contextlib import suppress

from neurun_viz.core.console.arguments import (
    evaluate_array,
    list_operands,
    list_operations,
    parse_count,
    parse_expression,
)
from neurun_viz.core.console.command_table import Reply
from neurun_viz.core.console.session import COMMANDS, Session
from neurun_viz.core.console.status_text import format_watches, report_stop
from neurun_viz.core.debug.breakpoints import KEYWORDS, NanBreakpoint
from neurun_viz.core.replay.timeline import NoValueError
from neurun_viz.core.support.errors import NeurunError


@COMMANDS.register(
    "break CONDITION",
    is_required=True,
    keys="B",
    aliases=["b"],
    choices=lambda session: [*KEYWORDS, "divergence", *list_operations(session)],
)
def _add_breakpoint(session: Session, condition: str) -> str:
    """Stop before an operation (#12, CONV_2D, block_3/*), or after one that meets a condition: nan, fp16,
    divergence, saturation [FRACTION] or [OPERATION] if EXPRESSION."""
    return _describe_breakpoint(session, session.add_breakpoint(condition))


@COMMANDS.register("toggle [OPERATION]", keys="b", footer="break")
def _toggle_breakpoint(session: Session, text: str) -> str:
    """Set or clear a breakpoint at the cursor."""
    debugger = session.debugger
    graph, operation = ref = session.names.find_operation(text) if text else session.cursor
    numbers = [number for number, entry in debugger.breakpoints.items() if entry.operations == {ref}]
    if not numbers:
        label = f"{session.plan.model.get_graph_prefix(graph)}#{operation}"
        return _add_breakpoint(session, label)
    for number in numbers:
        del debugger.breakpoints[number]
    return f"cleared the breakpoint at {session.names.format_operation(ref)}"


@COMMANDS.register("nan", keys="N")
def _find_first_nan(session: Session, _: str) -> Reply:
    """Run from the start to the first operation that produces a NaN or Inf, and show the cause."""
    debugger = session.debugger
    user_breakpoints, debugger.breakpoints = debugger.breakpoints, {0: NanBreakpoint()}
    try:
        debugger.restart()
        reply = report_stop(session, debugger.run())
    finally:
        debugger.breakpoints = user_breakpoints
    is_all_finite = reply.value is None and debugger.finished
    return Reply(("no operation produces a NaN or Inf on this input",)) if is_all_finite else reply


@COMMANDS.register("breakpoints", keys="L")
def _list_breakpoints(session: Session, _: str) -> list[str]:
    """List the breakpoints and watches."""
    lines = [_describe_breakpoint(session, number) for number in session.debugger.breakpoints]
    return lines + format_watches(session) or ["no breakpoints or watches"]


@COMMANDS.register("delete [NUMBER]", keys=["delete"], prompts=True)
def _delete_breakpoint(session: Session, text: str) -> str:
    """Delete a breakpoint, or all of them."""
    breakpoints = session.debugger.breakpoints
    if not text:
        breakpoints.clear()
        return "deleted all breakpoints"
    if breakpoints.pop(parse_count(text), None) is None:
        raise NeurunError(f"breakpoint {text} not found")
    return f"deleted breakpoint {text}"


@COMMANDS.register("watch EXPRESSION", is_required=True, keys="w", choices=list_operands)
def _add_watch(session: Session, text: str) -> str:
    """Show the value of an expression at every stop."""
    watch = parse_expression(session, text)
    with suppress(NoValueError):
        evaluate_array(session, watch)
    session.watches.append(watch)
    return format_watches(session)[-1]


@COMMANDS.register("unwatch [NUMBER]", keys="W", prompts=True)
def _remove_watch(session: Session, text: str) -> str:
    """Remove a watch, or all of them."""
    if not text:
        session.watches.clear()
        return "removed all watches"
    if not 1 <= parse_count(text) <= len(session.watches):
        raise NeurunError(f"watch {text} not found")
    return f"removed watch {text}: {session.watches.pop(int(text) - 1).text}"


def _describe_breakpoint(session: Session, number: int) -> str:
    entry = session.debugger.breakpoints[number]
    labels = [session.names.format_operation(ref) for ref in sorted(entry.operations)[:4]]
    if len(entry.operations) > 4:
        labels.append(f"{len(entry.operations) - 4:,} more")
    return f"breakpoint {number}: {entry.text}" + (f" ({', '.join(labels)})" if labels else "")
