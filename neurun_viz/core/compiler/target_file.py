"""Reads built-in and user-defined targets from TOML files."""

import tomllib
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from neurun_viz.core.compiler.overrides import check_operation_type, parse_overrides
from neurun_viz.core.compiler.target import HOST, Backend, Target, TargetError, normalize_name
from neurun_viz.core.ir import DataType
from neurun_viz.core.support.errors import UnknownNameError
from neurun_viz.core.support.files import StrPath, protect_path

TARGETS = (HOST, "acl_cl", "npu", "acl_neon", "xnnpack")
"""The built-in targets. Each is named after its first backend."""
LAYOUTS = ("NHWC", "NCHW")

_BUILTIN_DIRECTORY = Path(__file__).with_name("targets")
_BOOLEAN_KEYS = ("shares_memory", "sub_tensors")
_TYPE_LISTS = ("types", "constant_types")
_OPERATION_LISTS = ("operations", "custom_operations", "model_layout_operations")
_BACKEND_KEYS = ("name", "like", "layout", "alignment", "limits", *_OPERATION_LISTS, *_TYPE_LISTS, *_BOOLEAN_KEYS)
_SIZE_LIMITS = ("max_rank", "max_dimension", "max_bytes")
_TYPE_NAMES = {str: "a string", bool: "a boolean", int: "an integer", list: "an array", dict: "a table"}


def load_target(target: Target | StrPath) -> Target:
    """Load a built-in target by name, or a TOML file by path."""
    if isinstance(target, Target):
        return target
    if isinstance(target, str) and target.strip().lower() in TARGETS:
        return _load_builtin(target.strip().lower())
    path = Path(target)
    if isinstance(target, str) and not path.suffix and path.name == target and not path.is_file():
        raise UnknownNameError("target", target, TARGETS)
    protect_path(path)
    return _read_target(path)


@cache
def _load_builtin(name: str) -> Target:
    return _read_target(_BUILTIN_DIRECTORY / f"{name}.toml")


class _TomlTable:
    """A TOML table with case-insensitive keys. Errors include the key's path."""

    def __init__(self, content: dict[str, Any], keys: Iterable[str] | None, path: Path, prefix: str = ""):
        self.path, self.prefix = path, prefix
        self.content: dict[str, Any] = {}
        for raw_key, value in content.items():
            key = raw_key.lower().replace("-", "_")
            if keys is not None and key not in keys:
                raise UnknownNameError("key", raw_key, keys, location=self.format_location("").rstrip(".: "))
            if key in self.content:
                raise TargetError(f"{self.format_location(key)}: duplicate key")
            self.content[key] = value

    def format_location(self, key: str) -> str:
        return f"{self.path}: {self.prefix}{key}"

    def get[T](self, key: str, kind: type[T]) -> T | None:
        value = self.content.get(key)
        if value is not None and type(value) is not kind:
            raise TargetError(f"{self.format_location(key)}: expected {_TYPE_NAMES[kind]}, got {value!r:.60}")
        return value

    def get_positive(self, key: str) -> int | None:
        value = self.get(key, int)
        if value is not None and value < 1:
            raise TargetError(f"{self.format_location(key)} must be at least 1, got {value}")
        return value

    def get_choice(self, key: str, kind: str, known: Iterable[str]) -> str | None:
        value = self.get(key, str)
        return None if value is None else resolve_name(value, kind, known, self.format_location(key))

    def get_names(self, key: str) -> list[str] | None:
        value = self.content.get(key)
        names = [value] if isinstance(value, str) else self.get(key, list)
        for name in names or ():
            if not isinstance(name, str):
                raise TargetError(f"{self.format_location(key)}: expected an array of strings, got {name!r:.60}")
        return None if names is None else [name.strip() for name in names]

    def get_table(self, key: str, keys: Iterable[str] | None) -> _TomlTable:
        return _TomlTable(self.get(key, dict) or {}, keys, self.path, f"{self.prefix}{key}.")


def resolve_name(value: str, kind: str, known: Iterable[str], location: str = "") -> str:
    """Return the known name that equals `value`, ignoring case and punctuation."""
    normalized = {normalize_name(name): name for name in known}
    if (match := normalized.get(normalize_name(value))) is None:
        raise UnknownNameError(kind, value, normalized.values(), location=location)
    return match


def _read_target(path: Path) -> Target:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise TargetError(f"cannot read the target {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise TargetError(f"{path} is not UTF-8 text", hint="Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise TargetError(f"{path} is not valid TOML: {error}") from error
    root = _TomlTable(content, ("name", "description", "backends", "overrides"), path)
    entries = root.content.get("backends")
    if not entries or not isinstance(entries, list):
        raise TargetError(f"{path}: no backend is defined", hint="Add a [[backends]] table.")
    backends: dict[str, Backend] = {}
    for position, entry in enumerate(entries):
        if not isinstance(entry, dict | str):
            raise TargetError(f"{path}: backends[{position}]: expected a table or a name, got {entry!r:.60}")
        fields = {"like": entry} if isinstance(entry, str) else entry
        backend = _read_backend(_TomlTable(fields, _BACKEND_KEYS, path, f"backends[{position}]."))
        if backends.setdefault(backend.name, backend) is not backend:
            raise TargetError(f"{path}: backends[{position}].name: duplicate backend {backend.name!r}")
    name, description = root.get("name", str) or path.stem, root.get("description", str) or ""
    if isinstance(table := root.content.get("overrides"), dict):
        texts = [f"{selector}={backend}" for selector, backend in table.items()]
    else:
        texts = root.get_names("overrides") or []
    return Target(name, tuple(backends.values()), description, tuple(parse_overrides(texts, backends, str(path))))


def _read_backend(table: _TomlTable) -> Backend:
    like = table.get_choice("like", "built-in backend", TARGETS)
    name = (table.get("name", str) or like or "").strip().lower()
    if not name.replace("_", "").replace("-", "").isalnum():
        raise TargetError(f"{table.format_location('name')} must consist of letters, digits, '_' and '-', got {name!r}")
    base = _load_builtin(like).backends[0] if like else Backend(name)
    limits = table.get_table("limits", (*_SIZE_LIMITS, "static_shapes", "max_attributes"))
    alignment = table.get_positive("alignment")
    if alignment and alignment.bit_count() != 1:
        raise TargetError(f"{table.format_location('alignment')} must be a power of two, got {alignment}")
    fields: dict[str, Any] = {
        "name": name,
        "alignment": alignment,
        "static_shapes": limits.get("static_shapes", bool),
        "max_attributes": {**base.max_attributes, **_read_attribute_limits(limits.get_table("max_attributes", None))},
        "model_layout_operations": _read_operations(table, "model_layout_operations"),
        **{key: table.get(key, bool) for key in _BOOLEAN_KEYS},
        **{key: _read_types(table, key) for key in _TYPE_LISTS},
        **{key: limits.get_positive(key) for key in _SIZE_LIMITS},
    }
    backend = replace(base, **{key: value for key, value in fields.items() if value is not None})
    if layout := table.get_choice("layout", "layout", (*LAYOUTS, "model")):
        backend = replace(backend, layout=None if layout == "model" else layout)
    if "operations" in table.content:
        supports_all = "*" in (table.get_names("operations") or ())
        backend = replace(backend, operations=None if supports_all else _read_operations(table, "operations"))
    custom = table.get_names("custom_operations")
    if custom and backend.operations is not None:
        backend = replace(backend, operations=backend.operations.union(map(normalize_name, custom)))
    return backend


def _read_operations(table: _TomlTable, key: str) -> frozenset[str] | None:
    names = table.get_names(key)
    # The check imports every definition, which slows startup; a test covers the built-in targets.
    if names and table.path.parent != _BUILTIN_DIRECTORY:
        for name in names:
            check_operation_type(name, table.format_location(key))
    return None if names is None else frozenset(map(normalize_name, names))


def _read_types(table: _TomlTable, key: str) -> tuple[DataType, ...] | None:
    names, known = table.get_names(key), {dtype.label: dtype for dtype in DataType}
    if names is None:
        return None
    return tuple(known[resolve_name(name, "type", known, table.format_location(key))] for name in names)


def _read_attribute_limits(table: _TomlTable) -> dict[str, float]:
    for key, value in table.content.items():
        if type(value) not in (int, float):
            raise TargetError(f"{table.format_location(key)}: expected a number, got {value!r:.60}")
    return table.content
