"""Browsing, states, the console, the palette, dialogs and the mouse."""

import os
from contextvars import ContextVar
from pathlib import Path

import pytest

from neurun_viz.core.console.launch_config import LaunchConfig
from neurun_viz.core.console.session import COMMANDS
from neurun_viz.core.support.errors import ModelError
from neurun_viz.examples import EXAMPLES
from neurun_viz.tui.app import DebuggerApp
from tests.support.driver import get_pane_text, run_tui


async def test_state_switch_keeps_selection_and_shows_added_operations():
    async with run_tui("example:digits", target="acl_cl") as tui:
        await tui.execute_command("select #2")
        await tui.press("]")
        assert "[NONE]" in get_pane_text(tui.app.header)
        assert "Permute" not in tui.get_screen_text().rsplit("\n", 2)[0]
        await tui.press("]")
        assert "[LOWERED]" in get_pane_text(tui.app.header)
        assert "#13 Permute" in tui.get_visible_text(tui.app.operations)
        await tui.press("{", "{")
        assert "after constant-insertion" in str(tui.app.graph.border_title)
        await tui.click(tui.app.header, "LINEARIZED")
        assert "[LINEARIZED]" in get_pane_text(tui.app.header)
        assert tui.app.content.marks.selected_operation == (0, 2)


async def test_target_and_planner_switch_keeps_position():
    async with run_tui("example:digits") as tui:
        await tui.press("n", "n", "n")
        before, arena = tui.debugger.value("%9").tobytes(), tui.debugger.plan.arena_bytes
        await tui.execute_command("planner bump")
        assert tui.debugger.plan.arena_bytes > arena
        await tui.press("T")
        assert "acl_cl  bump" in get_pane_text(tui.app.header)
        assert tui.app.content.marks.current == (0, 3)
        assert tui.debugger.value("%9").tobytes() == before


async def test_selection_commands_move_only_cursor():
    async with run_tui("example:digits") as tui:
        await tui.press("/", *"pool", "enter")
        visited = [tui.session.cursor[1]]
        for key in ("f", "d", "u", "backspace", "H"):
            await tui.press(key)
            visited.append(tui.session.cursor[1])
        assert visited == [7, 9, 8, 9, 8, 0]
        assert tui.debugger.position == 0


async def test_clicks_work_in_list_graph_operands_and_footer():
    async with run_tui("example:digits") as tui:
        await tui.click(tui.app.operations, "DEPTHWISE")
        assert tui.session.cursor == (0, 2)
        await tui.click(tui.app.graph, "#3 CONV_2D")
        assert tui.session.cursor == (0, 3)
        await tui.click(tui.app.operation, "in1")
        assert "Filter" in get_pane_text(tui.app.value.summary)
        await tui.click(tui.app.footer, "next")
        assert tui.debugger.position == 1


async def test_operation_list_sorts_by_overlay():
    async with run_tui("example:digits") as tui:
        await tui.execute_command("overlay macs")
        await tui.press("~")
        # #8 computes 4×4×24 outputs from 3×3×16 inputs each.
        assert tui.get_visible_text(tui.app.operations).splitlines()[0].split() == [
            "#8",
            "CONV_2D",
            "55.3",
            "k",
            "MACs",
        ]


async def test_console_has_completion_history_and_error_messages():
    async with run_tui("example:digits") as tui:
        await tui.press(":", *"cont", "tab")
        assert tui.app.command_line.value == "continue "
        await tui.press("enter")
        await tui.execute_command("print scores.argmax()")
        assert tui.message == "3"
        await tui.execute_command("prnt [b]")
        assert tui.message == "✗ unknown command 'prnt'. Did you mean 'print'?"
        await tui.press(":", "up", "up")
        assert tui.app.command_line.value == "print scores.argmax()"
        await tui.press("escape", "p")
        assert tui.debugger.position == 12


async def test_palette_and_help_list_commands():
    async with run_tui("example:digits") as tui:
        await tui.press("?")
        text = get_pane_text(tui.app.screen.query_one("TextPane"))
        assert all(f" {command.name}" in text for command in COMMANDS)
        await tui.press("escape", "ctrl+p", *"continue")
        await tui.wait_until(
            lambda: "Run to a breakpoint" in tui.get_screen_text() and "next [COUNT]" not in tui.get_screen_text()
        )
        await tui.press("enter")
        await tui.wait_until(lambda: tui.debugger.finished)


async def test_export_writes_current_step(tmp_path):
    async with run_tui("example:digits") as tui:
        await tui.execute_command(f"export {tmp_path / 'start.svg'}")
        await tui.press("n", "e")
        tui.app.command_line.value += str(tmp_path / "a step.svg")
        await tui.press("enter")
        svg_text = (tmp_path / "a step.svg").read_text(encoding="utf-8")
        assert "CONCATENATION" in svg_text
        assert svg_text != (tmp_path / "start.svg").read_text(encoding="utf-8")


async def test_layout_follows_theme_maximize_and_resize():
    async with run_tui("example:digits") as tui:
        await tui.press("ctrl+t")
        assert not tui.app.current_theme.dark
        tui.app.graph.focus()
        await tui.press("M")
        assert tui.app.graph.region.width == 160
        await tui.press("n", "M")
        await tui.pilot.resize_terminal(80, 24)
        await tui.wait_until_idle()
        assert tui.app.graph.region.bottom == tui.app.operations.region.y
        await tui.wait_until(lambda: len(get_pane_text(tui.app.header)) <= 80)
        assert "step 1/13" in get_pane_text(tui.app.header)


async def test_open_replaces_model_only_on_success(tmp_path):
    (tmp_path / "empty.onnx").touch()
    async with run_tui("example:digits") as tui:
        await tui.press("n")
        await tui.execute_command(f"open {tmp_path / 'empty.onnx'}")
        assert tui.message == "✗ empty.onnx is empty"
        assert tui.debugger.position == 1

        await tui.press("ctrl+o")
        tui.app.screen.query_one("Input").value = str(EXAMPLES["loop"].model)
        await tui.press("enter")
        await tui.wait_until(lambda: "WHILE" in tui.get_visible_text(tui.app.graph))
        assert "loop.tflite" in get_pane_text(tui.app.header)


async def test_engine_runs_in_launching_context():
    variable, values = ContextVar("variable", default="unset"), []
    variable.set("set")
    async with run_tui("example:digits") as tui:
        tui.app.engine.submit_job(lambda _: values.append(variable.get()))
        await tui.wait_until_idle()
    assert values == ["set"]


async def test_app_exits_with_load_error(tmp_path):
    app = DebuggerApp(LaunchConfig(str(tmp_path / "missing.tflite")))
    async with app.run_test() as pilot:
        while app.return_value is None:
            await pilot.pause(0.01)
    assert isinstance(app.return_value, ModelError)


@pytest.mark.parametrize(
    ("name", "model", "size", "keys"),
    [
        ("small", "example:digits-int8", (80, 24), "nnn"),
        ("large", "example:digits-int8", (160, 50), "nnn"),
        ("nan", "example:digits-nan", (80, 24), "N"),
        ("error", "example:digits", (80, 24), "U"),
        ("loop", "example:loop", (120, 36), "nss"),
    ],
)
async def test_screen_matches_snapshot(name, model, size, keys):
    """UPDATE_SNAPSHOTS=1 rewrites the snapshot files."""
    path = Path(__file__).with_name("snapshots") / f"{name}.txt"
    async with run_tui(model, size) as tui:
        await tui.press(*keys)
        if os.environ.get("UPDATE_SNAPSHOTS"):
            await tui.pilot.pause(1)
            path.write_text(tui.get_screen_text() + "\n", encoding="utf-8")
        await tui.wait_until(lambda: tui.get_screen_text() + "\n" == path.read_text(encoding="utf-8"))
