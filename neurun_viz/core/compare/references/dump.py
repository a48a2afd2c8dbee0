"""A dump from a device as the reference: an .npz, or a directory of array files, by key."""

import re
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from neurun_viz.core.compare.base.metrics import measure_error
from neurun_viz.core.compare.base.model_run import ModelRun
from neurun_viz.core.compare.base.tensor import ComparedTensor, find_permutations
from neurun_viz.core.compare.pairing.pair import Pair, create_pair
from neurun_viz.core.compare.references.base import InputReader, Reference, create_lazy_frames
from neurun_viz.core.inputs import PreparedInputs, convert_inputs
from neurun_viz.core.inputs.array_files import (
    FRAME_KEY_PATTERN,
    read_npy,
    read_npy_stream,
    read_tensor_proto,
    wrap_read_errors,
)
from neurun_viz.core.inputs.conversion import convert_dtype
from neurun_viz.core.inputs.options import DEFAULT_OPTIONS, RAW_TYPES
from neurun_viz.core.inputs.shapes import get_accepted_shapes, infer_dims, match_unit_axes
from neurun_viz.core.inputs.value_label import ValueLabel
from neurun_viz.core.ir import DataType, Model, Operand
from neurun_viz.core.ir.initializers import promote_initializers
from neurun_viz.core.replay.initializer_defaults import get_defaults
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.diagnostics import Note, attach_location, make_warning
from neurun_viz.core.support.errors import InputError, NeurunError
from neurun_viz.core.support.files import protect_path
from neurun_viz.core.support.options import format_option
from neurun_viz.core.support.text import escape_unprintable, format_plural

_SUFFIXES = (".npy", ".pb", ".bin", ".raw", ".dat", ".data")


class DumpReference(Reference):
    kind = "dump"

    def __init__(self, path: Path, model: Model, raw_type: str | None = None) -> None:
        super().__init__()
        self.name, self._path, self._model, self._raw_type = path.name or str(path), path, model, raw_type
        self._archive: zipfile.ZipFile | None = None
        self._entries: dict[int, dict[int, str]] = {}
        """The archive member or relative file path, by operand index and frame."""
        self._unmatched_entries: dict[str, None] = {}
        self._supply_notes: list[str] = []
        indices_by_name = _map_operand_names(model)
        for entry in self._list_entries():
            stem = entry[: -len(suffix)] if (suffix := Path(entry).suffix).lower() in _SUFFIXES else entry
            frame_match = None if stem in indices_by_name else FRAME_KEY_PATTERN.fullmatch(stem)
            frame, key = (int(frame_match[1]), frame_match[2]) if frame_match else (0, stem)
            index = indices_by_name.get(key, indices_by_name.get(_to_file_name(key)))
            if index is None:
                if not (frame_match and key.startswith("variables/")):
                    self._unmatched_entries[key] = None
            elif (other := self._entries.setdefault(index, {}).setdefault(frame, entry)) != entry:
                raise InputError(
                    f"{path}: both {escape_unprintable(other)} and {escape_unprintable(entry)} name %{index}"
                )
        if all(model.graph.operands[index].definition is None for index in self._entries):
            raise self._make_no_match_error()
        self._frame_count = 1 + max(frame for frames in self._entries.values() for frame in frames)

    def prepare_inputs(self, model: Model, read_inputs: InputReader) -> PreparedInputs:
        """Take the inputs that the dump contains from it, and the others from `read_inputs`."""
        overridable = {index for index, entry in model.initializer_inputs.items() if entry.is_overridable}
        model = promote_initializers(model, overridable & self._entries.keys())
        dump_inputs = [index for index in model.graph.inputs if 0 in self._entries.get(index, ())]
        shapes, keys = get_accepted_shapes(model, DEFAULT_OPTIONS), model.graph.keys

        def read_dump_inputs(frame_index: int) -> PreparedInputs:
            values = {}
            for index in dump_inputs:
                value = self._read_tensor(index, frame_index if frame_index in self._entries[index] else 0).stored
                default_dims = model.graph.operands[index].shape.static_dims
                if value.ndim == 1 and not shapes[index].is_compatible(value.shape):
                    dims = (
                        default_dims
                        if default_dims and np.prod(default_dims) == value.size
                        else infer_dims(value.size, shapes[index], ValueLabel(f"{self._path}: {keys[index]}"))
                    )
                    value = value.reshape(dims or -1)
                elif default_dims and match_unit_axes(value.shape, shapes[index]) is None:
                    orders = find_permutations(value.shape, default_dims)
                    value = value.transpose(orders[0]).reshape(default_dims) if orders else value
                values[f"%{index}"] = value
            try:
                return convert_inputs(model, values)
            except InputError as error:
                raise InputError(f"{self._path} does not match {model.name}: {error}") from error

        dump_values = read_dump_inputs(0)
        provided = read_inputs(model)
        count = len(provided.frames) if len(provided.frames) > 1 else self._frame_count
        if count < self._frame_count or (count > self._frame_count and dump_inputs):
            raise InputError(
                f"{self._path} has {format_plural(self._frame_count, 'frame')}, but the input has {count:,}"
            )
        defaults = get_defaults(model, dump_inputs)
        omitted = provided.random | {i for i in defaults if np.array_equal(provided.frames[0][i], defaults[i])}
        diagnostics = []
        for index in dict.fromkeys(dump_inputs):
            notes: list[Note] = [f"from {self.name}"]
            if index not in omitted and not np.array_equal(provided.frames[0][index], dump_values.frames[0][index]):
                notes.append(make_warning(f"it differs from {format_option('inputs')}"))
            diagnostics += attach_location(notes, keys[index])

        def get_frame(frame_index: int) -> Mapping[int, Array]:
            values = (read_dump_inputs(frame_index) if frame_index else dump_values).frames[0]
            provided_values = provided.frames[min(frame_index, len(provided.frames) - 1)]
            return {**provided_values, **{i: values[i] for i in dump_inputs}}

        inputs = PreparedInputs(
            create_lazy_frames(count, get_frame), provided.diagnostics, provided.random - set(dump_inputs)
        )
        return inputs.override_diagnostics(diagnostics)

    def start_sample(self, run: ModelRun) -> None:
        self._frame = 0

    def sync_frame(self, run: ModelRun) -> None:
        self._frame = run.frame
        while run.failure is not None and self._supply_outputs(run):
            run.goto_frame(self._frame)

    def find_pairs(self, run: ModelRun) -> list[Pair]:
        pairs = []
        self.notes = list(self._supply_notes)
        for index in (*run.graph.inputs, *run.structure.computed_operands):
            if index in self._entries and (actual := run.get_tensor(index)) is not None:
                expected = self._read_tensor(index, min(self._entries[index]))
                pair = create_pair(actual, expected, "key")
                pairs.append(replace(pair, shapes_match=True) if expected.stored.ndim == 1 else pair)
                if index in run.graph.inputs and not _values_match(pairs[-1], expected, actual):
                    self.notes.append(
                        f"{self.name} was recorded with a different value of {run.graph.keys[index]}, "
                        "so only local errors are valid"
                    )
        if transposed_count := sum(pair.permutation is not None for pair in pairs):
            self.notes.append(
                f"transposed {format_plural(transposed_count, 'array')} of {self.name} to the model's layout"
            )
        return pairs

    def get_tensor(self, index: int) -> ComparedTensor | None:
        return self._read_tensor(index, self._frame) if self._frame in self._entries.get(index, ()) else None

    def find_unpaired_keys(self, pairs: Sequence[Pair]) -> list[str]:
        return list(self._unmatched_entries)

    def find_unknown_inputs(self, random_inputs: Set[int]) -> list[int]:
        return [index for index in random_inputs if index not in self._entries]

    def close(self) -> None:
        if self._archive is not None:
            self._archive.close()
            self._archive = None

    def _supply_outputs(self, run: ModelRun) -> bool:
        """Supply the failed operation's outputs from the dump. Returns False if that is not possible."""
        assert run.failure is not None
        operation, graph = run.failure.operation, run.graph
        if operation is None or run.failure.graph != graph.index:
            return False
        values = {}
        for operand in (graph.operands[index] for index in operation.outputs if index is not None):
            key = run.step_id, (graph.index, operand.index)
            if key in run.interventions.supplied or (tensor := self.get_tensor(operand.index)) is None:
                return False
            value, shape = tensor.convert_for_operand(operand), operand.shape
            values[key] = (
                value.reshape(shape.static_dims) if shape.static_dims and shape.element_count == value.size else value
            )
        if not values:
            return False
        run.interventions.supplied.update(values.items())
        if (note := f"{run.failure.message}; its outputs were read from {self.name}") not in self.notes:
            self.notes.append(note)
            self._supply_notes.append(note)
        return True

    def _list_entries(self) -> list[str]:
        if not self._path.is_dir():
            protect_path(self._path)
            return [name for name in self._open_archive().namelist() if name.endswith(".npy")]
        with wrap_read_errors(self._path, "directory"):
            files = [path for path in sorted(self._path.rglob("*")) if path.is_file()]
        for path in files:
            protect_path(path)
        return [path.relative_to(self._path).as_posix() for path in files if not path.name.startswith(".")]

    def _open_archive(self) -> zipfile.ZipFile:
        if self._archive is None:
            with wrap_read_errors(self._path, ".npz file"):
                self._archive = zipfile.ZipFile(self._path)
        return self._archive

    def _read_tensor(self, index: int, frame: int) -> ComparedTensor:
        entry, operand = self._entries[index][frame], self._model.graph.operands[index]
        label, file = f"{self._path}: {escape_unprintable(entry)}", self._path / entry
        limits = self._model.limits
        if not self._path.is_dir():
            size = self._open_archive().getinfo(entry).file_size
            limits.check("unpacked_bytes", size, f"bytes of {label}")
            with wrap_read_errors(label, "array"), self._open_archive().open(entry) as stream:
                array = read_npy_stream(stream, size, label, limits)
        elif file.suffix.lower() == ".npy":
            array = read_npy(file, limits)
        elif file.suffix.lower() == ".pb":
            array = read_tensor_proto(file, limits)[1]
        else:
            dtype = RAW_TYPES[self._raw_type] if self._raw_type else operand.dtype
            with wrap_read_errors(label, f"file of raw {dtype} values"):
                limits.check("run_bytes", file.stat().st_size, f"bytes of {label}")
                array = np.frombuffer(file.read_bytes(), dtype.numpy)
        return _interpret_array(operand, array, label)

    def _make_no_match_error(self) -> NeurunError:
        graph = self._model.graph
        computed = [key for index, key in graph.keys.items() if graph.operands[index].definition is not None]
        contents = ", ".join(list(self._unmatched_entries)[:3]) or "no operation output"
        return NeurunError(
            escape_unprintable(f"{self._path} has nothing in common with {self._model.name}: it contains {contents}"),
            hint=escape_unprintable(
                f"Name each array by its operand's key, such as {''.join(computed[-1:])}, or %INDEX."
            ),
        )


def _values_match(pair: Pair, expected: ComparedTensor, actual: ComparedTensor) -> bool:
    aligned = pair.align_tensor(expected, actual)
    return aligned is not None and measure_error(actual, aligned).max_error <= actual.max_scale


def _interpret_array(operand: Operand, array: Array, label: str) -> ComparedTensor:
    """For a quantized operand, interpret floats as real values and integers as stored values."""
    if array.dtype.kind == "f" and operand.dtype.bits and array.dtype != operand.dtype.numpy:
        plain = ComparedTensor.from_real_values(operand, array.astype(array.dtype.newbyteorder("="), copy=False))
        if operand.dtype.is_integer and array.size:
            with suppress(ValueError, IndexError):
                stored = ComparedTensor(operand, plain.convert_for_operand(operand))
                if np.abs(stored.real - plain.real).max() <= 0.01 * stored.max_scale:
                    return stored
        return plain
    if operand.dtype.bits and array.dtype == operand.dtype.numpy:
        return ComparedTensor(operand, array)
    if operand.dtype is DataType.UNKNOWN:
        return ComparedTensor.from_real_values(operand, array)
    return ComparedTensor(operand, convert_dtype(operand, array, array.shape, "stored", ValueLabel(label))[0])


def _map_operand_names(model: Model) -> dict[str, int]:
    """Return operand indices by key, %INDEX and signature name, and if unique by index and file name."""
    keys = model.graph.keys
    counts = Counter(map(_to_file_name, keys.values()))
    names = {str(index): index for index in keys} if not any(map(str.isdigit, keys.values())) else {}
    names |= {name: index for index, key in keys.items() if counts[name := _to_file_name(key)] == 1}
    for signature in model.signatures.values():
        if signature.graph == model.main:
            names |= {**signature.inputs, **signature.outputs}
    return names | {f"%{index}": index for index in keys} | {key: index for index, key in keys.items()}


def _to_file_name(key: str) -> str:
    return re.sub(r"[\W_]", "_", key).strip("_") if not key.startswith("%") else key
