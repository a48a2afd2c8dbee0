"""Formats benchmark results as Markdown, and writes them into the docs."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

_PACKAGES = ("numpy", "textual", "ai-edge-litert", "onnx", "onnxruntime", "netron")


class MissingRequirementError(Exception):
    """A model, package or program that a section requires is not available."""


class Section(NamedTuple):
    text: str
    headline: str | None = None
    """The summary for the README."""


def require_packages(*packages: str) -> None:
    for package in packages:
        if _get_version(package) is None:
            raise MissingRequirementError(f"package {package} is not installed")


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def format_number(value: float) -> str:
    """Format a positive value with at least two significant digits and no exponent."""
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def format_milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.1f}" if 0.001 <= seconds < 0.1 else format_number(seconds * 1000)


def format_seconds(seconds: float | None, timeout: float) -> str:
    """Format a duration. None is a timeout, which is only a lower bound."""
    return f"over {timeout:g}" if seconds is None else f"{seconds:.2f}"


def describe_machine() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = ", ".join(f"{name} {version}" for name in _PACKAGES if (version := _get_version(name)))
    return (
        f"{processor[1] if processor else platform.machine()}, {os.cpu_count()} cores, {platform.system()}.\n"
        f"Python {platform.python_version()}, {versions}."
    )


def replace_block(page: Path, name: str, text: str) -> None:
    """Replace the text between <!-- NAME --> and <!-- /NAME -->, keeping the adjacent whitespace."""
    content, match_count = re.subn(
        rf"(<!-- {name} -->\s*).*?(\s*<!-- /{name} -->)",
        lambda match: f"{match[1]}{text}{match[2]}",
        page.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    if match_count != 1:
        raise ValueError(f"{page}: expected one block named {name!r}, found {match_count}")
    page.write_text(content, encoding="utf-8")


def _get_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
