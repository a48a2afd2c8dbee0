import re
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from neurun_viz.core import compiler
from neurun_viz.core.compiler import TARGETS, State, compile_model, load_target
from neurun_viz.core.ir import DataType
from neurun_viz.core.support.errors import NeurunError
from tests.support.graphs import GraphBuilder

DSP = """
name = "board"
overrides = ["TANH=cpu"]

[[backends]]
name = "dsp"
layout = "NCHW"
operations = ["MAX_POOL_2D", "Relu", "TANH"]
types = ["float32"]

[backends.limits]
max_rank = 4

[[backends]]
name = "cpu"
"""


def make_three_operation_model(**fields):
    builder = GraphBuilder()
    pooled = builder.add_pool(builder.add_input((1, 4, 4, 2)))
    return builder.build_model(builder.add_operation("TANH", builder.add_operation("RELU", pooled)), **fields)


def get_backends(plan):
    return [plan.graphs[0].placements[index].backend for index in range(3)]


@pytest.fixture
def save_target(tmp_path):
    def save(text):
        path = tmp_path / "mÿ target.toml"
        path.write_bytes(text.encode())
        return path

    return save


@pytest.mark.parametrize("name", TARGETS)
def test_builtin_target_passes_validation(name, save_target):
    text = (Path(compiler.__file__).parent / "targets" / f"{name}.toml").read_text()
    assert load_target(save_target(text)).backends == load_target(name.upper()).backends
    assert load_target(name).name == tomllib.loads(text)["backends"][0]["name"]


@pytest.mark.parametrize("transform", [str, str.upper, str.lower, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_target_file_ignores_case_line_endings_and_bom(transform, save_target):
    plan = compile_model(make_three_operation_model(), save_target(transform(DSP)))
    assert get_backends(plan) == ["dsp", "dsp", "cpu"]
    assert plan.graphs[0].placements[0].layout == "NCHW"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("layout =", "layuot =", "backends[0]: unknown key 'layuot'. Did you mean 'layout'?"),
        ("max_rank", "max_ranks", "backends[0].limits: unknown key 'max_ranks'. Did you mean 'max_rank'?"),
        ("overrides", "overides", "toml: unknown key 'overides'. Did you mean 'overrides'?"),
        ("NCHW", "NCWH", "backends[0].layout: unknown layout 'NCWH'. Did you mean"),
        ("float32", "flaot32", "backends[0].types: unknown type 'flaot32'. Did you mean 'float32'?"),
        ("MAX_POOL_2D", "MAX_POL_2D", "operations: unknown operation type 'MAX_POL_2D'. Did you mean 'MAX_POOL_2D'"),
        ("TANH=cpu", "TANH=cpus", "override 'TANH=cpus': unknown backend 'cpus'. Did you mean 'cpu'?"),
        ("= 4", '= "four"', "backends[0].limits.max_rank: expected an integer"),
        ("= 4", "= 0", "max_rank must be at least 1"),
        ('layout = "NCHW"', "alignment = 24", "alignment must be a power of two"),
        ('"dsp"', '"cpu"', "backends[1].name: duplicate backend 'cpu'"),
        ('name = "dsp"', "", "backends[0].name must consist of letters"),
        ('["float32"]', "[32]", "types: expected an array of strings"),
        ('"board"', "board", "not valid TOML"),
        (DSP, "", "no backend is defined"),
    ],
)
def test_target_file_error_includes_key(old, new, message, save_target):
    with pytest.raises(NeurunError, match=re.escape(message)):
        load_target(save_target(DSP.replace(old, new)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "acl-lc"}, "unknown target 'acl-lc'. Did you mean 'acl_cl'?"),
        ({"target": "absent.toml"}, "cannot read the target absent.toml"),
        ({"planner": "wick"}, "unknown planner 'wick'. Did you mean 'wic'?"),
        ({"overrides": ["RELUU=cpu"]}, "unknown operation type 'RELUU'. Did you mean 'RELU'?"),
        ({"overrides": ["RELU=npu"]}, "override 'RELU=npu': unknown backend 'npu'"),
        ({"overrides": ["12=cpu"]}, "operation #12 not found. The nearest is #2 TANH."),
        ({"overrides": ["g2#0=cpu"]}, "graph g2 not found"),
        ({"overrides": ["RELU"]}, "For example: CONV_2D=cpu"),
    ],
)
def test_invalid_setting_suggests_closest_name(settings, message):
    with pytest.raises(NeurunError, match=re.escape(message)):
        compile_model(make_three_operation_model(), **settings)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["maxpool2d = CPU"], ["cpu", "dsp", "cpu"]),
        (["#1=dsp", "RELU=cpu", "*=cpu"], ["cpu", "dsp", "cpu"]),
        (["1=dsp;1=cpu", "TANH=dsp"], ["dsp", "cpu", "dsp"]),
    ],
)
def test_override_precedence(overrides, expected, save_target):
    assert get_backends(compile_model(make_three_operation_model(), save_target(DSP), overrides=overrides)) == expected


def test_ineffective_override_is_reported():
    plan = compile_model(make_three_operation_model(), "npu", overrides=["1=npu", "CONV_2D=cpu"])
    reason = "on cpu: the override 1=npu cannot apply, as npu requires int8, %1 is float32"
    assert plan.graphs[0].placements[1].reason == reason
    assert plan.notes == ("override 'CONV_2D=cpu' has no effect: the model has no such operation",)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('like = "npu"', "dsp requires int8, %0 is float32"),
        ('operations = ["SIN"]', "dsp does not support CONV_2D"),
        ('operations = []\ncustom_operations = ["conv_2d"]', "the target's first backend supports it"),
        ('constant_types = ["int8", "int32"]', "dsp requires int8 or int32 constants, %1 is float16"),
        ("limits.max_rank = 3", "dsp requires ranks up to 3, %0 has rank 4"),
        ("limits.max_dimension = 7", "dsp requires dimensions up to 7, %0 is 1×8×8×1"),
        ("limits.max_bytes = 255", "dsp requires operands up to 255 bytes, %0 has 256"),
        ("limits.max_bytes = 256", "the target's first backend supports it"),
        ("limits.max_attributes.stride_w = 1", "dsp requires stride_w up to 1, got 2"),
    ],
)
def test_backend_limit_is_reported_in_reason(line, reason, save_target):
    builder = GraphBuilder()
    x = builder.add_input((1, 8, 8, 1), DataType.FLOAT32)
    weights = builder.add_constant(np.ones((1, 1, 1, 1), np.float16))
    model = builder.build_model(builder.add_operation("CONV_2D", x, weights, stride_w=2))
    target = save_target(f'[[backends]]\nname = "dsp"\n{line}\n[[backends]]\nname = "cpu"')
    assert compile_model(model, target).graphs[0].placements[0].reason.partition(": ")[2] == reason


def test_target_without_fallback_is_not_compiled(save_target):
    plan = compile_model(make_three_operation_model(), save_target('name = "bare"\nbackends = ["npu"]'))
    assert [snapshot.state for snapshot in plan.snapshots] == [State.NONE, State.NOT_COMPILED]
    assert plan.reason == "no backend of bare supports #0 MAX_POOL_2D: npu requires int8, %0 is float32"
    assert plan.graphs[0].graph is plan.model.graph


def test_arguments_override_package_config():
    config = {
        "BACKENDS": "trix;acl_cl;cpu",
        "ACL_LAYOUT": "NHWC",
        "CPU_MEMORY_PLANNER": "FirstFit",
        "OP_BACKEND_ElementwiseActivation": "cpu",
        "OP_BACKEND_MAP": "2=acl_cl;;2=cpu;99=cpu",
    }
    model = make_three_operation_model(config=config)
    plan = compile_model(model)
    assert (get_backends(plan), plan.planner) == (["acl_cl", "cpu", "acl_cl"], "first-fit")
    assert plan.graphs[0].placements[0].layout == "NHWC"
    assert "'trix'" in plan.notes[0] and "#99 not found" in plan.notes[1]
    explicit_plan = compile_model(model, "cpu", "bump")
    assert (get_backends(explicit_plan), explicit_plan.planner, explicit_plan.notes) == (["cpu"] * 3, "bump", ())
    override_only = replace(model, config={"OP_BACKEND_Pool2D": "acl_neon"})
    assert get_backends(compile_model(override_only)) == ["acl_neon", "cpu", "cpu"]


def test_package_config_disables_compilation():
    model = make_three_operation_model(config={"DISABLE_COMPILE": "1"})
    assert "DISABLE_COMPILE" in compile_model(model).reason
    assert compile_model(model, "cpu").state is State.COMPILED
    assert compile_model(replace(model, config={"DISABLE_COMPILE": "0"})).state is State.COMPILED


def test_documented_target_loads(save_target):
    page = (Path(__file__).parents[3] / "docs" / "targets.md").read_text()
    target = load_target(save_target(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]))
    assert [backend.name for backend in target.backends] == ["dsp", "npu", "cpu"]
