"""Serializes a Figure as SVG, or as xdot operations that Graphviz renders to PNG or PDF."""

from collections.abc import Iterator
from html import escape

from neurun_viz.core.render.vector.figure import Figure, Pen, Point, Polygon, Rect, Stroke, Text

# These fonts have the metrics that measure_text_width assumes.
_FONTS = ("Helvetica", "Arial", "Liberation Sans", "Nimbus Sans")
_CONTROL_POINT_OFFSET = 0.448
"""The distance from a corner to the control points of a Bézier quarter circle, in radii."""


def to_svg(figure: Figure) -> str:
    width, height = round(figure.width), round(figure.height)
    fonts = ", ".join(f"'{font}'" for font in _FONTS)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="{fonts}, sans-serif">'
    ]
    _write_svg(figure, lines)
    return "\n".join([*lines, "</svg>", ""])


def _write_svg(figure: Figure, lines: list[str]) -> None:
    for part in figure.parts:
        match part:
            case Text(x, y, text, size, color, bold, anchor):
                attributes = f'x="{x:.1f}" y="{y:.1f}" font-size="{size}" fill="{color}"'
                attributes += ' font-weight="bold"' if bold else ""
                attributes += f' text-anchor="{anchor}"' if anchor != "start" else ""
                lines.append(f"<text {attributes}>{escape(text, quote=False)}</text>")
            case Rect(x, y, width, height, fill, pen, radius):
                geometry = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" rx="{radius:.1f}"'
                lines.append(f'<rect {geometry} fill="{fill or "none"}"{_format_svg_pen(pen)}/>')
            case Stroke(points, pen, curved):
                path = f"M{_format_svg_points(points[:1])}{'C' if curved else 'L'}{_format_svg_points(points[1:])}"
                lines.append(f'<path d="{path}" fill="none"{_format_svg_pen(pen)}/>')
            case Polygon(points, fill):
                lines.append(f'<polygon points="{_format_svg_points(points)}" fill="{fill}"/>')
            case Figure():
                tag, link = ("a", f' href="#{part.link}"') if part.link else ("g", "")
                attributes = f' id="{part.id}"{link}' if part.id else link
                title = f"<title>{escape(part.tooltip, quote=False)}</title>" if part.tooltip else ""
                lines.append(f'<{tag}{attributes} transform="translate({part.x:.1f} {part.y:.1f})">{title}')
                _write_svg(part, lines)
                lines.append(f"</{tag}>")


def _format_svg_pen(pen: Pen | None) -> str:
    if pen is None:
        return ""
    return f' stroke="{pen.color}" stroke-width="{pen.width}"' + (' stroke-dasharray="4 3"' if pen.dashed else "")


def _format_svg_points(points: list[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def to_xdot(figure: Figure) -> str:
    return " ".join(_iter_xdot_operations(figure, 0, figure.height)) + " "


def _iter_xdot_operations(figure: Figure, left: float, top: float) -> Iterator[str]:
    """In xdot, y increases upward."""

    def format_points(points: list[Point]) -> str:
        return f"{len(points)} " + " ".join(f"{left + x:.1f} {top - y:.1f}" for x, y in points)

    for part in figure.parts:
        match part:
            case Text(x, y, text, size, color, bold, anchor):
                alignment = ("start", "middle", "end").index(anchor) - 1
                yield f"F {size} {_format_xdot_string(','.join(_FONTS))} t {bold:d} c {_format_xdot_string(color)}"
                yield f"T {left + x:.1f} {top - y:.1f} {alignment} {part.width:.1f} {_format_xdot_string(text)}"
            case Rect(fill=fill, pen=pen):
                opcode = f"C {_format_xdot_string(fill)} b" if fill else "B"
                yield f"{_format_xdot_pen(pen)} {opcode} {format_points(_compute_outline(part))}"
            case Stroke(points, pen, curved):
                yield f"{_format_xdot_pen(pen)} {'B' if curved else 'L'} {format_points(points)}"
            case Polygon(points, fill):
                yield f"{_format_xdot_pen(None)} C {_format_xdot_string(fill)} P {format_points(points)}"
            case Figure():
                yield from _iter_xdot_operations(part, left + part.x, top - part.y)


def _format_xdot_pen(pen: Pen | None) -> str:
    color, width, dashed = pen or Pen("#00000000")
    styles = f"setlinewidth({width})", "dashed" if dashed else "solid"
    return f"c {_format_xdot_string(color)} " + " ".join(f"S {_format_xdot_string(style)}" for style in styles)


def _format_xdot_string(text: str) -> str:
    return f"{len(text.encode())} -{text}"


def _compute_outline(rect: Rect) -> list[Point]:
    radius = min(rect.radius, rect.width / 2, rect.height / 2)
    left, top, right, bottom = rect.x, rect.y, rect.x + rect.width, rect.y + rect.height
    points: list[Point] = [(left + radius, top)]
    # Each corner (x, y) with the incoming direction (dx, dy); the outline then turns 90° clockwise.
    for x, y, dx, dy in ((right, top, 1, 0), (right, bottom, 0, 1), (left, bottom, -1, 0), (left, top, 0, -1)):
        arrival, offset = (x - dx * radius, y - dy * radius), radius * _CONTROL_POINT_OFFSET
        controls = (x - dx * offset, y - dy * offset), (x - dy * offset, y + dx * offset)
        points += [points[-1], arrival, arrival, *controls, (x - dy * radius, y + dx * radius)]
    return points
