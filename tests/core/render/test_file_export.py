from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pygraphviz
import pytest
from PIL import Image

from neurun_viz.core.analysis.overlay import Overlay, OverlayValue
from neurun_viz.core.compiler import compile_model
from neurun_viz.core.formats import load
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.render import Marks, View, export, export_all, file_export, palette, render_svg, render_text
from neurun_viz.core.render.scene.graph_selection import GraphSelection
from neurun_viz.core.render.vector.graph import draw_graph_panels
from neurun_viz.core.support.errors import NeurunError
from tests.support.diagrams import SVG, build_chain_plan, build_random_plan, compile_example, extract_svg_texts
from tests.support.graphs import GraphBuilder
from tests.support.public_data import get_model_parameters

SPECIAL_NAMES = ["</text><script>", "a\\N\\G&amp;", '"];x[', "\x00\x1b[2J\u202e", "<b>", "入力", "x" * 100_000, "end\\"]


def get_fill_colors(source, operation):
    node = ElementTree.fromstring(source).find(f".//*[@id='g0-operation{operation}']")
    return {rect.get("fill") for rect in node.iter(f"{SVG}rect")}


def test_palette_kind_colors_are_unique():
    assert len({palette.KINDS[kind.value] for kind in Kind}) == len(Kind)


def test_svg_shows_operations_weights_shapes_and_legend():
    source = render_svg(compile_example(), View("none"))
    expected = {"#0", "CONV_2D", "16×3×3×1", "RELU6", "N1 H8 W8 C16 int8", "convolution", "pooling", "image"}
    assert expected <= set(extract_svg_texts(source))
    assert palette.KINDS["convolution"] in get_fill_colors(source, 0)
    assert palette.KINDS["pooling"] in get_fill_colors(source, 7)


def test_svg_lowered_colors_by_backend_and_labels_regions():
    source = render_svg(compile_example(), View("lowered"))
    assert get_fill_colors(source, 0) == get_fill_colors(source, 7) != get_fill_colors(source, 13)
    assert {"acl_cl NCHW", "cpu NHWC", "Permute", "+"} <= set(extract_svg_texts(source))


def test_memory_map_matches_offsets_and_lifetimes():
    plan = compile_example(target="cpu")
    (arena,) = plan.graphs[0].arenas
    source = render_svg(plan, View(timeline=True))
    blocks = {}
    for group in ElementTree.fromstring(source).iter(f"{SVG}g"):
        if (title := group.findtext(f"{SVG}title") or "").startswith("%"):
            x, y = map(float, group.get("transform")[10:-1].split())
            blocks[int(title.split()[0][1:])] = x, y, float(group.find(f"{SVG}rect").get("height"))
    assert blocks.keys() == arena.allocations.keys()
    left = min(x for x, _, _ in blocks.values())
    for operand, (x, y, height) in blocks.items():
        allocation = arena.allocations[operand]
        assert (x - left) / 560 == pytest.approx(allocation.offset / arena.size, abs=1e-3)
        assert (y / 20, (y + height + 2) / 20 - 1) == (allocation.lifetime.first, allocation.lifetime.last)
    assert {"peak", "lower bound 3 KiB"} <= set(extract_svg_texts(source))


@pytest.mark.parametrize("seed", range(4))
def test_svg_nodes_do_not_overlap(seed):
    ((_, panel),) = draw_graph_panels(GraphSelection(build_random_plan(seed, 40), View()), Marks())
    nodes = panel.parts[0].parts[1].parts
    assert len(nodes) >= 40
    for a, b in combinations(nodes, 2):
        assert a.x + a.width < b.x or b.x + b.width < a.x or a.y + a.height < b.y or b.y + b.height < a.y


@pytest.mark.parametrize("plan", [lambda: build_chain_plan(600), lambda: compile_example("loop", "cpu")])
def test_svg_link_targets_exist(plan):
    root = ElementTree.fromstring(render_svg(plan()))
    ids = [element.get("id") for element in root.iter() if element.get("id")]
    links = {link.get("href")[1:] for link in root.iter(f"{SVG}a")}
    assert len(ids) == len(set(ids))
    assert links <= set(ids)
    assert links & {"g0-operation599", "g2"}


def test_export_includes_marks_and_overlay(tmp_path):
    overlay = Overlay("time", {(0, 2): OverlayValue(1, "9.5 ms"), (0, 3): OverlayValue(float("nan"), "NaN")})
    marks = Marks(current=(0, 2), done={(0, 0)}, breakpoints={(0, 4)}, edited={(0, 3)}, overlay=overlay)
    source = render_svg(compile_example(), View("none"), marks)
    assert {"9.5 ms", "NaN", "runs next", "done", "breakpoint", "edited"} <= set(extract_svg_texts(source))
    assert {palette.get_heat_colors(1)[0], palette.CURRENT} <= get_fill_colors(source, 2)
    assert palette.DONE in get_fill_colors(source, 0) - get_fill_colors(source, 1)
    (path,) = export(compile_example(), tmp_path / "marked.dot", marks=marks)
    assert "runs next\\n9.5 ms" in path.read_text()


def test_export_png_and_pdf(tmp_path, capfd):
    view = View("none", span=(0, 1))
    width = int(ElementTree.fromstring(render_svg(compile_example(), view)).get("width"))
    (png,) = export(compile_example(), tmp_path / "a b é.PNG", view)
    pixels = np.asarray(Image.open(png).convert("RGB"))
    assert pixels.shape[1] == pytest.approx(2 * width, abs=2)
    assert (pixels == tuple(bytes.fromhex(palette.KINDS["convolution"][1:]))).all(-1).sum() > 5000
    assert export(compile_example(), tmp_path / "a.pdf", view)[0].read_bytes().startswith(b"%PDF")
    assert capfd.readouterr().err == ""


def test_export_rejects_oversized_png(tmp_path, monkeypatch):
    monkeypatch.setattr(file_export, "_MAX_PNG_SIDE", 1000)
    with pytest.raises(NeurunError, match=r"readable PNG.*\.svg"):
        export(compile_example(), tmp_path / "big.png")
    assert not list(tmp_path.iterdir())


def test_export_rejects_unknown_extension(tmp_path):
    with pytest.raises(NeurunError, match=r"\.svg, \.png, \.pdf or \.dot"):
        export(compile_example(), tmp_path / "a.jpg")


def test_export_escapes_names_in_every_format(tmp_path):
    builder = GraphBuilder()
    results = [
        builder.add_operation(name, builder.add_input((name,), name=name), **{name: name}) for name in SPECIAL_NAMES
    ]
    plan = compile_model(builder.build_model(*results, name=SPECIAL_NAMES[0]))
    expected = {"</text><script>", "a\\N\\G&amp;", '"];x[', "\\x00\\x1b[2J\\u202e", "<b>", "入力", "end\\"}
    assert expected <= set(extract_svg_texts(render_svg(plan)))
    (dot,) = export(plan, tmp_path / "a.dot")
    drawn = extract_svg_texts(pygraphviz.AGraph(str(dot)).draw(format="svg", prog="dot"))
    assert all(any(text.endswith(f" {name}") for text in drawn) for name in expected)
    assert export(plan, tmp_path / "a.pdf")[0].stat().st_size > 5000


def test_export_all_writes_states_and_transitions(tmp_path):
    plan = compile_example()
    paths = export_all(plan, tmp_path / "new" / "directory")
    assert [path.stem for path in paths] == ["none", "lowered", "linearized", "compiled", "transitions"]
    assert len({path.read_text() for path in paths}) == 5
    texts = extract_svg_texts(paths[-1].read_text())
    assert {"NOT_COMPILED", "NONE → LOWERED → LINEARIZED → COMPILED · target acl_cl", "+3 added"} <= set(texts)
    assert all(step.name in texts and step.summary in texts for step in plan.snapshots[1:])


def test_export_all_shows_not_compiled_reason(tmp_path):
    plan = compile_example(interpret=True)
    paths = export_all(plan, tmp_path)
    assert [path.stem for path in paths] == ["none", "not_compiled", "transitions"]
    assert all(plan.reason in " ".join(extract_svg_texts(path.read_text())) for path in paths[1:])


@pytest.mark.slow
@pytest.mark.parametrize("path", get_model_parameters("*.tflite", "*.circle", "*.onnx"))
def test_render_public_models_shows_every_operation(path):
    plan = compile_model(load(path), "acl_cl")
    identifiers = {f"{plan.model.get_graph_prefix(g.graph.index)}#{index}" for g in plan.graphs for index in g.order}
    assert identifiers <= set(extract_svg_texts(render_svg(plan)))
    assert identifiers <= set(render_text(plan, View(timeline=False)).split())


@pytest.mark.slow
def test_svg_renders_50000_operations():
    assert "#49999" in extract_svg_texts(render_svg(build_chain_plan(50_000)))
