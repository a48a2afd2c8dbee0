"""Atomic writes that never overwrite an input or a file of another format."""

import atexit
import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.output_formats import OUTPUT_FORMATS, OutputFormat, has_conflicting_suffix, has_format

StrPath = str | os.PathLike[str]

_scopes: ContextVar[tuple[set[Path], ...]] = ContextVar("protection_scopes", default=())
_temporary_paths: set[Path] = set()


@contextmanager
def open_protection_scope(paths: set[Path]) -> Iterator[None]:
    """Within the block, `protect_path` adds to `paths`, and writers refuse to overwrite them. Scopes nest."""
    with _scopes.set((*_scopes.get(), paths)):
        yield


def protect_path(path: StrPath) -> None:
    """Record in each active scope that `path` is a model or an input."""
    for paths in _scopes.get():
        paths.add(Path(path).absolute())


def check_writable(destination: StrPath, output_format: OutputFormat) -> None:
    """Raise the error that writing `destination` would raise, before a long run starts."""
    path = Path(destination)
    with _convert_write_errors(path):
        _check_replaceable(path, output_format)
        if not _is_stream(path):
            with _reserve_temporary_path(path) as temporary_path:
                temporary_path.touch()


@contextmanager
def write_atomically(destination: StrPath, output_format: OutputFormat) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `destination` when the block succeeds."""
    path = Path(destination)
    with _convert_write_errors(path):
        _check_replaceable(path, output_format)
        if _is_stream(path):
            # Reopening a redirected /dev/stdout would truncate the file behind it.
            descriptor = _find_standard_descriptor(path)
            with path.open("wb") if descriptor is None else open(descriptor, "wb", closefd=False) as stream:
                yield stream
            return
        with _reserve_temporary_path(path) as temporary_path:
            with temporary_path.open("xb") as stream:
                if path.exists():
                    shutil.copymode(path, temporary_path)
                yield stream
                stream.flush()
                # numpy bypasses the stream, and does not detect a failed write of its last block.
                if temporary_path.stat().st_size < stream.tell():
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            # External data or sample files may have been protected since the first check.
            _check_replaceable(path, output_format)
            temporary_path.replace(os.path.realpath(path))


def _check_replaceable(path: Path, output_format: OutputFormat) -> None:
    if "\0" in str(path):
        raise NeurunError(f"cannot write {path}: the path contains a NUL character")
    try:
        status = path.stat()
    except FileNotFoundError:
        # realpath skips the missing directory in absent/../model.onnx, and would find the model.
        if os.path.lexists(os.path.realpath(path)):
            raise
        _check_suffix(path, output_format)
        return
    if path.is_dir():
        raise NeurunError(f"cannot write {path}: it is a directory")
    sources = set[Path]().union(*_scopes.get())
    if any(os.path.exists(source) and os.path.samestat(status, source.stat()) for source in sources):  # noqa: PTH110
        raise NeurunError(f"will not overwrite {path}: this command reads it")
    # A rename would bypass the file's permissions.
    if not os.access(path, os.W_OK):
        raise NeurunError(f"cannot write {path}: it is read-only")
    if _is_stream(path):
        return
    if not status.st_size:
        _check_suffix(path, output_format)
    elif not has_format(path, output_format):
        raise NeurunError(
            f"will not overwrite {path}: it exists and is not {OUTPUT_FORMATS[output_format].description}",
            hint="Choose another output path, or delete the file first.",
        )


def _check_suffix(path: Path, output_format: OutputFormat) -> None:
    if has_conflicting_suffix(path, output_format):
        raise NeurunError(
            f"cannot write {path}: the output is {OUTPUT_FORMATS[output_format].description}, "
            f"but the suffix {path.suffix} names another format",
            hint=f"Use the suffix .{output_format}.",
        )


def _find_standard_descriptor(path: Path) -> int | None:
    """Return the descriptor of standard output or standard error if `path` is the same file."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _is_stream(path: Path) -> bool:
    """A pipe, or a device such as /dev/stdout, cannot be replaced."""
    return path.exists() and (not path.is_file() or _find_standard_descriptor(path) is not None)


@contextmanager
def _reserve_temporary_path(path: Path) -> Iterator[Path]:
    # Next to a symlink's target, so that the symlink is preserved.
    temporary_path = Path(os.path.realpath(path)).with_name(f".neurun-{os.urandom(6).hex()}.partial")
    _temporary_paths.add(temporary_path)
    try:
        yield temporary_path
    finally:
        temporary_path.unlink(missing_ok=True)
        _temporary_paths.discard(temporary_path)


@contextmanager
def _convert_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NeurunError(f"cannot write {path}: {error.strerror or error}") from error


@atexit.register
def remove_temporary_files() -> None:
    """The TUI's engine is a daemon thread, which is not unwound at exit."""
    for temporary_path in _temporary_paths.copy():
        temporary_path.unlink(missing_ok=True)
