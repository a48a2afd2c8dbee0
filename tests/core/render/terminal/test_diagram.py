import random
from itertools import pairwise

import pytest
from rich.cells import cell_len

from neurun_viz.core.compiler import compile_model
from neurun_viz.core.render import View, Zoom, render_text
from neurun_viz.core.render.labels import measure_cell_width
from neurun_viz.core.render.scene.bands import BandPartition
from neurun_viz.core.render.scene.graph_selection import GraphSelection
from neurun_viz.core.render.terminal.channel import GLYPHS, Wire, route_wires
from neurun_viz.core.render.terminal.diagram import draw_footer
from neurun_viz.core.render.terminal.graph import draw_band
from tests.support.diagrams import build_random_plan, compile_example
from tests.support.graphs import GraphBuilder

GLYPH_DIRECTIONS = {"│": "ud", "─": "lr", "╭": "dr", "╮": "dl", "╰": "ur", "╯": "ul", "├": "udr", "┤": "udl"}
GLYPH_DIRECTIONS |= {"┬": "dlr", "┴": "ulr", "┼": "udlr"}
DIRECTION_OFFSETS = {"d": (0, 1, "u"), "l": (-1, 0, "r"), "r": (1, 0, "l")}


def trace_arrowheads(cells, x, y):
    """Trace the edge that starts at (x, y), using only the glyphs in `cells`."""
    arrowheads, stack = set(), [(x, y, "u")]
    while stack:
        x, y, entry_direction = stack.pop()
        glyph = cells.get((x, y), " ")
        if glyph == "▼":
            assert entry_direction == "u"
            arrowheads.add((x, y))
            continue
        directions = "lr" if glyph == "│" and entry_direction != "u" else GLYPH_DIRECTIONS[glyph]
        assert entry_direction in directions, f"edge is disconnected at {x}, {y}"
        stack += [
            (x + DIRECTION_OFFSETS[d][0], y + DIRECTION_OFFSETS[d][1], DIRECTION_OFFSETS[d][2])
            for d in directions
            if d not in (entry_direction, "u")
        ]
    return arrowheads


@pytest.mark.parametrize("zoom", [Zoom.OVERVIEW, Zoom.NORMAL])
@pytest.mark.parametrize("seed", range(12))
def test_draw_band_edges_match_graph(seed, zoom):
    plan = build_random_plan(seed, 30)
    tile = draw_band(BandPartition(GraphSelection(plan, View(zoom=zoom))).build_band(0), False)
    cells = {(x, y): glyph for y, line in enumerate(tile.to_lines()) for x, glyph in enumerate(line)}
    boxes = {node.operations[0]: box for node, box in zip(tile.nodes, tile.boxes, strict=True) if node.operations}

    def find_consumers(x, y):
        return [i for i, box in boxes.items() if box.x <= x < box.x + box.width and box.y + box.border == y + 1]

    graph = plan.model.graph
    for index, box in boxes.items():
        start = box.x + box.width // 2, box.y + box.height
        result = graph.operands[graph.operations[index].outputs[0]]
        arrowheads = trace_arrowheads(cells, *start) if result.uses else ()
        assert sorted(i for arrowhead in arrowheads for i in find_consumers(*arrowhead)) == sorted(
            use.operation for use in result.uses
        )
    assert all(a.x + a.width <= b.x for row in tile.rows for a, b in pairwise(row))


@pytest.mark.parametrize("seed", range(20))
def test_route_wires_connects_permuted_columns(seed):
    tops = list(range(0, 12, 2))
    bottoms = random.Random(seed).sample(tops, len(tops))
    tracks, routed = route_wires([Wire(net, top, [bottoms[net]]) for net, top in enumerate(tops)])
    cells = {(x, y): GLYPHS[directions] for (y, x), (directions, _) in routed.items()}
    cells |= {(x, tracks): "▼" for x in bottoms}
    assert [trace_arrowheads(cells, top, 0) for top in tops] == [{(x, tracks)} for x in bottoms]


def test_zoom_levels_add_detail():
    texts = [render_text(compile_example(), View("none", zoom=zoom)) for zoom in Zoom]
    for level, expected in enumerate(["#2 DEPTHWISE_CONV_2D", "1×8×8×16 int8", "N1 H8 W8 C16 int8", "dilation 1×1"]):
        assert [expected in text for text in texts[: level + 1]] == [False] * level + [True]
    assert "filter 16×3×3×1 · bias 16" in texts[Zoom.NORMAL]
    assert "stride 2×2" in texts[Zoom.NORMAL]


def test_render_text_differs_by_state():
    plan = compile_example()
    none, lowered, linearized, compiled = (
        render_text(plan, View(state)) for state in ("none", "lowered", "linearized", "compiled")
    )
    assert "Permute" not in none
    assert "+ #13 Permute cpu NCHW" in lowered
    assert "#0 CONV_2D acl_cl NCHW" in lowered
    assert "live at once" in linearized
    assert "sub-tensor in %13 at C+8" in compiled
    peak = plan.graphs[0].arenas[0].peak_operation
    assert any(f"#{peak} " in line and "◀ peak" in line for line in compiled.splitlines())


def test_lane_spans_producer_to_last_consumer():
    plan = compile_example(target="cpu")
    rows = [
        line
        for line in render_text(plan, View("linearized", timeline=True)).splitlines()
        if " B" in line or "KiB" in line
    ]
    lane = rows[0].index("●")
    assert "".join(row[lane] for row in rows[:7]) == "●├├│││▼"


def test_render_text_lists_changes_without_legend():
    plan, view = compile_example(), View("permute-insertion")
    footer = draw_footer(GraphSelection(plan, view), 100).to_lines()
    assert footer[1].startswith("■ cpu") and footer[2].startswith("+ ")
    assert render_text(plan, view).splitlines()[1 - len(footer) :] == ["", *footer[2:]]


def test_node_borders_align_with_wide_and_control_characters():
    builder = GraphBuilder()
    x = builder.add_input((1,), name="\x1b[31m[bold]入力")
    text = render_text(
        compile_model(builder.build_model(builder.add_operation("畳み込みe\u0301\n", x, note="値" * 500))), View("none")
    )
    box = [line for line in text.splitlines() if line.rstrip().endswith(("╮", "╯", " │")) and line.strip() != "│"]
    assert len(box) >= 5
    assert len({cell_len(line) for line in box}) == 1
    assert "\x1b" not in text
    assert "\\x1b[31m[bold]入力" in text


@pytest.mark.parametrize("text", ["入力", "e\u0301", "\u1112\u1161\u11ab", "👍🏽", "🇯🇵", "का", "╭─×─╮"])
def test_cell_width_matches_rich(text):
    assert measure_cell_width(text) == cell_len(text)


def test_render_text_includes_loop_subgraphs():
    text = render_text(compile_example("loop", "cpu"))
    assert "body → g2" in text
    assert "g1#0" in text
    assert "g2#0" in text


def test_header_shows_not_compiled_reason():
    plan = compile_example(interpret=True)
    assert f"Not compiled: {plan.reason}"[:60] in render_text(plan).splitlines()[2]


def test_layout_aligns_consecutive_merge_nodes():
    builder = GraphBuilder()
    x = builder.add_input((1,))
    for _ in range(6):
        x = builder.add_operation(
            "ADD", builder.add_operation("RELU", builder.add_operation("TANH", x)), builder.add_operation("LOGISTIC", x)
        )
    lines = render_text(compile_model(builder.build_model(x)), View("none")).splitlines()
    assert len({lines[y + 1].index("┬") for y, line in enumerate(lines) if " ADD" in line}) == 1
