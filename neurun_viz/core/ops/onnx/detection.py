"""NonMaxSuppression and RoiAlign."""

from itertools import islice
from typing import Any

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.kernels import suppression, warping
from neurun_viz.core.kernels.indexing import normalize_indices
from neurun_viz.core.kernels.precision import compute_in_float32
from neurun_viz.core.kernels.rearrange import broadcast_to, to_int
from neurun_viz.core.ops.checks import require_rank, require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.onnx.attribute_checks import require_supported
from neurun_viz.core.ops.onnx.rearrange import NCHW_TRAITS
from neurun_viz.core.ops.registry import FLOATS, ONNX, OperationTraits
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

_ROI_ALIGN = NCHW_TRAITS | OperationTraits(types=FLOATS)
_COORDINATE_MODES = ("half_pixel", "output_half_pixel")


@ONNX.kernel("NonMaxSuppression", Kind.OTHER, since=10, types=(DataType.FLOAT32,))
def non_max_suppression(
    boxes: Array,
    scores: Array,
    max_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    """Return `selected_indices`: rows of (batch index, class index, box index)."""
    require_rank("scores", scores, 3)
    require_shape("boxes", boxes, (len(scores), scores.shape[2], 4))
    max_boxes = 0 if max_per_class is None else max(to_int(max_per_class, "max_output_boxes_per_class"), 0)
    max_iou = 0.0 if iou_threshold is None else iou_threshold.item()
    if not 0 <= max_iou <= 1:
        raise KernelError(f"iou_threshold: expected 0 to 1, got {max_iou:g}")
    if center_point_box:
        corners = suppression.convert_centers_to_corners(boxes[..., :2], boxes[..., 2:] / 2)
    else:
        corners = suppression.sort_corners(boxes)
    eligible = np.ones(scores.shape, bool) if score_threshold is None else scores > score_threshold.item()
    rows = [
        (batch, class_index, box)
        for batch, class_index in np.argwhere(eligible.any(2)).tolist()
        for box in islice(
            suppression.select_boxes(corners[batch], scores[batch, class_index], eligible[batch, class_index], max_iou),
            max_boxes,
        )
    ]
    return np.array(rows, np.int64).reshape(-1, 3)


@ONNX.kernel("RoiAlign", Kind.POOLING, **(_ROI_ALIGN | {"since": 10}))
def roi_align_10(x: Array, rois: Array, batch_indices: Array, **attributes: Any) -> Array:
    return roi_align(x, rois, batch_indices, coordinate_transformation_mode="output_half_pixel", **attributes)


@ONNX.kernel("RoiAlign", Kind.POOLING, **(_ROI_ALIGN | {"since": 16}))
@compute_in_float32
def roi_align(
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "half_pixel",
) -> Array:
    require_supported("mode", mode, ("avg", "max"))
    require_supported("coordinate_transformation_mode", coordinate_transformation_mode, _COORDINATE_MODES)
    require_rank("X", x, 4)
    require_shape("rois", rois, (batch_indices.size, 4))
    is_half_pixel = coordinate_transformation_mode == "half_pixel"
    corners = rois[:, ::-1] * spatial_scale - (0.5 if is_half_pixel else 0)
    starts, sizes = corners[:, 2:], corners[:, :2] - corners[:, 2:]
    if not is_half_pixel:
        sizes = np.maximum(sizes, 1)
    result = broadcast_to((len(rois), x.shape[1], output_height, output_width), np.zeros((), x.dtype))
    for roi_index, batch in enumerate(normalize_indices(batch_indices, len(x), allow_negative=False).tolist()):
        result[roi_index] = warping.roi_align(
            x[batch], starts[roi_index], sizes[roi_index], result.shape[2:], sampling_ratio, mode == "max"
        )
    return result
