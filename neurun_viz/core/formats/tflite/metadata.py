"""Reads TFLITE_METADATA (metadata_schema.fbs), and the label files in the zip appended to the model."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING, Literal, NamedTuple

from neurun_viz.core.formats.file_buffer import read_range
from neurun_viz.core.formats.tflite.flatbuffer import REFERENCE as REF
from neurun_viz.core.formats.tflite.flatbuffer import FlatBuffer, TableSchema
from neurun_viz.core.formats.tflite.source import ReaderContext
from neurun_viz.core.ir import AudioFormat, BoxFormat, Graph, Labels, Normalization
from neurun_viz.core.support.errors import ModelError

if TYPE_CHECKING:
    from neurun_viz.core.formats.archive import ZipReader

_MODEL = TableSchema(REF, REF, REF, REF, REF, REF)
_SUBGRAPH = TableSchema(None, None, REF, REF, None, None, None, None, REF)
_TENSOR = TableSchema(REF, None, None, REF, REF, None, REF)
_TENSOR_GROUP = TableSchema(None, REF)
_UNION = TableSchema("B", REF)
"""Content and ProcessUnit both start with a union: its tag, then its table."""
_NORMALIZATION = TableSchema(REF, REF)
_AUDIO = TableSchema("I", "I")
_BOUNDING_BOX = TableSchema(REF, "b", "b")
_FILE = TableSchema(REF, None, "b", REF)

_NORMALIZATION_TAG, _SCORE_CALIBRATION_TAG = 1, 2
_BOUNDING_BOX_TAG, _AUDIO_TAG = 3, 4
_LABEL_KINDS: dict[int, Literal["axis", "value"]] = {2: "axis", 3: "value"}
_BOX_ENCODINGS: dict[int, Literal["corners", "upper_left", "center"]] = {1: "corners", 2: "upper_left", 3: "center"}
_BOX_UNITS: dict[int, Literal["ratio", "pixel"]] = {0: "ratio", 1: "pixel"}
_ENGLISH_LOCALE = re.compile(r"en([-_].*)?", re.IGNORECASE)
_MAX_LABEL_BYTES = 16 << 20


@dataclass
class Metadata:
    """The integer keys are operand indices of graph 0."""

    properties: dict[str, str] = field(default_factory=dict)
    normalizations: dict[int, Normalization] = field(default_factory=dict)
    audio_formats: dict[int, AudioFormat] = field(default_factory=dict)
    labels: dict[int, Labels] = field(default_factory=dict)
    box_formats: dict[int, BoxFormat] = field(default_factory=dict)
    output_names: dict[int, str] = field(default_factory=dict)
    output_groups: list[set[str]] = field(default_factory=list)
    """Each tensor group, as values of `output_names`."""


class _LabelFile(NamedTuple):
    name: str
    kind: Literal["axis", "value"]
    locale: str


def read_metadata(context: ReaderContext, buffers: dict[str, int], graph: Graph) -> Metadata:
    """`buffers` maps metadata names to buffer indices. Metadata is optional, so errors become notes."""

    def read_entry(name: str) -> bytes:
        if buffers[name] >= len(context.buffers):
            raise ModelError(f"{name} is in buffer {buffers[name]}, which does not exist")
        return read_range(context.reader.buffer, *context.buffers[buffers[name]]).tobytes()

    metadata = Metadata()
    with _note_errors(context):
        if "min_runtime_version" in buffers:
            version = read_entry("min_runtime_version")[:32].strip(b"\0").decode(errors="replace")
            metadata.properties |= {"minimum runtime": version} if version else {}
        if "TFLITE_METADATA" in buffers:
            _MetadataReader(context, FlatBuffer(read_entry("TFLITE_METADATA")), metadata).read_model(graph)
    return metadata


@contextmanager
def _note_errors(context: ReaderContext) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        if (note := f"cannot be read in full: {error}") not in context.note_locations:
            context.add_note("the metadata", note)


@dataclass
class _MetadataReader:
    context: ReaderContext
    reader: FlatBuffer
    metadata: Metadata

    def read_model(self, graph: Graph) -> None:
        reader, metadata = self.reader, self.metadata
        name, summary, version, subgraphs, author, license = reader.read_table(reader.root, _MODEL)
        texts = {"name": name, "summary": summary, "version": version, "author": author, "licence": license}
        metadata.properties |= {key: text for key, position in texts.items() if (text := reader.read_string(position))}
        if not (tables := reader.read_offsets(subgraphs)):
            return
        inputs, outputs, groups = map(reader.read_offsets, reader.read_table(tables[0], _SUBGRAPH))
        io_readers = (graph.inputs, inputs, self._read_input), (graph.outputs, outputs, self._read_output)
        for indices, tensors, read_tensor in io_readers:
            for index, tensor in zip(indices, tensors, strict=False):
                # An error in one tensor's entry must not discard the entries of the others.
                with _note_errors(self.context):
                    if index in graph.operands:
                        read_tensor(index, tensor)
        for group in groups:
            (names,) = reader.read_table(group, _TENSOR_GROUP)
            metadata.output_groups.append(set(map(reader.read_string, reader.read_offsets(names))))

    def _read_input(self, index: int, tensor: int) -> None:
        _, content, process_units, _ = self.reader.read_table(tensor, _TENSOR)
        if audio := self._find_union_table([content], _AUDIO_TAG):
            sample_rate, channel_count = self.reader.read_table(audio, _AUDIO)
            self.metadata.audio_formats[index] = AudioFormat(sample_rate or None, channel_count or None)
        if options := self._find_union_table(self.reader.read_offsets(process_units), _NORMALIZATION_TAG):
            self.metadata.normalizations[index] = self._read_normalization(options)

    def _read_output(self, index: int, tensor: int) -> None:
        name, content, process_units, files = self.reader.read_table(tensor, _TENSOR)
        self.metadata.output_names[index] = self.reader.read_string(name)
        if self._find_union_table(self.reader.read_offsets(process_units), _SCORE_CALIBRATION_TAG):
            self.context.add_note(f"%{index}", "shown as the model computes it, before the score calibration")
        if properties := self._find_union_table([content], _BOUNDING_BOX_TAG):
            self.metadata.box_formats[index] = self._read_box_format(properties)
        entries = (self.reader.read_table(file, _FILE) for file in self.reader.read_offsets(files))
        label_files = [
            _LabelFile(self.reader.read_string(file_name), _LABEL_KINDS[file_type], self.reader.read_string(locale))
            for file_name, file_type, locale in entries
            if file_type in _LABEL_KINDS
        ]
        if len(label_files) > 1:
            descriptions = (f"{file.name} ({file.locale or 'no locale'})" for file in label_files)
            self.metadata.properties[f"label files of %{index}"] = ", ".join(descriptions)
        if label_files:
            self.metadata.labels[index] = self._read_labels(label_files)

    def _find_union_table(self, positions: list[int], expected_tag: int) -> int:
        """Return the position of the first union member with `expected_tag`, or 0."""
        unions = (self.reader.read_table(position, _UNION) for position in positions if position)
        return next((table for tag, table in unions if tag == expected_tag), 0)

    def _read_normalization(self, position: int) -> Normalization:
        mean, stddev = (
            self.reader.read_vector(offset, "f") for offset in self.reader.read_table(position, _NORMALIZATION)
        )
        if not (mean and stddev and all(stddev) and all(map(math.isfinite, mean + stddev))):
            raise ModelError(f"invalid normalization: mean {mean[:4]}, stddev {stddev[:4]}")
        return Normalization(mean, stddev)

    def _read_box_format(self, position: int) -> BoxFormat:
        order_position, box_type, coordinate_type = self.reader.read_table(position, _BOUNDING_BOX)
        order = self.reader.read_vector(order_position, "I") or (0, 1, 2, 3)
        if sorted(order) != [0, 1, 2, 3]:
            raise ModelError(f"the bounding box index {list(order[:8])} is not a permutation of 0 to 3")
        if box_type not in _BOX_ENCODINGS:
            raise ModelError(f"the bounding box type is {box_type}, expected 1, 2 or 3")
        return BoxFormat(_BOX_ENCODINGS[box_type], order, _BOX_UNITS.get(coordinate_type))

    def _read_labels(self, files: list[_LabelFile]) -> Labels:
        """Prefer the English names: the first file often contains identifiers such as /m/01yrx."""
        default = files[0]
        names = self._read_lines(default.name)
        english = next((f for f in files if f.kind == default.kind and _ENGLISH_LOCALE.fullmatch(f.locale)), None)
        if english is not None and english != default:
            with _note_errors(self.context):
                pairs = zip_longest(self._read_lines(english.name), names, fillvalue="")
                names = tuple(english_name or name for english_name, name in pairs)
        return Labels(names, default.kind)

    def _read_lines(self, name: str) -> tuple[str, ...]:
        if name not in self._archive.members:
            raise ModelError(f"its label file {name!r} is missing")
        if self._archive.members[name].file_size > _MAX_LABEL_BYTES:
            raise ModelError(f"its label file {name!r} is too large: over {_MAX_LABEL_BYTES:,} bytes")
        # Unlike str.splitlines, bytes.splitlines keeps a form feed or U+2028 inside its label.
        lines = self._archive.read(name).rstrip().splitlines()
        return tuple(line.decode("utf-8-sig", errors="replace").strip() for line in lines)

    @cached_property
    def _archive(self) -> ZipReader:
        from neurun_viz.core.formats.archive import ZipReader

        return ZipReader(self.context.reader.buffer, "the end of the file", self.context.limits)
