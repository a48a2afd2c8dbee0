"""The graph widget: scrolling and clicks. It paints only the visible rows, and never blocks."""

import threading
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, ClassVar

from rich.segment import Segment
from textual import events
from textual.binding import BindingType
from textual.geometry import Offset, Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from neurun_viz.core.compiler.plan import Plan, State
from neurun_viz.core.render import Marks, View, Zoom, palette
from neurun_viz.core.render.labels import wrap_label
from neurun_viz.core.render.scene.graph_selection import find_state
from neurun_viz.core.render.terminal.diagram import Diagram
from neurun_viz.core.render.terminal.tile import Tile
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.tui.graph import scrolling
from neurun_viz.tui.graph.dock import GraphDock
from neurun_viz.tui.graph.painter import TilePainter
from neurun_viz.tui.graph.render_thread import RenderRequest, RenderState, RenderThread
from neurun_viz.tui.graph.scrolling import ScrollTarget
from neurun_viz.tui.graph.stack import TileStack
from neurun_viz.tui.styled_text import CommandRequested

_NORMAL_ZOOM_SIZE = Size(56, 26)
"""The smallest pane in which the zoom defaults to NORMAL."""


class GraphView(ScrollView, can_focus=True):
    """Displays a Plan. It handles scrolling itself, and posts a message for every other click."""

    DEFAULT_CSS = """
    GraphView {
        overflow: scroll scroll;
        scrollbar-size: 0 1;
    }
    """
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        ("up", "pan(0, -2)"),
        ("down", "pan(0, 2)"),
        ("left", "pan(-8, 0)"),
        ("right", "pan(8, 0)"),
        ("pageup", "page(-1)"),
        ("pagedown", "page(1)"),
        ("home", "end(0)"),
        ("end", "end(-1)"),
    ]

    @dataclass
    class OperandClicked(Message):
        graph: int
        operand: int
        stub_target: int | None = None
        """For a stub: the operation at its other end, which the pane has scrolled to if it is in the view."""

    @dataclass
    class FoldClicked(Message):
        fold: str
        """For `View.toggle_fold`."""

    class RenderProgressed(Message, bubble=False):
        def can_replace(self, message: Message) -> bool:
            return isinstance(message, GraphView.RenderProgressed)

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.has_painted = threading.Event()
        self._renderer = RenderThread(self._report_progress, self._report_worker_crash)
        self._requested: tuple[Plan, View] | None = None
        self._marks = Marks()
        self._state: RenderState | None = None
        """The requested diagram. `_stack` keeps the previous diagram until this one is drawn."""
        self._stack: TileStack | None = None
        self._dock: GraphDock | None = None
        self._target: ScrollTarget | None = None
        self._painted_viewport = Region()
        """The viewport, cached for one repaint because Textual recomputes the size on each access."""
        self._painter: TilePainter | None = None
        self._drag_start: Offset | None = None
        self._has_dragged = self._is_setting_offset = False

    @property
    def zoom(self) -> Zoom:
        """The View's zoom, or else the default for the pane's size."""
        if self._requested and self._requested[1].zoom is not None:
            return self._requested[1].zoom
        width, height = self.size
        is_large = width >= _NORMAL_ZOOM_SIZE.width and height >= _NORMAL_ZOOM_SIZE.height
        return Zoom.NORMAL if is_large else Zoom.COMPACT

    @property
    def is_settled(self) -> bool:
        """Whether the visible rows reflect the last `show_plan` and `scroll_to_operation`."""
        if self._state is None or self._state.error:
            return self._state is not None
        stack = self._stack
        if stack is None or stack.diagram is not self._state.diagram or self._target:
            return False
        rows = (self._viewport.y, self._viewport.bottom)
        return all(stack.tiles[stack.locate_row(y)[0]] is not None for y in rows)

    def show_plan(self, plan: Plan, view: View) -> None:
        """The operation that the user was viewing keeps its row on the screen."""
        if self._requested != (plan, view):
            self._requested = plan, view
            self._update_render_state()

    def set_marks(self, marks: Marks) -> None:
        """Scroll to the current operation if it has changed, or else to the selected one if that has."""
        previous, self._marks = self._marks, marks
        self._renderer.last_input_time = monotonic()
        moves = (marks.current, previous.current), (marks.selected_operation, previous.selected_operation)
        for ref, previous_ref in moves:
            if ref and ref != previous_ref and ref[0] == self._graph:
                self.scroll_to_operation(ref[1])
                break
        self._repaint()

    def scroll_to_operation(self, operation: int) -> None:
        """Scroll to an operation of the displayed graph, as soon as its tile is drawn."""
        self._target = ScrollTarget(operation)
        self._apply_render_progress()

    def render_lines(self, crop: Region) -> list[Strip]:
        self._painted_viewport = self._viewport
        if self._stack is not None:
            self.has_painted.set()
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        viewport, stack, painter = self._painted_viewport, self._stack, self._get_painter()
        if self._state and self._state.error:
            lines = ["", *wrap_label(str(self._state.error), max(8, viewport.width - 2), 8)]
            return self._render_text(lines[y] if y < len(lines) else "", painter.get_tone(palette.ERROR))
        if stack is None:
            return self._render_text("laying out…" if y == 1 else "")
        if y >= viewport.height:
            return self._render_dock_line(y - viewport.height)
        tile_index, line = stack.locate_row(viewport.y + y)
        tile = stack.tiles[tile_index]
        if tile is None:
            return self._render_text(f"laying out part {tile_index}…" if y == viewport.height // 2 else "")
        if line >= len(tile.rows):
            return self._render_text()
        return painter.render_row(tile, line, viewport.x - stack.get_left_edge(tile, viewport.x), viewport.width)

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._painter = None

    def on_resize(self) -> None:
        self._update_render_state()

    def on_unmount(self) -> None:
        self._renderer.stop()

    def on_graph_view_render_progressed(self) -> None:
        if self._state and self._state.error and not isinstance(self._state.error, NeurunError):
            raise self._state.error
        self._apply_render_progress()

    def scroll_to(self, x: float | None = None, y: float | None = None, **options: Any) -> None:
        """Never animates: `watch_scroll_y` scrolls too, and Textual's animator is not reentrant."""
        options["animate"] = False
        super().scroll_to(x, y, **options)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        if self._stack and not self._is_setting_offset and round(old_value) != round(new_value):
            self._renderer.last_input_time = monotonic()
            self._request_tiles()
            if self._drag_start is None:
                self._set_offset(scrolling.compute_offset_to_nodes(self._stack, self._viewport))

    def action_pan(self, columns: int, rows: int) -> None:
        self.scroll_to(self.scroll_x + columns, self.scroll_y + rows, immediate=True)

    def action_page(self, direction: int) -> None:
        self.action_pan(0, direction * max(1, self._viewport.height - 2))

    def action_end(self, index: int) -> None:
        if self._stack and self._stack.diagram.node_count:
            self.scroll_to_operation(self._stack.diagram.get_operation(index))
            self.action_pan(0, self._stack.height * (1 if index else -1))

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._drag_start, self._has_dragged = event.screen_offset, False

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if not event.button:
            self._drag_start = None
        elif self._drag_start is not None and event.screen_offset != self._drag_start:
            self.action_pan(*(self._drag_start - event.screen_offset))
            self._drag_start, self._has_dragged = event.screen_offset, True

    def on_mouse_up(self) -> None:
        self._drag_start = None

    def on_click(self, event: events.Click) -> None:
        offset, viewport = event.get_content_offset(self), self._viewport
        stack, dock = self._stack, self._dock
        if offset is None or stack is None or dock is None or self._has_dragged:
            return
        selection = stack.diagram.selection
        if offset.y == self.scrollable_size.height - 1:
            if offset.x >= viewport.width - len(dock.toggle_button):
                self.post_message(CommandRequested("memory"))
        elif offset.y >= viewport.height:
            operation = dock.get_operation_at(offset.x)
            self.scroll_to_operation(operation)
            self.post_message(CommandRequested(f"select g{selection.index}#{operation}"))
        elif hit := stack.find_run_at(viewport.x + offset.x, viewport.y + offset.y, viewport.x):
            run, node = hit
            if run.subgraph is not None:
                self.post_message(CommandRequested(f"subgraph {run.subgraph}"))
            elif run.operand is not None:
                stub_target = node.target_operation if node else None
                if stub_target is not None:
                    self.scroll_to_operation(stub_target)
                self.post_message(self.OperandClicked(selection.index, run.operand, stub_target))
            elif node and node.fold_key is not None:
                self.post_message(self.FoldClicked(node.fold_key))
            elif node and node.operations:
                self.post_message(CommandRequested(f"select g{selection.index}#{node.operations[0]}"))

    @property
    def _graph(self) -> int | None:
        if self._requested is None:
            return None
        plan, view = self._requested
        return view.get_graph_index(plan.model)

    @property
    def _viewport(self) -> Region:
        """The visible region of the tile stack."""
        width, height = self.scrollable_size
        return Region(*self.scroll_offset, width, max(0, height - (self._dock.height if self._dock else 0)))

    def _get_render_state(self, plan: Plan, view: View) -> RenderState:
        state = find_state(plan, view)
        is_chart = view.should_show_lifetimes(state) and state in (State.LINEARIZED, State.COMPILED)
        # A state has several names, which must share one diagram.
        state_name = state if state and view.state in (None, state.value, state.name) else view.state
        view = replace(view, state=state_name, graph=self._graph, zoom=self.zoom, timeline=None)
        return self._renderer.get_state(plan, view, self._viewport.width if is_chart else None)

    def _update_render_state(self) -> None:
        if self._requested is None or not self.size:
            return
        render_state = self._get_render_state(*self._requested)
        if render_state is not self._state:
            self._target = self._target or self._find_scroll_target()
            self._state = render_state
        self._apply_render_progress()

    def _find_scroll_target(self) -> ScrollTarget | None:
        refs = self._marks.selected_operation, self._marks.current
        marked = [ref[1] for ref in refs if ref and ref[0] == self._graph]
        if self._stack and self._stack.diagram.selection.index == self._graph:
            return scrolling.find_anchor_target(self._stack, self._viewport, marked)
        return ScrollTarget(marked[0]) if marked else None

    def _apply_render_progress(self) -> None:
        """Add the newly drawn tiles, and scroll to the pending target if its tile is drawn."""
        render_state = self._state
        if render_state is None:
            return
        if diagram := render_state.diagram:
            target_tile = render_state.find_tile_index(self._target.operation if self._target else None)
            is_drawn = (target_tile or 0) in render_state.tiles
            if is_drawn or (self._stack and self._stack.diagram is diagram):
                stack = self._update_stack(diagram, render_state.tiles)
                if self._target and is_drawn and (node := stack.find_region(self._target.operation)):
                    self._set_offset(scrolling.compute_offset_for_node(stack, self._viewport, node, self._target.row))
            if is_drawn or target_tile is None:
                self._target = None
        self._request_tiles()
        self.refresh()

    def _update_stack(self, diagram: Diagram, tiles: dict[int, Tile]) -> TileStack:
        previous, viewport = self._stack, self._viewport
        key = diagram, len(tiles), viewport.width
        is_same = previous and (previous.diagram, len(previous.drawn_tiles), previous.pane_width) == key
        stack = self._stack = previous if previous and is_same else TileStack(diagram, tiles, viewport.width)
        self._dock = GraphDock(stack, self.size.height)
        self.virtual_size = Size(stack.width, stack.height + self._dock.height)
        if stack is not previous:
            if previous and previous.diagram is diagram:
                self._set_offset(scrolling.compute_offset_after_growth(previous, stack, viewport))
            else:
                self._set_offset(Offset(stack.axis - viewport.width // 2, 0))
                self._repaint()
            self._set_offset(scrolling.compute_offset_to_nodes(stack, self._viewport))
        return stack

    def _set_offset(self, offset: Offset) -> None:
        if offset != self.scroll_offset:
            self._is_setting_offset = True
            self.scroll_to(*offset, immediate=True, force=True)
            self._is_setting_offset = False

    def _request_tiles(self) -> None:
        render_state, stack, dock, viewport = self._state, self._stack, self._dock, self._viewport
        if render_state is None or self._requested is None:
            return
        target_operation = self._target.operation if self._target else None
        if stack is None or dock is None or stack.diagram is not render_state.diagram:
            self._renderer.submit_request(RenderRequest(render_state, target_operation))
            return
        plan, view = self._requested
        prefetch_states = tuple(
            self._get_render_state(plan, replace(view, state=state, timeline=None)) for state in plan.states
        )
        visible_operations = (op for node, _ in stack.iter_nodes(viewport.y, viewport.bottom) for op in node.operations)
        tile = max(0, stack.locate_row(viewport.y + viewport.height // 2)[0] - 1)
        strip = (viewport.width, dock.strip_height) if dock.strip_height else None
        self._renderer.submit_request(
            RenderRequest(render_state, target_operation, tile, strip, prefetch_states, next(visible_operations, None))
        )

    def _report_progress(self, render_state: RenderState) -> None:
        if render_state is self._state:
            self.post_message(self.RenderProgressed())

    def _report_worker_crash(self, message: str) -> None:
        self.notify(message.capitalize(), severity="warning", markup=False)

    def _repaint(self) -> None:
        if self._painter and self._stack:
            self._painter.set_marks(self._marks, self._stack.diagram.selection.index)
        self.refresh()

    def _get_painter(self) -> TilePainter:
        if self._painter is None:
            self._painter = TilePainter(self.rich_style, self.app.current_theme.dark)
            self._painter.set_marks(self._marks, self._stack.diagram.selection.index if self._stack else 0)
        return self._painter

    def _render_text(self, text: str = "", color: str = "") -> Strip:
        painter = self._get_painter()
        style = painter.get_style(color or painter.muted_color)
        return Strip([Segment(f" {text}", style)]).adjust_cell_length(self._painted_viewport.width, style)

    def _render_dock_line(self, y: int) -> Strip:
        painter, dock, render_state = self._get_painter(), self._dock, self._state
        assert dock and render_state
        if y == dock.height - 1:
            return dock.render_status(painter, self._marks, self._painted_viewport, self.is_settled)
        if y == 0:
            return dock.render_rule(painter, self._marks)
        strip = render_state.strips.get((dock.width, dock.strip_height))
        if strip is None or render_state.diagram is not dock.stack.diagram or y > len(strip.rows):
            return self._render_text()
        return painter.render_row(strip, y - 1, 0, dock.width)
