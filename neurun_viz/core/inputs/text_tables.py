"""Splits delimited text into a header and rows of cells."""

import csv
import re
from dataclasses import dataclass, replace
from pathlib import Path

from neurun_viz.core.inputs.array_files import wrap_read_errors
from neurun_viz.core.inputs.text_numbers import MISSING_VALUE, parse_number
from neurun_viz.core.support.errors import InputError
from neurun_viz.core.support.text import format_plural

INDEX_NAME = re.compile(r"|unnamed: ?[0-9]+|\.\.\.[0-9]+|#|index|idx", re.IGNORECASE)
"""Names of an index column, including those that pandas and readr give an unnamed one."""
ID_NAME = re.compile(r"(?:(?:row|sample)[ _]?)?(?:id|no\.?|nr\.?|number)|row", re.IGNORECASE)
"""Names of a column that is an index if it counts the rows."""

_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*', re.IGNORECASE)
_WORD = re.compile(r"[^\W\d_]{2}|[^\W\d_efx]", re.IGNORECASE)
_SAMPLE_LINE_COUNT = 200


@dataclass(frozen=True)
class TextTable:
    path: Path
    rows: list[list[str]]
    line_numbers: list[int]
    """The line of the file for each row."""
    header: list[str]
    """The last row before the data; empty if there is none."""
    delimiter: str
    """A space stands for any run of whitespace."""
    has_separator_line: bool
    has_trailing_delimiter: bool
    skipped_row: tuple[int, str] | None
    """The number and text of the first skipped line that may be a row of missing or invalid values."""
    notes: tuple[str, ...]
    first_column_number: int
    has_index_column: bool = False
    """Whether the file has an index column, which `rows` omits."""

    @property
    def dims(self) -> tuple[int, int]:
        return len(self.rows), len(self.rows[0])

    @property
    def is_rectangular(self) -> bool:
        return len(set(map(len, self.rows))) == 1

    @property
    def has_column_names(self) -> bool:
        return 1 < len(self.header) == len(self.rows[0])

    def locate_row(self, row: int) -> str:
        return f"{self.path}, line {self.line_numbers[row]}"

    def locate(self, index: int) -> str:
        """Describe the position of the cell with this row-major index."""
        row = 0
        while index >= len(self.rows[row]):
            index, row = index - len(self.rows[row]), row + 1
        return f"{self.locate_row(row)}, column {self.first_column_number + index}"

    def drop_index_column(self) -> TextTable:
        return replace(
            self,
            rows=[row[1:] for row in self.rows],
            header=self.header[1:] if len(self.header) == len(self.rows[0]) else self.header,
            notes=(*self.notes, f"index in column {self.first_column_number} skipped"),
            first_column_number=self.first_column_number + 1,
            has_index_column=True,
        )


def split_table(lines: list[tuple[int, str]], path: Path) -> TextTable:
    """Split `lines`, which are numbered and free of comments. Rows may differ in length."""
    separator = next(filter(None, (_SEPARATOR_LINE.fullmatch(line) for _, line in lines[:8])), None)
    blank_numbers = [number for number, line in lines if not line.strip()]
    lines = [(number, line) for number, line in lines if line.strip() and not (separator and line == separator[0])]
    texts = [line for _, line in lines]
    delimiter = separator[1] if separator else _detect_delimiter(texts)
    rows = _split_lines(texts, delimiter, path)
    nonempty_indices = [index for index, row in enumerate(rows) if "".join(row).strip()]
    last_row = _strip_trailing_cells(rows[nonempty_indices[-1]]) if nonempty_indices else []
    start = next((index for index in nonempty_indices if not _is_heading(rows[index], len(last_row))), None)
    if start is None:
        detail = "".join(f": line {lines[index][0]} is {texts[index][:40]!r}" for index in nonempty_indices[-1:])
        raise InputError(f"{path} contains no numeric data{detail}")
    heading_count = nonempty_indices.index(start)
    # A Markdown table has a rule below its header.
    headings = [index for index in nonempty_indices[:heading_count] if texts[index].strip("-|: ")]
    header = [cell.strip() for cell in _strip_trailing_cells(rows[headings[-1]])] if headings else []
    data_indices = nonempty_indices[heading_count:]

    # An empty row directly below a column name is a missing value; below a title it is layout.
    is_column_name = len(header) == len(last_row) and (len(header) > 1 or " " not in header[0])
    first_number = lines[headings[-1] if is_column_name else start][0]
    empty_numbers = [lines[index][0] for index, row in enumerate(rows) if row and not any(row)]
    empty_numbers += blank_numbers if len(last_row) == 1 else []
    # pandas writes "" for NaN in a single column, also in the last row.
    last_number = lines[-1][0] + 1 if rows[-1] == [""] else lines[data_indices[-1]][0]
    skipped_rows = [(number, "") for number in empty_numbers if first_number < number < last_number]
    # In a single column, a word below the column name may be an invalid value.
    if len(last_row) == 1 and len(headings) > 1 and lines[headings[-2]][0] + 1 == lines[headings[-1]][0]:
        skipped_rows += [lines[headings[-1]]] if len(texts[headings[-2]].split()) == 1 else []

    rows = [rows[index] for index in data_indices]
    has_trailing_delimiter = not rows[0][-1].strip()
    # Empty columns without a name come from trailing delimiters, or from a range that starts in column B.
    if len(set(map(len, rows))) > 1:
        rows = list(map(_strip_trailing_cells, rows))
    elif has_trailing_delimiter:
        width = max(len(header), *(len(_strip_trailing_cells(row)) for row in rows))
        rows = [row[:width] for row in rows]
    margin = 0
    while header and not header[0] and all(row[1:] and not row[0].strip() for row in rows):
        header, rows, margin = header[1:], [row[1:] for row in rows], margin + 1
    return TextTable(
        path,
        rows,
        [lines[index][0] for index in data_indices],
        header,
        delimiter,
        has_separator_line=separator is not None,
        has_trailing_delimiter=has_trailing_delimiter,
        skipped_row=min(skipped_rows, default=None),
        notes=(f"{format_plural(heading_count, 'line')} of headings skipped",) if heading_count else (),
        first_column_number=1 + margin,
    )


def _detect_delimiter(lines: list[str]) -> str:
    """Titles may contain any punctuation, so use only lines without words, or else the last line."""
    sample = [line for line in lines[:_SAMPLE_LINE_COUNT] if not _WORD.search(line)] or lines[-1:]
    sample = [re.sub(r'"[^"]*"', "0", line).strip(" ") for line in sample]
    text = "\n".join(sample)
    for delimiter in ";|":
        if delimiter in text:
            return delimiter
    if all("\t" in line for line in sample) and not re.search(r",[ \t]|\t,", text):
        return "\t"
    return "," if "," in text else " "


def _split_lines(lines: list[str], delimiter: str, path: Path) -> list[list[str]]:
    if delimiter == " ":
        lines = [" ".join(line.split()) for line in lines]
    elif delimiter == "|" and all(line.startswith("|") for line in lines[-2:]):
        lines = [line.removeprefix("|") for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows: list[list[str]] = []
    with wrap_read_errors(path, "table", csv.Error):
        for row in reader:
            # A quoted cell may span lines; padding keeps one row for each line.
            rows += [row, *[[]] * (reader.line_num - len(rows) - 1)]
    return rows


def _strip_trailing_cells(row: list[str]) -> list[str]:
    return row[: max((index + 1 for index, cell in enumerate(row) if cell.strip()), default=0)]


def _is_heading(row: list[str], column_count: int) -> bool:
    """Distinguish a title or header from a first data row with an invalid cell, which must be reported."""
    cells = [cell.strip() for cell in _strip_trailing_cells(row)]
    has_index_name = INDEX_NAME.fullmatch(cells[0]) or ID_NAME.fullmatch(cells[0])
    if has_index_name and len(cells) > 1 and cells[1:] == [*map(str, range(len(cells) - 1))]:
        return True
    number_count = sum(parse_number(cell) is not None for cell in cells)
    if all(MISSING_VALUE.fullmatch(cell) for cell in cells):
        return False
    if len(cells) == column_count:
        return not number_count and not (len(cells) == 1 and re.fullmatch(r"[+-]?\.?\d\S*", cells[0]))
    words = [cell for cell in cells if parse_number(cell) is None and not MISSING_VALUE.fullmatch(cell)]
    has_word = any(re.search(r"[^\W\d]", word) or not re.search("[0-9]", word) for word in words)
    return has_word and number_count <= len(words)
