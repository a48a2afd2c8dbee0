"""A complete set of inputs for a model, from files or from arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from neurun_viz.core.inputs.file_types import check_input_file, detect_file_format, load_input_file
from neurun_viz.core.inputs.images import accepts_image
from neurun_viz.core.inputs.input_spec import ConvertedInput, InputSpec
from neurun_viz.core.inputs.options import DEFAULT_OPTIONS, InputOptions
from neurun_viz.core.inputs.random_values import RandomInputGenerator
from neurun_viz.core.inputs.shapes import find_input, get_accepted_shapes, get_input_names
from neurun_viz.core.inputs.sources import match_input_files
from neurun_viz.core.inputs.value_label import ValueLabel
from neurun_viz.core.ir import DataType, Model, Operand
from neurun_viz.core.ir.initializers import promote_initializers, promote_named_initializers
from neurun_viz.core.support.arrays import Array, LazySequence, freeze_array
from neurun_viz.core.support.diagnostics import Diagnostic, attach_location, format_diagnostics, group_by_location
from neurun_viz.core.support.errors import InputError
from neurun_viz.core.support.files import StrPath, open_protection_scope
from neurun_viz.core.support.options import format_option


@dataclass(frozen=True)
class PreparedInputs:
    frames: Sequence[Mapping[int, Array]]
    """For each frame, all inputs by operand index, in the operands' dtypes."""
    diagnostics: tuple[Diagnostic, ...]
    """Conversions, assumptions and warnings. The location of each is its input's key."""
    random: frozenset[int]
    """The indices of the inputs that were not provided."""
    last_frame_fill: float | None = None
    """For multi-frame audio: the fraction of the last frame that is not padding."""

    @property
    def notes(self) -> tuple[str, ...]:
        """The diagnostics as text, one line for each input."""
        return tuple(format_diagnostics(self.diagnostics))

    @property
    def warnings(self) -> list[str]:
        """The `notes` of the inputs that have a warning."""
        locations = {entry.location for entry in self.diagnostics if entry.severity == "warning"}
        return format_diagnostics(entry for entry in self.diagnostics if entry.location in locations)

    def override_diagnostics(self, diagnostics: Iterable[Diagnostic]) -> PreparedInputs:
        """Return a copy in which `diagnostics` replace those at the same locations."""
        groups = group_by_location(self.diagnostics) | group_by_location(diagnostics)
        return replace(self, diagnostics=tuple(entry for group in groups.values() for entry in group))


def prepare_inputs(model: Model, sources: Sequence[str], options: InputOptions = DEFAULT_OPTIONS) -> PreparedInputs:
    """Read inputs from `sources`, each FILE or NAME=FILE. Other inputs get seeded random values."""
    with open_protection_scope(model.source_paths):
        specs, provided = _build_input_specs(model, options), {}
        assigned = match_input_files(model, sources, lambda index: accepts_image(specs[index]))
        model = promote_initializers(model, assigned)
        specs, names = _build_input_specs(model, options), get_input_names(model)
        has_image_options = options.mean or options.std or options.bgr
        if has_image_options and assigned and all(detect_file_format(s.path) != "image" for s in assigned.values()):
            option_names = ", ".join(map(format_option, ("mean", "std", "bgr")))
            raise InputError(
                f"{option_names} apply to images only, and no input file is an image",
                hint="Normalize the array before saving it, and omit these options.",
            )
        for index, source in assigned.items():
            spec = replace(specs[index], label=replace(specs[index].label, source=str(source.path)))
            keys = [model.graph.keys[index], *(name for name in names if names[name] == index)]
            converted = load_input_file(source.path, spec, keys)
            first, *rest = converted.notes
            provided[index] = replace(converted, notes=[f"{source.path.name}, {first}", *rest, *source.notes])
        return _complete_inputs(model, specs, provided)


def convert_inputs(model: Model, values: Mapping[str, Any], options: InputOptions = DEFAULT_OPTIONS) -> PreparedInputs:
    """Convert array-likes by key, signature name or %INDEX. Other inputs get seeded random values."""
    model = promote_named_initializers(model, values)
    specs, provided = _build_input_specs(model, options), {}
    for name, value in values.items():
        index = find_input(model, str(name))
        spec = specs[index]
        if index in provided:
            raise InputError(f"{spec.label} is provided twice")
        provided[index] = spec.convert_array(copy_as_array(spec.operand, value, str(spec.label)))
    return _complete_inputs(model, specs, provided)


def convert_value(operand: Operand, array: Any, *, label: str) -> ConvertedInput:
    """Copy `array` to the operand's dtype and shape. `label` names the operand in errors."""
    spec = InputSpec(operand, operand.shape, DEFAULT_OPTIONS, ValueLabel(label))
    return _freeze_value(spec.convert_array(copy_as_array(operand, array, label)))


def read_value(path: StrPath, operand: Operand) -> ConvertedInput:
    """Read a file as the value of any operand."""
    source, index_key = check_input_file(path), f"%{operand.file_index}"
    spec = InputSpec(operand, operand.shape, DEFAULT_OPTIONS, ValueLabel(index_key, str(source)))
    return _freeze_value(load_input_file(source, spec, [operand.name or index_key, index_key]))


def _freeze_value(converted: ConvertedInput) -> ConvertedInput:
    return converted if converted.is_sequence else replace(converted, value=freeze_array(converted.value))


def copy_as_array(operand: Operand, value: Any, label: str) -> Array:
    """Always copy, since the caller may modify `value` later."""
    if operand.dtype in (DataType.SEQUENCE, DataType.OPTIONAL) and isinstance(value, list | tuple):
        return np.fromiter((freeze_array(np.array(item)) for item in value), object, len(value))
    try:
        return np.array(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{label}: the value is not an array: {error}") from error


def _build_input_specs(model: Model, options: InputOptions) -> dict[int, InputSpec]:
    operands, keys = model.graph.operands, model.graph.keys
    return {
        index: InputSpec(operands[index], shape, options, ValueLabel(f"input {keys[index]!r}"), model)
        for index, shape in get_accepted_shapes(model, options).items()
    }


def _complete_inputs(model: Model, specs: dict[int, InputSpec], provided: dict[int, ConvertedInput]) -> PreparedInputs:
    provided = {
        index: ConvertedInput(initializer.default.value, ["no value provided, using the model's default"])
        for index, initializer in model.initializer_inputs.items()
        if index in specs and index not in provided
    } | provided
    labels_by_frame_count = {
        len(converted.value): specs[index].label for index, converted in provided.items() if converted.is_sequence
    }
    if len(labels_by_frame_count) > 1:
        lengths = ", ".join(f"{label} has {frame_count:,}" for frame_count, label in labels_by_frame_count.items())
        raise InputError(f"the inputs have different frame counts: {lengths}")
    frame_count = next(iter(labels_by_frame_count), 1)
    generator = RandomInputGenerator(model, {index: spec.shape for index, spec in specs.items()}, provided)
    inputs = {index: provided.get(index) or generator.generate_input(spec) for index, spec in specs.items()}
    diagnostics = []
    for index, converted in inputs.items():
        notes = list(converted.notes)
        if frame_count > 1 and not converted.is_sequence:
            notes.append(Diagnostic("the same in every frame", code="repeated_value"))
        diagnostics += attach_location(notes, model.graph.keys[index])
    frozen = {index: _freeze_value(converted) for index, converted in inputs.items()}
    frames = LazySequence(frame_count, partial(_get_frame, frozen))
    fill = min((c.last_frame_fill for c in provided.values() if c.last_frame_fill is not None), default=None)
    return PreparedInputs(frames, tuple(diagnostics), frozenset(inputs.keys() - provided.keys()), fill)


def _get_frame(inputs: Mapping[int, ConvertedInput], frame_index: int) -> Mapping[int, Array]:
    """An input without a frame axis has the same value in every frame."""
    return {
        index: freeze_array(converted.value[frame_index, ...]) if converted.is_sequence else converted.value
        for index, converted in inputs.items()
    }
