"""Detects the format of an input file, and dispatches to its reader."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Literal

from neurun_viz.core.inputs.array_files import NpzReader, load_raw_file, read_npy, read_tensor_proto, wrap_read_errors
from neurun_viz.core.inputs.audio import load_audio
from neurun_viz.core.inputs.images import load_image
from neurun_viz.core.inputs.input_spec import ConvertedInput, InputSpec
from neurun_viz.core.inputs.text_files import load_text
from neurun_viz.core.ir import DataType
from neurun_viz.core.support.errors import InputError, UnknownNameError
from neurun_viz.core.support.files import StrPath, protect_path
from neurun_viz.core.support.options import format_option

type FileFormat = Literal["npy", "npz", "pb", "raw", "text", "wav", "image"]

_SUFFIXES: dict[FileFormat, str] = {
    "npy": ".npy",
    "npz": ".npz",
    "pb": ".pb",
    "raw": ".bin .raw .dat .data .pcm",
    "text": ".csv .tsv .txt .h .hpp .c .cc .cpp .inc .json",
    "wav": ".wav .wave",
    "image": ".png .jpg .jpeg .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .avif",
}
INPUT_SUFFIXES = {suffix: file_format for file_format, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_FORMATS_BY_MAGIC: dict[bytes, FileFormat] = {
    b"\x93NUMPY": "npy",
    b"PK\x03\x04": "npz",
    b"\x89PNG\r\n": "image",
    b"\xff\xd8\xff": "image",
}
_SNIFF_BYTES = 4096
_CONTROL_BYTE = re.compile(rb"[\0-\x08\x0b\x0c\x0e-\x1f\x7f]")
_TEXT_LINE = re.compile(rb"""[\w\s.,;|+\-"'\[\]{}():=/#*]+""")
_DELIMITED_NUMBER = re.compile(rb"""(?:^|[\s,;|\[{("])[+-]?\.?[0-9][0-9.eE+-]{0,31}f?(?:$|[\s,;|\]})"])""")
_NUMBER_LIST = re.compile(rb"[\s0-9.,;eE+-]+")


def check_input_file(path: StrPath) -> Path:
    """Check that `path` is a non-empty regular file, and protect it from being overwritten."""
    source = Path(path)
    try:
        size = source.stat().st_size
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {source}: {getattr(error, 'strerror', error)}") from error
    if not source.is_file():
        reason = "is a directory" if source.is_dir() else "not a regular file"
        raise InputError(f"cannot read {source}: {reason}")
    if not size:
        raise InputError(f"{source} is empty")
    protect_path(source)
    return source


def detect_file_format(path: Path) -> FileFormat:
    with wrap_read_errors(path, "file"), path.open("rb") as file:
        head = file.read(32)
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the data", hint="Fetch it with `git lfs pull`.")
    file_format = INPUT_SUFFIXES.get(path.suffix.lower())
    for magic, magic_format in _FORMATS_BY_MAGIC.items():
        # Raw data can begin with any bytes, so only a long signature overrides its suffix.
        if head.startswith(magic) and (file_format != "raw" or len(magic) > 4):
            return magic_format
    if file_format is None:
        hint = "Supported formats are .npy, .npz, .pb, raw .bin, .csv, .txt, .wav and images."
        raise InputError(f"{path}: unknown file format", hint=hint)
    return file_format


def load_input_file(path: Path, spec: InputSpec, keys: list[str]) -> ConvertedInput:
    """`keys` are the operand's names, which select its array in an .npz."""
    match detect_file_format(path):
        case "image":
            return load_image(path, spec)
        case "wav":
            return load_audio(path, spec)
        case "text":
            return load_text(path, spec)
        case "raw" if not _contains_text(path, spec):
            return load_raw_file(path, spec)
        case "raw":
            try:
                return load_text(path, spec)
            except InputError as error:
                hint = f"{error.hint or ''} It was read as text; {format_option('dtype')} reads it as raw bytes."
                raise InputError(error.message, hint=hint.strip()) from error
        case "npy":
            return spec.convert_array(read_npy(path, spec.limits, spec))
        case "pb":
            return spec.convert_array(read_tensor_proto(path, spec.limits)[1])
    archive = NpzReader(path, spec.limits)
    candidate_keys = [key for key in keys if key in archive.keys] or archive.keys
    if candidate_keys[0] not in keys and len(candidate_keys) > 1:
        raise UnknownNameError("array", keys[0], candidate_keys, location=str(path))
    if archive.is_sequence:
        spec = replace(spec, options=replace(spec.options, frames=True))
    return spec.convert_array(archive.read(candidate_keys[0], spec))


def _contains_text(path: Path, spec: InputSpec) -> bool:
    """Detect a table with a raw file's suffix, which is common for .dat and .data."""
    if spec.options.dtype:
        return False
    with wrap_read_errors(path, "file"), path.open("rb") as file:
        head = file.read(_SNIFF_BYTES).removeprefix(b"\xef\xbb\xbf")
    # UTF-16, as PowerShell writes it, must be rejected as text, not decoded as raw values.
    if head.startswith(b"\xff\xfe") and not any(head[3::2]):
        head = head[2::2]
    if _CONTROL_BYTE.search(head):
        return False
    if spec.operand.dtype is DataType.STRING:
        return True
    # The pixels of a dark image can all be printable characters.
    is_exact_size = spec.operand.dtype.bits == 8 and path.stat().st_size == spec.element_count
    if is_exact_size and not (_NUMBER_LIST.fullmatch(head) and re.search(rb"[0-9][\s,;]+[0-9.-]", head)):
        return False
    return any(_TEXT_LINE.fullmatch(line) and _DELIMITED_NUMBER.search(line) for line in head.splitlines())
