import io
import os
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest

import neurun_viz as nv
import neurun_viz.core.formats.file_buffer as file_buffer
from neurun_viz.core.formats import load
from neurun_viz.core.reports.info import build_info_report
from neurun_viz.core.support.errors import ModelError
from neurun_viz.examples import EXAMPLES
from tests.support.onnx_text import parse_onnx
from tests.support.tflite_writer import TfliteWriter

WEIGHTS = np.arange(20_000, dtype=np.float32)


def make_tflite_content(weights):
    writer = TfliteWriter()
    writer.add_constant(weights)
    writer.add_constant(weights)
    return writer.to_bytes()


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(make_tflite_content(WEIGHTS))
    os.utime(path, (0, 0))
    return path


@pytest.fixture
def paged_operands(path, monkeypatch):
    monkeypatch.setattr(file_buffer, "SNAPSHOT_BYTES", 0)
    return load(path).graph.operands


@pytest.mark.parametrize("new_content", [b"", make_tflite_content(-WEIGHTS)], ids=["truncated", "rewritten"])
def test_paged_file_change_raises_model_error(path, paged_operands, new_content):
    decoded = paged_operands[0].constant.value
    path.write_bytes(new_content)
    np.testing.assert_array_equal(decoded, WEIGHTS)
    with pytest.raises(ModelError, match=r"cannot read %1: .* has changed since it was opened. Open it again"):
        _ = paged_operands[1].constant.value


def test_paged_file_survives_rename_over_path(path, paged_operands):
    (newer := path.with_name("newer")).write_bytes(make_tflite_content(-WEIGHTS))
    newer.replace(path)
    np.testing.assert_array_equal(paged_operands[1].constant.value, WEIGHTS)


def test_snapshot_survives_truncation(path):
    operands = load(path).graph.operands
    path.write_bytes(b"")
    np.testing.assert_array_equal(operands[1].constant.value, WEIGHTS)


@pytest.mark.parametrize(("offset", "size"), [(-1, 1), (2, -1), (2, 3)])
def test_read_range_rejects_out_of_bounds(offset, size):
    with pytest.raises(ModelError, match="exceed the file size of 4 bytes"):
        file_buffer.read_range(b"four", offset, size)


_TRUNCATING_SCRIPT = """
import os, sys
from neurun_viz.core.support.errors import ModelError
import neurun_viz.core.formats.file_buffer as file_buffer
from neurun_viz.core.formats import load

path, content = sys.argv[1], open(sys.argv[1], "rb").read()
file_buffer.SNAPSHOT_BYTES = 0
check_read = file_buffer.FileReader._check_read

def check_then_truncate(*arguments):
    global remaining_reads
    check_read(*arguments)
    remaining_reads -= 1
    if remaining_reads == 0:
        os.truncate(path, 0)

file_buffer.FileReader._check_read = check_then_truncate
for read_count in range(1, 1000):
    with open(path, "wb") as file:
        file.write(content)
    remaining_reads = read_count
    try:
        model = load(path)
        model.bind(dict.fromkeys(model.graph.inputs, (2, 3)))
        [operand.constant.value for operand in model.graph.operands.values() if operand.constant]
    except ModelError as error:
        assert "has changed since it was opened" in str(error), error
    if remaining_reads > 0:
        break
print(read_count)
"""


def make_onnx_content():
    model = parse_onnx("g (float[N, 3] x) => (y) { y = Add(v, w) }")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(WEIGHTS, name) for name in "vw")
    return model.SerializeToString()


def make_zip_content():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("metadata/MANIFEST", '{"models": ["model.tflite"]}')
        archive.writestr("model.tflite", make_tflite_content(WEIGHTS))
    return stream.getvalue()


@pytest.mark.parametrize("make_content", [lambda: make_tflite_content(WEIGHTS), make_onnx_content, make_zip_content])
def test_truncation_after_any_read_raises_no_signal(path, make_content):
    path.write_bytes(make_content())
    assert int(subprocess.check_output([sys.executable, "-c", _TRUNCATING_SCRIPT, path])) > 4


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_paged_file_parses_like_snapshot(example, monkeypatch):
    expected = build_info_report(load(example.model))
    monkeypatch.setattr(file_buffer, "SNAPSHOT_BYTES", 0)
    assert build_info_report(load(example.model)) == expected


@pytest.mark.parametrize("make_content", [lambda: make_tflite_content(WEIGHTS), make_onnx_content])
def test_weights_are_not_read_while_opening(path, make_content, monkeypatch):
    path.write_bytes(make_content())
    monkeypatch.setattr(file_buffer, "SNAPSHOT_BYTES", 0)
    byte_counts = []
    monkeypatch.setattr(file_buffer.FileReader, "_check_read", lambda _, count, __: byte_counts.append(count))
    load(path)
    assert 0 < sum(byte_counts) < WEIGHTS.nbytes / 2


def test_runtime_receives_loaded_content(path, monkeypatch):
    path.write_bytes(EXAMPLES["digits"].model.read_bytes())
    snapshot = load(path)
    monkeypatch.setattr(file_buffer, "SNAPSHOT_BYTES", 0)
    paged = load(path)
    assert nv.compare(paged, "litert").first_divergence is None
    path.write_bytes(b"")
    assert nv.compare(snapshot, "litert").first_divergence is None
    with pytest.raises(ModelError, match="has changed since it was opened"):
        nv.compare(paged, "litert")
