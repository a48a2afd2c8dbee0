"""The difference display: three heatmaps, and the elements with the largest differences."""

from neurun_viz.core.console.side_by_side import TITLES, SideBySide
from neurun_viz.core.replay.timeline import NamedValue
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.tui.content import InspectedValue
from neurun_viz.tui.inspector.heatmaps import build_legend, paint_heatmap
from neurun_viz.tui.styled_text import Row, Span, measure_row, to_rows

_MAX_ELEMENTS = 50
# The summary, the titles, two legends, and the header and first rows of the table.
_NON_HEATMAP_ROWS = 8


def build_difference_rows(inspected: InspectedValue, width: int, height: int, has_color: bool) -> list[Row]:
    if not isinstance(inspected.reference_value, NamedValue):
        raise NeurunError(inspected.reference_value or "")
    comparison = SideBySide(inspected.tensor, inspected.reference_value)
    size = max(2, (width - 2) // 3)
    row_count = max(2, min(size // 2, height - _NON_HEATMAP_ROWS))
    resolution = (2 * row_count, size) if has_color else (row_count, size // 2)
    images = comparison.build_heatmaps(inspected.index, *resolution)
    columns = [
        [[Span(title[:size], "muted")], *paint_heatmap(image, size, row_count, has_color)]
        for title, image in zip(TITLES, images, strict=True)
    ]
    heading, *elements = comparison.format_differences(inspected.index, _MAX_ELEMENTS)
    return [
        [Span(comparison.format_summary(), "strong")],
        *(
            [span for part in parts for span in (*part, Span(" " * (size + 1 - measure_row(part))))][:-1]
            for parts in zip(*columns, strict=True)
        ),
        [Span("values ", "muted"), *build_legend(images[0], has_color)],
        [Span("diff   ", "muted"), *build_legend(images[2], has_color)],
        [Span(heading, "muted")],
        *to_rows(elements),
    ]
