"""Class names from a label file."""

import ast
import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from neurun_viz.core.inputs.array_files import wrap_read_errors
from neurun_viz.core.inputs.file_types import check_input_file
from neurun_viz.core.inputs.text_files import read_text
from neurun_viz.core.support.errors import InputError
from neurun_viz.core.support.files import StrPath

_INDEX = re.compile(r"-?[0-9]{1,18}(?:\.0)?")
_INDEX_FIRST = re.compile(r'"?(?P<index>[0-9]{1,7})(?:\.0)?"?(?:\s*[:,;|=]\s*|\s+)(?P<name>\S.*)')
_NAME_FIRST = re.compile(r'(?P<name>.*?\S)(?:\s*[:,;|=]\s*|\s+)"?(?P<index>[0-9]{1,7})(?:\.0)?"?')
_DELIMITED_INDEX = re.compile(r'[,;|\t] *"?[0-9]{1,7}(?:\.0)?"?$')
_NAME_TITLE = re.compile(r"(?:(?:display|class|label|category)[ _-]?)?names?|labels?|class(?:es)?|category")
_INDEX_TITLE = re.compile(r"(?:(?:class|label|category)[ _-]?)?(?:id|idx|index|number)")
_LITERAL_START = re.compile(r"""\s*(?:\{\s*(?:["']|[0-9]+\s*:)|\[\s*["'\[{])""")
_LABEL_MAP_ITEM = re.compile(r"^\s*item\s*:?\s*\{([^{}]*)", re.MULTILINE)
_LABEL_MAP_FIELD = re.compile(r"""\b(\w+)\s*:\s*(?:"([^"]*)"|'([^']*)'|([0-9]{1,7})\b)""")
_MAPPING_KEYS = ("id2label", "label2id", "class_indices", "class_to_idx")
_CONTAINER_KEYS = (*_MAPPING_KEYS, "categories", "classes", "labels", "names")
_MAX_CLASS_COUNT, _MAX_HEADING_COUNT = 2_000_000, 8

type LabelEntries = list[tuple[int, str]]
"""Pairs of class index and name."""


def read_labels(path: StrPath) -> tuple[str, ...]:
    """Return the names by class index, from lines, a table or JSON. A class without a name gets ''."""
    source = check_input_file(path)
    text = read_text(source)
    if source.suffix.lower() == ".json" or _LITERAL_START.match(text):
        entries = _parse_literal(text, source)
    elif items := _LABEL_MAP_ITEM.findall(text):
        entries = [_parse_label_map_item(item, source) for item in items]
    else:
        lines = [line for line in text.rstrip().split("\n") if not line.startswith("```")]
        table = _parse_table(lines, source)
        entries = _parse_lines(lines, source) if table is None else table
    names: dict[int, str] = {}
    for index, name in entries:
        if not 0 <= index < _MAX_CLASS_COUNT:
            raise InputError(f"{source}: class indices must be 0 to {_MAX_CLASS_COUNT - 1:,}, got {index}")
        if names.setdefault(index, name) != name:
            raise InputError(f"{source}: class {index} has two names, {names[index]!r} and {name!r}")
    if not any(names.values()):
        raise InputError(f"{source} contains no labels")
    return tuple(names.get(index, "") for index in range(max(names) + 1))


def _parse_label_map_item(item: str, path: Path) -> tuple[int, str]:
    """Parse one item of a TensorFlow Object Detection label map (.pbtxt)."""
    fields = {key: "".join(values) for key, *values in _LABEL_MAP_FIELD.findall(item)}
    with wrap_read_errors(path, "label map with an id and a name in each item", KeyError):
        return int(fields["id"]), fields.get("display_name") or fields["name"]


def _parse_table(lines: list[str], path: Path) -> LabelEntries | None:
    """Read the rows below a header that names a column of labels. Returns None without such a header."""
    is_delimited = path.suffix.lower() in (".csv", ".tsv")
    for position, line in enumerate(lines[:_MAX_HEADING_COUNT]):
        delimiter = next((candidate for candidate in "\t;|," if candidate in line), ",")
        titles = [title.strip('" ').lower() for title in line.split(delimiter)]
        # 'label' may also be the name of a class, in a plain list or beside its index.
        has_index_title = any(map(_INDEX_TITLE.fullmatch, titles)) or {"class", "label"} <= set(titles)
        is_header = has_index_title or (is_delimited and (len(titles) > 1 or not position))
        if not is_header or not any(map(_NAME_TITLE.fullmatch, titles)) or any(map(_INDEX.fullmatch, titles)):
            continue
        with wrap_read_errors(path, "table of class indices and names", csv.Error):
            body = (f"{line}\n" for line in lines[position + 1 :])
            reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
            # A Markdown table has a rule below its header.
            rows = [[cell.strip() for cell in row] for row in reader if "".join(row).strip(" -:")]
            if len(titles) == 1:
                rows = [[delimiter.join(row)] for row in rows]
            return _select_columns(titles, rows)
    return None


def _select_columns(titles: Sequence[str], rows: Sequence[Sequence[Any]]) -> LabelEntries:
    """Without a column of integers, a row's position is its class index."""
    columns = [[row[column] if column < len(row) else "" for row in rows] for column in range(len(titles))]
    integers = [column for column, cells in enumerate(columns) if _are_indices(cells)]
    named = [column for column, title in enumerate(titles) if _NAME_TITLE.fullmatch(title)]
    indexed = [column for column, title in enumerate(titles) if _INDEX_TITLE.fullmatch(title)]
    if not named:
        raise ValueError(f"expected a field such as 'name' or 'label', got {list(titles)}")
    name_column = max(named, key=lambda column: (column not in integers, column))
    # An id such as n01440764 is not a class index, but an integer column with a gap is a corrupt one.
    indexed = [column for column in indexed if any(_are_indices([cell]) for cell in columns[column])]
    indexed += [c for c in integers if c != name_column and (c in named or not titles[c] or _is_range(columns[c]))]
    indices = map(_parse_index, columns[indexed[0]]) if indexed else range(len(rows))
    return list(zip(indices, map(str, columns[name_column]), strict=True))


def _parse_lines(lines: list[str], path: Path) -> LabelEntries:
    lines = [line.strip() for line in lines]
    nonempty_lines = [stripped for line in lines if (stripped := line.strip(",;| \t"))]
    for pattern in (_INDEX_FIRST, _NAME_FIRST):
        matches = [pattern.fullmatch(line) for line in nonempty_lines]
        pairs = [(match["index"], _unquote_name(match["name"])) for match in matches if match]
        indices, names = [int(index) for index, _ in pairs], {name for _, name in pairs}
        heading_count = len(matches) - len(pairs)
        # Lines without an index are headings only if they are few, and precede a list that has class 0.
        if not pairs or len(set(indices)) < len(pairs) or not all(matches[heading_count:]):
            continue
        if heading_count and (heading_count > min(_MAX_HEADING_COUNT, len(pairs) - 1) or 0 not in indices):
            continue
        if pattern is _INDEX_FIRST:
            return _orient_pairs(pairs)
        # 'digit 0', 'digit 1' and 'Boeing 747' are whole names.
        if _DELIMITED_INDEX.search(nonempty_lines[-1]) or (len(names) == len(pairs) and min(indices) <= 1):
            return [(int(index), name) for index, name in pairs]
    invalid_lines = [line for line in nonempty_lines if not _DELIMITED_INDEX.search(line)]
    if len(invalid_lines) * 2 < len(nonempty_lines):
        cause = f"{invalid_lines[0][:40]!r} has no class index" if invalid_lines else "an index repeats"
        raise InputError(f"{path}: expected NAME,INDEX on every line, but {cause}")
    return list(enumerate(map(_unquote_name, lines)))


def _unquote_name(name: str) -> str:
    return name[1:-1].replace('""', '"') if len(name) > 1 and name[0] == name[-1] == '"' else name


def _parse_literal(text: str, path: Path) -> LabelEntries:
    with wrap_read_errors(path, "JSON list of names, or mapping between class indices and names", LookupError):
        content = json.loads(text) if path.suffix.lower() == ".json" else ast.literal_eval(text.strip())
        while isinstance(content, dict):
            containers = [content[key] for key in _CONTAINER_KEYS if isinstance(content.get(key), dict | list)]
            if not containers:
                return _orient_pairs([(key, _get_name(value)) for key, value in content.items()])
            content = containers[0]
        if not isinstance(content, list):
            raise ValueError(f"got {content!r}")
        if content and all(isinstance(item, dict) for item in content):
            rows = [[item[key] for key in content[0]] for item in content]
            return _select_columns([str(key).lower() for key in content[0]], rows)
        if content and all(isinstance(item, list | tuple) and int in map(type, item) for item in content):
            return _orient_pairs(content)
        return [(index, str(_get_name(item))) for index, item in enumerate(content)]


def _get_name(value: Any) -> str | int:
    """Keras' imagenet_class_index.json has [WordNet id, name] for each class."""
    name = value[-1] if isinstance(value, list) else value
    if isinstance(value, dict):
        name = value.get("name", value)
    if not isinstance(name, str | int | float | None):
        raise ValueError(f"expected a name or an index, got {name!r}")
    return name if isinstance(name, int) else "" if name is None else str(name)


def _orient_pairs(pairs: Sequence[Sequence[Any]]) -> LabelEntries:
    """Return (index, name) from pairs in either order."""
    left, right = [pair[0] for pair in pairs], [pair[-1] for pair in pairs]
    if _are_indices(left) and _are_indices(right):
        # Keras sorts the directories '1', '10', '2' as text and numbers them in that order.
        scores = [(_is_range(side), _is_range(sorted(map(_parse_index, side)))) for side in (left, right)]
        swap = scores[1] > scores[0]
    else:
        swap = not _are_indices(left) and any(_are_indices([value]) for value in right)
    indices, names = (right, left) if swap else (left, right)
    return list(zip(map(_parse_index, indices), map(str, names), strict=True))


def _are_indices(values: Sequence[Any]) -> bool:
    return all(_INDEX.fullmatch(str(value).strip()) for value in values)


def _is_range(values: Sequence[Any]) -> bool:
    return list(map(_parse_index, values)) == list(range(len(values)))


def _parse_index(value: Any) -> int:
    if not _are_indices([value]):
        raise ValueError(f"expected a class index, got {value!r}")
    return int(str(value).strip().removesuffix(".0"))
