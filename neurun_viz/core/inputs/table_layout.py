"""Selects the data rows and columns of a table, and validates them against an operand's shape."""

import math
import re
from collections import Counter
from dataclasses import replace
from itertools import accumulate, chain, takewhile
from operator import mul

from neurun_viz.core.inputs.conversion import get_valid_quantization
from neurun_viz.core.inputs.input_spec import ConvertedInput, InputSpec, make_probe
from neurun_viz.core.inputs.shapes import match_unit_axes, squeeze_dims
from neurun_viz.core.inputs.text_numbers import DECIMAL_COMMA, MISSING_VALUE, parse_cells, parse_number
from neurun_viz.core.inputs.text_tables import ID_NAME, INDEX_NAME, TextTable
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import InputError
from neurun_viz.core.support.options import format_option
from neurun_viz.core.support.text import format_dims, format_plural


def convert_table(table: TextTable, spec: InputSpec) -> ConvertedInput:
    table = _resolve_decimal_commas(table, spec)
    if not table.is_rectangular:
        _check_wrapped_list(table, spec)
    else:
        table = _resolve_index_column(_resolve_integer_header(table, spec), spec)
    values, notes = parse_cells(list(chain.from_iterable(table.rows)), table.locate)
    if values.size != spec.element_count:
        _check_complete(table)
    notes = [format_plural(values.size, "number"), *table.notes, *notes]
    if not table.is_rectangular:
        return spec.convert_flat(values, [*notes, "lines of unequal length joined"])
    if table.has_index_column:
        spec = replace(spec, label=replace(spec.label, source=f"{table.path} without its index column"))
    return convert_rows(values.reshape(table.dims), spec, notes, table.has_column_names)


def convert_rows(array: Array, spec: InputSpec, notes: list[str], has_column_names: bool = False) -> ConvertedInput:
    """Convert `array` such that no row spans two samples. A single row or column is a flat list."""
    dims, expected_dims = squeeze_dims(array.shape), squeeze_dims(spec.default_dims or ())
    if len(dims) < 2 and not (dims and has_column_names):
        return spec.convert_flat(array, notes)
    if spec.shape.static_dims is None and match_unit_axes(array.shape, spec.shape) is not None:
        return spec.convert_array(array, notes)
    actual = f"a table of {format_dims(array.shape)}"
    if dims != expected_dims and sorted(dims) == sorted(expected_dims):
        raise spec.label.make_error(f"shape {format_dims(expected_dims)}", actual, "Transpose it.")
    declared_dims, expected_count = spec.shape.dims or (), spec.element_count
    is_aligned = dims[-1] in accumulate(_get_fixed_trailing_sizes(spec), mul)
    # The lines of a single sample, or of each frame, may wrap at any length.
    static_count = math.prod(size for size in declared_dims if isinstance(size, int))
    is_wrapped = array.size in (expected_count, static_count) or (
        spec.splits_frames and expected_count is not None and expected_count % dims[-1] == 0
    )
    if is_aligned or (is_wrapped and not has_column_names):
        return spec.convert_flat(array, notes)
    hint = "Keep only the columns that the input takes, or write all values in one column."
    raise spec.label.make_error(f"shape {spec.shape.dims_text}", actual, hint)


def _get_fixed_trailing_sizes(spec: InputSpec) -> list[int]:
    """Return the sizes after the last dynamic dimension, innermost first, without those of 1."""
    sizes = takewhile(lambda size: isinstance(size, int), reversed(spec.shape.dims or ()))
    return [size for size in sizes if isinstance(size, int) and size != 1]


def _matches_shape(table: TextTable, spec: InputSpec) -> bool:
    probe, placeholder = make_probe(spec, table.dims)
    try:
        convert_rows(placeholder, probe, [], table.has_column_names)
    except InputError:
        return False
    return True


def _is_row_counter(table: TextTable) -> bool:
    """Return whether the first column counts the rows from 0 or from 1."""
    start = int(table.rows[0][0].strip() == "1")
    return all(row[0].strip() == str(number) for number, row in enumerate(table.rows, start))


def _resolve_decimal_commas(table: TextTable, spec: InputSpec) -> TextTable:
    """One column with decimal commas has the same text as two columns of integers."""
    accepts_fractions = spec.operand.dtype.is_float or get_valid_quantization(spec.operand) is not None
    if table.delimiter != "," or table.has_separator_line or len(table.header) > 1 or not accepts_fractions:
        return table
    pairs = [row for row in table.rows if len(row) > 1]
    if not pairs or not all(DECIMAL_COMMA.fullmatch(",".join(row).strip()) for row in pairs):
        return table
    joined = replace(table, rows=[[",".join(row)] for row in table.rows])
    has_fixed_columns = table.is_rectangular and bool(_get_fixed_trailing_sizes(spec))
    is_list = len(table.rows) == 1 and not table.header
    if not _matches_shape(joined, spec) or ((has_fixed_columns or is_list) and _matches_shape(table, spec)):
        return table
    may_be_columns = table.is_rectangular and not table.header and (len(pairs) == 2 or _is_row_counter(table))
    has_leading_zero = any(re.match("0[0-9]", fraction) for _, fraction in pairs)
    if has_leading_zero or (len(table.rows) == spec.element_count and (len(table.rows) == 1 or not may_be_columns)):
        return joined
    raise InputError(
        f"{table.locate_row(table.rows.index(pairs[0]))}: "
        f"{','.join(pairs[0])!r} may be one number with a decimal comma, or two columns",
        hint="Add the first line 'sep=;' for decimal commas, or 'sep=,' for columns.",
    )


def _resolve_integer_header(table: TextTable, spec: InputSpec) -> TextTable:
    """pandas names unnamed columns 0, 1, 2, which may also be a row of data."""
    (row_count, column_count), first_row = table.dims, [cell.strip() for cell in table.rows[0]]
    if row_count < 2 or len(table.header) == column_count or first_row != [*map(str, range(column_count))]:
        return table
    body = replace(
        table,
        rows=table.rows[1:],
        line_numbers=table.line_numbers[1:],
        header=first_row,
        notes=(*table.notes, "header row of column numbers skipped"),
    )
    # pandas never writes a float as an integer.
    is_float_body = not any(cell.strip("- ").isdigit() for cell in chain.from_iterable(body.rows))
    is_continued = body.rows[0][0].strip() == str(column_count)
    if is_continued or (column_count == 1 and not is_float_body) or not _matches_shape(body, spec):
        return table
    if (is_float_body and column_count > 1) or not _matches_shape(table, spec):
        return body
    raise InputError(
        f"{table.locate_row(0)}: {table.delimiter.join(first_row)[:40]!r} may be a header or a row of data",
        hint="Delete the line if it is a header. If it is data, add a header of column names above it.",
    )


def _resolve_index_column(table: TextTable, spec: InputSpec) -> TextTable:
    (row_count, column_count), header = table.dims, table.header
    if column_count < 2:
        return table
    name = header[0] if len(header) == column_count else None
    is_id, is_counter = name is not None and ID_NAME.fullmatch(name), _is_row_counter(table)
    if (name is not None and INDEX_NAME.fullmatch(name)) or (is_id and is_counter):
        return _resolve_index_column(table.drop_index_column(), spec)

    column = [row[0].strip() for row in table.rows]
    if len(set(column)) < row_count or table.has_index_column:
        return table
    is_text = all(parse_number(cell) is None and not MISSING_VALUE.fullmatch(cell) for cell in column)
    # R and printed pandas frames have no header cell above the index.
    is_unnamed = 1 < len(header) == column_count - 1 and all(map(str.isdigit, column))
    has_fractions = any("." in cell or "," in cell for cell in table.rows[0])
    is_counter &= row_count > 2 or (row_count == 2 and (bool(header) or has_fractions))
    if not (is_counter or is_id or is_unnamed or (is_text and header and row_count > 1)):
        return table
    body = table.drop_index_column()
    if not _matches_shape(body, spec):
        return table
    if not _matches_shape(table, spec):
        return body
    if is_text or _get_fixed_trailing_sizes(spec):
        return table
    raise InputError(
        f"{table.path}: column {table.first_column_number} ({', '.join(column[:3])}, ...) may be an index or data",
        hint=f"Pass {format_option('shapes', body.dims)} to skip it, "
        f"or {format_option('shapes', table.dims)} to keep it.",
    )


def _check_wrapped_list(table: TextTable, spec: InputSpec) -> None:
    """Raise unless the rows of unequal length are one list with line breaks."""
    lengths = list(map(len, table.rows))
    is_continued = table.has_trailing_delimiter and len(set(lengths[:-1])) == 1 and lengths[-1] < lengths[0]
    if len(table.header) < 2 and (is_continued or sum(lengths) == spec.element_count):
        return
    expected_length = len(table.header) if len(table.header) in lengths else Counter(lengths).most_common()[0][0]
    row = next(row for row, length in enumerate(lengths) if length != expected_length)
    raise InputError(
        f"{table.locate_row(row)}: the row has {format_plural(lengths[row], 'value')}, "
        f"expected {expected_length:,} as in line {table.line_numbers[lengths.index(expected_length)]}",
        hint="Give all rows the same length, and write numbers without commas.",
    )


def _check_complete(table: TextTable) -> None:
    """Reject a skipped row or a header of another width. Call unless a static shape confirms the count."""
    if table.skipped_row is not None:
        line_number, text = table.skipped_row
        cause = f"{text[:40]!r} is not a number" if text else "the row is empty, so a value may be missing"
        raise InputError(f"{table.path}, line {line_number}: {cause}", hint="Write a value there, or delete the line.")
    if table.delimiter != " " and 1 < len(table.header) != table.dims[1]:
        raise InputError(
            f"{table.locate_row(0)}: the row has {format_plural(table.dims[1], 'value')}, "
            f"but the header has {len(table.header)} names",
            hint="Name every column, write decimals with a point, and start a title line with #.",
        )
