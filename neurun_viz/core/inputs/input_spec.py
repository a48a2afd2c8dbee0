"""The shape and type that an operand accepts, and the conversion of arrays to them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurun_viz.core.inputs.conversion import Conversion, cast_strings, convert_dtype, get_valid_quantization
from neurun_viz.core.inputs.options import InputOptions, ValueMode
from neurun_viz.core.inputs.shapes import infer_dims, make_shape_error, match_unit_axes
from neurun_viz.core.inputs.value_label import ValueLabel
from neurun_viz.core.ir import DataType, Model, NodeShape, Operand
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.diagnostics import Diagnostic, Note
from neurun_viz.core.support.errors import InputError
from neurun_viz.core.support.limits import DEFAULT_LIMITS, Limits
from neurun_viz.core.support.options import format_option
from neurun_viz.core.support.text import escape_unprintable, format_dims, format_plural


@dataclass(frozen=True)
class ConvertedInput:
    value: Array
    notes: Sequence[Note]
    """A description of the source data, then of each conversion."""
    is_sequence: bool = False
    """Whether the first axis of `value` indexes frames."""
    sample_rate: int | None = None
    last_frame_fill: float | None = None
    """For multi-frame audio: the fraction of the last frame that is not padding."""

    @property
    def dims(self) -> Dims:
        return self.value.shape[1:] if self.is_sequence else self.value.shape

    @property
    def description(self) -> str:
        return escape_unprintable("; ".join(map(str, self.notes)))

    @property
    def is_unchanged(self) -> bool:
        """Whether no value was converted, and there is no warning."""
        last_note = self.notes[-1]
        return isinstance(last_note, Diagnostic) and last_note.code == "values_unchanged"


@dataclass(frozen=True)
class InputSpec:
    operand: Operand
    shape: NodeShape
    """The accepted shape, which may be more or less specific than the declared one."""
    options: InputOptions
    label: ValueLabel
    model: Model | None = None
    """Set if the operand is a model input. Only those accept a sequence of frames."""

    @property
    def default_dims(self) -> Dims | None:
        """The static accepted shape, or else the default shape in the model file."""
        return self.operand.shape.static_dims if self.shape.static_dims is None else self.shape.static_dims

    @property
    def element_count(self) -> int | None:
        return None if self.default_dims is None else math.prod(self.default_dims)

    @property
    def limits(self) -> Limits:
        return DEFAULT_LIMITS if self.model is None else self.model.limits

    @property
    def splits_frames(self) -> bool:
        return self.model is not None and self.options.frames

    @property
    def is_onnx(self) -> bool:
        return self.model is not None and self.model.format == "onnx"

    def convert_values(self, array: Array, dims: Dims, values: ValueMode | None = None) -> Conversion:
        value, notes = convert_dtype(self.operand, array, dims, values or self.options.values, self.label)
        if self.model is not None and self.operand.dtype is DataType.STRING:
            # ONNX strings are Unicode, and those of the other formats are bytes.
            try:
                value = cast_strings(value, "U" if self.is_onnx else "S", "strict")
            except UnicodeDecodeError as error:
                raise InputError(f"{self.label}: invalid UTF-8") from error
        return value, notes

    def convert_signal(self, array: Array, values: ValueMode) -> Conversion:
        """Convert pixels or audio samples. The diagnostics cover only quantization and warnings."""
        value, notes = self.convert_values(array, array.shape, values)
        is_quantized = values == "real" and get_valid_quantization(self.operand) is not None
        return value, [note for note in notes if is_quantized or note.severity == "warning"]

    def convert_array(self, array: Array, notes: Sequence[Note] = ()) -> ConvertedInput:
        """Convert an array whose shape differs from the accepted one at most by axes of size 1."""
        dtype = DataType.from_numpy(array.dtype)
        notes = [*notes, f"{array.dtype if dtype is DataType.UNKNOWN else dtype} {format_dims(array.shape)}"]
        if self.operand.dtype in (DataType.SEQUENCE, DataType.OPTIONAL) and array.dtype.hasobject:
            return ConvertedInput(array, notes)
        dims = match_unit_axes(array.shape, self.shape)
        frame_dims = match_unit_axes(array.shape[1:], self.shape) if array.ndim and len(array) > 1 else None
        has_frame_axis = self.model is not None and dims is None and array.ndim - 1 == self.shape.rank
        if frame_dims is not None and (has_frame_axis or self.splits_frames):
            return self._build_result(array, frame_dims, len(array), notes)
        if dims is None:
            raise make_shape_error(array.shape, self.shape, self.label, may_be_frames=self.model is not None)
        if dims != array.shape:
            notes.append(f"reshaped to {format_dims(dims)}, which differs only by axes of size 1")
        return self._build_result(array, dims, None, notes)

    def convert_flat(self, array: Array, notes: Sequence[Note], hint: str = "") -> ConvertedInput:
        """Convert values without a shape, which fill the operand in row-major order."""
        count, default_dims, frame_size = array.size, self.default_dims, self.element_count
        repeat_count = count // frame_size if frame_size and count % frame_size == 0 and self.model is not None else 0
        if default_dims is not None and repeat_count > 1 and self.splits_frames:
            return self._build_result(array, default_dims, repeat_count, notes)
        dims = default_dims if count == frame_size else infer_dims(count, self.shape, self.label)
        if dims is None:
            if repeat_count > 1:
                hint += f" If it is a sequence of {repeat_count:,} frames, pass {format_option('frames', True)}."
            expected = f"shape {self.shape.dims_text}" + (f" ({frame_size:,} values)" if self.shape.static_dims else "")
            raise self.label.make_error(expected, format_plural(count, "value"), hint.strip())
        shape_hint = None if dims == default_dims else f"assumed; {format_option('shapes')} changes it"
        note = Diagnostic(f"reshaped to {format_dims(dims)}", hint=shape_hint)
        return self._build_result(array, dims, None, [*notes, note])

    def _build_result(self, array: Array, dims: Dims, frame_count: int | None, notes: Sequence[Note]) -> ConvertedInput:
        if frame_count is not None:
            notes = [*notes, f"split into {format_plural(frame_count, 'frame')} of {format_dims(dims)}"]
        shape = dims if frame_count is None else (frame_count, *dims)
        value, conversion_notes = self.convert_values(array.reshape(shape), dims)
        if all(note.severity == "warning" for note in conversion_notes):
            conversion_notes.insert(0, Diagnostic("values unchanged", code="values_unchanged"))
        return ConvertedInput(value, [*notes, *conversion_notes], frame_count is not None)


class _ShapeProbe(InputSpec):
    def convert_values(self, array: Array, dims: Dims, values: ValueMode | None = None) -> Conversion:
        return array, []


def make_probe(spec: InputSpec, dims: Dims) -> tuple[InputSpec, Array]:
    """Return a spec that only validates shapes, and a zero-stride array of shape `dims` to pass to it."""
    return _ShapeProbe(**vars(spec)), np.broadcast_to(np.uint8(0), dims)
