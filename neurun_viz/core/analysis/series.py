"""The statistics of a value over the frames of a sequence."""

from collections.abc import Callable
from typing import Any

import numpy as np

from neurun_viz.core.replay.timeline import NamedValue, NoValueError, Timeline
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.text import format_table
from neurun_viz.core.tensors.heatmaps import format_sparkline
from neurun_viz.core.tensors.statistics import compute_statistics
from neurun_viz.core.tensors.values import format_number

_WIDTH = 60


def find_frame_end_times(timeline: Timeline) -> list[int]:
    """Return the time at which each frame so far ends; for the current frame, the current time."""
    frames = range(timeline.step_id.invocation + 1)
    return [min(timeline.history.find_invocation_start(frame + 1), timeline.time) for frame in frames]


def compute_frame_series(timeline: Timeline, get_value: Callable[[], tuple[NamedValue, Any]]) -> Array:
    """Return the minimum, mean and maximum of `get_value()` at the end of each frame, one row each."""
    rows: list[tuple[float, float, float] | None] = []
    missing = None
    for time in find_frame_end_times(timeline):
        with timeline.seek_temporarily(time):
            try:
                rows.append(compute_min_mean_max(*get_value()))
            except NoValueError as error:
                missing = error
                rows.append(None)
    while rows and rows[-1] is None:
        rows.pop()
    if missing is not None and not rows:
        raise missing
    return np.array([row or (np.nan,) * 3 for row in rows], np.float64)


def compute_min_mean_max(named_value: NamedValue, index: Any = ...) -> tuple[float, float, float]:
    summary = compute_statistics(named_value.operand, named_value.value, index)
    if summary is None:
        raise NeurunError(f"{named_value.name} contains no numeric data")
    return summary.minimum, summary.mean, summary.maximum


def format_series_plot(series: Array) -> list[str]:
    is_scalar = np.array_equal(series[:, 0], series[:, 2], equal_nan=True)
    curves = {"value": series[:, 1]} if is_scalar else dict(zip(("max", "mean", "min"), series.T[::-1], strict=True))
    starts = np.arange(min(_WIDTH, len(series))) * len(series) // min(_WIDTH, len(series))
    rows = []
    for name, curve in curves.items():
        finite = np.where(np.isfinite(curve), curve, np.nan)
        low, high = np.fmin.reduce(finite), np.fmax.reduce(finite)
        # Use each bucket's extremum, so that a one-frame spike stays visible in a long sequence.
        heights = (np.fmin if name == "min" else np.fmax).reduceat(finite, starts) - low
        bars = format_sparkline(np.nan_to_num(heights + ((high - low) / 7 or 1.0)))
        bars = bars.replace("█", "▁") if low == high else bars
        peak = f"highest in frame {np.nanargmax(finite)}" if np.isfinite(high) else "never finite"
        span = f"{format_number(low, 4)} to {format_number(high, 4)}, {peak}"
        rows.append((name, bars, f"always {format_number(low, 4)}" if low == high else span))
    return [*format_table(rows), f"frames 0 to {len(series) - 1}"]
