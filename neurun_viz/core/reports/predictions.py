"""Reports outputs as predictions: the top classes, the class counts, or a table of detections."""

from dataclasses import dataclass
from typing import Any

from neurun_viz.core.analysis.detections import DetectionShapeError, decode_detections, format_detections
from neurun_viz.core.analysis.labeling import Labeler
from neurun_viz.core.ir import Detector
from neurun_viz.core.replay.timeline import NamedValue
from neurun_viz.core.reports.results import NamedValues, RunResults
from neurun_viz.core.tensors.classification import (
    count_classes,
    format_counted_classes,
    format_ranked_classes,
    is_real,
    rank_classes,
    to_class_indices,
    to_float64,
)

_UNIT_DESCRIPTIONS = {"ratio": ", as fractions of the input's size", "pixel": ", in pixels", None: ""}


@dataclass(frozen=True)
class Prediction:
    title: str
    lines: list[str]
    json_fields: dict[str, Any]

    def format_block(self) -> list[str]:
        return [f"{self.title}:", *(f"  {line}" for line in self.lines)]


def predict_classes(output: NamedValue, labeler: Labeler, results: RunResults, count: int = 5) -> Prediction | None:
    """Return None if `output` contains neither class scores nor labeled class indices."""
    operand, value, ref = output.operand, output.value, output.ref
    if not value.size or not is_real(value) or any(ref in d.operands for d in labeler.model.detectors):
        return None
    if labeler.is_class_scores(output):
        return _rank_scores(output, labeler, results, count)
    if (labels := labeler.find_value_labels(ref)).names:
        title, indices = "most frequent values", to_class_indices(operand, value)
    elif value.ndim > 1 and value.size > value.shape[-1] > 1:
        if not (labels := labeler.find_axis_labels(ref, value.shape[-1])).names:
            return None
        title, indices = "most often highest along the last axis", to_float64(operand, value).argmax(axis=-1)
    else:
        return None
    classes = count_classes(indices, labels.names, count)
    lines = [*format_counted_classes(classes), *filter(None, [labels.mismatch])]
    return Prediction(title, lines, {"classes": [vars(counted) for counted in classes]})


def predict_detections(detector: Detector, outputs: NamedValues, labeler: Labeler, count: int) -> Prediction | None:
    """The text has at most `count` rows, and the JSON all. Return None until the outputs are computed."""
    if not all(ref in outputs for ref in detector.operands):
        return None
    labels, unit = labeler.find_value_labels(detector.classes), detector.box_format.unit
    try:
        detections = decode_detections(detector, [outputs[ref] for ref in detector.operands], labels.names)
    except DetectionShapeError as error:
        return Prediction("cannot decode the detections", [str(error)], {"detections": []})
    lines = format_detections(detections[:count]) or ["none"]
    if len(detections) > count:
        lines.append(f"and {len(detections) - count:,} more")
    boxes_name = outputs[detector.boxes].name
    return Prediction(
        f"detections, with the boxes of {boxes_name}{_UNIT_DESCRIPTIONS[unit]}",
        [*lines, *filter(None, [labels.mismatch])],
        {"detections": [vars(detection) | {"unit": unit, "boxes": boxes_name} for detection in detections]},
    )


def _rank_scores(output: NamedValue, labeler: Labeler, results: RunResults, count: int) -> Prediction:
    labels, title = labeler.find_axis_labels(output.ref, output.value.size), "highest"
    if (scores := results.get_mean_scores(output)) is None:
        scores = to_float64(output.operand, output.value)
    else:
        title = f"highest mean over {results.debugger.frame + 1:,} frames"
    classes = rank_classes(scores, labels.names, count)
    lines = [*format_ranked_classes(classes), *filter(None, [labels.mismatch])]
    return Prediction(title, lines, {"top": [vars(ranked) for ranked in classes]})
