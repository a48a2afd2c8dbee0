"""The value pane."""

import numpy as np
import pytest
from onnx import helper

import neurun_viz as nv
from neurun_viz.core.formats import load_bytes
from tests.support.driver import get_pane_text, run_tui
from tests.support.onnx_writer import make_onnx_model


def make_session(value):
    """Return a session whose selected input is `value`."""
    model = make_onnx_model([helper.make_node("Identity", ["x"], ["y"])], {"x": value}, ["y"])
    return nv.Session(nv.Debugger(nv.compile(load_bytes(model.SerializeToString())), {"x": value}))


def get_grid_cells(tui):
    return [row.split() for row in tui.get_visible_text(tui.app.value.grid).splitlines()[1:]]


async def test_grid_shows_stored_and_real_values_of_slice():
    async with run_tui("example:digits-int8") as tui:
        await tui.press("n")
        await tui.execute_command("slice C=5, H=2:4")
        stored, real = tui.debugger.value("%3")[0, 2:4, :, 5], tui.debugger.real("%3")[0, 2:4, :, 5]
        rows = get_grid_cells(tui)
        assert [row[0] for row in rows] == ["2", "3"]
        assert [int(text) for text in rows[1][1::2]] == stored[1, :3].tolist()
        np.testing.assert_allclose([float(text) for text in rows[1][2::2]], real[1, :3], rtol=1e-3)

        await tui.press(">")
        assert "C=6" in get_pane_text(tui.app.value.tabs)
        assert int(get_grid_cells(tui)[0][1]) == tui.debugger.value("%3")[0, 2, 0, 6]


async def test_explain_uses_selected_element():
    async with run_tui("example:digits") as tui:
        await tui.press("n")
        tui.app.value.grid.focus()
        await tui.press("down", "down", "right", "enter")
        assert tui.message.startswith(f"%3[0,2,1,0] = {tui.debugger.value('%3')[0, 2, 1, 0]:.6g}")
        assert "the sum of 9 products" in tui.message


async def test_grid_reaches_last_of_ten_million_elements():
    value = np.arange(10_000_000, dtype=np.int32).reshape(2, 5, 1000, 1000)
    async with run_tui(make_session(value)) as tui:
        await tui.execute_command("slice :")
        tui.app.value.grid.focus()
        await tui.press("end")
        assert (get_grid_cells(tui)[-1][0], get_grid_cells(tui)[-1][-1]) == ("1,4,999", "9999999")
        assert "max 9999999" in get_pane_text(tui.app.value.summary)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.array(2.5, np.float32), [["2.5"]]),
        (np.zeros((0, 3), np.float32), []),
        (np.array([True, False]), [["0", "True"], ["1", "False"]]),
        (np.array([np.iinfo(np.int64).min]), [["0", "-9223372036854775808"]]),
        (np.array([[-1.2345e-300, np.nan], [np.inf, 0]]), [["0", "-1e-300", "nan"], ["1", "inf", "0"]]),
        (np.array([0.5, -2], np.float16), [["0", "0.5"], ["1", "-2"]]),
        (np.array(["[b]x", "\x1b[2J"]), [["0", "[b]x"], ["1", "\\x1b[2J"]]),
    ],
)
async def test_displays_accept_edge_case_values(value, expected):
    async with run_tui(make_session(value)) as tui:
        assert get_grid_cells(tui) == expected
        for key in "2345":
            await tui.press(key)
            assert tui.get_visible_text(tui.app.value.body)


async def test_heatmap_colors_elements_and_marks_nan():
    value = np.float32([[0, 1], [np.nan, 0.5]])
    async with run_tui(make_session(value)) as tui:
        await tui.press("2")
        top, *_, bottom, legend = tui.app.value.body.rows
        assert (top[0].style.color.name, top[-1].style.color.name) == ("#14102e", "#f8e93a")
        assert (bottom[0].text, bottom[-1].style.color.name) == ("!", "#23858c")
        assert (legend[0].text, legend[-2].text) == ("0 ", " 1")


async def test_heatmap_uses_shades_without_color(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with run_tui(make_session(np.float32([[0, 1], [np.nan, 0.5]]))) as tui:
        await tui.press("2")
        assert tui.get_visible_text(tui.app.value.body).splitlines()[:2] == ["··██", "!!▒▒"]


async def test_histogram_channels_and_sheet_match_value():
    async with run_tui("example:digits") as tui:
        await tui.press("n", "4")
        value = tui.debugger.value("%3")
        counts = [int(row.split()[1].replace(",", "")) for row in get_pane_text(tui.app.value.body).splitlines()[1:]]
        assert sum(counts) == value.size

        await tui.press("5")
        maxima = [float(row.split()[2]) for row in get_pane_text(tui.app.value.body).splitlines()[1:]]
        np.testing.assert_allclose(maxima, value.max((0, 1, 2)), rtol=5e-3)

        await tui.click(tui.app.value.tabs, "sheet")
        await tui.click(tui.app.value.body, "2   ")
        assert (tui.session.display, tui.session.selection.slice.index[3]) == ("heatmap", 2)
