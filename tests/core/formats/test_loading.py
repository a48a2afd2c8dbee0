import os
import subprocess
import sys

import pytest

from neurun_viz.core.formats import load
from neurun_viz.core.support.errors import ModelError
from neurun_viz.core.support.files import open_protection_scope
from neurun_viz.examples import EXAMPLES

DIGITS = EXAMPLES["digits"].model.read_bytes()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (DIGITS[:5], "is truncated"),
        (DIGITS[:5000], "is truncated or corrupt"),
        (b"Just some words in a file.\n", "is not a TFLite, Circle or ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "is a Git LFS pointer"),
        (b"<!DOCTYPE html><html></html>", "is an HTML document"),
        (b"\x89HDF\r\n\x1a\n", "is an HDF5"),
        (b"PK\x03\x04 and no more", "is a truncated, corrupt or encrypted zip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_load_reports_invalid_file_in_one_line(tmp_path, content, cause):
    (path := tmp_path / "my model.tflite").write_bytes(content)
    with pytest.raises(ModelError, match=f"^my model.tflite {cause}[^\n]*$"):
        load(path)


def test_load_rejects_non_regular_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in [
        ("absent", "No such file"),
        ("", "is a directory"),
        ("pipe", "not a regular file"),
        ("x" * 999, "too long"),
    ]:
        with pytest.raises(ModelError, match=cause):
            load(tmp_path / name)


def test_load_detects_format_by_content_and_protects_file(tmp_path):
    (path := tmp_path / "modèle 1.onnx").write_bytes(DIGITS)
    with open_protection_scope(protected_paths := set()):
        model = load(str(path))
    assert (model.format, model.name, model.path) == ("tflite", "modèle 1.onnx", path)
    assert protected_paths == {path}


def test_load_tflite_avoids_slow_imports():
    script = "import sys; from neurun_viz.core.formats import load; load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, EXAMPLES["digits-int8"].model], text=True)
    slow_modules = {"onnx", "ml_dtypes", "scipy", "networkx", "circle_schema", "neurun_viz.core.formats.nnapi"}
    assert slow_modules.isdisjoint(modules.split())
