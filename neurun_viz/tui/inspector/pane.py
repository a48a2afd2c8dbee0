"""The value pane: properties and statistics above, and the selected display below."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from functools import partial

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content as Title
from textual.message import Message

from neurun_viz.core.support.text import truncate_start
from neurun_viz.core.tensors.slicing import format_index
from neurun_viz.core.tensors.values import format_number, get_real_values
from neurun_viz.tui.content import InspectedValue, ScreenContent
from neurun_viz.tui.inspector.analysis import Viewport, build_body_rows, build_summary_rows
from neurun_viz.tui.inspector.grid import Grid
from neurun_viz.tui.styled_text import Row, Span, TextPane, measure_row

# Up to this many elements, statistics take less time than the second repaint that they would cost.
_MAX_SYNC_SIZE = 50_000
_MIN_HEIGHT_FOR_SUMMARY = 24
# Background work is delayed by this long, so that the repaint after a key has the GIL.
_BACKGROUND_DELAY = 0.04
_MIN_WIDTH_FOR_FULL_NAMES = 46
_SHORT_NAMES = {"difference": "diff", "heatmap": "heat", "histogram": "hist", "channels": "chan"}


class _BackgroundRows:
    """Computes rows for the latest request only; the result of an earlier request is dropped."""

    def __init__(self, pool: ThreadPoolExecutor, on_done: Callable[[], object]) -> None:
        self._pool, self._on_done = pool, on_done
        self._request: tuple[object, object] | None = None
        self._future: Future[Sequence[Row]] = Future()
        self._future.set_result([])

    @property
    def rows(self) -> Sequence[Row] | None:
        return self._future.result() if self._future.done() else None

    def request_rows(self, value: object, key: object, compute: Callable[[], Sequence[Row]], is_sync: bool) -> None:
        if self._request is not None and self._request[0] is value and self._request[1] == key:
            return
        request = self._request = value, key

        def compute_after_delay() -> Sequence[Row]:
            time.sleep(_BACKGROUND_DELAY)
            return compute() if self._request is request else []

        self._future.cancel()
        if is_sync:
            self._future = Future()
            self._future.set_result(compute())
        else:
            self._future = self._pool.submit(copy_context().run, compute_after_delay)
            self._future.add_done_callback(lambda future: future.cancelled() or self._on_done())


class ValuePane(Vertical):
    DEFAULT_CSS = """
    ValuePane {
        #summary { height: 7; overflow: hidden; }
        #tabs { height: 2; overflow: hidden; }
        #grid, #body { height: 1fr; }
        #body { overflow-x: auto; display: none; }
    }
    """
    ALLOW_MAXIMIZE = True

    class RowsComputed(Message, bubble=False):
        pass

    def __init__(self, *, id: str) -> None:
        super().__init__(id=id)
        self.summary = TextPane(id="summary", focusable=False)
        self.tabs = TextPane(id="tabs", focusable=False)
        self.grid, self.body = Grid(id="grid"), TextPane(id="body")
        self._properties: list[Row] = []
        self._inspected: InspectedValue | None = None
        self._pool = ThreadPoolExecutor(1, "analysis")
        self._statistic_rows, self._body_rows = (
            _BackgroundRows(self._pool, lambda: self.post_message(self.RowsComputed())) for _ in range(2)
        )

    @property
    def is_settled(self) -> bool:
        return self._statistic_rows.rows is not None and self._body_rows.rows is not None

    def compose(self) -> ComposeResult:
        yield from (self.summary, self.tabs, self.grid, self.body)

    def update(self, content: ScreenContent) -> None:
        label, name = content.value_title
        self.border_title = Title(f"{label} {truncate_start(name, max(8, self.size.width - len(label) - 5))}".rstrip())
        self._properties, self._inspected = content.value_properties, content.inspected
        is_grid = content.inspected is None or content.inspected.display == "values"
        if self.grid.display != is_grid:
            had_focus = self.has_focus_within
            self.grid.display, self.body.display = is_grid, not is_grid
            if had_focus:
                (self.grid if is_grid else self.body).focus()
        # In a short pane, the difference display needs the rows of the statistics.
        is_difference = content.inspected is not None and content.inspected.display == "difference"
        self.summary.display = not (is_difference and self.size.height < _MIN_HEIGHT_FOR_SUMMARY)
        self.grid.update(content.inspected if is_grid else None)
        self._request_rows()

    def on_resize(self) -> None:
        self._request_rows()

    def on_unmount(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def on_value_pane_rows_computed(self) -> None:
        self._paint()

    def on_grid_moved(self, message: Grid.Moved) -> None:
        if self._inspected is not None and message.tensor.value.shape == self._inspected.tensor.value.shape:
            self._inspected = replace(self._inspected, element=message.element)
            self.tabs.set_rows(self._build_tab_rows(self._inspected))

    def _request_rows(self) -> None:
        if (inspected := self._inspected) is not None:
            name, value, width = inspected.tensor.name, inspected.tensor.value, max(8, self.size.width - 1)
            summary_height = self.summary.size.height if self.summary.display else 0
            viewport = Viewport(width, max(2, self.size.height - summary_height - 2), not self.app.no_color)
            is_sync = value.size <= _MAX_SYNC_SIZE
            self._statistic_rows.request_rows(
                value, (name, width), partial(build_summary_rows, inspected, width), is_sync
            )
            if inspected.display != "values":
                key = name, inspected.display, inspected.index, viewport, id(inspected.reference_value)
                self._body_rows.request_rows(value, key, partial(build_body_rows, inspected, viewport), False)
        self._paint()

    def _paint(self) -> None:
        inspected, metrics = self._inspected, self._statistic_rows.rows
        if inspected is None:
            self.summary.set_rows(self._properties, wraps=True)
            self.tabs.set_rows([])
            return
        metrics = [[Span("computing statistics…", "muted")]] if metrics is None else metrics
        # In a short pane, the last properties are dropped in favor of the statistics.
        properties = self._properties[: max(2, self.summary.size.height - len(metrics) + 1)]
        self.summary.set_rows([*properties, *metrics])
        self.tabs.set_rows(self._build_tab_rows(inspected))
        if inspected.display != "values":
            body = self._body_rows.rows
            self.body.set_rows([[Span("drawing…", "muted")]] if body is None else body)

    def _build_tab_rows(self, inspected: InspectedValue) -> list[Row]:
        tensor = inspected.tensor
        is_narrow = self.size.width < _MIN_WIDTH_FOR_FULL_NAMES + (12 if "difference" in inspected.displays else 0)
        tabs = []
        for name in inspected.displays:
            text = _SHORT_NAMES.get(name, name) if is_narrow else name
            tabs.append(Span(f"[{text}]", "accent") if name == inspected.display else Span(f" {text} ", "muted", name))
        # Drop leading tabs until the row fits, but never the active one.
        while measure_row(tabs) > self.size.width > 0 and tabs[0].command:
            del tabs[0]
        slice_row = [
            Span("‹", "link", "previous-channel"),
            Span(format_index(inspected.index, tensor.axes), "strong", "slice"),
            Span("›", "link", "next-channel"),
        ]
        if inspected.display == "values" and tensor.value.size:
            value_text = format_number(get_real_values(tensor.operand, tensor.value, inspected.element), 7)
            slice_row.append(Span(f" {format_index(inspected.element)} = {value_text}", "", "explain"))
        return [tabs, slice_row if tensor.value.ndim else []]
