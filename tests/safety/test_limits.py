"""A tiny file cannot exhaust memory or CPU time, and each limit can be raised."""

import json
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest
from onnx import TensorProto, helper

from neurun_viz.examples import EXAMPLES
from tests.support.command_line import run_cli, start_cli, wait_for_result
from tests.support.onnx_text import parse_onnx
from tests.support.tflite_writer import TfliteWriter


def make_dynamic_tensor(name, *dims):
    """The shape depends on the input, so nothing is planned, inferred or cached for it."""
    dims_text = ", ".join(map(str, dims))
    return f"""
        {name}s = Constant<value_ints=[{dims_text}]>()
        {name}d = Add({name}s, zero)
        {name} = Expand(x, {name}d)
    """


def make_graph(body, functions=""):
    zero = "nothing = Sub(x, x)\nzero = Cast<to=7>(nothing)"
    return f"main (float x) => (float[] y) {{\n{zero}\n{body}\n}}\n{functions}"


def make_loop(depth, count):
    inner = make_loop(depth - 1, count).replace("y =", f"v{depth} =", 1) if depth > 1 else "v1 = Neg(x)"
    ports = f"(int64 i{depth}, bool c{depth}, float u{depth}) => (bool d{depth}, float v{depth})"
    body = f"body{depth} {ports} {{ d{depth} = Identity(c{depth})\n{inner} }}"
    return f'n{depth} = Constant<value_int={count}>()\ny = Loop(n{depth}, "", x) <body = {body}>'


def make_doubling_functions(depth):
    calls = [f"function f{n} (a) => (c) {{ b = local.f{n - 1}(a)\nc = local.f{n - 1}(b) }}" for n in range(1, depth)]
    return make_graph(f"y = local.f{depth - 1}(x)", "\n".join(["function f0 (a) => (c) { c = Neg(a) }", *calls]))


def make_live_arrays(count, size):
    copies = "".join(f"c{n} = Neg(a)\n" for n in range(count))
    return make_graph(make_dynamic_tensor("a", size) + copies + f"y = Sum({', '.join(f'c{n}' for n in range(count))})")


def make_constant_chain(count, size):
    """Only two are live at a time, but all are cached."""
    chain = "".join(f"c{n + 1} = Neg(c{n})\n" for n in range(count))
    return make_graph(f"s = Constant<value_ints=[{size}]>()\nc0 = ConstantOfShape(s)\n{chain}y = Add(c{count}, x)")


@pytest.fixture
def save_model(tmp_path):
    def write_model(text):
        (tmp_path / "model.onnx").write_bytes(parse_onnx(text).SerializeToString())
        return tmp_path / "model.onnx"

    return write_model


ROW_AND_COLUMN = make_dynamic_tensor("a", 200_000, 1) + make_dynamic_tensor("b", 1, 200_000)
PIXEL = make_dynamic_tensor("a", 1, 1, 1, 1)
OVER_LIMIT_CASES = {
    "expand": ("run_bytes", make_graph(make_dynamic_tensor("y", 1 << 20, 1 << 20))),
    "add": ("run_bytes", make_graph(ROW_AND_COLUMN + "y = Add(a, b)")),
    "max": ("run_bytes", make_graph(ROW_AND_COLUMN + "y = Max(a, x, b)")),
    "where": ("run_bytes", make_graph(ROW_AND_COLUMN + "c = Less(a, x)\ny = Where(c, x, b)")),
    "outer product": ("run_bytes", make_graph(ROW_AND_COLUMN + "y = MatMul(a, b)")),
    "gemm": ("run_bytes", make_graph(ROW_AND_COLUMN + "y = Gemm(a, b)")),
    "einsum": (
        "macs",
        make_graph(make_dynamic_tensor("a", 2000, 2000) + 'y = Einsum<equation="ab,ac,ad,bc,bd,cd->">(a,a,a,a,a,a)'),
    ),
    "padded convolution": ("run_bytes", make_graph(PIXEL + "y = Conv<pads=[500000,500000,0,0]>(a, a)")),
    "long convolution": (
        "macs",
        make_graph(make_dynamic_tensor("a", 1, 1, 1500, 1500) + "y = Conv<pads=[800,800,800,800]>(a, a)"),
    ),
    "strided transposition": (
        "run_bytes",
        make_graph(make_dynamic_tensor("a", 1, 1, 2, 2) + "y = ConvTranspose<strides=[500000,500000]>(a, a)"),
    ),
    "padded pool": (
        "run_bytes",
        make_graph(PIXEL + "y = MaxPool<kernel_shape=[500000,500000], pads=[499999,499999,0,0]>(a)"),
    ),
    "long pool": (
        "macs",
        make_graph(
            make_dynamic_tensor("a", 1, 1, 1) + "y = MaxPool<kernel_shape=[2000000], pads=[1999999,1999999]>(a)"
        ),
    ),
    "pad": ("run_bytes", make_graph(PIXEL + "p = Constant<value_ints=[0,0,0,0,0,0,500000,500000]>()\ny = Pad(a, p)")),
    "functions": ("operations", make_doubling_functions(40)),
    "fewer functions": ("graphs", make_doubling_functions(18)),
}


@pytest.mark.parametrize("case", OVER_LIMIT_CASES)
def test_default_limits_reject_before_allocation(case, save_model):
    limit, text = OVER_LIMIT_CASES[case]
    model = save_model(text)
    run_cli("info", model)
    tracemalloc.start()
    try:
        result = run_cli("run", model)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert f"--limit {limit}=N" in result.get_error_line() and "--supply" not in result.err
    assert peak < 100 << 20


@pytest.mark.parametrize(
    ("limit", "low", "high", "text"),
    [
        ("operations", 100, "1k", make_doubling_functions(7)),
        ("graphs", 100, 200, make_doubling_functions(7)),
        ("nesting", 3, 9, make_doubling_functions(7)),
        ("run_bytes", "1M", "8M", make_live_arrays(40, 20_000)),
        (
            "run_bytes",
            "1M",
            "8M",
            make_graph(make_dynamic_tensor("a", 1000, 1) + make_dynamic_tensor("b", 1, 1000) + "y = Mul(a, b)"),
        ),
        ("run_bytes", "1M", "8M", make_constant_chain(40, 20_000)),
        ("iterations", 10, 20, make_graph(make_loop(1, 20))),
        ("steps", 500, 5000, make_graph(make_loop(3, 8))),
        ("macs", "900k", "1M", make_graph(make_dynamic_tensor("a", 100, 100) + "y = MatMul(a, a)")),
    ],
)
def test_limit_option_raises_each_limit(limit, low, high, text, save_model):
    assert f"the {limit} limit" in run_cli("run", save_model(text), "--limit", f"{limit}={low}").get_error_line()
    assert run_cli("run", save_model(text), "--limit", f"{limit}={high}").exit_code == 0


def test_growing_scan_output_hits_run_bytes(save_model):
    ports = "(int64 i, bool c) => (bool d, float[] row)"
    body = f"body {ports} {{ d = Identity(c)\nrow = Neg(a) }}"
    model = save_model(make_graph(make_dynamic_tensor("a", 25_000) + f'y = Loop("", "") <body = {body}>'))

    assert "run_bytes" in run_cli("run", model, "--limit", "run_bytes=1M", "--limit", "iterations=50").get_error_line()


def test_step_count_unchanged_after_restart(save_model):
    commands = ["continue", "restart", "set x = 2", "continue", "again"]
    script = [argument for line in commands for argument in ("-c", line)]

    assert run_cli("debug", save_model(make_graph(make_loop(1, 20))), "--limit", "steps=61", *script).exit_code == 0


def test_archive_size_is_checked_before_unpacking(tmp_path):
    with zipfile.ZipFile(tmp_path / "package.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("metadata/MANIFEST", json.dumps({"models": ["m.tflite"]}))
        archive.writestr("m.tflite", EXAMPLES["loop"].model.read_bytes() + bytes(2 << 20))

    assert (
        "unpacked_bytes" in run_cli("info", tmp_path / "package.zip", "--limit", "unpacked_bytes=1M").get_error_line()
    )
    assert run_cli("info", tmp_path / "package.zip", "--limit", "unpacked_bytes=3M").exit_code == 0


def test_oversized_model_still_renders(tmp_path):
    writer = TfliteWriter()
    dims = [1 << 20, 1 << 20]
    writer.add_operator("RELU", [writer.add_input(dims)], [writer.add_output(dims)])
    model = writer.save(tmp_path / "model.tflite")

    for command in (["info"], ["plan"], ["view"], ["export", "-o", tmp_path / "out.svg"]):
        assert run_cli(*command, model).exit_code == 0
    assert "--limit run_bytes=N" in run_cli("run", model).err


def test_time_limit_interrupts_operation(save_model, tmp_path):
    rnn_body = (
        make_dynamic_tensor("a", 20_000_000, 1, 1)
        + make_dynamic_tensor("w", 1, 1, 1)
        + "y = RNN<hidden_size=1>(a, w, w)"
    )

    result = run_cli("run", save_model(make_graph(rnn_body)), "--limit", "seconds=1", "--dump", tmp_path / "out.npz")

    assert "RNN" in result.get_error_line() and "--limit seconds=N" in result.err
    assert "w" in np.load(tmp_path / "out.npz")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_memory_limit_applies_to_process(save_model):
    result = wait_for_result(start_cli("run", save_model(make_live_arrays(4, 200_000_000)), "--limit", "memory=512M"))

    assert "--limit memory=N" in result.get_error_line()


def test_shape_arithmetic_cannot_broadcast_while_loading(tmp_path):
    model = parse_onnx(make_graph(f"m = Max({', '.join(f'k{n}' for n in range(8))})\ny = Reshape(x, m)"))
    for n in range(8):
        model.graph.initializer.append(helper.make_tensor(f"k{n}", TensorProto.INT64, [64] + [1] * n, [1] * 64))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())

    assert run_cli("info", tmp_path / "model.onnx").exit_code == 0


def test_invalid_limit_option_is_reported():
    assert "Did you mean 'run_bytes'" in run_cli("info", "example:loop", "--limit", "run-bytes=1").get_error_line()
    assert "NAME=N" in run_cli("info", "example:loop", "--limit", "steps=many").get_error_line()
