from collections import Counter

import pytest

from neurun_viz.core.compiler import compile_model
from neurun_viz.core.ir import Fault, Operation
from neurun_viz.core.render import View, render_svg, render_text
from neurun_viz.core.render.scene.bands import BandPartition
from neurun_viz.core.render.scene.graph_selection import GraphSelection
from neurun_viz.core.support.errors import NeurunError
from tests.support.diagrams import build_chain_plan, build_random_plan, compile_example, extract_svg_texts
from tests.support.graphs import GraphBuilder


def build_bands(plan, view):
    bands = BandPartition(GraphSelection(plan, view))
    return [bands.build_band(index) for index in range(bands.band_count)]


def collect_nodes(plan, view):
    return [node for band in build_bands(plan, view) for node in band.nodes]


def collect_operations(plan, view):
    return [index for node in collect_nodes(plan, view) for index in node.operations]


@pytest.mark.parametrize("view", [View(), View(span=(50, 400))])
def test_bands_connect_each_input_to_producer_or_stub(view):
    plan = build_random_plan(1, 500)
    graph, bands = plan.model.graph, BandPartition(GraphSelection(plan, view))
    assert bands.band_count > 1
    seen = []
    for index, band in enumerate(build_bands(plan, view)):
        for position, node in enumerate(band.nodes):
            if not node.operations:
                continue
            seen += node.operations
            assert bands.find_band(node.operations[0]) == index
            reads = {i for op in node.operations for i in graph.operations[op].inputs}
            incoming = {edge.operand: band.nodes[edge.tail] for edge in band.edges if edge.head == position}
            assert reads == incoming.keys()
            for operand, tail in incoming.items():
                assert operand is None or graph.operands[operand].definition in (
                    *tail.operations,
                    tail.target_operation,
                )
    assert seen == list(range(50, 401) if view.span else range(500))


def test_band_boundary_minimizes_live_operands():
    builder = GraphBuilder()
    previous = x = builder.add_input((1,))
    for index in range(280):
        previous, x = x, builder.add_operation("ADD", x, x if index == 120 else previous)
    first, _ = build_bands(compile_model(builder.build_model(x)), View())
    assert max(index for node in first.nodes for index in node.operations) == 119


def test_long_edge_becomes_two_stubs():
    stubs = {
        node.heading: node.target_operation
        for node in collect_nodes(build_chain_plan(600), View())
        if node.kind == "stub"
    }
    assert stubs["%1 to #599"] == 599
    assert stubs["%1 from #0"] == 0


def test_build_band_visits_only_nearby_operations(monkeypatch):
    bands, requested = BandPartition(GraphSelection(build_chain_plan(5000), View())), set()
    operands = bands.get_item_operands
    monkeypatch.setattr(bands, "get_item_operands", lambda position: requested.add(position) or operands(position))
    band = bands.build_band(bands.find_band(3000))
    assert any(node.operations == (3000,) for node in band.nodes)
    assert len(requested) < 400


def test_view_selects_range_and_neighborhood():
    plan = compile_example(target="cpu")
    assert collect_operations(plan, View(span=(4, 2))) == [2, 3, 4]
    assert collect_operations(plan, View(span=(11, 999))) == [11, 12]
    assert collect_operations(plan, View(around=4, radius=1)) == [1, 3, 4, 5]
    assert collect_operations(compile_example(), View("none", around=13, radius=0)) == [0]


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (View(around=99), "operation #99 not found"),
        (View(span=(90, 99)), "no operation found from #90 to #99"),
        (View(graph=3), "graph 3 not found"),
        (View("lowred"), "Did you mean 'lowered'"),
        (View("not_compiled"), "never reached NOT_COMPILED"),
        (View("none", timeline=True), "no lifetimes in NONE"),
    ],
)
def test_view_rejects_invalid_selection(view, message):
    with pytest.raises(NeurunError, match=message):
        render_text(compile_example(), view)


def build_scoped_plan():
    builder = GraphBuilder()
    x = builder.add_input((1,))
    steps = [(f"layer{i}/{part}/op", type) for i in range(3) for part, type in ("aA", "aB", "bC", "bD")]
    for name, type in [("stem/one", "S"), ("stem/two", "T"), *steps]:
        x = builder.add_operation(type, x)
        builder.graph.update_operand(x, name=f"model/{name}")
    return compile_model(builder.build_model(x))


def test_folds_expand_one_scope_level():
    plan, view = build_scoped_plan(), View(fold=1)

    def get_folds():
        return {node.title: node for node in collect_nodes(plan, view) if node.kind == "fold"}

    assert {title: len(node.operations) for title, node in get_folds().items()} == {
        "model/stem": 2,
        "model/layer0 ×3": 12,
    }
    view = view.toggle_fold(get_folds()["model/layer0 ×3"].fold_key)
    assert list(get_folds()) == ["model/stem", "model/layer0", "model/layer1", "model/layer2"]
    view = view.toggle_fold("model/layer1")
    assert list(get_folds())[2:4] == ["model/layer1/a", "model/layer1/b"]
    view = view.toggle_fold("model/layer1/a")
    assert [node.identifier for node in collect_nodes(plan, view) if node.kind == "operation"] == ["#6", "#7"]
    assert sorted(collect_operations(plan, view)) == list(range(14))


def test_folds_group_interleaved_scopes():
    builder = GraphBuilder()
    ends = dict.fromkeys("ab", builder.add_input((1,)))
    for step in range(4):
        for scope, x in ends.items():
            ends[scope] = builder.add_operation(f"{scope}{step}", x)
            builder.graph.update_operand(ends[scope], name=f"{scope}/{step}")
    nodes = collect_nodes(compile_model(builder.build_model(*ends.values())), View(fold=1))
    assert [node.operations for node in nodes if node.operations] == [(0, 2, 4, 6), (1, 3, 5, 7)]


def test_pass_view_marks_added_and_removed_operations():
    builder = GraphBuilder()
    plan = compile_model(
        builder.build_model(
            builder.add_pool(builder.add_operation("RESHAPE", builder.add_pool(builder.add_input((1, 4, 4, 1)))))
        ),
        "acl_cl",
    )
    for name, effect in (("permute-insertion", "added"), ("permute-elimination", "removed")):
        (snapshot,) = (step for step in plan.snapshots if step.name == name)
        marked = {node.identifier for node in collect_nodes(plan, View(name)) if node.effect == effect}
        assert marked == {f"#{change.operation}" for change in snapshot.changes} != set()
    assert "− #" in render_text(plan, View("permute-elimination"))


def test_nodes_mark_faults_cycles_and_unknown_operations():
    builder = GraphBuilder()
    a, b = builder.add_operand((1,)), builder.add_operand((1,))
    builder.graph.add_operation(Operation(0, "RELU", (b,), (a,)))
    builder.graph.add_operation(Operation(1, "RELU", (a,), (b,)))
    result = builder.add_operation("MYSTERY", b)
    plan = compile_model(builder.build_model(result, faults=(Fault("it is in a cycle", operation=0),)))
    assert [node.has_problem for node in collect_nodes(plan, View()) if node.operations] == [True, False, True]
    for text in (render_text(plan), " ".join(extract_svg_texts(render_svg(plan)))):
        assert "fault: it is in a cycle" in text
        assert "cannot run" in text
        assert "from #1" in text


def test_node_edge_count_is_limited():
    builder = GraphBuilder()
    plan = compile_model(
        builder.build_model(builder.add_operation("ADD_N", *(builder.add_input((1,)) for _ in range(2000))))
    )
    nodes = collect_nodes(plan, View())
    assert Counter(node.kind for node in nodes) == {"terminal": 33, "stub": 1, "operation": 1}
    assert "and 1,968 more inputs" in render_text(plan)


def test_render_graph_without_operations():
    builder = GraphBuilder()
    assert "0 operations" in render_text(compile_model(builder.build_model()))
    assert "COMPILED · 0 operations · target cpu" in extract_svg_texts(render_svg(compile_model(builder.build_model())))
    assert render_text(compile_model(builder.build_model(builder.add_input((2,))))).count("▼") == 1


def test_drawing_order_moves_side_chains_to_consumers():
    builder = GraphBuilder()
    x = style = builder.add_input((1,))
    early = [builder.add_operation("TANH", style) for _ in range(150)]
    for side in [builder.add_operation("RELU", result) for result in early]:
        x = builder.add_operation("ADD", x, side)
    plan = compile_model(builder.build_model(x))
    assert collect_operations(plan, View())[:6] == [0, 150, 300, 1, 151, 301]
    assert sorted(collect_operations(plan, View())) == list(range(450))
    assert sum(node.kind == "stub" for node in collect_nodes(plan, View())) == 4


def test_band_uses_stubs_above_length_budget():
    builder = GraphBuilder()
    results = [builder.add_input((1,))]
    for _ in range(100):
        results.append(builder.add_operation("TANH", results[-1]))
    x = results.pop()
    for skip in reversed(results):
        x = builder.add_operation("ADD", x, skip)
    (band,) = build_bands(compile_model(builder.build_model(x)), View())
    assert 0 < sum(node.kind == "stub" for node in band.nodes) < 200


def test_render_oversized_shape():
    builder = GraphBuilder()
    plan = compile_model(builder.build_model(builder.add_operation("TANH", builder.add_input((2**31 - 1,) * 60))))
    for text in (render_text(plan), " ".join(extract_svg_texts(render_svg(plan)))):
        assert "2147483647×2147483647" in text


def test_fold_bundles_output_edges():
    builder = GraphBuilder()
    x = builder.add_input((1,))
    results = [builder.add_operation(f"T{index}", x) for index in range(5)]
    for result in results:
        builder.graph.update_operand(result, name=f"heads/{result}")
    other = builder.add_operation("TANH", x)
    builder.graph.update_operand(other, name="other/tanh")
    text = render_text(
        compile_model(builder.build_model(builder.add_operation("ADD_N", other, *results))), View("none", fold=1)
    )
    assert "5 operands" in text
    assert text.count("▼") == 5
