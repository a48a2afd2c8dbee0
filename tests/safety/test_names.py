"""Strings in a model are escaped in every report, diagram and output file."""

import csv
import json
import os
import re
from xml.etree import ElementTree

import numpy as np
import pygraphviz
import pytest
from PIL import Image

from neurun_viz.examples import EXAMPLES
from tests.support.command_line import run_cli
from tests.support.malicious_models import UNSAFE_NAMES, build_named_onnx, build_named_tflite

SCRIPT = [
    *("break nan", "watch %0", "next", "operation", "print out", "stats", "explain", "next", "into", "out"),
    *("set %0 = 1", "edits", "info", "plan", "outputs", "state lowered", "graph", "fold 1", "graph", "memory"),
    *("graph", "breakpoints", "stack", "top", "heatmap", "channels", "continue", "operation #2"),
]
SVG_TAGS = {"svg", "a", "g", "rect", "path", "polygon", "polyline", "text", "title", "style"}


@pytest.fixture(params=[build_named_tflite, build_named_onnx], ids=["tflite", "onnx"])
def build_model(request):
    return request.param


@pytest.fixture(params=UNSAFE_NAMES)
def model(request, build_model, tmp_path):
    path = tmp_path / "model"
    path.write_bytes(build_model(UNSAFE_NAMES[request.param]))
    return path


def run_and_assert_printable(*arguments, exit_code=0):
    result = run_cli(*arguments)
    assert result.exit_code == exit_code, result.err[:500]
    assert (result.out + result.err).replace("\n", "").isprintable()
    assert not re.search(r"^forged", result.out + result.err, re.MULTILINE)
    return result


def test_reports_escape_names(model):
    for command in (["info"], ["plan", "--target", "npu"], ["view", "--target", "acl_cl"]):
        assert "relu" in run_and_assert_printable(*command, model).out.lower()
    for command in ("info", "plan"):
        assert json.loads(run_and_assert_printable(command, model, "--json").out)["operations"]
    assert json.loads(run_and_assert_printable("run", model, "--json", exit_code=2).out)["stopped"]["operation"] in (
        2,
        3,
    )
    assert "cannot run" in run_and_assert_printable("run", model, exit_code=2).get_error_line()
    assert "#0" in run_and_assert_printable("run", model, "--break", "if out.size", exit_code=1).out
    assert run_and_assert_printable("run", model, "--break", "#2", exit_code=1).out


def test_console_escapes_names(model):
    result = run_and_assert_printable(
        "debug", model, *(argument for line in SCRIPT for argument in ("-c", line)), exit_code=2
    )

    assert "error:" not in result.err and "cannot run" in result.out


def test_dump_round_trips_unsafe_names(model, tmp_path):
    first, second = tmp_path / "first.npz", tmp_path / "second.npz"

    run_and_assert_printable("run", model, "--dump", first, "--seed", 1, exit_code=2)
    run_and_assert_printable("run", model, "--dump", second, "--input", first, exit_code=2)

    with np.load(first) as expected, np.load(second) as actual:
        x, rectified, total = (actual[key] for key in list(actual)[:3])
        np.testing.assert_array_equal(x, expected[next(iter(expected))])
        np.testing.assert_array_equal(total, rectified + 1)
        assert len(set(actual.files)) == len(actual.files)
        # No entry name may escape the extraction directory.
        assert not any(".." in key.split("/") or key.startswith("/") for key in actual)


def test_export_escapes_names(model, tmp_path):
    run_and_assert_printable("export", model, "-o", tmp_path / "all", "--state", "all", "--target", "acl_cl")
    for suffix in ("dot", "png", "pdf"):
        run_and_assert_printable("export", model, "-o", tmp_path / f"one.{suffix}", "--zoom", "full")

    assert sorted(path.name for path in tmp_path.iterdir()) == ["all", "model", "one.dot", "one.pdf", "one.png"]
    for path in (tmp_path / "all").iterdir():
        elements = list(ElementTree.parse(path).iter())
        assert {element.tag.partition("}")[2] for element in elements} <= SVG_TAGS
        assert all((element.text or "").replace("\n", "").isprintable() for element in elements)
    graph = pygraphviz.AGraph(tmp_path / "one.dot")
    assert any("relu" in node.attr["label"].lower() for node in graph.nodes())
    assert b"<script" not in graph.draw(format="svg", prog="dot")
    with Image.open(tmp_path / "one.png") as image:
        assert min(image.size) > 200 and max(image.size) < 5000
    assert (tmp_path / "one.pdf").read_bytes().startswith(b"%PDF")


def test_compare_escapes_names(model, tmp_path):
    dump, csv_path, image = (tmp_path / name for name in ("dump.npz", "out.csv", "out.svg"))
    run_and_assert_printable("run", model, "--dump", dump, exit_code=2)

    for reference in (model, dump):
        assert json.loads(run_and_assert_printable("compare", model, reference, "--json", exit_code=2).out)["operands"]
        run_and_assert_printable("compare", model, reference, "--csv", csv_path, "--svg", image, exit_code=2)

        rows = list(csv.reader(csv_path.read_text().splitlines()))
        assert len(rows) >= 3 and len(set(map(len, rows))) == 1
        assert all(cell.isprintable() for row in rows for cell in row)
        assert {element.tag.partition("}")[2] for element in ElementTree.parse(image).iter()} <= SVG_TAGS


@pytest.mark.parametrize("name", ["=1+1", "@SUM(1)", "+1", "-1+A1", " =1", "\t=1", "a;=1"])
def test_csv_escapes_formulas(name, tmp_path):
    model, csv_path = tmp_path / "model", tmp_path / "out.csv"
    model.write_bytes(build_named_tflite(name.encode()))

    run_and_assert_printable("compare", model, model, "--csv", csv_path, exit_code=2)

    keys = [row["operand"] for row in csv.DictReader(csv_path.read_text().splitlines())]
    assert any(key.endswith(f"{name[-1]}y") for key in keys)
    assert not any(part.strip().startswith(tuple("=+-@")) for key in keys for part in key.split(";"))


def test_non_latin_names_are_preserved(build_model, tmp_path):
    model = tmp_path / "model"
    model.write_bytes(build_model("名前/вес".encode()))

    run_and_assert_printable("export", model, "-o", tmp_path / "out.svg")

    assert "名前/весx" in run_and_assert_printable("info", model).out
    assert "名前/весx" in (tmp_path / "out.svg").read_text()


@pytest.mark.parametrize("name", ["escapes", "markup", "scripts", "invalid"])
def test_file_names_and_labels_are_escaped(name, tmp_path):
    example, text = EXAMPLES["digits"], UNSAFE_NAMES[name]
    stem = os.fsdecode(text.replace(b"/", b"").replace(b"\0", b""))
    model, sample, labels = (tmp_path / f"{stem}.{suffix}" for suffix in ("tflite", "npy", "txt"))
    model.write_bytes(example.model.read_bytes())
    sample.write_bytes(example.input.read_bytes())
    label = re.sub("[\r\n\0]", "", text.decode(errors="ignore"))
    labels.write_text("".join(f"{label}class{class_index}\n" for class_index in range(10)))
    input_options = ("--input", sample, "--labels", labels)

    assert "class3" in run_and_assert_printable("run", model, *input_options, "--dump", tmp_path / f"{stem}.npz").out
    for command in (["info"], ["plan"], ["view"], ["info", "--json"], ["debug", "-c", "info", *input_options]):
        run_and_assert_printable(command[0], model, *command[1:])
    for suffix in ("svg", "dot", "png"):
        run_and_assert_printable("export", model, "-o", tmp_path / f"{stem}.{suffix}")
    run_and_assert_printable("export", model, "-o", tmp_path / stem, "--state", "all")
    run_and_assert_printable("info", tmp_path / f"{stem}.absent", exit_code=2)
