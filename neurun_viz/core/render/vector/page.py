"""Composes a page: heading, legend, and the panels in columns."""

import math
from collections.abc import Sequence

from neurun_viz.core.compiler.plan import PassChange, Plan
from neurun_viz.core.render import palette
from neurun_viz.core.render.labels import sanitize_label, wrap_label
from neurun_viz.core.render.scene.elements import EFFECT_SIGNS
from neurun_viz.core.render.scene.graph_selection import GraphSelection, select_graphs
from neurun_viz.core.render.scene.lifetimes import LifetimeChart
from neurun_viz.core.render.scene.view import Marks, View
from neurun_viz.core.render.vector.figure import Figure, Pen, Point, Rect, Stroke, Text
from neurun_viz.core.render.vector.graph import draw_graph_panels
from neurun_viz.core.render.vector.lifetimes import draw_lifetime_panel
from neurun_viz.core.render.vector.nodes import draw_badge

_MARGIN = 28
_GUTTER = 44
_MIN_HEADING_WIDTH = 460
_MAX_HEADING_WIDTH = 1100
_MAX_CHANGES = 8
_CHARACTER_WIDTH = 5.2
"""The average character width in points, rounded up."""


def draw_page(plan: Plan, view: View, marks: Marks) -> Figure:
    selections = select_graphs(plan, view)
    graphs: list[Figure] = []
    charts: list[Figure] = []
    for selection in selections:
        name = [selection.graph_title] if len(plan.graphs) > 1 else []
        panels = [] if view.timeline else draw_graph_panels(selection, marks)
        titled_panels = [_add_title(" · ".join(filter(None, [*name, title])), figure) for title, figure in panels]
        graphs += titled_panels
        if selection.includes_lifetimes:
            title, figure = draw_lifetime_panel(LifetimeChart(selection), marks)
            charts.append(_add_title(" · ".join([*name, title]), figure))
        (titled_panels or charts[-1:])[0].id = f"g{selection.index}"
    body = Figure()
    for group in (graphs, charts):
        if group:
            body.add_child(_arrange_columns(group), body.width + _GUTTER if body.parts else 0, 0)
    width = max(_MIN_HEADING_WIDTH, min(_MAX_HEADING_WIDTH, body.width))
    heading = draw_title_block(plan, f"{selections[0].stage} · {selections[0].operation_summary}")
    _add_legend(heading, selections, marks, width)
    for warning in dict.fromkeys(warning for selection in selections for warning in selection.warnings):
        add_message(heading, warning, palette.ERROR, width, sign="!")
    add_changes(heading, [change for selection in selections for change in selection.changes], width, _MAX_CHANGES)
    return compose_page(heading, body)


def compose_page(heading: Figure, body: Figure) -> Figure:
    page = Figure()
    width = max(heading.width, body.width)
    page.add_child(heading, _MARGIN, _MARGIN - 6)
    divider_y = page.height + 14
    page.add_parts(Stroke([(_MARGIN, divider_y), (_MARGIN + width, divider_y)], Pen(palette.DIVIDER)))
    page.add_child(body, _MARGIN + (width - body.width) / 2, divider_y + 20)
    page.width, page.height = math.ceil(page.width + _MARGIN), math.ceil(page.height + _MARGIN)
    page.parts.insert(0, Rect(0, 0, page.width, page.height, palette.BACKGROUND))
    return page


def draw_title_block(plan: Plan, subtitle: str) -> Figure:
    block = Figure()
    block.add_text(Text(0, 17, sanitize_label(plan.model.name, 64, keep_end=True), 17, bold=True))
    subtitle += f" · target {sanitize_label(plan.target.name)}"
    block.add_text(Text(0, 36, subtitle, 11.5, palette.MUTED))
    block.height += 3
    return block


def add_changes(figure: Figure, changes: Sequence[PassChange], width: float, max_count: int) -> None:
    for change in changes[:max_count]:
        add_message(figure, change.description, palette.EFFECTS[change.effect], width, sign=EFFECT_SIGNS[change.effect])
    if len(changes) > max_count:
        text = f"and {len(changes) - max_count:,} more changes"
        figure.add_text(Text(20, figure.height + 13, text, 10.5, palette.MUTED))


def add_message(figure: Figure, text: str, color: str, width: float, *, sign: str) -> None:
    figure.parts += draw_badge(sign, color, 7, figure.height + 10)
    figure.height += 3
    for line in wrap_label(text, int((width - 20) / _CHARACTER_WIDTH), 4):
        figure.add_text(Text(20, figure.height + 10.5, line, 10.5, color if sign == "!" else palette.FOREGROUND))


def _add_legend(heading: Figure, selections: list[GraphSelection], marks: Marks, width: float) -> None:
    entries: list[Figure] = []

    def add_entry(name: str, *symbol: Rect | Stroke | Text, indent: float = 18) -> None:
        entries.append(Figure(parts=list(symbol)))
        entries[-1].add_text(Text(indent, 11, name, 10.5))

    if marks.overlay:
        shades = [Rect(10 * step, 1, 10.5, 12, palette.get_heat_colors(step / 7)[0]) for step in range(8)]
        add_entry(f"{sanitize_label(marks.overlay.title, 60)}: darker is more significant", *shades, indent=88)
    else:
        for name, color in {key: value for selection in selections for key, value in selection.legend.items()}.items():
            add_entry(name, Rect(1, 1, 12, 12, color, None, 3))
    if marks.current:
        add_entry("runs next", *draw_badge("▶", palette.CURRENT, 7, 7))
    if marks.done:
        add_entry("done", *draw_badge("✓", palette.DONE, 7, 7))
    if marks.breakpoints:
        add_entry("breakpoint", *draw_badge("●", palette.ERROR, 7, 7))
    x, y = 0.0, heading.height + 4
    for entry in entries:
        if x and x + entry.width > width:
            x, y = 0, y + 19
        heading.add_child(entry, x, y)
        x += entry.width + 16
    heading.height += 5


def _add_title(title: str, figure: Figure) -> Figure:
    panel = Figure()
    if title:
        panel.add_text(Text(0, 12, title, 12.5, bold=True))
    panel.add_child(figure, 0, 24 if title else 0)
    return panel


def _arrange_columns(panels: list[Figure]) -> Figure:
    """Arrange `panels` in column-major order, at the column height that is closest to a square page."""
    area = sum((panel.width + _GUTTER) * (panel.height + _GUTTER) for panel in panels)
    tallest = max(panel.height for panel in panels)
    heights = (max(tallest, factor * math.sqrt(area)) for factor in (1, 1.15, 1.3, 1.5))
    arrangements = (_compute_positions(panels, height) for height in heights)

    def get_longest_side(corners: list[Point]) -> float:
        return max(max(x + p.width, y + p.height) for p, (x, y) in zip(panels, corners, strict=True))

    figure = Figure()
    for panel, corner in zip(panels, min(arrangements, key=get_longest_side), strict=True):
        figure.add_child(panel, *corner)
    return figure


def _compute_positions(panels: list[Figure], height: float) -> list[Point]:
    """Return each panel's top left corner. Small panels share a row if their column is wide enough."""
    corners: list[Point] = []
    left = right = x = y = bottom = 0.0
    for panel in panels:
        if x + panel.width > right or y + panel.height > height:
            x, y = left, bottom
            if y and y + panel.height > height:
                left = x = right + _GUTTER
                y = bottom = 0
        corners.append((x, y))
        right, bottom = max(right, x + panel.width), max(bottom, y + panel.height + _GUTTER)
        x += panel.width + _GUTTER
    return corners
