"""Input that used to crash the TUI, random input, and the exit status of a crash."""

from contextlib import nullcontext

import pytest
from textual import events

from neurun_viz.core.console.launch_config import LaunchConfig
from neurun_viz.core.console.session import Session
from neurun_viz.core.debug.debugger import Debugger
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.tui import engine, run_app
from neurun_viz.tui.app import DebuggerApp
from tests.support.diagrams import build_random_plan
from tests.support.driver import run_tui
from tests.support.monkey import post_mouse_event, run_tui_monkey


async def test_scrollbar_pages_through_wide_graph():
    async with run_tui(Session(Debugger(build_random_plan(0, 60))), size=(120, 40)) as tui:
        graph = tui.app.graph
        for _ in range(4):
            # With no node visible, scrolling down also scrolls horizontally.
            graph.action_pan(10_000, 0)
            before = graph.scroll_y
            await tui.pilot.click(offset=(graph.region.right - 1, graph.region.bottom - 1))
            await tui.wait_until(lambda before=before: graph.scroll_y > before)


async def test_graph_redraws_after_resize_to_one_cell():
    async with run_tui("example:loop", size=(120, 40)) as tui:
        graph = tui.app.graph

        def is_strip_drawn():
            dock = graph._dock
            return not dock.strip_height or (dock.width, dock.strip_height) in graph._state.strips

        for size in ((40, 50), (5, 50), (4, 50), (3, 50), (2, 50), (1, 50), (1, 1), (200, 1), (120, 40)):
            await tui.pilot.resize_terminal(*size)
            await tui.pilot.pause()
            await tui.wait_until(is_strip_drawn)
        await tui.wait_until(lambda: "WHILE" in tui.get_visible_text(tui.app.graph))


@pytest.mark.parametrize("key", ["ctrl+p", "?", "ctrl+o"])
async def test_dialog_ignores_second_dismissal(key):
    async with run_tui("example:digits") as tui:
        await tui.press(key)
        dialog = tui.app.screen
        dialog.dismiss()
        dialog.dismiss()
        await tui.press("n")

        assert tui.debugger.position == 1


async def test_palette_pages_at_zero_size():
    async with run_tui("example:digits") as tui:
        await tui.pilot.resize_terminal(1, 1)
        await tui.pilot.press("ctrl+p")
        await tui.wait_until(lambda: tui.app.screen.query_one("CommandList").highlighted is not None)
        await tui.pilot.press("pagedown", "pageup")


async def test_palette_closes_on_outside_double_click():
    async with run_tui("example:digits") as tui:
        await tui.press("ctrl+p")
        for event_type in (events.MouseDown, events.MouseUp) * 2:
            post_mouse_event(tui.app, event_type, 0, 0)
        await tui.wait_until(lambda: len(tui.app.screen_stack) == 1)


@pytest.mark.parametrize(("model", "seed"), [("example:digits-int8", 2), ("example:loop", 3)])
async def test_random_input_raises_nothing(model, seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    await run_tui_monkey(model, seed, 60, target="acl_cl")


@pytest.mark.parametrize(("owner", "name"), [(DebuggerApp, "_paint_content"), (engine, "build_content")])
def test_run_app_reports_crash_in_either_thread(owner, name, monkeypatch, capfd):
    monkeypatch.setattr(owner, name, lambda *_: 1 / 0)
    # It would exit a process whose standard output is not a terminal.
    monkeypatch.setattr("neurun_viz.tui.exit_on_hangup", nullcontext)
    app = DebuggerApp(LaunchConfig("example:digits"))
    run = app.run
    monkeypatch.setattr(app, "run", lambda: run(headless=True))

    with pytest.raises(NeurunError, match="bug in neurun-viz"):
        run_app(app)
    assert "ZeroDivisionError" in capfd.readouterr().err
