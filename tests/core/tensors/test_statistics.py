import numpy as np
import pytest

import neurun_viz as nv
from neurun_viz.core.ir import Quantization
from neurun_viz.core.tensors.slicing import parse_index
from neurun_viz.core.tensors.statistics import compute_channel_statistics, compute_histogram, compute_statistics
from neurun_viz.core.tensors.values import make_placeholder_operand
from tests.support.debugging import open_example_session


def test_statistics_exclude_nonfinite_across_blocks():
    value = np.random.default_rng(0).normal(1e4, 0.1, 300_000).astype(np.float32)
    value[[5, 200_000]], value[7], value[9:12] = np.nan, -np.inf, 0
    operand, finite = make_placeholder_operand("", value), value[np.isfinite(value)].astype(np.float64)
    summary = compute_statistics(operand, value)
    assert (summary.nans, summary.infinities, summary.zeros) == (2, 1, 3)
    assert (summary.minimum, summary.maximum) == (finite.min(), finite.max())
    assert (summary.mean, summary.deviation) == pytest.approx((finite.mean(), finite.std()))
    np.testing.assert_array_equal(compute_histogram(operand, value, summary, 7).counts, np.histogram(finite, 7)[0])


def test_channel_statistics_use_per_channel_scale():
    stored = np.int8([[-128, 0, 127, 127], [1, 2, 2, 4]])
    operand = make_placeholder_operand("", stored)
    operand.quantization = Quantization(np.float32([1, 0.5]), np.int64([0, 0]), 0)
    first, second = compute_channel_statistics(operand, stored, 0)
    assert (first.levels.used, first.levels.fraction_at_lowest, first.levels.fraction_at_highest) == (3, 0.25, 0.5)
    assert (second.minimum, second.maximum, second.mean) == (0.5, 2, 1.125)


def test_statistics_ignore_zero_scale():
    operand = make_placeholder_operand("", stored := np.int32([3, 5]))
    operand.quantization = Quantization.per_tensor(0.0)
    assert compute_statistics(operand, stored).mean == 4


@pytest.mark.parametrize(
    ("text", "index"), [("C=3", np.s_[..., 3]), ("0, h=1:3, W=-1", np.s_[0, 1:3, -1]), ("...,::2", np.s_[..., ::2])]
)
def test_parse_index_accepts_named_axes(text, index):
    value = np.arange(120).reshape(2, 3, 4, 5)
    np.testing.assert_array_equal(value[parse_index(text, value.shape, "NHWC")], value[index], strict=True)


@pytest.mark.parametrize("text", ["C=5", "Q=1", "1,1,1,1,1", "a", "::0"])
def test_parse_index_rejects_invalid_index(text):
    with pytest.raises(nv.NeurunError):
        parse_index(text, (2, 3, 4, 5), "NHWC")


def test_overlays_report_operation_metrics():
    session = open_example_session("digits-int8")
    session.execute("continue")
    debugger, overlay_values = session.debugger, {}
    for name in ("macs", "bytes", "range", "saturation", "time"):
        session.execute(f"overlay {name}")
        overlay_values[name] = session.get_marks().overlay.operation_values
    assert overlay_values["macs"][0, 1].text == f"{8 * 8 * 8 * 16 / 1000:.3g} k MACs"
    assert overlay_values["bytes"][0, 1].text == "512 B"
    assert overlay_values["range"][0, 1].text == f"±{np.abs(debugger.real('%6')).max():.3g}"
    assert overlay_values["saturation"][0, 1].text == "0%" and (debugger.value("%6") == -128).any()
    assert len(overlay_values["time"]) == 13
    debugger.set("%6", 127, np.s_[..., :4])
    session.execute("overlay saturation")
    assert session.get_marks().overlay.operation_values[0, 1].text == "50%"
