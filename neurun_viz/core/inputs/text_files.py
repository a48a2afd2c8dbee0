"""Text files as inputs: tables, array literals, and lines for a string operand."""

import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import numpy as np

from neurun_viz.core.inputs.array_files import decode_raw_bytes, wrap_read_errors
from neurun_viz.core.inputs.input_spec import ConvertedInput, InputSpec
from neurun_viz.core.inputs.table_layout import convert_rows, convert_table
from neurun_viz.core.inputs.text_literals import parse_literal
from neurun_viz.core.inputs.text_numbers import format_location, parse_cells
from neurun_viz.core.inputs.text_tables import split_table
from neurun_viz.core.ir import DataType
from neurun_viz.core.support.errors import InputError
from neurun_viz.core.support.gc_control import defer_gc
from neurun_viz.core.support.limits import DEFAULT_LIMITS, Limits
from neurun_viz.core.support.options import format_option
from neurun_viz.core.support.text import format_bytes, format_plural

# A spreadsheet's #N/A, #DIV/0! or ### is a cell, and so is a column name '#'.
_COMMENT = re.compile(
    r"""(?s:/\*.*?(?:\*/|\Z))|(?<!:)//.*|[ \t]\#[ \t].*"""
    r"""|^[ \t]*(?:```|\#(?!N/A|[A-Z/0]+[!?]|\#*[,;]|\#*\t[^\t\n]*\t)).*""",
    re.MULTILINE,
)
_GROUPING_SPACE = re.compile(r"[0-9][\xa0\u202f\u2009][0-9]{3}(?![0-9])")
_HEX_BYTE = re.compile(r"\s*0x[0-9a-f]{1,2}\s*", re.IGNORECASE)
_MEMORY_PER_TEXT_BYTE = 32
"""Each cell is a Python string while a file is parsed."""
_MAX_BYTES_PER_VALUE, _MAX_OTHER_BYTES = 256, 1 << 20


def read_text(path: Path, limits: Limits = DEFAULT_LIMITS, *, strict: bool = True) -> str:
    """Unless `strict`, invalid UTF-8 becomes U+FFFD, which a heading may contain and a number may not."""
    with wrap_read_errors(path, "text file"):
        size = path.stat().st_size
        limits.check("run_bytes", size * _MEMORY_PER_TEXT_BYTE, f"bytes to parse {path} ({format_bytes(size)})")
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text", hint="Save it as UTF-8.")
    if strict and "\ufffd" in text:
        location = format_location(path, text, text.index("\ufffd"))
        raise InputError(f"{location}: invalid UTF-8", hint="Save it as UTF-8.")
    return text


@defer_gc()
def load_text(path: Path, spec: InputSpec) -> ConvertedInput:
    if spec.operand.dtype is DataType.STRING:
        strings = read_text(path, spec.limits).removesuffix("\n").split("\n")
        width = max(map(len, strings))
        spec.limits.check("run_bytes", 4 * width * len(strings), f"bytes of the strings in {path}")
        return spec.convert_flat(np.array(strings), [format_plural(len(strings), "line")])
    _check_file_size(path, spec)
    text = original = read_text(path, spec.limits, strict=False).replace("−", "-")
    if any(marker in text for marker in "#/`"):
        text = _COMMENT.sub(lambda match: "\n" * match[0].count("\n") or " ", text)
    if not text.isascii() and (match := _GROUPING_SPACE.search(text)):
        location = format_location(path, text, match.start())
        raise InputError(f"{location}: {match[0]!r} has a thousands separator", hint="Remove it.")

    if literal := parse_literal(text, path):
        if converted := _decode_hex_bytes(literal.cells, spec):
            return converted
        values, notes = parse_cells(literal.cells, literal.locate)
        return convert_rows(values.reshape(literal.dims), spec, [format_plural(values.size, "number"), *notes])
    # A line that contained only a comment is not an empty row.
    pairs = enumerate(zip(text.split("\n"), original.split("\n"), strict=True), 1)
    table = split_table([(number, line) for number, (line, raw) in pairs if line == raw or line.strip()], path)
    return _decode_hex_bytes(chain.from_iterable(table.rows), spec) or convert_table(table, spec)


def _check_file_size(path: Path, spec: InputSpec) -> None:
    if spec.shape.static_dims is None or spec.splits_frames:
        return
    size, expected_count = path.stat().st_size, spec.element_count or 0
    if size > _MAX_OTHER_BYTES + expected_count * _MAX_BYTES_PER_VALUE:
        hint = f"For a sequence of frames, pass {format_option('frames', True)}." if spec.model else None
        expected = f"shape {spec.shape.dims_text} ({format_plural(expected_count, 'value')})"
        raise spec.label.make_error(expected, f"{format_bytes(size)} of text", hint)


def _decode_hex_bytes(cells: Iterable[str], spec: InputSpec) -> ConvertedInput | None:
    """Read the output of `xxd -i` as a raw file. Returns None for any other cells."""
    content = bytearray()
    for cell in cells:
        if not _HEX_BYTE.fullmatch(cell):
            return None
        content.append(int(cell, 16))
    # One hexadecimal number for each element of a wider type is a value, not a byte.
    is_wider = spec.operand.dtype.bits != 8 and not spec.options.dtype
    if is_wider and spec.element_count in (None, len(content)):
        return None
    return decode_raw_bytes(bytes(content), spec, f"{len(content):,} bytes in hex")
