"""Exports the scene as labeled DOT source, for use with external Graphviz tools."""

import graphviz

from neurun_viz.core.compiler.plan import Plan
from neurun_viz.core.render import palette
from neurun_viz.core.render.labels import sanitize_label
from neurun_viz.core.render.scene.bands import BandPartition
from neurun_viz.core.render.scene.elements import SceneNode
from neurun_viz.core.render.scene.graph_selection import GraphSelection, select_graphs
from neurun_viz.core.render.scene.marks import get_node_marks
from neurun_viz.core.render.scene.view import Marks, View
from neurun_viz.core.support.errors import NeurunError

_FILL_LIGHTNESS = 0.82


def build_dot_source(plan: Plan, view: View, marks: Marks) -> str:
    if view.timeline:
        raise NeurunError("DOT does not support lifetimes or memory maps", hint="Export them as .svg, .png or .pdf.")
    selections = select_graphs(plan, view)
    first = selections[0]
    caption = [sanitize_label(plan.model.name, 64, keep_end=True), f"{first.stage}, {first.operation_summary}"]
    caption += [sanitize_label(warning, 200) for warning in first.warnings]
    caption += [first.format_arena_summary(arena) for arena in first.graph_plan.arenas]
    caption += [sanitize_label(marks.overlay.title, 60)] if marks.overlay else []
    dot = graphviz.Digraph(
        "model",
        graph_attr={"fontname": "Helvetica", "labelloc": "t", "label": _format_label(caption)},
        node_attr={"fontname": "Helvetica", "fontsize": "10", "shape": "box", "style": "rounded,filled"},
        edge_attr={"fontname": "Helvetica", "fontsize": "9", "color": palette.LINE},
    )
    for selection in selections:
        with dot.subgraph(name=f"cluster_g{selection.index}") as cluster:
            cluster.attr(label=_format_label([selection.graph_title]), color=palette.DIVIDER)
            _add_graph(cluster, selection, marks)
    legend = {} if marks.overlay else {name: c for selection in selections for name, c in selection.legend.items()}
    with dot.subgraph(name="cluster_legend", graph_attr={"label": "legend", "color": palette.DIVIDER}) as cluster:
        for index, (name, color) in enumerate(legend.items()):
            fill = palette.lighten_color(color, _FILL_LIGHTNESS)
            cluster.node(f"key{index}", _format_label([name]), color=color, fillcolor=fill, height="0.25")
        for index in range(1, len(legend)):
            cluster.edge(f"key{index - 1}", f"key{index}", style="invis")
    return dot.source


def _add_graph(dot: graphviz.Digraph, selection: GraphSelection, marks: Marks) -> None:
    bands = BandPartition(selection)
    for band_index in range(bands.band_count):
        band, prefix = bands.build_band(band_index), f"g{selection.index}b{band_index}n"
        for index, node in enumerate(band.nodes):
            dot.node(f"{prefix}{index}", **_build_node_attributes(node, selection, marks))
        for edge in band.edges:
            edited = ["edited"] if (selection.index, edge.operand) in marks.edited else []
            label = _format_label([*edge.lines, *edited])
            dot.edge(f"{prefix}{edge.tail}", f"{prefix}{edge.head}", label, color=edge.color or None)


def _build_node_attributes(node: SceneNode, selection: GraphSelection, marks: Marks) -> dict[str, str]:
    node_marks = get_node_marks(marks, selection.index, node.operations)
    states = {"runs next": node_marks.is_current, "done": node_marks.is_done, "breakpoint": node_marks.has_breakpoint}
    lines = [node.signed_heading, *map(str, node.details), node.region, *(s for s, on in states.items() if on)]
    fill = palette.PANEL if marks.overlay else palette.lighten_color(node.color, _FILL_LIGHTNESS)
    text_color = palette.FOREGROUND
    if node_marks.overlay_value:
        fill, text_color = palette.get_heat_colors(node_marks.overlay_value.level)
        lines.append(sanitize_label(node_marks.overlay_value.text, 32))
    border_color = palette.SELECTED if node_marks.is_selected else node.border_color
    border_color = palette.CURRENT if node_marks.is_current else border_color
    return {"label": _format_label(lines), "color": border_color, "fillcolor": fill, "fontcolor": text_color}


def _format_label(lines: list[str]) -> str:
    r"""Graphviz expands \N and &amp; in plain labels too, and parses <...> as HTML."""
    return graphviz.nohtml(r"\n".join(graphviz.escape(line.replace("&", "&amp;")) for line in lines if line))
