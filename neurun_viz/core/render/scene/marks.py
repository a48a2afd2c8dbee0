"""Resolves the debugger marks that apply to a node."""

from dataclasses import dataclass

from neurun_viz.core.analysis.overlay import OverlayValue
from neurun_viz.core.render.scene.view import Marks


@dataclass(frozen=True, slots=True)
class NodeMarks:
    is_current: bool = False
    is_selected: bool = False
    is_done: bool = False
    has_breakpoint: bool = False
    overlay_value: OverlayValue | None = None


def get_node_marks(marks: Marks, graph: int, operations: tuple[int, ...]) -> NodeMarks:
    """A fold is done when all its `operations` are, and shows their highest overlay value."""
    refs = [(graph, index) for index in operations]
    overlay_values = filter(None, map(marks.overlay.operation_values.get, refs)) if marks.overlay else iter(())
    overlay_value = max(overlay_values, key=lambda value: value.level, default=None)
    if overlay_value and len(refs) > 1:
        overlay_value = OverlayValue(overlay_value.level, f"worst {overlay_value.text}")
    return NodeMarks(
        is_current=marks.current in refs,
        is_selected=marks.selected_operation in refs,
        is_done=bool(refs) and all(ref in marks.done for ref in refs),
        has_breakpoint=any(ref in marks.breakpoints for ref in refs),
        overlay_value=overlay_value,
    )
