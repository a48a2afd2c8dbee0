"""Imports that are deferred or partial, to keep launch fast."""

import importlib.util
import sys
from collections.abc import Callable
from functools import cache
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any


def load_submodule(name: str, *, register: bool = False) -> ModuleType:
    """Execute a module without the `__init__` of its packages. `register` adds it to sys.modules."""
    root, *parts = name.split(".")
    spec = importlib.util.find_spec(root)
    for part in parts:
        spec = spec and PathFinder.find_spec(f"{spec.name}.{part}", spec.submodule_search_locations)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named {name!r}")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if register:
        sys.modules[name] = module
    return module


def create_lazy_exports(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return `__getattr__` and `__dir__` for the names in the package's `if TYPE_CHECKING` block."""

    def get_export(name: str) -> Any:
        exports = _parse_exports(package)
        if name == "__all__":
            return sorted(exports)
        if name not in exports:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module, attribute = exports[name]
        return getattr(importlib.import_module(module), attribute)

    return get_export, lambda: sorted(_parse_exports(package))


@cache
def _parse_exports(package: str) -> dict[str, tuple[str, str]]:
    """Return the module and attribute of each exported name."""
    import ast
    from pathlib import Path

    tree = ast.parse(Path(str(sys.modules[package].__file__)).read_bytes())
    exports: dict[str, tuple[str, str]] = {}
    for statement in next(node for node in tree.body if isinstance(node, ast.If)).body:
        match statement:
            case ast.ImportFrom(str(module), aliases):
                exports |= {alias.name: (module, alias.name) for alias in aliases}
            case ast.Assign([ast.Name(public_name)], ast.Name(name)):
                exports[public_name] = exports.pop(name)
    return exports
