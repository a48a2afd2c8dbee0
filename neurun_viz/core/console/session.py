"""A Debugger with the user's selection and view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Literal, get_args

from neurun_viz.core.analysis.expression_trees import TreeStage, compute_stages
from neurun_viz.core.analysis.labeling import Labeler
from neurun_viz.core.analysis.operation_metrics import OVERLAY_BUILDERS
from neurun_viz.core.analysis.overlay import Overlay
from neurun_viz.core.compiler import Plan, Snapshot
from neurun_viz.core.console.command_table import CommandTable, Reply
from neurun_viz.core.debug.debugger import Debugger
from neurun_viz.core.debug.expressions import Expression
from neurun_viz.core.ir import OperandRef, OperationRef
from neurun_viz.core.render.scene.elements import Zoom
from neurun_viz.core.render.scene.view import Marks, View
from neurun_viz.core.replay.names import NameResolver
from neurun_viz.core.replay.timeline import NamedValue, NoValueError, Timeline
from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.files import open_protection_scope
from neurun_viz.core.tensors.slicing import SelectedSlice

if TYPE_CHECKING:
    from neurun_viz.core.compare.live import LiveComparison
    from neurun_viz.core.compare.references.base import Reference

DisplayMode = Literal["values", "heatmap", "sheet", "histogram", "channels", "difference"]


@dataclass(frozen=True)
class Selection:
    """The cursor. It is independent of the Debugger's execution position."""

    operation: OperationRef | None = None
    operand: OperandRef | None = None
    """None selects the operation's first output or, until that is computed, its first input."""
    variable: str | None = None
    """A resource variable to display instead of the operand."""
    stage: int | None = None
    """The index of an expression tree node to display instead of the operand."""
    slice: SelectedSlice | None = None
    """None selects the default plane."""
    element: Dims | None = None


class Session:
    def __init__(self, debugger: Debugger, labels: Sequence[str] = ()) -> None:
        self.debugger = debugger
        self.labeler = Labeler(debugger.plan.model, labels)
        self.selection = Selection(debugger.timeline.next_operation)
        self.jump_history: list[Selection] = []
        self.view = View()
        self.default_zoom = Zoom.NORMAL
        """The zoom level while `view.zoom` is None."""
        self.display: DisplayMode = "values"
        self.overlay_name: str | None = None
        self.overlays: dict[str, Callable[[Timeline], Overlay]] = dict(OVERLAY_BUILDERS)
        self.comparison: LiveComparison | None = None
        self.watches: list[Expression] = []
        self.last_search = ""
        self.is_sorted = False
        """Whether operations are listed by the overlay's metric instead of in execution order."""
        self.is_closed = False
        self._overlay: tuple[object, Overlay] | None = None
        self._stages: tuple[object, list[TreeStage]] | None = None

    @property
    def plan(self) -> Plan:
        return self.debugger.plan

    @property
    def timeline(self) -> Timeline:
        return self.debugger.timeline

    @property
    def names(self) -> NameResolver:
        return self.debugger.names

    @property
    def displays(self) -> list[DisplayMode]:
        return [name for name in get_args(DisplayMode) if name != "difference" or self.comparison is not None]

    def set_reference(self, reference: Reference, tolerance: float = 1.0) -> None:
        """Compare the whole run with `reference`, replacing any earlier one, and select the error overlay."""
        from neurun_viz.core.compare.live import LiveComparison, OnDivergence

        previous, live = self.comparison, LiveComparison(self.debugger, reference, tolerance)
        if previous is not None:
            previous.reference.close()
        for entry in self.debugger.breakpoints.values():
            if isinstance(entry, OnDivergence):
                entry.live = live
        self.comparison, self.overlay_name = live, "error"
        self.overlays.pop("harm", None)
        for name, error_kind in (("error", "local"), ("inherited", "inherited"), ("total", "total")):
            self.overlays[name] = partial(live.get_overlay, error_kind)

    def require_comparison(self) -> LiveComparison:
        if self.comparison is None:
            raise NeurunError("no reference is loaded", hint="Load one with compare REFERENCE.")
        return self.comparison

    def add_breakpoint(self, condition: str) -> int:
        """Extend `Debugger.add_breakpoint` with the condition `divergence`."""
        if condition.strip().lower() != "divergence":
            return self.debugger.add_breakpoint(condition)
        from neurun_viz.core.compare.live import OnDivergence

        return self.debugger.add_breakpoint(OnDivergence(self.require_comparison()))

    def execute(self, line: str, *, summary_only: bool = False) -> Reply:
        """Execute one command. A NeurunError leaves the session unchanged.

        With `summary_only`, the reply's full text is not computed until `lines` is read.
        """
        command, argument = COMMANDS.parse_line(line)
        if argument and not command.usage:
            raise NeurunError(f"{command.name} takes no argument")
        if not argument and command.is_required:
            raise NeurunError(f"usage: {command.name} {command.usage}")
        previous_state = self.selection, self.view, self.display, self.overlay_name, list(self.jump_history)
        try:
            with open_protection_scope(self.plan.model.source_paths):
                reply = command.handler(self, argument)
            if not isinstance(reply, Reply):
                reply = Reply([reply] if isinstance(reply, str) else reply or ())
            if not summary_only:
                _ = reply.lines
        except NeurunError:
            self.selection, self.view, self.display, self.overlay_name, self.jump_history = previous_state
            raise
        return reply

    def select(self, selection: Selection) -> None:
        """Move the cursor, and change the view to include its operation."""
        self.selection = selection
        if selection.operation is None:
            return
        graph, index = selection.operation
        around = None if self.view.around is None else index
        self.view = replace(self.view, graph=None if graph == self.plan.model.main else graph, around=around)

    def jump_to(self, selection: Selection) -> None:
        """Like `select`, but record the previous selection for the `return` command."""
        self.jump_history.append(self.selection)
        self.select(selection)

    def select_operand(self, ref: OperandRef) -> None:
        """Select an operand. The cursor moves to its definition or first use, unless it is adjacent."""
        operand, cursor = self.names.get_operand(ref), self.selection.operation
        adjacent_operations = [operand.definition, *(use.operation for use in operand.uses)]
        operations = [(ref[0], index) for index in adjacent_operations if index is not None]
        self.select(Selection(cursor if cursor in operations or not operations else operations[0], ref))

    @property
    def cursor(self) -> OperationRef:
        if self.selection.operation is None:
            raise NeurunError("the model has no operations")
        return self.selection.operation

    @property
    def cursor_operands(self) -> list[OperandRef]:
        """The outputs of the operation at the cursor, then its inputs."""
        if self.selection.operation is None:
            return []
        operation = self.names.get_operation(self.cursor)
        indices = dict.fromkeys(operation.outputs + operation.inputs)
        return [(self.cursor[0], index) for index in indices if index is not None]

    @property
    def selected_operand(self) -> OperandRef | None:
        if self.selection.operand is not None or self.selection.variable is not None:
            return self.selection.operand
        refs = self.cursor_operands
        for ref in refs:
            if self.names.get_operand(ref).definition is None or self.timeline.find_write_step(ref) is not None:
                return ref
        return refs[0] if refs else None

    def get_selected_value(self) -> NamedValue:
        """Raise NoValueError if the selected value has not been computed."""
        selection = self.selection
        if selection.stage is not None:
            stage = self.get_stages()[selection.stage]
            return NamedValue(stage.row.label, stage.operand, stage.value)
        if selection.variable is not None:
            return self.timeline.get_named_value(selection.variable)
        if (ref := self.selected_operand) is None:
            raise NoValueError("no operand is selected")
        return self.timeline.get_operand_value(ref)

    def get_stages(self) -> list[TreeStage]:
        """Return the nodes of the cursor's expression tree with their values, in evaluation order."""
        key = self.cursor, self._run_state
        if self._stages is None or self._stages[0] != key:
            self._stages = key, compute_stages(self.timeline, self.cursor)
        return self._stages[1]

    def get_overlay(self) -> Overlay | None:
        if self.overlay_name is None:
            return None
        key = self.overlays[self.overlay_name], self._run_state
        if self._overlay is None or self._overlay[0] != key:
            self._overlay = key, self.overlays[self.overlay_name](self.timeline)
        return self._overlay[1]

    @property
    def snapshot(self) -> Snapshot:
        """The snapshot of the displayed state or pass."""
        return self.plan.snapshots[-1] if self.view.state is None else self.plan.snapshot(self.view.state)

    def get_operation_order(self) -> tuple[int, Sequence[int]]:
        """Return the displayed graph's index, and its operation indices in list order."""
        graph = self.view.get_graph_index(self.plan.model)
        order, overlay = self.snapshot.graphs[graph].order, self.get_overlay()
        if overlay is None or not self.is_sorted:
            return graph, order
        levels = {ref: value.level for ref, value in overlay.operation_values.items()}
        return graph, sorted(order, key=lambda index: -levels.get((graph, index), -1.0))

    @property
    def _run_state(self) -> object:
        return self.timeline, self.timeline.time, tuple(self.debugger.edits)

    def get_marks(self) -> Marks:
        timeline = self.timeline
        return Marks(
            current=timeline.next_operation,
            selected_operation=self.selection.operation,
            selected_operand=self.selection.operand,
            done=timeline.get_executed_operations(),
            breakpoints=frozenset().union(*(entry.operations for entry in self.debugger.breakpoints.values())),
            edited=self.debugger.edits.operands,
            overlay=self.get_overlay(),
        )


COMMANDS = CommandTable[Session]("neurun_viz.core.console.commands")
