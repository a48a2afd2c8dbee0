"""Graphviz calls, run in the layout worker. Layout receives sizes and synthetic ids, never model text."""

from collections.abc import Iterable, Sequence

_POINTS_PER_INCH = 72
_POINTS_PER_UNIT = 10
# Limits dot's network simplex iterations, which can take seconds on a dense band.
_ITERATION_LIMITS = {"nslimit": "8"}


def compute_columns(widths: Sequence[int], edges: Iterable[tuple[int, int, int]]) -> list[int]:
    """Return the center column of each node, as computed by dot. Each edge is (tail, head, weight)."""
    import graphviz
    import pygraphviz

    gap = _format_inches(_POINTS_PER_UNIT)
    dot = graphviz.Digraph(
        graph_attr={"nodesep": gap, "ranksep": gap, "splines": "none", **_ITERATION_LIMITS},
        node_attr={"shape": "box", "fixedsize": "true", "label": "", "height": gap},
    )
    # Appending to the body skips the quoting that dominates the cost of Digraph.node and Digraph.edge.
    dot.body += [f"{index} [width={_format_inches(width * _POINTS_PER_UNIT)}]\n" for index, width in enumerate(widths)]
    dot.body += [f"{tail} -> {head} [weight={weight}]\n" for tail, head, weight in edges]
    plain = pygraphviz.AGraph(string=dot.source).draw(format="plain", prog="dot")
    nodes = (line.split() for line in plain.splitlines() if line.startswith(b"node "))
    centers = {int(fields[1]): float(fields[2]) * _POINTS_PER_INCH for fields in nodes}
    return [round(centers[index]) // _POINTS_PER_UNIT for index in range(len(widths))]


def render_xdot(xdot: str, size: tuple[float, float], format: str, scale: float) -> bytes:
    """Render the `xdot` operations to PNG or PDF, as the background of an empty graph."""
    import pygraphviz

    width, height = size
    graph = pygraphviz.AGraph(directed=True, pad=0, dpi=_POINTS_PER_INCH * scale, _background=xdot)
    frame = {"width": _format_inches(width), "height": _format_inches(height), "pos": f"{width / 2},{height / 2}"}
    graph.add_node("frame", shape="box", style="invis", label="", **frame)
    # Only the nop engines initialize background text; dot crashes on it.
    return graph.draw(format=format, prog="nop2")


def has_fonts() -> bool:
    """Without a font, Graphviz silently draws the same box for every glyph."""
    import pygraphviz

    narrow, wide = (pygraphviz.AGraph(label=letter).draw(format="png", prog="dot") for letter in "iW")
    return narrow != wide


def _format_inches(points: float) -> str:
    return f"{points / _POINTS_PER_INCH:.4f}"
