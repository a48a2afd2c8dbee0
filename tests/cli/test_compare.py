import csv
import gc
import json
import re
import shlex
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.command_line import run_cli
from tests.support.comparing import load_example
from tests.support.faults import dump_values, transform_constant
from tests.support.onnx_text import parse_onnx
from tests.test_docs import find_code_blocks, split_words_and_floats

PAIR = "example:digits-int8", "example:digits"


@pytest.fixture
def dump(tmp_path):
    """A device dump in which operation #3 is wrong."""
    np.savez(tmp_path / "device.npz", **dump_values(transform_constant(load_example("digits"), 10, np.negative)))
    return tmp_path / "device.npz"


def write_samples(directory, count):
    directory.mkdir()
    for sample_index in range(count):
        np.save(directory / f"{sample_index:03}.npy", np.random.default_rng(sample_index).random((8, 8), np.float32))
    (directory / "labels.txt").write_text("three")
    return directory


def test_divergence_exits_1_and_appears_in_json(dump):
    clean, faulty = run_cli("compare", *PAIR, "--json"), run_cli("compare", "example:digits", dump, "--json")

    assert (clean.exit_code, json.loads(clean.out)["first_divergence"]) == (0, None)
    report = json.loads(faulty.out)
    location = [report["first_divergence"][name] for name in ("graph", "operation", "operand")]
    assert faulty.exit_code == 1 and location == [0, 3, load_example("digits").graph.keys[12]]
    assert [entry["operation"] for entry in report["operands"] if entry["diverges"]] == [3]


def test_compare_writes_svg_and_csv(dump, tmp_path):
    result = run_cli("compare", "example:digits", dump, "--svg", tmp_path / "a.svg", "--csv", tmp_path / "a.csv")

    rows = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8").splitlines()))
    assert [row["operation"] for row in rows if float(row["local_max_error"])] == ["3"]
    assert f"✗ {float(rows[3]['local_sqnr_db']):.1f} dB" in (tmp_path / "a.svg").read_text("utf-8")
    assert re.search(r"^✗ +#3 CONV_2D", result.out, re.M)
    assert "will not overwrite" in run_cli("compare", "example:digits", dump, "--csv", dump).get_error_line()


@pytest.mark.parametrize("name", ["=1+1", "-2", "@A1", " +3", "a;=1", "\t=1", "\x1b[2J"])
def test_csv_escapes_operand_names(name, tmp_path):
    proto = parse_onnx("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    proto.graph.node[0].output[0] = proto.graph.output[0].name = name
    onnx.save(proto, path := tmp_path / "model.onnx")

    result = run_cli("compare", path, path, "--csv", tmp_path / "a.csv")

    (row,) = csv.DictReader((tmp_path / "a.csv").read_text("utf-8").splitlines())
    assert not any(re.match(r"\s*[=+\-@]", part) for part in row["operand"].split(";"))
    assert name[-1] in row["operand"] and "\x1b" not in result.out + row["operand"]


def test_input_directory_compares_samples_in_constant_memory(tmp_path):
    def measure_peak_memory(count):
        directory = write_samples(tmp_path / str(count), count)
        # Large arrays do not trigger the garbage collector, so reference counting must free them.
        gc.disable()
        tracemalloc.start()
        try:
            return run_cli("compare", *PAIR, "--input", directory), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            gc.enable()

    measure_peak_memory(1)
    (_, small_peak), (result, large_peak) = measure_peak_memory(5), measure_peak_memory(40)

    assert result.exit_code == 0 and "ignored labels.txt" in result.err
    assert re.search(r"top-1 agreement of scores: \d+ of 40", result.out)
    assert re.search(r"dB on average, .* dB at worst \(\d+\.npy\)", result.out)
    # One sample's values alone are over 30 KiB.
    assert large_peak < small_peak + 35 * 10_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["example:loop"], "expected shape 1×4, got 1×8×8×1"),
        (["missing.tflite"], "missing.tflite"),
        (["example:digits", "--input", "{empty}"], "contains no input files"),
        (["{empty}"], "nothing in common"),
        (["example:digits", "--svg", "a.txt"], "a.txt"),
        (["example:digits", "--tolerance", "-1"], "--tolerance"),
    ],
)
def test_invalid_comparison_exits_2(arguments, message, tmp_path):
    assert message in run_cli("compare", PAIR[0], *(a.format(empty=tmp_path) for a in arguments)).get_error_line()


def test_stopped_run_makes_comparison_incomplete(tmp_path):
    onnx.save(parse_onnx("g (float[2] x) => (float[2] y) { a = Neg(x) y = custom.Secret(a) }"), tmp_path / "a.onnx")

    result = run_cli("compare", tmp_path / "a.onnx", tmp_path / "a.onnx")

    assert "#1 Secret cannot run" in result.get_error_line() and "no divergence" not in result.out


def test_console_breaks_on_divergence(dump):
    result = run_cli("debug", "example:digits", "--compare", dump, "--break", "divergence", "-c", "c", "-c", "c")

    assert result.exit_code == 1 and result.out.startswith("#3 CONV_2D diverges: local error")
    assert result.out.count("diverges") == 1 and result.out.endswith("finished\n")
    assert "no reference is loaded" in run_cli("debug", "example:digits", "-c", "break divergence").get_error_line()


def test_compare_docs_match_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = Path(__file__).parents[2].joinpath("docs", "compare.md").read_text("utf-8")
    scope = {}
    for language, code in find_code_blocks(page):
        if language == "python":
            exec(code, scope)
        elif language == "console":
            command, _, expected_output = code.partition("\n")
            result = run_cli(*shlex.split(command)[2:])
            assert result.exit_code < 2, result.err
            # A line of … stands for omitted output.
            lines = iter(result.out.splitlines())
            for line in filter(lambda line: line.strip(" …"), expected_output.splitlines()):
                text, numbers = split_words_and_floats(line)
                expected = text, pytest.approx(numbers, rel=1e-2)
                assert any(split_words_and_floats(actual) == expected for actual in lines), (
                    f"{line!r} is not in\n{result.out}"
                )
