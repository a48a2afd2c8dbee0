"""Commands that move the cursor without changing the execution position."""

from bisect import bisect_right
from functools import partial

from neurun_viz.core.console.arguments import get_next_cyclic, list_operations, parse_count
from neurun_viz.core.console.session import COMMANDS, Selection, Session
from neurun_viz.core.ir import OperandRef, OperationRef
from neurun_viz.core.support.errors import NeurunError, UnknownNameError


@COMMANDS.register("down [COUNT]", keys="j")
def _move_down(session: Session, count: str) -> str:
    """Move the cursor to the next operation in the list."""
    return _shift_cursor(session, parse_count(count))


@COMMANDS.register("up [COUNT]", keys="k")
def _move_up(session: Session, count: str) -> str:
    """Move the cursor to the previous operation in the list."""
    return _shift_cursor(session, -parse_count(count))


@COMMANDS.register("select OPERATION|OPERAND", is_required=True, keys="#", choices=list_operations)
def _select_node(session: Session, text: str) -> str:
    """Select an operation (#12, g2#5) or an operand (%40, or its key)."""
    if text in session.names.keys or "%" in text:
        session.jump_history.append(session.selection)
        session.select_operand(session.names.find_operand(text))
        return _describe_selection(session)
    return _jump_to(session, Selection(session.names.find_operation(text)))


@COMMANDS.register("subgraph [NUMBER]", keys="(")
def _select_subgraph(session: Session, number: str) -> str:
    """Show a graph without running it; without a number, the cursor's subgraph or the next graph."""
    graphs = session.snapshot.graphs
    called_graphs = session.names.get_operation(session.cursor).subgraphs.values()
    graph = parse_count(number.removeprefix("g"), next(iter(called_graphs), (session.cursor[0] + 1) % len(graphs)))
    if graph >= len(graphs) or not graphs[graph].order:
        raise NeurunError(f"g{graph} has no operations" if graph < len(graphs) else f"graph g{graph} not found")
    return _jump_to(session, Selection((graph, graphs[graph].order[0])))


@COMMANDS.register("here", keys="H")
def _select_current_operation(session: Session, _: str) -> str:
    """Move the cursor to the execution position."""
    return _jump_to(session, Selection(session.timeline.next_operation or session.debugger.last_operation))


@COMMANDS.register("operand", keys="i")
def _select_next_operand(session: Session, _: str) -> str:
    """Select the next output or input of the operation at the cursor."""
    refs = session.cursor_operands
    if not refs:
        raise NeurunError("this operation has no operands")
    ref = get_next_cyclic(refs, session.selected_operand or refs[-1])
    session.select(_make_selection(session, session.cursor, ref))
    return _describe_selection(session)


@COMMANDS.register("def [OPERAND]", keys="d", choices=list_operations)
def _goto_definition(session: Session, text: str) -> str:
    """Jump to the definition of the selected operand, or of the cursor's first computed input."""
    names, ref = session.names, _resolve_operand(session, text)
    if not text and (session.selection.operand is None or names.get_operand(ref).definition == session.cursor[1]):
        inputs = [(ref[0], index) for index in names.get_operation(session.cursor).inputs if index is not None]
        computed = [r for r in inputs if names.get_operand(r).definition not in (None, session.cursor[1])]
        ref = (computed or inputs or [ref])[0]
    operand = names.get_operand(ref)
    if operand.definition is None:
        role = "a variable" if operand.is_variable else "a constant" if operand.is_constant else "an input"
        raise NeurunError(f"{names.format_operand_title(ref)} is {role}, so no operation writes it")
    return _jump_to(session, _make_selection(session, (ref[0], operand.definition), ref))


@COMMANDS.register("uses [OPERAND]", keys="u", choices=list_operations)
def _goto_next_use(session: Session, text: str) -> str:
    """Jump to the next use of the selected operand."""
    names, ref = session.names, _resolve_operand(session, text)
    if not text and {(ref[0], use.operation) for use in names.get_operand(ref).uses} == {session.cursor}:
        # The cursor is already at the only use, so continue with its output.
        ref = session.cursor_operands[0]
    consumers = list(dict.fromkeys((ref[0], use.operation) for use in names.get_operand(ref).uses))
    if not consumers:
        raise NeurunError(f"no operation reads {names.format_operand_title(ref)}")
    description = _jump_to(session, _make_selection(session, get_next_cyclic(consumers, session.cursor), ref))
    return f"{description} (use {consumers.index(session.cursor) + 1} of {len(consumers)})"


@COMMANDS.register("return", keys=["backspace"])
def _undo_jump(session: Session, _: str) -> str:
    """Return the cursor to its position before the last jump."""
    if not session.jump_history:
        raise NeurunError("the jump history is empty")
    previous = session.jump_history.pop()
    session.select(Selection(previous.operation, previous.operand))
    return _describe_selection(session)


@COMMANDS.register("find TEXT", is_required=True, keys="/", aliases=["search"], footer="find", choices=list_operations)
def _find_operation(session: Session, text: str) -> str:
    """Jump to the next operation whose type, name or operands contain the text or match it as a glob."""
    matches = session.names.search(text)
    if not matches:
        raise UnknownNameError("operation, type or name", text, list_operations(session))
    session.last_search = text
    key = partial(_get_search_order, session)
    match_index = bisect_right(matches, key(session.cursor), key=key) % len(matches)
    return f"{_jump_to(session, Selection(matches[match_index]))} (match {match_index + 1} of {len(matches)})"


@COMMANDS.register("find-next", keys="f")
def _find_next_match(session: Session, _: str) -> str:
    """Repeat the last search."""
    if not session.last_search:
        raise NeurunError("no previous search")
    return str(_find_operation(session, session.last_search))


def _jump_to(session: Session, selection: Selection) -> str:
    session.jump_to(selection)
    return _describe_selection(session)


def _make_selection(session: Session, operation: OperationRef, operand: OperandRef) -> Selection:
    """Keep the selected element, so that an invalid value can be traced across operands."""
    return Selection(operation, operand, element=session.selection.element)


def _shift_cursor(session: Session, offset: int) -> str:
    (graph, order), operation_index = session.get_operation_order(), session.cursor[1]
    # An operation that is absent from this state is replaced by its origin.
    anchor = operation_index if operation_index in order else session.names.get_operation(session.cursor).origin
    if order:
        position = order.index(anchor) + offset if anchor is not None and anchor in order else 0
        session.select(Selection((graph, order[max(0, min(len(order) - 1, position))])))
    return _describe_selection(session)


def _get_search_order(session: Session, ref: OperationRef) -> tuple[bool, int, int]:
    """Return a key in the order of `NameResolver.search`: the main graph first, each graph in execution order."""
    graph, number = ref
    return graph != session.plan.model.main, graph, session.timeline.positions[graph].get(number, -1)


def _resolve_operand(session: Session, text: str) -> OperandRef:
    ref = session.names.find_operand(text) if text else session.selection.operand
    ref = ref or next(iter(session.cursor_operands), None)
    if ref is None:
        raise NeurunError("no operand is selected")
    return ref


def _describe_selection(session: Session) -> str:
    operation, operand = session.selection.operation, session.selection.operand
    parts = [
        operation and session.names.format_operation(operation),
        operand and session.names.format_operand_title(operand),
    ]
    return ", ".join(filter(None, parts))
