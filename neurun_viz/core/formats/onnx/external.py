"""ONNX external data. The data files must be inside the model's directory."""

import os
import stat
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path, PureWindowsPath

from neurun_viz.core.formats.file_buffer import DataFile
from neurun_viz.core.formats.hub_cache import find_repositories, is_blob_directory, is_in_shared_store
from neurun_viz.core.formats.onnx.messages import decode_string, proto
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import ModelError
from neurun_viz.core.support.files import protect_path

_MAX_LINK_DEPTH = 40


class DataFileError(ModelError):
    """A data file cannot be used for any of the tensors in it."""

    def __init__(self, location: str, reason: str) -> None:
        super().__init__(f"has external data in {location!r}, which {reason}")
        self.location = location


class ExternalData:
    def __init__(self, model_path: Path | None) -> None:
        self._model_path = model_path
        self.files: dict[str, DataFile] = {}
        """By location."""

    def locate_tensor(self, tensor: proto.TensorProto, expected_size: int) -> tuple[int, Callable[[], Array]]:
        """Return the size of the tensor's data in bytes, and a function that reads it."""
        entries = {entry.key: decode_string(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        try:
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or 0) or expected_size
        except ValueError:
            raise ModelError("has external data whose offset or length is not an integer") from None
        if location not in self.files:
            self.files[location] = self._find_file(location)
        file = self.files[location]
        if offset < 0 or length < 0:
            raise ModelError("has external data whose offset or length is negative")
        if offset + length > (size := file.status.st_size):
            raise DataFileError(location, f"ends at byte {size:,}, before byte {offset + length:,}")
        return length, partial(file.read_array, offset, length)

    @cached_property
    def _link_directories(self) -> list[Path]:
        """The directory of the model's path, then that of each link target down to the file itself."""
        directories: list[Path] = []
        path = self._model_path
        while path is not None and len(directories) < _MAX_LINK_DEPTH:
            directories.append(path.parent.resolve())
            path = directories[-1] / path.readlink() if path.is_symlink() else None
        return directories

    @cached_property
    def _base_directories(self) -> list[Path]:
        """The base directories of a `location`, except blob directories, which all models share."""
        directories = self._link_directories
        return [
            directory
            for directory in directories
            # An intermediate link must not make its directory readable.
            if (directory in (directories[0], directories[-1]) or find_repositories(directory))
            and not is_in_shared_store(directory)
            and not any(is_blob_directory(directory, snapshot) for snapshot in directories)
        ]

    def _find_file(self, location: str) -> DataFile:
        if self._model_path is None:
            raise DataFileError(location, "cannot be found for a model that was not loaded from a file")
        # PureWindowsPath accepts both separators, and recognizes drive letters.
        relative = PureWindowsPath(location)
        if relative.anchor or ".." in relative.parts:
            raise DataFileError(location, "is outside the model's directory")
        for directory in self._base_directories:
            try:
                path = Path(os.path.realpath(directory.joinpath(*relative.parts)))
                is_inside = any(map(path.is_relative_to, self._base_directories))
                if not (is_inside or is_blob_directory(path.parent, directory)):
                    raise DataFileError(location, "is a link to outside the model's directory")
                status = path.stat()
            except FileNotFoundError:
                continue
            except (OSError, ValueError) as error:
                raise DataFileError(location, f"cannot be read: {getattr(error, 'strerror', error)}") from error
            if not stat.S_ISREG(status.st_mode):
                raise DataFileError(location, "is not a regular file")
            protect_path(path)
            return DataFile(path, status)
        raise DataFileError(location, "is missing from the model's directory")
