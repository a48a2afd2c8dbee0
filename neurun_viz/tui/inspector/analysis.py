"""Rows that need a pass over a whole tensor. A background thread builds them, so stepping never blocks."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from neurun_viz.core.console.displays import build_channel_table, format_histogram
from neurun_viz.core.console.session import COMMANDS
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.text import escape_unprintable, format_table
from neurun_viz.core.tensors.classification import rank_classes, to_float64
from neurun_viz.core.tensors.heatmaps import format_sparkline
from neurun_viz.core.tensors.statistics import Statistics, compute_histogram, compute_statistics
from neurun_viz.core.tensors.values import format_number
from neurun_viz.tui.content import InspectedValue
from neurun_viz.tui.inspector.heatmaps import build_heatmap_rows, build_sheet_rows
from neurun_viz.tui.styled_text import Row, Span, measure_row, to_rows, wrap_row


class Viewport(NamedTuple):
    width: int
    height: int
    has_color: bool


def build_summary_rows(inspected: InspectedValue, width: int) -> list[Row]:
    operand, value = inspected.tensor.operand, inspected.tensor.value
    summary = compute_statistics(operand, value)
    if summary is None:
        return []
    rows = _build_statistic_rows(summary, width) if summary.count != 1 else []
    if summary.nans or summary.infinities:
        key = COMMANDS.get_command("nan").key_label
        rows.append([Span(key, "key", "nan"), Span(" finds the first NaN or Inf", "warning", "nan")])
    elif inspected.is_class_scores and inspected.labels:
        top_classes = rank_classes(to_float64(operand, value), inspected.labels, 3)
        ranked = (
            f"{escape_unprintable(entry.label or '').partition(',')[0]} {format_number(entry.score, 3)}"
            for entry in top_classes
        )
        rows.append([Span("top ", "muted"), Span(", ".join(ranked), "success")])
    elif summary.count > 1:
        # The square root keeps the distribution visible beside a ReLU's peak at zero.
        counts = compute_histogram(operand, value, summary, width).counts
        rows.append([Span(format_sparkline(counts**0.5), "link", "histogram")])
    return rows


def build_body_rows(inspected: InspectedValue, viewport: Viewport) -> Sequence[Row]:
    tensor = inspected.tensor
    try:
        if inspected.display == "heatmap":
            return build_heatmap_rows(inspected, *viewport)
        if inspected.display == "sheet":
            return build_sheet_rows(inspected, viewport.width, viewport.has_color)
        if inspected.display == "difference":
            from neurun_viz.tui.inspector.difference import build_difference_rows

            return build_difference_rows(inspected, *viewport)
        if inspected.display == "histogram":
            index = inspected.index if inspected.is_sliced else ...
            return to_rows(format_histogram(tensor, index, max(4, viewport.height - 1), max(4, viewport.width - 20)))
        heading, *lines = format_table(build_channel_table(tensor), right_aligned=range(9))
        rows = ([Span(line, "", f"channel {channel}")] for channel, line in enumerate(lines))
        return [[Span(heading, "muted")], *rows]
    except NeurunError as error:
        return [*wrap_row([Span(escape_unprintable(str(error)), "warning")], viewport.width)]


def _build_statistic_rows(summary: Statistics, width: int) -> list[Row]:
    """Put as many statistics on each row as fit in `width`."""
    rows: list[list[Span]] = [[]]
    for name, text, is_warning in chain(*summary.format_fields()):
        if rows[-1] and measure_row(rows[-1]) + len(f"{name} {text}") > width:
            rows.append([])
        name_style, text_style = ("error", "error") if is_warning else ("muted", "")
        rows[-1] += [Span(f"{name} ", name_style), Span(f"{text}  ", text_style)]
    return [*rows]
