"""Draws nodes and their badges."""

from neurun_viz.core.render import palette
from neurun_viz.core.render.labels import measure_text_width
from neurun_viz.core.render.scene.elements import EFFECT_SIGNS, Detail, SceneNode
from neurun_viz.core.render.scene.marks import NodeMarks
from neurun_viz.core.render.vector.figure import Figure, Pen, Rect, Stroke, Text, format_operation_id

_HEADER_HEIGHT = 24
_LINE_HEIGHT = 14
_PADDING = 10
_RADIUS = 6
_TITLE_FONT_SIZE = 11.5
_IDENTIFIER_FONT_SIZE = 10.5
_DETAIL_FONT_SIZE = 10
_ENDPOINT_FONT_SIZES = {"terminal": 11.0, "stub": 10}


def measure_node(node: SceneNode) -> tuple[float, float]:
    if node.is_endpoint:
        size = _ENDPOINT_FONT_SIZES[node.kind]
        width = measure_text_width(f"{node.identifier} ", size) + measure_text_width(node.title, size, True)
        return width + 2.4 * _PADDING, 2 * size + 2
    identifier_width = measure_text_width(f"{node.identifier} ", _IDENTIFIER_FONT_SIZE)
    title_width = identifier_width + 2 + measure_text_width(node.title, _TITLE_FONT_SIZE, True)
    line_widths = (_measure_key(line) + measure_text_width(line.value, _DETAIL_FONT_SIZE) for line in node.details)
    body_height = len(node.details) * _LINE_HEIGHT + 8 if node.details else 0
    return max(64, max([title_width, *line_widths]) + 2 * _PADDING), _HEADER_HEIGHT + body_height


def draw_endpoint(node: SceneNode, graph: int, is_selected: bool) -> Figure:
    width, height = measure_node(node)
    link = "" if node.target_operation is None else format_operation_id(graph, node.target_operation)
    figure = Figure(width, height, tooltip=node.tooltip, link=link)
    is_stub = node.kind == "stub"
    pen = Pen(palette.SELECTED, 2) if is_selected else Pen(palette.LINE, 1, is_stub)
    figure.add_parts(Rect(0, 0, width, height, palette.BACKGROUND if is_stub else "#eceff4", pen, height / 2))
    size = _ENDPOINT_FONT_SIZES[node.kind]
    baseline, color = height / 2 + size * 0.35, palette.KINDS["control flow"] if link else palette.FOREGROUND
    x = figure.add_text(Text(1.2 * _PADDING, baseline, node.identifier, size, palette.MUTED))
    figure.add_text(Text(x + size * 0.4, baseline, node.title, size, color, bold=True))
    return figure


def draw_node(node: SceneNode, graph: int, marks: NodeMarks, has_overlay: bool) -> Figure:
    width, height = measure_node(node)
    figure = Figure(width, height, tooltip=node.tooltip)
    figure.id = format_operation_id(graph, node.operations[0]) if node.operations else ""
    header, text_color = node.color, palette.BACKGROUND
    if marks.overlay_value:
        header, text_color = palette.get_heat_colors(marks.overlay_value.level)
    elif has_overlay or node.effect == "removed":
        header, text_color = palette.PANEL, palette.MUTED
    outline = Pen(palette.blend_colors(header, palette.FOREGROUND, 0.25))
    if node.has_problem or node.effect:
        outline = Pen(node.border_color, 2, dashed=node.effect == "removed")
    box = Rect(0, 0, width, height, palette.BACKGROUND, None, _RADIUS)
    for is_on, color, margin in ((marks.is_selected, palette.SELECTED, 7), (marks.is_current, palette.CURRENT, 4)):
        if is_on:
            figure.add_parts(box.expand(margin, palette.lighten_color(color), Pen(color, 1.5)))
    if node.kind == "fold":
        figure.parts += [box._replace(x=shift, y=shift, pen=Pen(palette.LINE)) for shift in (5, 2.5)]
    elif node.effect != "removed" and not (marks.is_current or marks.is_selected):
        figure.add_parts(box._replace(x=0.5, y=2, fill="#1f29371c"))
    if node.details:
        header_base = Rect(0, _HEADER_HEIGHT / 2, width, _HEADER_HEIGHT / 2, header)
        figure.add_parts(box, box._replace(height=_HEADER_HEIGHT, fill=header), header_base)
        figure.add_parts(box._replace(fill=None, pen=outline))
    else:
        figure.add_parts(box._replace(fill=header, pen=outline))
    x = _PADDING
    if node.identifier:
        x += round(measure_text_width(f"{node.identifier} ", _IDENTIFIER_FONT_SIZE)) + 2
        color = palette.blend_colors(text_color, header, 0.22)
        figure.add_parts(Text(_PADDING, 16, node.identifier, _IDENTIFIER_FONT_SIZE, color))
    figure.add_parts(Text(x, 16, node.title, _TITLE_FONT_SIZE, text_color, bold=True))
    for line, detail in enumerate(node.details):
        _add_detail(figure, detail, _HEADER_HEIGHT + _LINE_HEIGHT * (line + 1))
    for position, (sign, color) in enumerate(get_badges(node, marks)):
        figure.parts += draw_badge(sign, color, -2 - 15 * position, _HEADER_HEIGHT / 2)
    return figure


def draw_badge(sign: str, color: str, x: float, y: float) -> list[Rect | Stroke | Text]:
    """Draw a disc centered at (x, y). Symbols that a font may lack are drawn as shapes."""
    disc = Rect(x - 7, y - 7, 14, 14, color, Pen(palette.BACKGROUND, 1.2), 7)
    strokes = {"✓": [(-3.2, 0.2), (-0.8, 2.6), (3.2, -2.4)], "▶": [(-1.4, -3.2), (2.2, 0), (-1.4, 3.2)]}
    if sign in strokes:
        return [disc, Stroke([(x + dx, y + dy) for dx, dy in strokes[sign]], Pen(palette.BACKGROUND, 1.7))]
    if sign == "●":
        return [disc, Rect(x - 2.5, y - 2.5, 5, 5, palette.BACKGROUND, None, 1)]
    return [disc, Text(x, y + 3.8, sign, 11, palette.BACKGROUND, True, "middle")]


def get_badges(node: SceneNode, marks: NodeMarks) -> list[tuple[str, str]]:
    """Return (symbol, color) for each badge of `node`."""
    badges = [(EFFECT_SIGNS[node.effect], palette.EFFECTS[node.effect])] if node.effect else []
    states = (
        ("!", palette.ERROR, node.has_problem),
        ("●", palette.ERROR, marks.has_breakpoint),
        ("▶", palette.CURRENT, marks.is_current),
        ("✓", palette.DONE, marks.is_done and not marks.is_current),
    )
    return badges + [(sign, color) for sign, color, is_on in states if is_on]


def _add_detail(figure: Figure, detail: Detail, y: float) -> None:
    target = figure
    color = palette.ERROR if detail.is_problem else palette.FOREGROUND
    if detail.subgraph is not None:
        target, color = Figure(link=f"g{detail.subgraph}"), palette.KINDS["control flow"]
        figure.add_parts(target)
    if detail.key:
        target.add_parts(Text(_PADDING, y, detail.key, _DETAIL_FONT_SIZE, palette.MUTED))
    target.add_parts(Text(_PADDING + _measure_key(detail), y, detail.value, _DETAIL_FONT_SIZE, color))


def _measure_key(detail: Detail) -> float:
    return measure_text_width(detail.key, _DETAIL_FONT_SIZE) + 5 if detail.key else 0
