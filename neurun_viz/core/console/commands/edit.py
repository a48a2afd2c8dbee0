"""Commands that edit values. The model file is never modified."""

import re

import numpy as np

from neurun_viz.core.console.arguments import evaluate_array, list_operands, parse_expression, parse_path, resolve_value
from neurun_viz.core.console.command_table import Reply
from neurun_viz.core.console.session import COMMANDS, Session
from neurun_viz.core.console.status_text import report_stop
from neurun_viz.core.debug.assignment import read_operand_value
from neurun_viz.core.ir import Operand
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import NeurunError

# The first = that is outside brackets and backticks, and no part of a comparison.
_ASSIGNMENT = re.compile(r"((?:`[^`]*`|\[[^\]]*\]|[^=\[`])*)=(?!=)(.+)")
_FILE = re.compile(r"""["']?[^()\[\]`]*\.(npy|npz|bin|raw|csv|txt|pb|wav|png|jpe?g|bmp)["']?""", re.IGNORECASE)


@COMMANDS.register("set [OPERAND[INDEX]] = EXPRESSION|FILE", keys="=", prompts=True, choices=list_operands)
def _set_value(session: Session, text: str) -> Reply:
    """Edit an operand, a weight, a variable or a slice, and recompute its dependents. Integers are stored
    unchanged; real values are quantized."""
    left, right = _split_assignment(text, "set %40[C=3] = 0")
    tensor, index = resolve_value(session, left)
    if tensor.ref is None and not session.timeline.is_resource(tensor.name):
        raise NeurunError(f"{tensor.name} is not an operand or a variable, so it cannot be set")
    dims = None if index is ... else np.shape(tensor.value[index])
    values, notes = _read_values(session, right, tensor.operand, dims)
    description = session.debugger.set(tensor.name, values, index)
    return _report_edit(session, *notes, description)


@COMMANDS.register("supply [OPERAND] = EXPRESSION|FILE", keys="!", prompts=True, choices=list_operands)
def _supply_output(session: Session, text: str) -> Reply:
    """Provide an output of an operation that cannot run, so that execution can continue."""
    left, right = _split_assignment(text, "supply %40 = result.npy")
    names, refs = session.names, session.cursor_operands
    ref = names.find_operand(left.strip("`")) if left else next(iter(refs), None)
    if ref is None:
        raise NeurunError("no operand is selected", hint="For example: supply %40 = result.npy")
    values, notes = _read_values(session, right, names.get_operand(ref), None)
    return _report_edit(session, *notes, session.debugger.supply(names.format_operand(ref), values))


@COMMANDS.register("undo", keys="U")
def _undo_edit(session: Session, _: str) -> Reply:
    """Undo the latest edit."""
    return _report_edit(session, session.debugger.undo())


@COMMANDS.register("edits", keys="E")
def _list_edits(session: Session, _: str) -> list[str]:
    """List the edits."""
    edits = session.debugger.edits
    return [f"{number}: {edit.description}" for number, edit in enumerate(edits, 1)] or ["no edits"]


@COMMANDS.register("reset", keys="0")
def _reset_variables(session: Session, _: str) -> str:
    """Reset the variables to their initial values before the next frame."""
    return session.debugger.reset_variables()


def _split_assignment(text: str, example: str) -> tuple[str, str]:
    match = _ASSIGNMENT.fullmatch(text)
    if match is None or match[1].endswith(("+", "-", "*", "/")):
        raise NeurunError(f"expected OPERAND = VALUE, got {text!r}", hint=f"For example: {example}")
    return match[1].strip(), match[2].strip()


def _read_values(session: Session, text: str, operand: Operand, dims: Dims | None) -> tuple[Array, list[str]]:
    if _FILE.fullmatch(text) and text not in session.names.keys:
        value, note = read_operand_value(operand, parse_path(text), dims)
        return value, [f"{parse_path(text).name}: {note}"]
    return evaluate_array(session, parse_expression(session, text)), []


def _report_edit(session: Session, *lines: str) -> Reply:
    """Also report the stop, if an operation failed on the edited values during recomputation."""
    if session.debugger.stopped is None:
        return Reply(lines)
    stop_reply = report_stop(session, session.debugger.stopped)
    return Reply([*lines, *stop_reply.summary], None, lambda: [*lines, *stop_reply.lines])
