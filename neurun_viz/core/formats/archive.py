"""Zip archives: a zipped nnpackage, or the files appended to a .tflite model."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from neurun_viz.core.formats.file_buffer import Buffer, read_range
from neurun_viz.core.support.errors import ModelError
from neurun_viz.core.support.limits import Limits

_CORRUPTION_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, RuntimeError, ValueError)


class ZipReader:
    """Members are unpacked in memory only, so their names never reach the file system."""

    def __init__(self, buffer: Buffer, name: str, limits: Limits) -> None:
        self._name = name
        self._limits = limits
        self._unpacked_bytes = 0
        with self._translate_errors():
            self._zip = zipfile.ZipFile(_BufferFile(buffer))
        self.members = {entry.filename.replace("\\", "/"): entry for entry in self._zip.infolist()}

    def read(self, member: str) -> bytes:
        entry = self.members[member]
        # zipfile decompresses the other methods without a bound on the output size.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ModelError(f"{self._name}: {member!r} is compressed with a method other than deflate")
        self._unpacked_bytes += entry.file_size
        self._limits.check("unpacked_bytes", self._unpacked_bytes, f"bytes unpacked from {self._name}")
        with self._translate_errors(), self._zip.open(entry) as stream:
            return stream.read(entry.file_size)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except _CORRUPTION_ERRORS as error:
            raise ModelError(f"{self._name} is a truncated, corrupt or encrypted zip: {error}") from error


class _BufferFile(io.RawIOBase):
    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer
        self._position = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._buffer))[whence]
        if position < 0:
            raise OSError("negative file offset")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        start = min(self._position, len(self._buffer))
        remaining_bytes = len(self._buffer) - start
        content = read_range(self._buffer, start, remaining_bytes if size < 0 else min(size, remaining_bytes)).tobytes()
        self._position += len(content)
        return content
