"""Validation of attribute names and enumerated attribute values."""

from collections.abc import Collection, Iterable

from neurun_viz.core.support.errors import KernelError, UnsupportedError


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise KernelError(f"{name}: expected one of {list(choices)}, got {value!r}")


def require_supported(name: str, value: object, supported: Collection[object]) -> None:
    if value not in supported:
        raise UnsupportedError(f"unsupported {name} {value!r} (supported: {', '.join(map(str, supported))})")


def reject_attributes(names: Iterable[str]) -> None:
    for name in names:
        raise UnsupportedError(f"unsupported attribute {name!r}")
