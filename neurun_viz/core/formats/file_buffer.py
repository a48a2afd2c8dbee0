"""Access to a model's bytes that survives the file being rewritten or truncated while it is open.

No file is memory-mapped, because touching a mapped page past the end of its file raises SIGBUS. Every byte
comes from a read call, after which the file's size and modification time are checked.
"""

import io
import mmap
import os
import stat
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import ModelError
from neurun_viz.core.support.files import protect_path

SNAPSHOT_BYTES = 16 << 20
"""A file up to this size is read whole, which takes milliseconds; later changes to it have no effect."""
PAGE_BYTES = 4096


@dataclass(frozen=True)
class DataFile:
    """One version of a file. It holds no descriptor, because a model may have a data file per tensor."""

    path: Path
    """Absolute. For ONNX external data, symbolic links are resolved too."""
    status: os.stat_result

    def check_unchanged(self) -> None:
        try:
            is_unchanged = _get_version(self.path.stat()) == _get_version(self.status)
        except OSError:
            is_unchanged = False
        if not is_unchanged:
            raise _make_change_error(self.path)

    def read_array(self, offset: int, size: int) -> Array:
        return FileReader(self).read_array(offset, size)


class FileReader:
    """Opens the file on the first read, also after unpickling. Raises ModelError if the file has changed."""

    def __init__(self, file: DataFile) -> None:
        self._file = file
        self._lock = threading.Lock()
        self.size = file.status.st_size

    def __reduce__(self) -> tuple[object, ...]:
        return FileReader, (self._file,)

    @cached_property
    def _stream(self) -> io.BufferedReader[io.FileIO]:
        self._file.check_unchanged()
        stream = io.BufferedReader(io.FileIO(self._file.path), PAGE_BYTES)
        weakref.finalize(self, stream.close)
        return stream

    def read_array(self, offset: int, size: int) -> Array:
        data = np.empty(size, np.uint8)
        self.read_into(offset, data.data)
        return data

    def read_bytes(self, offset: int, size: int) -> bytes:
        data = self._read_at(offset, io.BufferedReader.read, size)
        self._check_read(len(data), size)
        return data

    def read_into(self, offset: int, destination: memoryview) -> None:
        self._check_read(self._read_at(offset, io.BufferedReader.readinto, destination), len(destination))

    def _read_at[A, R](self, offset: int, read: Callable[[Any, A], R], argument: A) -> R:
        try:
            with self._lock:
                self._stream.seek(offset)
                return read(self._stream, argument)
        except OSError as error:
            raise _make_read_error(self._file.path, error) from error

    def _check_read(self, byte_count: int, expected_count: int) -> None:
        # Check the descriptor, not the path: an open file that was renamed over or deleted is still intact.
        version = _get_version(os.fstat(self._stream.fileno()))
        if byte_count != expected_count or version != _get_version(self._file.status):
            raise _make_change_error(self._file.path)


class PagedFile(mmap.mmap):
    """A sparse copy of a file in anonymous memory, of which only the loaded pages are resident.

    Indexing and slicing read on demand. The buffer protocol, which `struct` uses, sees zeros in pages that
    `load_pages` has not loaded.
    """

    def __new__(cls, file: FileReader) -> Self:
        if hasattr(mmap, "MAP_NORESERVE"):
            return super().__new__(cls, -1, file.size, mmap.MAP_SHARED | mmap.MAP_NORESERVE)
        return super().__new__(cls, -1, file.size)

    def __init__(self, file: FileReader) -> None:
        self.file = file
        self._is_loaded = bytearray(-(-file.size // PAGE_BYTES))

    def __reduce__(self) -> tuple[object, ...]:
        return PagedFile, (self.file,)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice:
            start, stop, _ = key.indices(self.file.size)
            if stop - start > PAGE_BYTES:
                return self.file.read_bytes(start, stop - start)
            self.load_pages(start, stop)
        elif not self._is_loaded[key // PAGE_BYTES]:
            self.load_pages(key, key + 1)
        return super().__getitem__(key)

    def load_pages(self, start: int, stop: int) -> None:
        """Load the pages that hold the bytes from `start` up to `stop`."""
        page, end_page = start // PAGE_BYTES, -(-stop // PAGE_BYTES)
        if (page := self._is_loaded.find(0, page, end_page)) >= 0:
            end_page = self._is_loaded.rfind(0, page, end_page) + 1
            self.file.read_into(page * PAGE_BYTES, memoryview(self)[page * PAGE_BYTES : end_page * PAGE_BYTES])
            self._is_loaded[page:end_page] = b"\1" * (end_page - page)


type Buffer = bytes | PagedFile


def open_buffer(path: Path) -> Buffer:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a directory" if stat.S_ISDIR(status.st_mode) else "not a regular file"
            raise ModelError(f"cannot read {path}: it is {kind}")
        protect_path(path)
        reader = FileReader(DataFile(path.absolute(), status))
        return reader.read_bytes(0, reader.size) if reader.size <= SNAPSHOT_BYTES else PagedFile(reader)
    except (OSError, ValueError) as error:
        raise _make_read_error(path, error) from error


def read_range(buffer: Buffer, offset: int, size: int) -> Array:
    """Return a byte range of the file as uint8. Raises ModelError if the file has changed."""
    if not 0 <= offset <= offset + size <= len(buffer):
        raise ModelError(f"{size:,} bytes at offset {offset:,} exceed the file size of {len(buffer):,} bytes")
    if isinstance(buffer, PagedFile):
        return buffer.file.read_array(offset, size)
    return np.frombuffer(buffer, np.uint8, size, offset)


def _get_version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _make_change_error(path: Path) -> ModelError:
    return ModelError(f"{path} has changed since it was opened", hint="Open it again.")


def _make_read_error(path: Path, error: Exception) -> ModelError:
    return ModelError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}")
