import json

import numpy as np
import pytest

import neurun_viz as nv
from neurun_viz.core.reports.info import build_info_report, format_info
from neurun_viz.core.reports.json_text import to_json
from neurun_viz.core.reports.plan import build_plan_report
from tests.support.command_line import run_cli
from tests.support.debugging import build_plan, build_stream_model, create_debugger
from tests.support.oracles import run_litert
from tests.support.tflite_writer import TfliteWriter


def test_info_counts_parameters_and_macs():
    text = """g (float[5,2] x, float[N,2] z) => (float[15] y, float[N,3] u)
        <float[2,3] w = {1, 2, 3, 4, 5, 6}, int64[1] flat = {15}> {
        t = MatMul(x, w) y = Reshape(t, flat) u = MatMul(z, w) }"""
    info = build_info_report(build_plan(text).model)
    assert (info["parameters"], info["constant_bytes"], info["macs"], info["macs_omit"]) == (6, 32, 30, 1)
    assert info["operation_types"] == {"MatMul": 2, "Reshape": 1}


def test_info_lists_variables_and_unsupported_operations():
    model = build_plan(build_stream_model()).model
    info = build_info_report(model)
    assert (info["variables"], info["graphs"]) == (1, 4)
    assert format_info(model, info)[-2:] == [
        "Cannot run",
        "  #5  Twice  a custom operation, which the file does not define",
    ]


@pytest.mark.parametrize(("scales", "has_caveat"), [([0.5, 0.25], True), (0.5, False)])
def test_reports_include_caveat_for_litert_bug(scales, has_caveat, tmp_path):
    writer, x = TfliteWriter(), np.int8([[[4, 8]]])
    source = writer.add_input(x.shape, "int8", name="x", scale=1.0)
    weights = writer.add_constant(np.int8([[[1, 2], [3, 4]]]), scale=scales, axis=2)
    result = writer.add_output(x.shape, "int8", scale=1.0, zero_point=3)
    writer.add_operator("BATCH_MATMUL", [source, weights], [result], "BatchMatMulOptions")
    assert (run_litert(writer.to_bytes(), [x])[0][0] == 3).all() == has_caveat
    path = writer.save(tmp_path / "model.tflite")
    properties = str(nv.Session(create_debugger(writer)).execute("operation"))
    for output in (run_cli("info", path).out, run_cli("run", path).err, run_cli("run", path, "--json").out, properties):
        assert ("equals the zero point" in output) == has_caveat


def test_plan_report_lists_operations_and_arena_size():
    info = build_plan_report(build_plan("g (float[16] x) => (float[16] y) { a = Neg(x) b = Abs(a) y = Exp(b) }"))
    assert (info["state"], info["arena_bytes"], info["lower_bound_bytes"]) == ("COMPILED", 128, 128)
    assert [(o["index"], o["type"], o["backend"]) for o in info["operations"]] == [
        (0, "Neg", "cpu"),
        (1, "Abs", "cpu"),
        (2, "Exp", "cpu"),
    ]


def test_json_has_no_bare_nan():
    assert json.loads(to_json({"a": (float("nan"), -np.inf, 1.5)})) == {"a": ["nan", "-inf", 1.5]}
