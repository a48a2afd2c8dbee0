"""Computes bounding boxes around the nodes of each backend and layout."""

from collections.abc import Sequence
from typing import NamedTuple

from neurun_viz.core.render.labels import measure_text_width

_PADDING_SIDE, _PADDING_TOP, _PADDING_BOTTOM = 12, 18, 10


class Area(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float
    region: str = ""
    is_optional: bool = False
    """An edge, label or stub: enclosed if possible, and never an obstacle for other regions."""

    def intersects(self, other: Area) -> bool:
        overlaps_horizontally = self.left < other.right and other.left < self.right
        return overlaps_horizontally and self.top < other.bottom and other.top < self.bottom


def merge_areas(areas: Sequence[Area]) -> Area:
    lefts, tops, rights, bottoms, regions, _ = zip(*areas, strict=True)
    return Area(min(lefts), min(tops), max(rights), max(bottoms), regions[0])


def compute_region_boxes(areas: list[Area]) -> list[Area]:
    """Merge `areas` (sorted top to bottom) into boxes that intersect no node of another region."""
    assigned = [area for area in areas if area.region]
    required = [area for area in assigned if not area.is_optional]
    if len({area.region for area in required}) == 1:
        return [merge_areas([_pad_area(area) for area in assigned])]
    boxes: list[Area] = []
    for area in assigned:
        padded = _pad_area(area)
        obstacles = [other for other in (*required, *boxes) if other.region != area.region]
        for box in [box for box in boxes if box.region == area.region][:-4:-1]:
            expanded = _merge_intersecting(merge_areas([box, padded]), boxes)
            # An optional area extends a box only if a node of its region is in the same rank.
            is_near = padded.top - box.bottom < (0 if area.is_optional else 160) and (
                not area.is_optional or _has_node_in_rank(area, required)
            )
            if is_near and not any(expanded.intersects(other) for other in obstacles):
                boxes = [*(other for other in boxes if not expanded.intersects(other)), expanded]
                break
        else:
            if not area.is_optional:
                boxes.append(padded)
    return boxes


def _has_node_in_rank(area: Area, required: list[Area]) -> bool:
    return any(other.region == area.region and other.top <= area.top <= other.bottom for other in required)


def _merge_intersecting(box: Area, boxes: list[Area]) -> Area:
    while (expanded := merge_areas([box, *(b for b in boxes if b.region == box.region and b.intersects(box))])) != box:
        box = expanded
    return box


def _pad_area(area: Area) -> Area:
    # The region name must fit left of the incoming edge at the center.
    name_width = 0 if area.is_optional else measure_text_width(area.region, 9, True) + 14
    left = min(area.left - _PADDING_SIDE, (area.left + area.right) / 2 - name_width)
    right = area.right + (_PADDING_SIDE if area.is_optional else area.left - left)
    return Area(left, area.top - _PADDING_TOP, right, area.bottom + _PADDING_BOTTOM, area.region)
