"""Metadata on the semantics of a model's inputs and outputs."""

from dataclasses import dataclass
from typing import Literal

from neurun_viz.core.ir.operand import OperandRef


@dataclass(frozen=True)
class AudioFormat:
    """The waveform that an input expects. None means that the metadata omits the field."""

    sample_rate: int | None = None
    channel_count: int | None = None


@dataclass(frozen=True)
class Labels:
    names: tuple[str, ...]
    kind: Literal["axis", "value"] = "axis"
    """Axis labels name the indices along an axis; value labels name the integer values of the elements."""


@dataclass(frozen=True)
class BoxFormat:
    encoding: Literal["corners", "upper_left", "center"]
    """The components are (left, top, right, bottom), (left, top, width, height) or (x, y, width, height)."""
    order: tuple[int, ...] = (0, 1, 2, 3)
    """For each component, its index along the last axis."""
    unit: Literal["ratio", "pixel"] | None = None


@dataclass(frozen=True)
class Detector:
    """The operands of a detection result, with one detection per row."""

    boxes: OperandRef
    classes: OperandRef
    scores: OperandRef
    count: OperandRef | None
    """The operand with the number of valid boxes. If None, all rows are valid."""
    box_format: BoxFormat
    class_count: int | None = None
    has_background_class: bool = False
    """Whether the detector drops a class 0 and numbers the remaining `class_count` classes from 0."""
    rows_per_box: int = 1
    """Each box is repeated in this many rows, one for each of its top classes."""

    @property
    def operands(self) -> tuple[OperandRef, ...]:
        return self.boxes, self.classes, self.scores, *filter(None, [self.count])
