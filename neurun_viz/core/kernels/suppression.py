"""Non-maximum suppression. A box is (y_min, x_min, y_max, x_max)."""

import heapq
from collections.abc import Iterator

import numpy as np

from neurun_viz.core.support.arrays import Array

_BATCH_SIZE = 64


def sort_corners(boxes: Array) -> Array:
    """Convert any two opposite corners to minimum and maximum corners."""
    first, second = boxes[..., :2], boxes[..., 2:]
    return np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)


def convert_centers_to_corners(centers: Array, half_sizes: Array) -> Array:
    return np.concatenate([centers - half_sizes, centers + half_sizes], -1)


def compute_iou(first: Array, second: Array) -> Array:
    """Return the pairwise intersection over union of `first` and `second`. It is 0 for empty boxes."""
    (top, left, bottom, right), (tops, lefts, bottoms, rights) = first.T[..., None], second.T
    heights = np.maximum(np.minimum(bottom, bottoms) - np.maximum(top, tops), 0)
    intersection = heights * np.maximum(np.minimum(right, rights) - np.maximum(left, lefts), 0)
    union = (bottom - top) * (right - left) + (bottoms - tops) * (rights - lefts) - intersection
    return np.divide(intersection, union, out=np.zeros_like(intersection), where=intersection > 0)


def select_boxes(boxes: Array, scores: Array, eligible: Array, iou_threshold: float) -> Iterator[int]:
    """Lazily yield the indices of the `eligible` boxes that are not suppressed, by descending score."""
    candidates = np.flatnonzero(eligible)
    if not candidates.size:
        return
    yield int(candidates[scores[candidates].argmax()])
    ranked = candidates[(-scores[candidates]).argsort(stable=True)]
    selected = ranked[:1].tolist()
    for start in range(1, len(ranked), _BATCH_SIZE):
        group = ranked[start : start + _BATCH_SIZE]
        group = group[~(compute_iou(boxes[selected], boxes[group]) > iou_threshold).any(0)]
        exceeds_threshold = compute_iou(boxes[group], boxes[group]) > iou_threshold
        suppressed = np.zeros(len(group), bool)
        for index, box in enumerate(group.tolist()):
            if not suppressed[index]:
                suppressed |= exceeds_threshold[index]
                selected.append(box)
                yield box


class _BoxCandidate:
    """Ordered by score only, so that ties are popped in the order of LiteRT's priority queue."""

    def __init__(self, box: int, score: np.float32) -> None:
        self.box, self.score = box, score
        self.compared_count = 0

    def __lt__(self, other: _BoxCandidate) -> bool:
        return bool(self.score > other.score)


def select_boxes_soft(
    boxes: Array, scores: Array, iou_threshold: float, score_threshold: float, sigma: float
) -> Iterator[tuple[int, float]]:
    """Yield (box index, score). If `sigma` > 0, an IoU below `iou_threshold` decays the score (Soft-NMS)."""
    queue: list[_BoxCandidate] = []
    for box in np.flatnonzero(scores > score_threshold).tolist():
        heapq.heappush(queue, _BoxCandidate(box, scores[box]))
    decay = np.float32(-0.5) / np.float32(sigma) if sigma > 0 else np.float32(0)
    selected: list[int] = []
    for _ in range(len(queue)):
        while queue:
            best = heapq.heappop(queue)
            ious = compute_iou(boxes[best.box, None], boxes[selected[best.compared_count :]])[0, ::-1]
            if (ious >= iou_threshold).any():
                continue
            previous_score = best.score
            best.score = np.exp(decay * ious * ious).prod(initial=previous_score)
            best.compared_count = len(selected)
            if best.score > score_threshold:
                # A selected box is pushed again too: it later suppresses itself, unless it is empty.
                heapq.heappush(queue, best)
            if best.score == previous_score:
                selected.append(best.box)
                yield best.box, float(previous_score)
                break
