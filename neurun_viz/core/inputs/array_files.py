"""Files of arrays: .npy, .npz, ONNX .pb and raw bytes. Nothing is ever unpickled."""

import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from neurun_viz.core.inputs.input_spec import ConvertedInput, InputSpec, make_probe
from neurun_viz.core.inputs.options import RAW_TYPES
from neurun_viz.core.ir import DataType
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.diagnostics import Diagnostic
from neurun_viz.core.support.errors import InputError
from neurun_viz.core.support.limits import Limits
from neurun_viz.core.support.options import format_option
from neurun_viz.core.support.text import escape_unprintable, format_plural

FRAME_KEY_PATTERN = re.compile(r"frame([0-9]{1,9})/(.*)", re.DOTALL)
# numpy parses a header as a Python literal, and zipfile raises a different type for each kind of corruption.
_CORRUPTION_ERRORS = (
    *(OSError, ValueError, EOFError, MemoryError, OverflowError, RuntimeError, SyntaxError, TypeError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


@contextmanager
def wrap_read_errors(label: object, format_name: str, *extra_errors: type[Exception]) -> Iterator[None]:
    """Convert a library's exception for a corrupt file into an InputError."""
    error_types: tuple[type[Exception], ...] = (*_CORRUPTION_ERRORS, *extra_errors)
    try:
        yield
    except error_types as error:
        cause = escape_unprintable(str(error).partition("\n")[0][:160]) or type(error).__name__
        raise InputError(f"{label} is not a readable {format_name}: {cause}") from error


def read_npy(path: Path, limits: Limits, spec: InputSpec | None = None) -> Array:
    """Check the header against `limits` and `spec`, then read the values."""
    with wrap_read_errors(path, ".npy file"), path.open("rb") as file:
        return read_npy_stream(file, path.stat().st_size, str(path), limits, spec)


def read_npy_stream(file: IO[bytes], size: int, label: str, limits: Limits, spec: InputSpec | None = None) -> Array:
    """Validate the header first, since numpy allocates the declared size before it reads any value."""
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    dims, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(f"{label} has dtype object, which is never unpickled", hint="Save a numeric array.")
    declared_bytes, actual_bytes = math.prod(dims) * dtype.itemsize, size - file.tell()
    if declared_bytes > actual_bytes:
        raise ValueError(f"its header declares {declared_bytes:,} data bytes, but {actual_bytes:,} follow")
    if spec is not None:
        probe, placeholder = make_probe(spec, dims)
        probe.convert_array(placeholder)
    limits.check("run_bytes", declared_bytes, f"bytes of {label}")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


class NpzReader:
    """Reads the arrays of an .npz on demand, since a dump contains many that are not inputs."""

    def __init__(self, path: Path, limits: Limits) -> None:
        self._path, self._limits = path, limits
        with wrap_read_errors(path, ".npz file"), zipfile.ZipFile(path) as archive:
            members = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}
        if not members:
            raise InputError(f"{path} contains no arrays")
        # The dump of a sequence has the keys frameN/KEY.
        frame_matches = [match for key in members if (match := FRAME_KEY_PATTERN.fullmatch(key))]
        self.is_sequence = len(frame_matches) == len(members)
        self._members: dict[str, list[zipfile.ZipInfo]] = {}
        if self.is_sequence:
            for match in sorted(frame_matches, key=lambda match: int(match[1])):
                self._members.setdefault(match[2], []).append(members[match[0]])
        else:
            self._members = {key: [member] for key, member in members.items()}
        self.keys = list(self._members)

    def read(self, key: str, spec: InputSpec | None = None) -> Array:
        """Return the array, with a leading frame axis for a sequence. Checks headers against `spec`."""
        label, members, arrays = f"{self._path}[{escape_unprintable(key)}]", self._members[key], []
        self._limits.check("unpacked_bytes", sum(member.file_size for member in members), f"bytes of {label}")
        with wrap_read_errors(label, "array"), zipfile.ZipFile(self._path) as archive:
            for member in members:
                with archive.open(member) as file:
                    arrays.append(read_npy_stream(file, member.file_size, label, self._limits, spec))
            return np.stack(arrays) if self.is_sequence else arrays[0]


def read_tensor_proto(path: Path, limits: Limits) -> tuple[str, Array]:
    """Return the name and value of a serialized ONNX tensor."""
    import onnx
    from google.protobuf.message import DecodeError

    with wrap_read_errors(path, "ONNX tensor", DecodeError, KeyError):
        limits.check("run_bytes", path.stat().st_size, f"bytes of {path}")
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise InputError(f"{path} uses external data", hint="Save the tensor with its data embedded.")
        return str(tensor.name), onnx.numpy_helper.to_array(tensor)


def load_raw_file(path: Path, spec: InputSpec) -> ConvertedInput:
    with wrap_read_errors(path, "file"):
        _check_raw_size(path.stat().st_size, spec)
        content = path.read_bytes()
    return decode_raw_bytes(content, spec)


def decode_raw_bytes(content: bytes, spec: InputSpec, description: str = "") -> ConvertedInput:
    """Decode little-endian values. A type narrower than 8 bits takes one byte per element."""
    dtype = _check_raw_size(len(content), spec)
    hint = None if spec.options.dtype else f"assumed; {format_option('dtype')} changes it"
    note = Diagnostic(f"{description or format_plural(len(content), 'byte')} read as {dtype}", hint=hint)
    return spec.convert_flat(np.frombuffer(content, dtype.numpy), [note])


def _check_raw_size(size: int, spec: InputSpec) -> DataType:
    """Validate `size` bytes against the operand and the limits, and return their element type."""
    dtype = RAW_TYPES[spec.options.dtype] if spec.options.dtype else spec.operand.dtype
    if not dtype.bits:
        raise spec.label.make_error(f"dtype {spec.operand.dtype}", "raw bytes")
    if dtype is DataType.BOOL or (dtype.is_integer and dtype.bits < 8):
        dtype = DataType.INT8 if dtype.label.startswith("int") else DataType.UINT8
    itemsize, element_count = dtype.numpy.itemsize, spec.element_count or 0
    types_by_size = {1: "uint8 or int8", 2: "int16 or float16", 4: "float32 or int32", 8: "float64 or int64"}
    hints = (
        f"If it contains {names}, specify which with {format_option('dtype')}."
        for other_size, names in types_by_size.items()
        if other_size != itemsize and size == element_count * other_size
    )
    hint = next(hints, "")
    if size % itemsize:
        raise spec.label.make_error(f"a multiple of {itemsize} bytes for {dtype}", format_plural(size, "byte"), hint)
    probe, placeholder = make_probe(spec, (size // itemsize,))
    probe.convert_flat(placeholder, [], hint)
    spec.limits.check("run_bytes", size, f"bytes of {spec.label}")
    return dtype
