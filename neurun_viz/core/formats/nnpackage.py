"""nnpackages: a directory or zip archive with models, metadata/MANIFEST and optional configs."""

import json
import posixpath
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from neurun_viz.core.formats.archive import ZipReader
from neurun_viz.core.formats.connections import read_connections
from neurun_viz.core.formats.file_buffer import Buffer, open_buffer
from neurun_viz.core.formats.hub_cache import is_blob_directory
from neurun_viz.core.formats.pipeline import PipelineBuilder
from neurun_viz.core.ir import Model
from neurun_viz.core.support.errors import ModelError, UnknownNameError
from neurun_viz.core.support.limits import Limits
from neurun_viz.core.support.options import format_option

MANIFEST = "metadata/MANIFEST"

ModelReader = Callable[[Buffer, str, Path | None, Limits], Model]


class Package(ABC):
    def __init__(self, name: str, path: Path | None) -> None:
        self.name = name
        self.path = path

    def read(self, member_path: str) -> Buffer:
        """Read a file by its path from the package root, case-insensitive and with either separator."""
        member = posixpath.normpath(member_path.replace("\\", "/"))
        if PureWindowsPath(member).anchor or member.split("/")[0] == "..":
            raise self.make_traversal_error(member_path)
        content = self._read(member)
        if content is None:
            raise ModelError(f"{self.name}: file {member_path!r} not found in the package")
        return content

    def make_traversal_error(self, member_path: str) -> ModelError:
        return ModelError(f"{self.name}: {member_path!r} resolves to a path outside the package")

    @abstractmethod
    def _read(self, member: str) -> Buffer | None: ...


class DirectoryPackage(Package):
    def __init__(self, path: Path) -> None:
        self._root = path.resolve()
        super().__init__(self._root.name, path)
        if self._find_path(MANIFEST) is None:
            raise ModelError(f"{path} is a directory, but not an nnpackage: it has no {MANIFEST}")

    def _read(self, member: str) -> Buffer | None:
        path = self._find_path(member)
        return None if path is None else open_buffer(path)

    def _find_path(self, member: str) -> Path | None:
        path = self._root
        try:
            for part in member.split("/"):
                name = _match_name(part, (child.name for child in path.iterdir())) if path.is_dir() else None
                if name is None:
                    return None
                path = (path / name).resolve()
                is_blob = path.is_file() and is_blob_directory(path.parent, self._root)
                if not (path.is_relative_to(self._root) or is_blob):
                    raise self.make_traversal_error(member)
        except (OSError, RuntimeError) as error:
            raise ModelError(f"{self.name}: cannot read {member!r}: {error}") from error
        return path


class ZipPackage(Package):
    def __init__(self, buffer: Buffer, name: str, path: Path | None, limits: Limits) -> None:
        super().__init__(name, path)
        self._archive = ZipReader(buffer, name, limits)
        # The archive's root may be the package directory or its parent.
        manifest_suffix = f"/{MANIFEST.lower()}"
        roots = [m[: -len(MANIFEST)] for m in self._archive.members if f"/{m.lower()}".endswith(manifest_suffix)]
        if not roots:
            raise ModelError(f"{name} is a zip archive, but not an nnpackage: it has no {MANIFEST}")
        if len(roots) > 1 and "" not in roots:
            raise ModelError(f"{name} contains {len(roots)} nnpackages", hint="Extract it and open one.")
        self._root = min(roots)

    def _read(self, member: str) -> Buffer | None:
        match = _match_name(self._root + member, self._archive.members)
        return None if match is None else self._archive.read(match)


def read_package(package: Package, read_model: ModelReader, limits: Limits, signature: str | None) -> Model:
    """Return the package's only model, the one that `signature` names, or else the pipeline of all."""
    manifest = _read_manifest(package)
    models = _get_manifest_paths(package, manifest, "models")
    if not models:
        raise ModelError(f"{package.name}: {MANIFEST} lists no models")
    config: dict[str, str] = {}
    for member_path in _get_manifest_paths(package, manifest, "configs"):
        config |= _read_config(package, f"metadata/{member_path}")

    def read_member(member_path: str) -> Model:
        return read_model(package.read(member_path), f"{package.name}/{member_path}", None, limits)

    if signature is not None and signature in models:
        model = read_member(signature)
    elif len(models) == 1:
        model = read_member(models[0])
        model = model if signature is None else model.with_signature(signature)
    elif signature is not None:
        raise UnknownNameError("model", signature, models, location=f"{format_option('signature')} for {package.name}")
    else:
        connections = read_connections(manifest, models, f"{package.name}: {MANIFEST}")
        model = PipelineBuilder(_read_members(map(read_member, models), limits), models, connections).build()
    return replace(model, name=package.name, path=package.path, config=config)


def _read_members(members: Iterable[Model], limits: Limits) -> list[Model]:
    """Check `limits` after each model, before the next is read."""
    models, graph_count, operation_count = [], 1, 0
    for model in members:
        models.append(model)
        graph_count += len(model.graphs)
        operation_count += sum(len(graph.operations) for graph in model.graphs)
        limits.check("graphs", graph_count, "graphs in the package")
        limits.check("operations", operation_count, "operations in the package")
    return models


def _match_name(requested_name: str, names: Iterable[str]) -> str | None:
    """Return the exact match, or else the case-insensitive match if it is unique."""
    matches = [name for name in names if name.casefold() == requested_name.casefold()]
    return requested_name if requested_name in matches else matches[0] if len(matches) == 1 else None


def _read_manifest(package: Package) -> dict[str, Any]:
    try:
        manifest = json.loads(package.read(MANIFEST)[:])
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{package.name}: {MANIFEST} is not valid JSON: {error}") from error
    if not isinstance(manifest, dict):
        raise ModelError(f"{package.name}: {MANIFEST} is not a JSON object")
    return {key.strip().lower(): value for key, value in manifest.items()}


def _get_manifest_paths(package: Package, manifest: dict[str, Any], key: str) -> list[str]:
    value = manifest.get(key) or []
    paths = [value] if isinstance(value, str) else value
    if not isinstance(paths, list) or not all(isinstance(path, str) for path in paths):
        raise ModelError(f"{package.name}: {key!r} in {MANIFEST} must be a list of paths")
    return [path.strip() for path in paths if path.strip()]


def _read_config(package: Package, member_path: str) -> dict[str, str]:
    """Parse lines of KEY=value, converting the keys to upper case."""
    try:
        text = package.read(member_path)[:].decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ModelError(f"{package.name}: {member_path} is not UTF-8 text (byte {error.start})") from error
    config = {}
    for line_number, line in enumerate(unicodedata.normalize("NFKC", text).splitlines(), 1):
        key, equals, value = (part.strip() for part in line.partition("#")[0].partition("="))
        if equals and key.isidentifier():
            config[key.upper()] = value.strip("\"'")
        elif key or equals:
            raise ModelError(
                f"{package.name}: {member_path}, line {line_number}: expected KEY=value, got {line[:60]!r}"
            )
    return config
