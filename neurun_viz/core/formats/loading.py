"""Loads a model, selecting the reader by the file's content."""

import os
from pathlib import Path

from neurun_viz.core.formats.file_buffer import Buffer, open_buffer
from neurun_viz.core.formats.onnx.wire import has_onnx_header
from neurun_viz.core.formats.tflite.reader import has_tflite_identifier, read_tflite
from neurun_viz.core.ir import Model
from neurun_viz.core.support.errors import ModelError
from neurun_viz.core.support.files import StrPath, open_protection_scope
from neurun_viz.core.support.gc_control import defer_gc
from neurun_viz.core.support.limits import DEFAULT_LIMITS, Limits

_UNSUPPORTED_FORMATS = {
    b"\x89HDF": "an HDF5 (Keras) file",
    b"GGUF": "a GGUF file",
    b"\x93NUMPY": "a NumPy array",
    b"\x1f\x8b": "a gzip archive",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"<!doctype html": "an HTML document",
    b"<!DOCTYPE html": "an HTML document",
    b"<html": "an HTML document",
}


def load(path: StrPath, *, signature: str | None = None, limits: Limits = DEFAULT_LIMITS) -> Model:
    """Open a .tflite, .circle or .onnx file, or an nnpackage.

    `signature` selects the entry graph or, by its path in the manifest, one model of an nnpackage.
    """
    path = Path(path)
    source_paths: set[Path] = set()
    with open_protection_scope(source_paths):
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where open_buffer has a message)
            from neurun_viz.core.formats.nnpackage import DirectoryPackage, read_package

            model = read_package(DirectoryPackage(path), _read_model, limits, signature)
        else:
            model = _read_file(open_buffer(path), path.name, path, limits, signature)
    model.source_paths.update(source_paths)
    return model


def load_bytes(content: bytes, name: str = "model", *, limits: Limits = DEFAULT_LIMITS) -> Model:
    return _read_file(bytes(content), name, None, limits)


def _read_file(buffer: Buffer, name: str, path: Path | None, limits: Limits, signature: str | None = None) -> Model:
    if buffer[:4] in (b"PK\x03\x04", b"PK\x05\x06") and not has_tflite_identifier(buffer):
        from neurun_viz.core.formats.nnpackage import ZipPackage, read_package

        return read_package(ZipPackage(buffer, name, path, limits), _read_model, limits, signature)
    model = _read_model(buffer, name, path, limits)
    return model if signature is None else model.with_signature(signature)


@defer_gc()
def _read_model(buffer: Buffer, name: str, path: Path | None, limits: Limits) -> Model:
    if has_tflite_identifier(buffer):
        return read_tflite(buffer, name, path, limits)
    header = buffer[:64]
    if not header:
        raise ModelError(f"{name} is empty")
    if header.startswith(b"version https://git-lfs"):
        raise ModelError(f"{name} is a Git LFS pointer, not the model", hint="Fetch it with `git lfs pull`.")
    for magic, description in _UNSUPPORTED_FORMATS.items():
        if header.startswith(magic):
            raise ModelError(f"{name} is {description}, not a TFLite, Circle or ONNX model")

    if has_onnx_header(buffer):
        from neurun_viz.core.formats.onnx.inference_client import start_inference_worker

        start_inference_worker()
        from neurun_viz.core.formats.onnx.reader import read_model

        return read_model(buffer, name, path, limits)
    if len(header) < 8:
        raise ModelError(f"{name} is truncated or not a model: it ends at byte {len(header)}")
    raise ModelError(f"{name} is not a TFLite, Circle or ONNX model")
