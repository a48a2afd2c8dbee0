"""Matches input files to a model's inputs."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from neurun_viz.core.inputs.array_files import NpzReader, read_tensor_proto
from neurun_viz.core.inputs.file_types import check_input_file, detect_file_format
from neurun_viz.core.inputs.shapes import find_input, get_input_names
from neurun_viz.core.ir import Model
from neurun_viz.core.ir.initializers import get_initializer_names
from neurun_viz.core.support.errors import InputError, UnknownNameError
from neurun_viz.core.support.text import escape_unprintable, format_plural


@dataclass(frozen=True)
class InputFile:
    path: Path
    notes: tuple[str, ...] = ()


def match_input_files(model: Model, texts: Sequence[str], accepts_image: Callable[[int], bool]) -> dict[int, InputFile]:
    """Match by NAME=FILE first, then by .npz key, tensor name or file stem, then by position."""
    matcher = _InputMatcher(model)
    sources = [_split_argument(text, matcher.names) for text in texts]
    for name, path in sources:
        if name is not None:
            index = matcher.names[name] if name in matcher.names else find_input(model, name)
            matcher.assign_file(index, InputFile(check_input_file(path)))
    named = set(matcher.assigned)
    unnamed = [check_input_file(path) for name, path in sources if name is None]
    for unmatched_path in [path for path in unnamed if not matcher.match_by_content(path, named)]:
        matcher.match_by_position(unmatched_path, accepts_image)
    matcher.check_unmatched_keys()
    return matcher.assigned


class _InputMatcher:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._unmatched_keys: list[tuple[Path, str]] = []
        self.names = get_initializer_names(model) | get_input_names(model)
        self.assigned: dict[int, InputFile] = {}

    def assign_file(self, index: int, source: InputFile) -> None:
        if (earlier := self.assigned.setdefault(index, source)) is not source:
            key = self._model.graph.keys[index]
            raise InputError(f"input {key!r} is provided twice, by {earlier.path} and by {source.path}")

    def match_by_content(self, path: Path, overridden: set[int]) -> bool:
        kind = detect_file_format(path)
        if kind == "npz":
            return self._match_by_keys(path, overridden)
        index = self.names.get(read_tensor_proto(path, self._model.limits)[0] if kind == "pb" else path.stem)
        if index is None or index in self.assigned:
            return False
        initializer = self._model.initializer_inputs.get(index)
        # Old exporters number their weights, and 1.npy is then a sample rather than a weight.
        if initializer and kind != "pb" and (path.stem.isdigit() or not initializer.is_overridable):
            return False
        self.assign_file(index, InputFile(path))
        return True

    def match_by_position(self, path: Path, accepts_image: Callable[[int], bool]) -> None:
        inputs = [index for index in self._model.graph.inputs if index not in self._model.initializer_inputs]
        unassigned = [index for index in inputs if index not in self.assigned]
        if not unassigned:
            raise InputError(f"no unassigned input for {path}: the model has {format_plural(len(inputs), 'input')}")
        image_inputs = list(filter(accepts_image, unassigned)) if detect_file_format(path) == "image" else []
        candidates = image_inputs or unassigned
        notes = ("matched by position (NAME=FILE selects an input)",) if len(candidates) > 1 else ()
        self.assign_file(candidates[0], InputFile(path, notes))

    def check_unmatched_keys(self) -> None:
        """Reject an unmatched .npz key while an input is unassigned, since it is probably a typo."""
        satisfied = {*self.assigned, *self._model.initializer_inputs}
        missing = [name for name, index in self.names.items() if index not in satisfied]
        if self._unmatched_keys and missing:
            path, key = self._unmatched_keys[0]
            raise UnknownNameError("input", key, missing, location=str(path))

    def _match_by_keys(self, path: Path, overridden: set[int]) -> bool:
        graph, keys = self._model.graph, NpzReader(path, self._model.limits).keys
        operands = set(graph.keys.values())
        other_keys = [key for key in keys if key not in self.names]
        unmatched_keys = [key for key in other_keys if key not in operands]
        if other_keys == keys:
            if unmatched_keys == ["arr_0"] == keys or (len(unmatched_keys) == len(keys) == len(graph.inputs) == 1):
                return False
            raise UnknownNameError("input", (unmatched_keys or keys)[0], self.names, location=str(path))
        notes = (f"{format_plural(len(other_keys), 'other array')} ignored",) if other_keys else ()
        for index in {self.names[key] for key in keys if key in self.names} - overridden:
            self.assign_file(index, InputFile(path, notes))
        self._unmatched_keys += [(path, key) for key in unmatched_keys]
        return True


def _split_argument(text: str, names: dict[str, int]) -> tuple[str | None, str]:
    """Split NAME=FILE. Both parts may contain '='."""
    splits = [(text[:offset], text[offset + 1 :]) for offset, char in enumerate(text) if char == "="]
    known = [(name, path) for name, path in splits if name in names]
    if not splits or (not known and os.path.lexists(text)):
        return None, text
    name, path = known[-1] if known else splits[0]
    if not path:
        raise InputError(f"{escape_unprintable(text)}: expected a file after the '='")
    # A shell does not expand the tilde in NAME=~/FILE.
    return name, os.path.expanduser(path)  # noqa: PTH111
