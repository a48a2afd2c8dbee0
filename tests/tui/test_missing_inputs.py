"""A model opens even if its inputs cannot be prepared, and an ambiguous normalization can be chosen."""

import threading

import numpy as np
import pytest
from PIL import Image

from neurun_viz.core.support.limits import Limits
from neurun_viz.tui.screens import normalization_dialog
from tests.support.driver import run_tui
from tests.support.monkey import run_tui_monkey
from tests.support.tflite_writer import TfliteWriter

PIXEL_VALUE = 51


def save_model(directory, shape):
    writer = TfliteWriter()
    writer.add_operator("NEG", [writer.add_input(shape, name="x")], [writer.add_output(shape, name="y")])
    return writer.save(directory / "model.tflite")


@pytest.fixture
def image_launch(tmp_path):
    Image.new("RGB", (4, 4), (PIXEL_VALUE,) * 3).save(tmp_path / "gray.png")
    return {"source": save_model(tmp_path, [1, 4, 4, 3]), "inputs": [str(tmp_path / "gray.png")]}


def is_dialog_open(tui):
    return isinstance(tui.app.screen, normalization_dialog.NormalizationDialog)


@pytest.mark.parametrize(
    ("input_name", "reason"), [("large.npy", "large.npy"), ("missing.npy", "missing.npy"), (None, "run_bytes limit")]
)
async def test_input_error_blocks_runs_but_not_viewing(input_name, reason, tmp_path):
    np.save(tmp_path / "large.npy", np.zeros(5000, np.float32))
    inputs = [str(tmp_path / input_name)] if input_name else []
    async with run_tui(save_model(tmp_path, [1, 1000]), inputs=inputs, limits=Limits(run_bytes=999)) as tui:
        assert "#0 NEG" in tui.get_visible_text(tui.app.graph)
        assert reason in tui.message
        for line in ("next", "into", "continue", "until", "goto 1", "frame", "again", "nan", "compare litert"):
            await tui.press("escape")
            await tui.execute_command(line)
            assert reason in tui.message, line
        assert (tui.debugger.position, len(tui.debugger.timeline.invocations)) == (0, 1)


async def test_normalization_dialog_updates_as_trials_finish(image_launch, monkeypatch):
    release = threading.Semaphore(0)

    def run_candidates(_, candidates):
        for index, candidate in enumerate(candidates):
            assert release.acquire(timeout=60)
            yield candidate, f"[b]result {index}"

    monkeypatch.setattr(normalization_dialog, "run_candidates", run_candidates)
    async with run_tui(**image_launch, size=(80, 24)) as tui:
        await tui.wait_until(lambda: "▸ -1 to 1" in tui.get_screen_text())
        await tui.wait_until(lambda: "( input %0 x )" in tui.get_screen_text())
        assert "result 0" not in tui.get_screen_text()
        release.release()
        await tui.wait_until(lambda: "[b]result 0" in tui.get_screen_text())
        assert "running…" in tui.get_screen_text()
        release.release(100)
        await tui.wait_until(lambda: "running…" not in tui.get_screen_text())


async def test_normalization_dialog_accepts_random_input(image_launch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    await run_tui_monkey(image_launch["source"], 0, 40, inputs=image_launch["inputs"])


@pytest.mark.parametrize("size", [(1, 1), (3, 40), (80, 1)])
async def test_normalization_dialog_works_at_zero_size(size, image_launch):
    async with run_tui(**image_launch) as tui:
        await tui.wait_until(lambda: is_dialog_open(tui))
        await tui.pilot.press("escape")
        await tui.pilot.resize_terminal(*size)
        await tui.pilot.press("n")
        await tui.wait_until(lambda: is_dialog_open(tui))
        await tui.pilot.press("pagedown", "pageup", "enter")
        await tui.wait_until(lambda: tui.debugger.input_error is None)


async def test_normalization_dialog_reopens_on_run_after_escape(image_launch):
    async with run_tui(**image_launch) as tui:
        await tui.wait_until(lambda: is_dialog_open(tui) and "running…" not in tui.get_screen_text())
        await tui.press("escape")
        assert not is_dialog_open(tui) and "no inputs" in tui.get_screen_text()
        await tui.execute_command("break #0")
        await tui.execute_command("watch y.max()")
        await tui.execute_command("planner bump")
        await tui.press("c")
        await tui.wait_until(lambda: is_dialog_open(tui))
        assert "running…" not in tui.get_screen_text()

        await tui.press("down")
        assert "▸ 0 to 1" in tui.get_screen_text()
        await tui.press("enter")
        await tui.wait_until(lambda: tui.debugger.input_error is None)
        assert (len(tui.debugger.breakpoints), len(tui.session.watches)) == (1, 1)
        assert tui.debugger.plan.planner == "bump"
        await tui.press("n")
        np.testing.assert_allclose(tui.debugger.value("y"), -PIXEL_VALUE / 255, rtol=1e-6)
