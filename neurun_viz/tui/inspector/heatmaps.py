"""Heatmaps and contact sheets as rows of half blocks, two pixels to a cell."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from rich.style import Style

from neurun_viz.core.render import palette
from neurun_viz.core.support.arrays import Array, LazySequence
from neurun_viz.core.tensors.heatmaps import SHADES, Heatmap, build_contact_sheet, build_heatmap, format_shades
from neurun_viz.core.tensors.values import format_number
from neurun_viz.tui.content import InspectedValue
from neurun_viz.tui.styled_text import Row, Span, measure_row, to_rows

_LEVELS = 33
_SEQUENTIAL = ("#14102e", "#3d3f8f", "#23858c", "#5cc462", "#f8e93a")
_DIVERGING = ("#6cc3ff", "#2a62b0", "#15151c", "#c2452d", "#ffd166")
_NOT_FINITE, _BLANK = _LEVELS, _LEVELS + 1
_MIN_TILE_WIDTH = 14


def build_heatmap_rows(inspected: InspectedValue, width: int, height: int, has_color: bool) -> list[Row]:
    tensor, row_count = inspected.tensor, max(1, height - 1)
    size = (2 * row_count, width) if has_color else (row_count, max(1, width // 2))
    image = build_heatmap(tensor.operand, tensor.value, inspected.index, *size)
    return [*paint_heatmap(image, width, row_count, has_color), build_legend(image, has_color)]


def build_sheet_rows(inspected: InspectedValue, width: int, has_color: bool) -> Sequence[Row]:
    tensor = inspected.tensor
    tiles_per_row = max(1, (width + 1) // (_MIN_TILE_WIDTH + 1))
    size = (width + 1) // tiles_per_row - 1
    resolution = size if has_color else size // 2
    tiles = build_contact_sheet(tensor.operand, tensor.value, inspected.index, resolution, resolution)

    @cache
    def build_tile_row(row_index: int) -> list[Row]:
        channels = range(len(tiles))[row_index * tiles_per_row :][:tiles_per_row]
        tile_rows = [[[Span(str(c), "muted")], *paint_heatmap(tiles[c], size, size // 2, has_color)] for c in channels]
        return [
            [
                span._replace(command=f"channel {channel}")
                for channel, part in zip(channels, parts, strict=True)
                for span in (*part, Span(" " * (size + 1 - measure_row(part))))
            ]
            for parts in zip(*tile_rows, strict=True)
        ]

    height = len(build_tile_row(0))
    tile_row_count = -(-len(tiles) // tiles_per_row)
    return LazySequence(
        1 + tile_row_count * height,
        lambda y: build_tile_row((y - 1) // height)[(y - 1) % height] if y else build_legend(tiles[0], has_color),
    )


def paint_heatmap(image: Heatmap, width: int, row_count: int, has_color: bool) -> list[Row]:
    """Upscale by an integer factor to fit. With mixed signs, the color scale is centered on zero."""
    if not has_color:
        return to_rows(format_shades(image))
    low, high = _get_color_range(image)
    cells = image.cells
    levels = np.nan_to_num((cells - low) / (high - low or 1.0) * (_LEVELS - 1) + 0.5, posinf=0, neginf=0)
    pixels: Array = np.where(np.isfinite(cells), levels.astype(int).clip(0, _LEVELS - 1), _NOT_FINITE)
    factor = max(1, min(width // cells.shape[1], 2 * row_count // cells.shape[0], 6))
    pixels = pixels.repeat(max(factor, 2 if len(cells) == 1 else 1), 0).repeat(factor, 1)
    pixels = np.pad(pixels, ((0, len(pixels) % 2), (0, 0)), constant_values=_BLANK)
    is_signed = low < 0 < high
    return [
        [_make_cell(top, bottom, is_signed) for top, bottom in zip(upper, lower, strict=True)]
        for upper, lower in zip(pixels[::2].tolist(), pixels[1::2].tolist(), strict=True)
    ]


def build_legend(image: Heatmap, has_color: bool) -> Row:
    low, high = _get_color_range(image) if has_color else (image.low, image.high)
    ramp = [_make_cell(level, level, low < 0 < high) for level in range(0, _LEVELS, 4)] if has_color else [Span(SHADES)]
    not_finite = [] if np.isfinite(image.cells).all() else [Span("  ! NaN, Inf", "error")]
    low_text, high_text = format_number(low, 3), format_number(high, 3)
    return [Span(f"{low_text} ", "muted"), *ramp, Span(f" {high_text}", "muted"), *not_finite]


def _get_color_range(image: Heatmap) -> tuple[float, float]:
    magnitude = max(-image.low, image.high)
    return (-magnitude, magnitude) if image.low < 0 < image.high else (image.low, image.high)


@cache
def _make_cell(top: int, bottom: int, is_signed: bool) -> Span:
    if _NOT_FINITE in (top, bottom):
        return Span("!", Style(color="#ffffff", bgcolor="#d6008f", bold=True))
    background = None if bottom == _BLANK else _get_color(bottom, is_signed)
    return Span("▀", Style(color=_get_color(top, is_signed), bgcolor=background))


def _get_color(level: int, is_signed: bool) -> str:
    return palette.sample_gradient(_DIVERGING if is_signed else _SEQUENTIAL, level / (_LEVELS - 1))
