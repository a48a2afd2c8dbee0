"""The thread that lays out diagrams and draws their tiles, nearest to the viewport first."""

import threading
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import lru_cache, partial
from time import monotonic

from neurun_viz.core.compiler.plan import Plan
from neurun_viz.core.render.scene.graph_selection import GraphSelection
from neurun_viz.core.render.scene.lifetimes import LifetimeChart
from neurun_viz.core.render.scene.view import View
from neurun_viz.core.render.terminal.diagram import Diagram, GraphDiagram, LifetimeDiagram, draw_paragraphs
from neurun_viz.core.render.terminal.lifetimes import draw_memory_strip
from neurun_viz.core.render.terminal.tile import CellRole, Tile
from neurun_viz.core.support.worker import WorkerDiedError

_MAX_CACHED_STATES = 16
_PREFETCH_TILE_COUNT = 24
"""The number of tiles drawn ahead on each side of the visible one. It bounds memory on huge graphs."""
_PREFETCH_DELAY = 0.04
"""The delay before drawing a prefetched tile, during which the UI thread has the GIL."""
_IDLE_DELAY = 1.0
"""The time without user input after which distant tiles are drawn."""


@dataclass(eq=False)
class RenderState:
    """A diagram and the tiles drawn so far. Only the render thread adds to it."""

    plan: Plan
    view: View
    chart_width: int | None
    """None for a graph, which does not depend on the pane's size."""
    diagram: Diagram | None = None
    error: Exception | None = None
    tiles: dict[int, Tile] = field(default_factory=dict)
    strips: dict[tuple[int, int], Tile] = field(default_factory=dict)
    crashed_tiles: set[int] = field(default_factory=set)
    """The indices of tiles during whose layout the worker has crashed once."""

    def find_tile_index(self, operation: int | None) -> int | None:
        """Return None if `operation` is not in the diagram."""
        if self.diagram is None or operation is None:
            return None
        return self.diagram.find_tile(self.diagram.selection.resolve_operation(operation))


@dataclass(frozen=True)
class RenderRequest:
    render_state: RenderState
    operation: int | None = None
    """The operation whose tile is drawn first."""
    tile_index: int = 0
    """The visible tile, which is drawn first if `operation` is None."""
    strip_size: tuple[int, int] | None = None
    prefetch_states: tuple[RenderState, ...] = ()
    """Diagrams that may be requested next; each is prefetched around `prefetch_operation`."""
    prefetch_operation: int | None = None


class RenderThread:
    def __init__(self, on_progress: Callable[[RenderState], object], on_worker_crash: Callable[[str], object]) -> None:
        """Both callbacks are called in the render thread."""
        self._on_progress, self._on_worker_crash = on_progress, on_worker_crash
        self._plan: Plan | None = None
        self._request: RenderRequest | None = None
        self._changed = threading.Event()
        self._is_stopped = False
        self.last_input_time = 0.0
        self._thread = threading.Thread(
            target=self._process_requests, name="render", daemon=True, context=copy_context()
        )

    def get_state(self, plan: Plan, view: View, chart_width: int | None) -> RenderState:
        if plan is not self._plan:
            self._plan, self._get_cached_state = plan, lru_cache(_MAX_CACHED_STATES)(partial(RenderState, plan))
        return self._get_cached_state(view, chart_width)

    def submit_request(self, request: RenderRequest) -> None:
        """Replace the previous request, which is dropped after the current tile."""
        self._request = request
        self._changed.set()
        if self._thread.ident is None:
            self._thread.start()

    def stop(self) -> None:
        self._is_stopped = True
        self._changed.set()

    def _process_requests(self) -> None:
        while not self._is_stopped and self._changed.wait():
            self._changed.clear()
            while not self._is_stopped and self._request and (task := self._get_next_task(self._request)):
                render_state, step, delay = task
                if delay and self._changed.wait(delay):
                    break
                try:
                    step()
                except Exception as error:
                    render_state.error = error
                self._on_progress(render_state)

    def _get_next_task(self, request: RenderRequest) -> tuple[RenderState, Callable[[], None], float] | None:
        """Return the next task with its render state, and the delay in seconds before it starts."""
        render_state = request.render_state
        if render_state.error:
            return None
        if render_state.diagram is None:
            return render_state, partial(self._prepare_diagram, render_state), 0
        count = render_state.diagram.tile_count
        focus = render_state.find_tile_index(request.operation)
        focus = min(request.tile_index, count - 1) if focus is None else focus
        tile_range = range(max(0, focus - _PREFETCH_TILE_COUNT), min(count, focus + _PREFETCH_TILE_COUNT + 1))
        missing = (index for index in tile_range if index not in render_state.tiles)
        nearest = min(missing, key=lambda index: abs(index - focus - 0.1), default=None)
        if nearest == focus:
            return render_state, partial(self._draw_tile, render_state, focus), 0
        if request.strip_size and request.strip_size not in render_state.strips:
            return render_state, partial(self._draw_strip, render_state, request.strip_size), _PREFETCH_DELAY
        if nearest is None or abs(nearest - focus) > 1:
            for other in (state for state in request.prefetch_states if not state.error):
                if other.diagram is None:
                    return other, partial(self._prepare_diagram, other), _PREFETCH_DELAY
                if (index := other.find_tile_index(request.prefetch_operation) or 0) not in other.tiles:
                    return other, partial(self._draw_tile, other, index), _PREFETCH_DELAY
        if nearest is None:
            return None
        until_idle = self.last_input_time + _IDLE_DELAY - monotonic() if abs(nearest - focus) > 1 else 0
        return render_state, partial(self._draw_tile, render_state, nearest), max(_PREFETCH_DELAY, until_idle)

    def _prepare_diagram(self, render_state: RenderState) -> None:
        selection = GraphSelection(render_state.plan, render_state.view)
        # These cached properties traverse the whole graph, which must not happen in the UI thread.
        _ = selection.legend, selection.warnings, selection.change_counts
        if render_state.chart_width is not None and selection.has_lifetimes:
            render_state.diagram = LifetimeDiagram(selection, render_state.chart_width)
        else:
            render_state.diagram = GraphDiagram(selection)

    def _draw_tile(self, render_state: RenderState, index: int) -> None:
        assert render_state.diagram
        try:
            render_state.tiles[index] = render_state.diagram.draw_tile(index)
        except WorkerDiedError as error:
            if index in render_state.crashed_tiles:
                message = f"Part {index + 1} is missing: {error}, twice. Try a fold or a neighborhood."
                render_state.tiles[index] = draw_paragraphs([message], CellRole.PROBLEM, 36)
            render_state.crashed_tiles.add(index)
            self._on_worker_crash(f"{error}; restarting it")

    def _draw_strip(self, render_state: RenderState, size: tuple[int, int]) -> None:
        assert render_state.diagram
        render_state.strips = {size: draw_memory_strip(LifetimeChart(render_state.diagram.selection), *size)}
