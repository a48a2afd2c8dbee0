"""Non-max suppression and TFLite_Detection_PostProcess."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels import suppression
from neurun_viz.core.kernels.ranking import top_k
from neurun_viz.core.kernels.rearrange import broadcast_to, to_int
from neurun_viz.core.ops.checks import require_rank, require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.nodes import annotate
from neurun_viz.core.ops.registry import TFLITE, TFLITE_CUSTOM
from neurun_viz.core.ops.site import Site, get_quantization
from neurun_viz.core.ops.tflite.quantization import TfliteDequantize
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

_ZERO = np.zeros((), np.float32)


@TFLITE.kernel("NON_MAX_SUPPRESSION_V4", Kind.OTHER, types=(DataType.FLOAT32,), dynamic_shape=True)
def non_max_suppression_v4(
    boxes: Array, scores: Array, max_output_size: Array, iou_threshold: Array, score_threshold: Array
) -> tuple[Array, Array]:
    selected, _, count = non_max_suppression_v5(boxes, scores, max_output_size, iou_threshold, score_threshold, _ZERO)
    return selected, count


@TFLITE.kernel("NON_MAX_SUPPRESSION_V5", Kind.OTHER, types=(DataType.FLOAT32,), dynamic_shape=True)
def non_max_suppression_v5(
    boxes: Array, scores: Array, max_output_size: Array, iou_threshold: Array, score_threshold: Array, sigma: Array
) -> tuple[Array, Array, Array]:
    require_rank("scores", scores, 1)
    require_shape("boxes", boxes, (len(scores), 4))
    output_size = to_int(max_output_size, "max_output_size")
    if output_size < 0 or sigma.item() < 0:
        raise KernelError(f"max_output_size and sigma must be non-negative, got {output_size} and {sigma}")
    selected = broadcast_to((output_size,), np.zeros((), np.int32))
    selected_scores = broadcast_to((output_size,), _ZERO)
    thresholds = iou_threshold.item(), score_threshold.item(), sigma.item()
    candidates = suppression.select_boxes_soft(suppression.sort_corners(boxes), scores, *thresholds)
    results = list(islice(candidates, output_size))
    for position, (box, score) in enumerate(results):
        selected[position], selected_scores[position] = box, score
    return selected, selected_scores, np.array(len(results), np.int32)


@TFLITE_CUSTOM.tree(
    "TFLite_Detection_PostProcess",
    Kind.OTHER,
    types=(DataType.FLOAT32, DataType.UINT8, DataType.INT8),
    # Converter-internal attributes.
    ignores=("_output_quantized", "_output_types", "_output_shapes", "_support_output_type_float_in_quantized_op"),
)
def detection_post_process(
    site: Site,
    *,
    num_classes: int,
    max_detections: int,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    nms_score_threshold: float = 0.0,
    max_classes_per_detection: int = 1,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
) -> Expr:
    counts = [int(n) for n in (num_classes, max_detections, max_classes_per_detection, detections_per_class)]
    if min(counts if use_regular_nms else counts[:3]) < 1:
        raise KernelError(f"num_classes and the detection limits must be positive, got {counts}")
    if not 0 < nms_iou_threshold <= 1:
        raise KernelError(f"nms_iou_threshold must be in (0, 1], got {nms_iou_threshold:g}")
    suppressor = _BoxSuppressor(nms_score_threshold, nms_iou_threshold, *counts)
    scales = np.array([y_scale, x_scale, h_scale, w_scale], np.float32)
    boxes = Apply(
        "DecodeBoxes",
        partial(_decode_boxes, scales),
        _load_float(site, 0, "box encodings"),
        _load_float(site, 2, "anchors"),
        note="all boxes: top, left, bottom, right",
    )
    suppress = suppressor.run_regular_nms if use_regular_nms else suppressor.run_fast_nms
    return Apply("NonMaxSuppression", suppress, boxes, _load_float(site, 1, "class scores"))


def _load_float(site: Site, slot: int, note: str) -> Expr:
    operand = site.get_input(slot)
    if operand.dtype is DataType.FLOAT32:
        return Load(slot)
    return annotate(TfliteDequantize(Load(slot), get_quantization(operand)), note)


def _decode_boxes(scales: Array, encodings: Array, anchors: Array) -> Array:
    """Boxes are in center-size format. An encoding is relative to its anchor and may end in keypoints."""
    if encodings.ndim != 3 or len(encodings) != 1 or encodings.shape[2] < 4:
        raise KernelError(f"box_encodings: expected shape [1, N, ≥4], got {list(encodings.shape)}")
    require_shape("anchors", anchors, (encodings.shape[1], 4))
    # Transposed, so that numpy's inner loops iterate over the boxes.
    offsets = encodings[0, :, :4].T.astype(np.float64, order="C") / scales[:, None]
    centers, sizes = anchors.T.astype(np.float64, order="C").reshape(2, 2, -1)
    if (sizes < 0).any():
        raise KernelError(f"anchor sizes must be non-negative, got {sizes.min():g}")
    box_centers, half_sizes = offsets[:2] * sizes + centers, 0.5 * np.exp(offsets[2:]) * sizes
    return suppression.convert_centers_to_corners(box_centers.T.astype(np.float32), half_sizes.T.astype(np.float32))


@dataclass(frozen=True)
class _BoxSuppressor:
    """Fast and regular NMS. Both return boxes, classes, scores and the detection count, zero-padded."""

    score_threshold: float
    iou_threshold: float
    class_count: int
    max_detections: int
    classes_per_box: int
    boxes_per_class: int

    def run_fast_nms(self, boxes: Array, predictions: Array) -> tuple[Array, ...]:
        scores = self._drop_background(boxes, predictions)
        best = scores[np.arange(len(scores)), scores.argmax(1)]
        selected = list(islice(self._select_boxes(boxes, best), self.max_detections))
        best_scores, best_classes = top_k(scores[selected], min(self.classes_per_box, self.class_count))
        indices = np.arange(len(selected))[:, None] * self.classes_per_box + np.arange(best_classes.shape[1])
        return self._pad_outputs(indices, boxes[selected][:, None], best_classes, best_scores)

    def run_regular_nms(self, boxes: Array, predictions: Array) -> tuple[Array, ...]:
        scores = self._drop_background(boxes, predictions)

        def iter_candidates(label: int) -> Iterator[tuple[float, int, int]]:
            for box in islice(self._select_boxes(boxes, scores[:, label]), self.boxes_per_class):
                yield -scores.item(box, label), label, box

        results = list(islice(heapq.merge(*map(iter_candidates, range(self.class_count))), self.max_detections))
        labels, selected = [label for _, label, _ in results], [box for _, _, box in results]
        return self._pad_outputs(np.arange(len(results)), boxes[selected], np.array(labels), scores[selected, labels])

    def _select_boxes(self, boxes: Array, scores: Array) -> Iterator[int]:
        return suppression.select_boxes(boxes, scores, scores >= self.score_threshold, self.iou_threshold)

    def _drop_background(self, boxes: Array, predictions: Array) -> Array:
        if predictions.shape not in ((1, len(boxes), self.class_count), (1, len(boxes), self.class_count + 1)):
            expected = f"[1, {len(boxes)}, {self.class_count} or {self.class_count + 1}]"
            raise KernelError(f"class_predictions: expected shape {expected}, got {list(predictions.shape)}")
        return predictions[0, :, -self.class_count :]

    def _pad_outputs(self, indices: Array, boxes: Array, classes: Array, scores: Array) -> tuple[Array, ...]:
        capacity = self.max_detections * self.classes_per_box
        outputs = [broadcast_to(dims, _ZERO) for dims in ((1, capacity, 4), (1, capacity), (1, capacity))]
        for output, values in zip(outputs, (boxes, classes, scores), strict=True):
            output[0, indices] = values
        return *outputs, np.array([len(indices)], np.float32)
