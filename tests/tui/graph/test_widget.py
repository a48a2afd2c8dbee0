import asyncio
import os
import threading
from contextlib import asynccontextmanager

from textual.app import App

from neurun_viz.core.analysis.overlay import Overlay, OverlayValue
from neurun_viz.core.render import Marks, View, Zoom
from neurun_viz.core.render.layout.worker import call_layout_worker
from neurun_viz.core.render.terminal import diagram
from neurun_viz.tui.graph.widget import GraphView
from neurun_viz.tui.styled_text import CommandRequested
from tests.support.diagrams import build_chain_plan, compile_example


class GraphApp(App):
    def __init__(self):
        super().__init__()
        self.graph, self.clicks = GraphView(), []

    def compose(self):
        yield self.graph

    def on_command_requested(self, message):
        self.clicks.append(message)

    on_graph_view_operand_clicked = on_graph_view_fold_clicked = on_command_requested


class GraphDriver:
    def __init__(self, pilot):
        self.pilot, self.app, self.graph = pilot, pilot.app, pilot.app.graph

    @property
    def rows(self):
        return [strip.text for strip in self.graph.render_lines(self.graph.size.region)]

    @property
    def text(self):
        return "\n".join(self.rows)

    async def wait_until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.01)

    async def wait_for_text(self):
        await self.wait_until(lambda: self.graph.is_settled)
        return self.text

    def find_text(self, text):
        return next((row.index(text), y) for y, row in enumerate(self.rows) if text in row)

    async def click(self, text):
        await self.pilot.click(offset=self.find_text(text))
        await self.wait_for_text()


@asynccontextmanager
async def show_graph(plan, view=None, size=(90, 40)):
    async with GraphApp().run_test(size=size) as pilot:
        pane = GraphDriver(pilot)
        pane.graph.show_plan(plan, view or View())
        await pane.wait_for_text()
        yield pane


async def test_small_pane_is_compact_and_follows_current_operation():
    plan = compile_example()
    async with show_graph(plan, size=(40, 16)) as pane:
        assert pane.graph.zoom is Zoom.COMPACT
        assert pane.text.count("▼") >= 3
        assert "1–3/16" in pane.rows[-1] or "1–4/16" in pane.rows[-1]
        for index in plan.graphs[0].order:
            pane.graph.set_marks(Marks(current=(0, index)))
            (row,) = (row for row in (await pane.wait_for_text()).splitlines() if "▶" in row)
            assert str(plan.graphs[0].graph.operations[index]) in row
            assert row.count("┃") == 2
        await pane.pilot.resize_terminal(100, 50)
        assert "weights 10×96" in await pane.wait_for_text()


async def test_marks_have_shapes_in_both_themes():
    overlay = Overlay("time", {(0, 0): OverlayValue(0.2, "1.5 ms"), (0, 1): OverlayValue(1, "12 ms")})
    marks = Marks((0, 2), (0, 3), (0, 3), done={(0, 0)}, breakpoints={(0, 4)}, edited={(0, 6)}, overlay=overlay)
    async with show_graph(compile_example(), View("none"), size=(120, 44)) as pane:
        pane.graph.set_marks(marks)
        text = await pane.wait_for_text()
        assert all(marker in text for marker in ("✓ #0", "▶", "┏", "╔", "●", "✎", "╋", "1.5 ms", "12 ms", "time ■"))

        def get_colors():
            return {
                segment.style.color for strip in pane.graph.render_lines(pane.graph.size.region) for segment in strip
            }

        dark = get_colors()
        pane.app.theme = "textual-light"
        await pane.pilot.pause()
        assert pane.text == text
        assert get_colors() != dark


async def test_clicks_post_messages():
    async with show_graph(compile_example("loop", "cpu"), View("none")) as pane:
        for text in ("#1 WHILE", "input %0", "body → g2"):
            await pane.click(text)
        pane.graph.show_plan(build_chain_plan(600), View(fold=0))
        await pane.wait_for_text()
        await pane.click("TANH ×598")
        assert pane.app.clicks == [
            CommandRequested("select g0#1"),
            GraphView.OperandClicked(0, 0),
            CommandRequested("subgraph 2"),
            GraphView.FoldClicked("×1"),
        ]


async def test_stub_click_and_keys_scroll():
    async with show_graph(build_chain_plan(600)) as pane:
        await pane.click("%1 to #599")
        assert "#599 ADD" in pane.text
        assert pane.app.clicks == [GraphView.OperandClicked(0, 1, 599)]
        await pane.pilot.press("home")
        assert "#0 RELU" in await pane.wait_for_text()
        before = pane.find_text("#3 TANH")
        await pane.pilot.press("down")
        assert pane.find_text("#3 TANH") == (before[0], before[1] - 2)
        await pane.pilot.press("pagedown")
        assert "#3 TANH" not in pane.text
        await pane.pilot.press("end")
        assert "600/600" in await pane.wait_for_text()


async def test_viewport_is_stable_during_background_layout():
    async with show_graph(build_chain_plan(900), View("none", zoom=Zoom.COMPACT)) as pane:
        pane.graph.scroll_to_operation(700)
        text = await pane.wait_for_text()
        assert "#700 TANH" in text
        await pane.wait_until(lambda: len(pane.graph._stack.drawn_tiles) == 6)
        await pane.pilot.pause()
        assert pane.text == text


async def test_state_switch_keeps_selected_row_and_reuses_layouts(monkeypatch):
    plan = compile_example()
    async with show_graph(plan, View("none"), size=(90, 24)) as pane:
        pane.graph.set_marks(Marks(selected_operation=(0, 7)))
        await pane.wait_for_text()
        row = pane.find_text("#7 MAX_POOL_2D")[1]
        pane.graph.show_plan(plan, View("lowered"))
        await pane.wait_for_text()
        assert pane.find_text("#7 MAX_POOL_2D acl_cl")[1] == row
        monkeypatch.setattr(diagram, "call_layout_worker", None)
        pane.graph.show_plan(plan, View("none"))
        assert pane.graph.is_settled
        assert pane.find_text("#7 MAX_POOL_2D")[1] == row
        monkeypatch.undo()


async def test_pane_shows_lifetimes_and_memory_map():
    plan = compile_example(target="cpu")
    async with show_graph(plan, View("linearized")) as pane:
        assert "● written" in pane.text
        pane.graph.show_plan(plan, View("compiled"))
        assert "memory 3 KiB, lower bound 3 KiB" in await pane.wait_for_text()
        await pane.wait_until(lambda: "█" in pane.rows[-2])
        await pane.pilot.click(offset=(88, 37))
        assert pane.app.clicks == [CommandRequested("select g0#12")]
        await pane.click("map")
        assert pane.app.clicks[1] == CommandRequested("memory")
        assert "◀ peak" not in pane.text
        pane.graph.show_plan(plan, View(timeline=True))
        assert "◀ peak" in await pane.wait_for_text()


async def test_pane_responds_while_layout_blocks(monkeypatch):
    release = threading.Event()
    async with show_graph(compile_example()) as pane:
        monkeypatch.setattr(diagram, "call_layout_worker", lambda *call: release.wait(60) and call_layout_worker(*call))
        pane.graph.show_plan(build_chain_plan(600), View())
        await pane.pilot.press("down")
        assert "laying out" in pane.rows[-1]
        pane.graph.show_plan(compile_example("loop", "cpu"), View())
        release.set()
        assert "WHILE" in await pane.wait_for_text()


async def test_worker_crash_is_reported_and_retried(monkeypatch):
    exit_codes = [1]
    monkeypatch.setattr(
        diagram,
        "call_layout_worker",
        lambda *call: call_layout_worker(*((os._exit, exit_codes.pop()) if exit_codes else call)),
    )
    async with show_graph(compile_example()) as pane:
        assert "#0 CONV_2D" in pane.text
        await pane.pilot.pause()
        assert ["worker died" in note.message for note in pane.app._notifications] == [True]
        exit_codes += [1] * 9  # A prefetched tile may consume the first.
        pane.graph.show_plan(build_chain_plan(20), View())
        assert "Part 1 is missing" in await pane.wait_for_text()


async def test_unreached_state_shows_error():
    async with show_graph(compile_example(interpret=True), View("lowered")) as pane:
        assert "never reached LOWERED" in pane.text
