"""Decodes a detector's outputs into rows of class, score and box."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurun_viz.core.ir import BoxFormat, Detector
from neurun_viz.core.replay.timeline import NamedValue
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.text import format_dims, format_table
from neurun_viz.core.tensors.classification import get_label, is_real, to_class_indices, to_float64
from neurun_viz.core.tensors.values import format_number

BOX_EDGES = ("left", "top", "right", "bottom")


class DetectionShapeError(NeurunError):
    """The outputs do not have the shapes and types of a list of detections."""


@dataclass(frozen=True)
class Detection:
    batch: int
    index: int
    """The class index that the model outputs."""
    label: str | None
    score: float
    box: dict[str, float]
    """By the names in BOX_EDGES."""


def decode_detections(detector: Detector, named_values: Sequence[NamedValue], labels: Sequence[str]) -> list[Detection]:
    """Return each batch item's valid rows by descending score. `named_values` hold `detector.operands`."""
    _check_shapes(named_values)
    boxes, _, scores, *counts = (to_float64(named_value.operand, named_value.value) for named_value in named_values)
    if not scores.size:
        return []
    batch_size = len(boxes) if boxes.ndim > 2 else 1
    scores = scores.reshape(batch_size, -1)
    classes = to_class_indices(named_values[1].operand, named_values[1].value).reshape(scores.shape)
    corners = _convert_to_corners(boxes.reshape(*scores.shape, 4), detector.box_format)
    box_indices, class_ranks = np.divmod(np.arange(scores.shape[1]), detector.rows_per_box)
    detections = []
    for batch in range(batch_size):
        is_valid = class_ranks < (detector.class_count or detector.rows_per_box)
        if counts:
            is_valid &= box_indices < np.rint(counts[0].flat[batch])
        order = np.argsort(-scores[batch], kind="stable")
        for row in order[is_valid[order]].tolist():
            index = classes.item(batch, row)
            box = dict(zip(BOX_EDGES, corners[batch, row].tolist(), strict=True))
            detections.append(Detection(batch, index, get_label(labels, index), scores.item(batch, row), box))
    return detections


def format_detections(detections: Sequence[Detection]) -> list[str]:
    first_column = 0 if any(detection.batch for detection in detections) else 1
    rows = [
        ("batch", "class", "score", *BOX_EDGES),
        *(
            (
                str(detection.batch),
                f"[{detection.index}] {detection.label or ''}".rstrip(),
                *(format_number(value, 4) for value in (detection.score, *detection.box.values())),
            )
            for detection in detections
        ),
    ]
    return format_table(row[first_column:] for row in rows) if detections else []


def _check_shapes(named_values: Sequence[NamedValue]) -> None:
    boxes, classes, scores, *counts = values = [named_value.value for named_value in named_values]
    batch_size = len(boxes) if boxes.ndim > 2 else 1
    has_rows = boxes.shape[-1:] == (4,) and boxes.size == 4 * classes.size == 4 * scores.size
    if not (has_rows and all(map(is_real, values)) and all(count.size == batch_size for count in counts)):
        actual = ", ".join(
            f"{output.name} {output.value.dtype} {format_dims(output.value.shape)}" for output in named_values
        )
        raise DetectionShapeError(f"expected N×4 boxes, N classes, N scores and any count, got {actual}")


def _convert_to_corners(boxes: Array, box_format: BoxFormat) -> Array:
    components = boxes[..., list(box_format.order)]
    point, size = components[..., :2], components[..., 2:]
    with np.errstate(invalid="ignore"):
        match box_format.encoding:
            case "corners":
                return components
            case "upper_left":
                return np.concatenate([point, point + size], axis=-1)
            case "center":
                return np.concatenate([point - size / 2, point + size / 2], axis=-1)
