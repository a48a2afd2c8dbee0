import numpy as np
import pytest

from tests.support.comparing import create_rnn_writer, load_example
from tests.support.driver import get_pane_text, run_tui
from tests.support.faults import dump_values


@pytest.fixture
def dump(tmp_path):
    values = dump_values(model := load_example("digits"))
    corrupted = values[model.graph.keys[12]] = values[model.graph.keys[12]].copy()
    corrupted[0, 2, 5, 3] += 7
    np.savez(tmp_path / "device.npz", **values)
    return str(tmp_path / "device.npz")


@pytest.mark.parametrize("size", [(160, 50), (80, 24)])
async def test_divergence_key_shows_difference(dump, size):
    async with run_tui("example:digits", size, reference=dump) as tui:
        assert "first divergence: #3 CONV_2D" in tui.message
        await tui.press("D")

        assert tui.debugger.last_operation == (0, 3) and tui.session.selection.element == (0, 2, 5, 3)
        value, body_text = float(tui.debugger.value("%12")[0, 2, 5, 3]), get_pane_text(tui.app.value.body)
        assert ["[0,2,5,3]", f"{value:.4g}", f"{value + 7:.4g}", "-7"] in map(str.split, body_text.splitlines())
        assert "▀" in tui.get_visible_text(tui.app.value.body) and "diverges" in tui.get_visible_text(tui.app.operation)


async def test_operation_list_sorts_by_local_error():
    async with run_tui("example:digits-int8", reference="example:digits") as tui:
        await tui.press("~")

        rows = [row.split() for row in tui.get_visible_text(tui.app.operations).splitlines()]
        sqnrs = [float(row[-2]) for row in rows if row[-1] == "dB"]
        assert "#5" in rows[0] and len(sqnrs) == 10 and sqnrs == sorted(sqnrs)
        assert rows[-1][-1] == "exact"


async def test_edit_triggers_divergence_breakpoint():
    async with run_tui("example:digits") as tui:
        await tui.press("D")
        assert "no reference is loaded" in tui.message and "diff" not in get_pane_text(tui.app.value.tabs)
        await tui.execute_command("compare example:digits")
        assert "no divergence" in tui.message
        for line in ("set %10 = -%10", "break divergence", "continue"):
            await tui.execute_command(line)
        assert tui.debugger.stopped.operation == 3 and "✗" in tui.get_visible_text(tui.app.operations)

        await tui.press("U", "r", "c")
        assert tui.debugger.finished and "✗" not in tui.get_visible_text(tui.app.operations)


async def test_reference_value_follows_frame(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(9, dtype=np.float32).reshape(3, 1, 3) / 9)
    model = create_rnn_writer().save(tmp_path / "rnn.tflite")
    async with run_tui(model, reference="litert", inputs=[str(tmp_path / "x.npy")]) as tui:
        for frame in (2, 0, 1):
            await tui.execute_command(f"frame {frame}")
            await tui.press("6")
            expected = tui.app.content.inspected.reference_value.value
            np.testing.assert_allclose(expected, tui.debugger.value("y"), atol=1e-6)
        tui.session.comparison.reference.close()
