"""An immutable snapshot of everything that the panes display, built in the engine thread."""

from collections.abc import Sequence
from dataclasses import dataclass

from neurun_viz.core.analysis.expression_trees import build_tree, build_tree_rows
from neurun_viz.core.compiler import Plan, Snapshot
from neurun_viz.core.console.displays import (
    get_displayed_element,
    get_displayed_index,
    get_operation_properties,
    get_selected_index,
)
from neurun_viz.core.console.session import DisplayMode, Session
from neurun_viz.core.console.status_text import format_stack, format_watches
from neurun_viz.core.ir import Domain, OperandRef, OperationRef
from neurun_viz.core.render import Marks, View
from neurun_viz.core.replay.timeline import NamedValue
from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.text import escape_unprintable, format_bytes
from neurun_viz.core.tensors.slicing import Index, format_index
from neurun_viz.core.tensors.values import describe_type
from neurun_viz.tui.styled_text import Row, Span, to_rows

_MAX_OPERANDS = 200
_MAX_USES = 6


@dataclass(frozen=True)
class InspectedValue:
    """The value in the inspector, with its slice and display mode."""

    tensor: NamedValue
    index: Index
    element: Dims
    is_sliced: bool
    """Whether the user selected `index`."""
    display: DisplayMode
    labels: Sequence[str]
    """One label per element of a vector, or empty."""
    is_class_scores: bool
    displays: Sequence[DisplayMode] = ()
    """The available display modes."""
    reference_value: NamedValue | str | None = None
    """In the difference display: the reference's value, or the reason that it is unavailable."""


@dataclass(frozen=True)
class ScreenContent:
    plan: Plan
    snapshot: Snapshot
    view: View
    marks: Marks
    graph: int
    operation_order: Sequence[int]
    position: str
    operation_title: str
    operation: list[Row]
    value_title: tuple[str, str]
    """A label, and a name that may be shortened."""
    value_properties: list[Row]
    inspected: InspectedValue | None
    context: list[Row]
    """The call stack and the watches."""


def build_content(session: Session) -> ScreenContent:
    cursor = session.selection.operation
    title, properties, inspected = _inspect_value(session)
    stack = format_stack(session) if len(session.debugger.stack) > 1 else []
    return ScreenContent(
        session.plan,
        session.snapshot,
        session.view,
        session.get_marks(),
        *session.get_operation_order(),
        _format_position(session),
        "Operation" if cursor is None else session.names.format_operation(cursor),
        [] if cursor is None else _build_operation_rows(session, cursor),
        title,
        properties,
        inspected,
        to_rows(map(escape_unprintable, [*stack, *format_watches(session)])),
    )


def _format_position(session: Session) -> str:
    debugger, timeline = session.debugger, session.timeline
    if debugger.input_error is not None:
        return "no inputs"
    graph, operation_index, _ = debugger.stack[0]
    positions, frame_count = timeline.positions[graph], len(timeline.invocations)
    is_linear = debugger.position == positions[operation_index]
    step = f"step {debugger.position}/{positions[None]}" if is_linear else f"step {debugger.position}"
    return f"frame {debugger.frame}/{frame_count - 1}  {step}" if frame_count > 1 else step


def _build_operation_rows(session: Session, ref: OperationRef) -> list[Row]:
    problems: list[Row] = []
    details: list[list[Span]] = [[]]
    for name, text, kind in get_operation_properties(session, ref):
        name, text = escape_unprintable(name), escape_unprintable(text)
        match kind:
            case "attribute":
                details[0] += [Span(f"{name}=", "muted"), Span(f"{text} ")]
            case "problem":
                problems.append([Span(f"✗ {name}: {text}", "error")])
            case "finding":
                problems.append([Span(f"{name} ", "muted"), Span(text)])
            case "placement":
                details.append([Span(text)])
            case "detail":
                details.append([Span(f"{name} ", "muted"), Span(text)])
    details = [row for row in details if row]
    operands, tree = _build_operand_rows(session, ref), _build_tree_rows(session, ref)
    is_in_tree = session.selection.stage is not None
    return [*problems, *tree, *operands, *details] if is_in_tree else [*problems, *operands, *details, *tree]


def _build_operand_rows(session: Session, ref: OperationRef) -> list[Row]:
    names, operation = session.names, session.names.get_operation(ref)
    selected = session.selected_operand if session.selection.stage is None else None
    rows: list[Row] = []
    for role, indices in (("out", operation.outputs), ("in", operation.inputs)):
        for slot, index in enumerate(indices[:_MAX_OPERANDS]):
            if index is None:
                continue
            operand_ref = ref[0], index
            operand, label = names.get_operand(operand_ref), names.format_operand(operand_ref)
            value = None if operand.definition is None else session.timeline.get_value(operand_ref)
            is_selected, command = operand_ref == selected, f"select {label}"
            storage_label = " variable" if operand.is_variable else " const" if operand.is_constant else ""
            marker, marker_style = ("▸", "accent") if is_selected else (" ", "muted")
            rows.append(
                [
                    Span(f"{marker}{role + str(slot):<5}", marker_style, command),
                    Span(f"{label} ", "accent" if is_selected else "link", command),
                    Span(escape_unprintable(describe_type(operand, value)), "", command),
                    Span(storage_label, "muted", command),
                    Span(" ✎ edited" if operand_ref in session.debugger.edits.operands else "", "warning"),
                ]
            )
    return rows


def _build_tree_rows(session: Session, ref: OperationRef) -> list[Row]:
    """A single-node tree is omitted unless the user has stepped into it."""
    stage = session.selection.stage
    try:
        node = None if stage is None else session.get_stages()[stage].row.node
        tree = build_tree(session.timeline, ref) if node is None else node.root
    except NeurunError:
        return []
    if node is None and not any(arg.arity for arg in tree.args):
        return []
    return [
        [
            Span("▶" if row.node is node else " ", "accent"),
            Span(row.guide, "muted"),
            Span(escape_unprintable(row.label), "accent" if row.node is node else "", "into"),
            Span(f"  {row.note}" if row.note else "", "muted"),
        ]
        for row in build_tree_rows(session.timeline, ref, tree)
    ]


def _inspect_value(session: Session) -> tuple[tuple[str, str], list[Row], InspectedValue | None]:
    selection, names = session.selection, session.names
    ref = session.selected_operand if selection.stage is None else None
    title = (names.format_operand(ref), escape_unprintable(names.get_operand(ref).name)) if ref else ("Value", "")
    try:
        tensor = session.get_selected_value()
    except NeurunError as error:
        properties = [] if ref is None else _build_operand_properties(session, ref, None)
        return title, [*properties, [Span(escape_unprintable(str(error)), "warning")]], None
    if ref is None:
        note = "" if selection.stage is None else session.get_stages()[selection.stage].row.note
        title = escape_unprintable(tensor.name), f"({note})" if note else ""
        parts = describe_type(tensor.operand, tensor.value), tensor.operand.quantization
        properties = to_rows(str(part) for part in parts if part)
    else:
        properties = _build_operand_properties(session, ref, tensor)
    inspected = InspectedValue(
        tensor,
        get_displayed_index(selection, tensor),
        get_displayed_element(selection, tensor),
        get_selected_index(selection, tensor) is not None,
        session.display,
        session.labeler.label_elements(tensor),
        session.labeler.is_class_scores(tensor),
        session.displays,
        _get_reference_value(session, tensor),
    )
    return title, properties, inspected


def _get_reference_value(session: Session, tensor: NamedValue) -> NamedValue | str | None:
    try:
        return session.require_comparison().get_reference_value(tensor) if session.display == "difference" else None
    except NeurunError as error:
        return str(error)


def _build_operand_properties(session: Session, ref: OperandRef, tensor: NamedValue | None) -> list[Row]:
    operand, prefix = session.names.get_operand(ref), session.plan.model.get_graph_prefix(ref[0])
    domain, value = operand.shape.domain, tensor.value if tensor else None
    size = operand.byte_size if operand.byte_size is not None or value is None else value.nbytes
    details = [] if domain in (Domain.TENSOR, Domain.UNKNOWN) else [domain.value]
    if size is not None:
        details.append(format_bytes(size))
    rows: list[Row] = [
        [Span(escape_unprintable(describe_type(operand, value)), "strong"), Span(f"  {', '.join(details)}", "muted")]
    ]
    if operand.quantization is not None:
        rows.append([Span(str(operand.quantization))])

    def make_link(operation_index: int) -> Span:
        return Span(f"{prefix}#{operation_index} ", "link", f"select {prefix}#{operation_index}")

    consumers = list(dict.fromkeys(use.operation for use in operand.uses))
    links = [] if operand.definition is None else [Span("def ", "muted"), make_link(operand.definition)]
    links += [Span("uses " if consumers else "", "muted"), *map(make_link, consumers[:_MAX_USES])]
    links.append(Span("… " if len(consumers) > _MAX_USES else "", "muted"))
    return [*rows, [*links, Span(_describe_allocation(session, ref), "muted")]]


def _describe_allocation(session: Session, ref: OperandRef) -> str:
    plan = session.snapshot.graphs[ref[0]]
    operand = plan.graph.operands.get(ref[1])
    if operand is not None and (info := operand.parent_info) is not None:
        parent_label = session.names.format_operand((ref[0], info.parent))
        return f"inside {parent_label} at {format_index(info.coordinates)}"
    for arena in plan.arenas:
        if (allocation := arena.allocations.get(ref[1])) is not None:
            return f"{escape_unprintable(arena.backend)} arena +{allocation.offset:,}"
    return "dynamic, outside the arena" if ref[1] in plan.dynamic else ""
