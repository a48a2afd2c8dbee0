"""Text that describes the execution position, the call stack and the watches."""

from neurun_viz.core.console.arguments import evaluate_array
from neurun_viz.core.console.command_table import Reply
from neurun_viz.core.console.session import Selection, Session
from neurun_viz.core.debug.stops import Stop
from neurun_viz.core.replay.timeline import NoValueError
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import LimitError, NeurunError
from neurun_viz.core.support.text import format_dims
from neurun_viz.core.tensors.statistics import compute_statistics
from neurun_viz.core.tensors.values import describe_type, format_array, make_placeholder_operand


def report_stop(session: Session, stop: Stop | None) -> Reply:
    """After execution, move the cursor to `stop` or to the last executed operation, and describe it."""
    debugger, names, previous = session.debugger, session.names, session.selection
    if stop is not None:
        operand = names.find_operand(stop.operand) if stop.operand and stop.element is not None else None
        session.select(Selection((stop.graph, stop.operation), operand, element=stop.element))
        lines = str(stop).splitlines()
        can_supply = stop.kind == "failure" and not isinstance(stop.error, LimitError)
        if can_supply and (labels := stop.get_output_labels(names)):
            lines.append(f"To continue, supply its outputs: {', '.join(f'supply {x} = FILE' for x in labels)}")
    else:
        operation = debugger.last_operation or session.timeline.next_operation or previous.operation
        # Stepping frame by frame keeps the selected slice.
        session.select(previous if operation == previous.operation and previous.stage is None else Selection(operation))
        lines = [("paused: " if debugger.is_paused else "") + format_position(session)]
    return Reply(lines, stop, lambda: [*lines, *format_watches(session)])


def format_comparison_notes(session: Session) -> list[str]:
    """Return the comparison's notes and its one-line verdict, or nothing without a reference."""
    if session.comparison is None:
        return []
    from neurun_viz.core.reports.comparison import format_verdict

    comparison = session.comparison.comparison
    return [*comparison.notes, format_verdict(comparison)[0]]


def format_position(session: Session) -> str:
    debugger, names, timeline = session.debugger, session.names, session.timeline
    frame_count = len(timeline.invocations)
    parts = [f"frame {debugger.frame} of 0–{frame_count - 1}"] if frame_count > 1 else []
    parts.append(f"step {debugger.position}")
    if (last := debugger.last_operation) is not None:
        outputs = zip(names.get_operation(last).outputs[:3], timeline.get_outputs(last), strict=False)
        refs = [((last[0], index), value) for index, value in outputs if index is not None]
        results = [f"{names.format_operand(r)} {describe_type(names.get_operand(r), value)}" for r, value in refs]
        parts.append(f"ran {names.format_operation(last)}" + (f" → {', '.join(results)}" if results else ""))
    elif len(debugger.stack) > 1:
        parts.append(f"entered {describe_frame(session, len(debugger.stack) - 1)}")
    if (next_operation := timeline.next_operation) is None:
        parts.append("finished" if debugger.finished else "end of the frame")
    else:
        verb = "returning to" if debugger.stack[-1].operation is None else "next"
        parts.append(f"{verb} {names.format_operation(next_operation)}")
    return ", ".join(parts)


def describe_frame(session: Session, depth: int) -> str:
    """Return text such as "g2 (body of #3 WHILE, iteration 4)"."""
    stack = session.debugger.stack
    graph, _, iteration = stack[depth]
    operation_index = stack[depth - 1].operation if depth else None
    if operation_index is None:
        return f"g{graph} {session.plan.model.graphs[graph].name}".rstrip()
    caller = stack[depth - 1].graph, operation_index
    roles = session.names.get_operation(caller).subgraphs
    role = next((role for role, callee in roles.items() if callee == graph), "subgraph")
    iteration_text = f", iteration {iteration}" if "body" in roles else ""
    return f"g{graph} ({role} of {session.names.format_operation(caller)}{iteration_text})"


def format_stack(session: Session) -> list[str]:
    """Return one line per call frame, innermost first."""
    lines = []
    for depth, (graph, index, _) in enumerate(session.debugger.stack):
        location = "its end" if index is None else session.names.format_operation((graph, index))
        lines.append(f"{describe_frame(session, depth)} at {location}")
    return lines[::-1]


def format_watches(session: Session) -> list[str]:
    lines = []
    for number, watch in enumerate(session.watches, 1):
        try:
            text = _format_one_line(evaluate_array(session, watch))
        except NoValueError:
            text = "no value yet"
        except NeurunError as error:
            text = f"failed: {error}"
        lines.append(f"watch {number}: {watch.text} = {text}")
    return lines


def _format_one_line(value: Array) -> str:
    summary = compute_statistics(make_placeholder_operand("", value), value) if value.size > 8 else None
    if summary is None:
        return " ".join(line.strip() for line in format_array(value))
    return f"{format_dims(value.shape)}  {summary.format_lines()[0]}"
