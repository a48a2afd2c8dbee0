"""Formatting of names, quantities and tables."""

from collections.abc import Container, Iterable, Sequence
from operator import call

_BYTE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
_COUNT_UNITS = ("", "k", "M", "G", "T")


def escape_unprintable(text: str) -> str:
    """Escape control and format characters, so that a name cannot inject terminal sequences."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def truncate_start(text: str, width: int) -> str:
    """Truncate the start of `text`: scope prefixes repeat, and the suffix distinguishes names."""
    return text if len(text) <= width else "…" + text[len(text) - width + 1 :]


def format_dims(dims: Iterable[int | str | None]) -> str:
    return "×".join("?" if size is None else str(size) for size in dims) or "scalar"


def format_bytes(size: float) -> str:
    return _format_scaled(size, 1024, _BYTE_UNITS)


def format_count(count: float) -> str:
    return _format_scaled(count, 1000, _COUNT_UNITS)


def format_plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _format_scaled(quantity: float, base: int, units: tuple[str, ...]) -> str:
    # The element count of a corrupt shape can exceed the float range.
    if quantity > base ** (len(units) + 2):
        return f"over {base**3:,} {units[-1]}"
    power = 0
    while quantity >= base and power < len(units) - 1:
        quantity /= base
        power += 1
    digits = f"{quantity:.0f}" if power == 0 or quantity >= 100 else f"{quantity:.3g}"
    return f"{digits} {units[power]}".rstrip()


def format_seconds(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def format_table(rows: Iterable[Sequence[object]], right_aligned: Container[int] = ()) -> list[str]:
    """Align `rows` in columns. The column indices in `right_aligned` are right-aligned."""
    cells = [[escape_unprintable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligners = [str.rjust if column in right_aligned else str.ljust for column in range(len(widths))]
    return ["  ".join(map(call, aligners, row, widths, strict=True)).rstrip() for row in cells]
