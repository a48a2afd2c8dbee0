"""Stepping, breakpoints and edits, by key."""

import threading

import numpy as np
import pytest

import neurun_viz as nv
from neurun_viz.examples import EXAMPLES
from tests.support.driver import get_pane_text, run_tui
from tests.support.oracles import run_litert
from tests.support.public_data import require_public_file
from tests.support.tflite_writer import TfliteWriter


def compute_litert_output(name):
    example = EXAMPLES[name]
    return run_litert(example.model.read_bytes(), [np.load(example.input)])[0][0]


@pytest.fixture
def custom_model(tmp_path):
    """x → Mystery → ABS"""
    writer = TfliteWriter()
    middle = writer.add_tensor([2], name="middle")
    writer.add_operator("Mystery", [writer.add_input([2], name="x")], [middle], custom=b"")
    writer.add_operator("ABS", [middle], [writer.add_output([2], name="y")])
    return writer.save(tmp_path / "custom.tflite")


async def test_stepping_shows_litert_values():
    async with run_tui("example:digits-int8") as tui:
        await tui.press("n", "n", "p")
        assert tui.debugger.position == 1
        assert tui.get_visible_text(tui.app.operations).split("\n")[:2] == ["✓  #0 CONV_2D", "▶  #1 CONV_2D"]
        assert "step 1/13" in get_pane_text(tui.app.header)

        await tui.press("c")
        stored = [int(row.split()[1]) for row in tui.get_visible_text(tui.app.value.grid).splitlines()[1:]]
        assert stored == compute_litert_output("digits-int8")[0].tolist()
        assert "top three" in get_pane_text(tui.app.value.summary)

        await tui.press("r")
        assert tui.debugger.position == 0
        assert "✓" not in tui.get_visible_text(tui.app.operations)


async def test_nan_key_finds_first_nan():
    async with run_tui("example:digits-nan", (80, 24)) as tui:
        await tui.press("N")
        assert "#9 DIV makes NaN: %21[0,0,0,5]" in tui.message
        assert "0 / 0 = nan" in tui.message
        assert "[0,0,0,5] = nan" in get_pane_text(tui.app.value.tabs)
        assert "#9 DIV" in tui.get_visible_text(tui.app.graph)
        assert "N finds the first NaN" in get_pane_text(tui.app.value.summary)

        await tui.press("d")
        assert "[0,0,0,5] = 0" in get_pane_text(tui.app.value.tabs)


async def test_breakpoints_stop_in_both_directions():
    async with run_tui("example:digits") as tui:
        await tui.press("j", "j", "j", "b")
        assert tui.debugger.position == 0
        assert " ● #3 CONV_2D" in tui.get_visible_text(tui.app.operations)
        await tui.press("c")
        assert tui.debugger.position == 3
        await tui.press("c", "C")
        assert tui.debugger.position == 3
        assert "breakpoint before #3" in tui.message

        await tui.press("b", "j", "j", "t")
        assert (tui.debugger.breakpoints, tui.debugger.last_operation) == ({}, (0, 5))
        await tui.press("g", "2", "enter")
        assert tui.debugger.position == 2


async def test_step_into_shows_accumulator_then_advances():
    async with run_tui("example:digits-int8") as tui:
        await tui.press("n", "s")
        assert "accumulator" in str(tui.app.value.border_title)
        x, w = (tui.debugger.value(key).astype(int) for key in ("%0", "%1"))
        corner = ((x[0, :2, :2, 0] + 128) * w[0, 1:, 1:, 0]).sum()
        assert tui.get_visible_text(tui.app.value.grid).splitlines()[1].split()[1] == str(corner)

        await tui.press("s", "s", "s")
        assert tui.debugger.position == 1
        await tui.press("s")
        assert (tui.debugger.position, tui.session.selection.stage) == (2, None)


async def test_step_into_loop_shows_stack_and_watches():
    async with run_tui("example:loop") as tui:
        await tui.execute_command("watch out.max()")
        await tui.press("n", "s")
        assert "cond of #1 WHILE" in get_pane_text(tui.app.context)
        assert tui.app.content.graph == 1
        await tui.execute_command("break g2#0")
        await tui.press("c", "c", "c")
        assert "body of #1 WHILE, iteration 2" in " ".join(get_pane_text(tui.app.context).split())

        await tui.execute_command("delete")
        await tui.press("o")
        assert tui.debugger.finished
        assert get_pane_text(tui.app.context) == "watch 1: out.max() = 7"
        np.testing.assert_allclose(tui.debugger.value("root"), np.sqrt(np.load(EXAMPLES["loop"].input)), rtol=1e-5)


async def test_edit_is_marked_recomputed_and_undone():
    async with run_tui("example:digits") as tui:
        await tui.press("c")
        await tui.execute_command("set %3 = 0")
        assert "✎ #0 CONV_2D" in tui.get_visible_text(tui.app.operations)
        assert not np.allclose(tui.debugger.value("scores"), compute_litert_output("digits"), atol=0.1)
        await tui.press("U")
        assert "✎" not in tui.get_visible_text(tui.app.operations)
        np.testing.assert_allclose(tui.debugger.value("scores"), compute_litert_output("digits"), atol=1e-6)


async def test_unsupported_operation_accepts_supplied_output(custom_model):
    async with run_tui(custom_model) as tui:
        await tui.press("c")
        assert "#0 Mystery cannot run" in tui.message
        assert "✗ cannot run" in get_pane_text(tui.app.operation)
        assert tui.app.content.inspected.tensor.name == "%1"
        await tui.execute_command("supply middle = [-1.5, 2]")
        await tui.press("c")
        assert [row.split()[1] for row in tui.get_visible_text(tui.app.value.grid).splitlines()[1:]] == ["1.5", "2"]


async def test_screen_responds_during_kernel_and_space_pauses(custom_model):
    entered, release = threading.Event(), threading.Event()

    def block_until_released(x, **_):
        entered.set()
        assert release.wait(60)
        return x

    nv.register_operation("Mystery", block_until_released)
    try:
        async with run_tui(custom_model) as tui:
            await tui.pilot.press("c")
            await tui.wait_until(lambda: entered.is_set() and "Space pauses" in tui.message)
            await tui.pilot.press("?")
            assert "Running" in tui.get_screen_text()
            await tui.pilot.press("escape", "space")
            release.set()
            await tui.wait_until_idle()
            assert (tui.debugger.position, tui.debugger.finished) == (1, False)
    finally:
        release.set()
        nv.register_operation("Mystery", None)


async def test_frame_key_steps_sequence_with_feedback(tmp_path):
    writer = TfliteWriter()
    terms = [writer.add_input([1], name="x"), writer.add_input([1], name="before")]
    writer.add_operator("ADD", terms, [writer.add_output([1], name="total")], "AddOptions")
    np.save(tmp_path / "x.npy", np.float32([[1], [2], [4]]))
    np.save(tmp_path / "zero.npy", np.float32([0]))
    inputs = [f"x={tmp_path / 'x.npy'}", f"before={tmp_path / 'zero.npy'}"]
    model = writer.save(tmp_path / "sum.tflite")
    async with run_tui(model, inputs=inputs, feedback={"total": "before"}) as tui:
        await tui.press("F", "F", "F")
        assert "frame 2/2" in get_pane_text(tui.app.header)
        assert "[0] = 7" in get_pane_text(tui.app.value.tabs)
        await tui.execute_command("plot total")
        assert "1 to 7" in tui.message


async def test_mobilenet_is_stepped_from_first_to_last():
    model = require_public_file("models/coral__tf2_mobilenet_v2_1.0_224_ptq.tflite")
    image, labels = (
        require_public_file(f"samples/coral__{name}") for name in ("grace_hopper.bmp", "imagenet_labels.txt")
    )
    async with run_tui(model, inputs=[str(image)], labels=str(labels)) as tui:
        for _ in range(68):
            tui.app.execute_command("next")
        await tui.wait_until_idle()
        assert "step 68/68" in get_pane_text(tui.app.header)
        assert "top military uniform" in get_pane_text(tui.app.value.summary)
        assert "#67 QUANTIZE" in tui.get_visible_text(tui.app.graph)
