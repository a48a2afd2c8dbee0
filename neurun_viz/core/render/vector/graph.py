"""Draws a graph as one panel per band."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from neurun_viz.core.render import palette
from neurun_viz.core.render.labels import measure_text_width, sanitize_label
from neurun_viz.core.render.layout.ranks import EdgeSegment, RankLayout, compute_layout
from neurun_viz.core.render.layout.worker import call_layout_worker
from neurun_viz.core.render.scene.bands import BandPartition
from neurun_viz.core.render.scene.elements import Band, Detail, Edge
from neurun_viz.core.render.scene.graph_selection import GraphSelection
from neurun_viz.core.render.scene.marks import get_node_marks
from neurun_viz.core.render.scene.view import Marks
from neurun_viz.core.render.vector.figure import Figure, Pen, Rect, Stroke, Text, build_arrowhead, format_operation_id
from neurun_viz.core.render.vector.nodes import draw_endpoint, draw_node, measure_node
from neurun_viz.core.render.vector.regions import Area, compute_region_boxes, merge_areas

_COLUMN_WIDTH = 7
_LABEL_FONT_SIZE = 9.5
_LABEL_LINE_HEIGHT = 11.5
_LABEL_GAP = 6
_ARROW_LENGTH = 7
_RANK_GAP_FACTOR = 0.11
"""The extra height between two ranks, per point of an edge's horizontal offset."""


def draw_graph_panels(selection: GraphSelection, marks: Marks) -> list[tuple[str, Figure]]:
    """Return (title, figure) for each band."""
    partition = BandPartition(selection)
    # The worker lays out one band while this thread builds or draws another.
    pool = ThreadPoolExecutor(1)
    try:
        bands = (partition.build_band(index) for index in range(partition.band_count))
        annotated = (_add_overlay_details(band, selection, marks) for band in bands)
        jobs = [(band, pool.submit(_compute_band_layout, band)) for band in annotated]
        return [(band.title, _VectorRenderer(band, job.result(), selection, marks).draw()) for band, job in jobs]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _add_overlay_details(band: Band, selection: GraphSelection, marks: Marks) -> Band:
    """Insert the overlay value as the first detail line of each node."""
    for index, node in enumerate(band.nodes):
        if marks.overlay and (overlay_value := get_node_marks(marks, selection.index, node.operations).overlay_value):
            line = Detail(sanitize_label(marks.overlay.title, 16), sanitize_label(overlay_value.text, 32))
            band.nodes[index] = replace(node, details=(line, *node.details))
    return band


def _compute_band_layout(band: Band) -> RankLayout:
    widths = [int(measure_node(node)[0] / _COLUMN_WIDTH) | 1 for node in band.nodes]
    labeled_widths = widths.copy()
    for edge in band.edges:
        labeled_widths[edge.tail] = max(labeled_widths[edge.tail], int(_measure_label(edge) / _COLUMN_WIDTH) | 1)
    margin = 4 if len({node.region for node in band.nodes} - {""}) < 2 else 8
    return call_layout_worker(compute_layout, band, widths, [width + margin for width in labeled_widths])


def _measure_label(edge: Edge) -> float:
    return max((measure_text_width(line, _LABEL_FONT_SIZE) for line in edge.lines), default=0)


class _VectorRenderer:
    def __init__(self, band: Band, layout: RankLayout, selection: GraphSelection, marks: Marks) -> None:
        self.band, self.layout, self.selection, self.marks = band, layout, selection, marks
        self.lines, self.labels, self.node_layer = Figure(), Figure(), Figure()
        self.node_count = len(band.nodes)
        self.areas: list[Area] = []
        self.bottoms: dict[int, float] = {}
        self.regions = self._assign_regions()

    def draw(self) -> Figure:
        y, has_inputs = 0.0, set[int]()
        for rank, (vertices, segments) in enumerate(zip(self.layout.ranks, self.layout.segments, strict=True)):
            end = self._add_rank(vertices, y, has_inputs)
            following = self.layout.ranks[rank + 1] if segments else []
            nodes = (self.band.nodes[vertex] for vertex in (*vertices, *following) if vertex < self.node_count)
            # A region's border needs padding below its last rank and above its first.
            has_border = len({node.region for node in nodes if node.kind != "stub"}) > 1
            end += 8 if has_border else 0
            bend = self._add_labels(segments, end)
            offsets = (abs(x - segment.tail_column) for segment in segments for x in segment.head_columns)
            max_offset = max(offsets, default=0) * _COLUMN_WIDTH
            y = bend + (min(90, 24 + max_offset * _RANK_GAP_FACTOR) if max_offset else 14 if bend > end else 26)
            y += 18 if has_border else 0
            for segment in segments:
                self._add_segment(segment, bend, y)
            has_inputs = {head for segment in segments for head in segment.heads}
        return self._compose_panel()

    def _assign_regions(self) -> list[str]:
        """Return each vertex's region. A stub inherits its node's, and a virtual node its producer's."""
        regions = [node.region for node in self.band.nodes]
        for edge in self.band.edges:
            for stub, other in ((edge.tail, edge.head), (edge.head, edge.tail)):
                if self.band.nodes[stub].kind == "stub" and not regions[stub]:
                    regions[stub] = regions[other]
        virtual_regions = {
            segment.tail: regions[segment.edge.tail] for segments in self.layout.segments for segment in segments
        }
        return regions + [virtual_regions[vertex] for vertex in range(len(regions), len(self.layout.columns))]

    def _add_rank(self, vertices: list[int], y: float, has_inputs: set[int]) -> float:
        graph, marks, drawn = self.selection.index, self.marks, {}
        for vertex in vertices:
            if vertex >= self.node_count:
                continue
            node = self.band.nodes[vertex]
            if node.is_endpoint:
                drawn[vertex] = draw_endpoint(node, graph, (graph, node.operand) == marks.selected_operand)
            else:
                node_marks = get_node_marks(marks, graph, node.operations)
                drawn[vertex] = draw_node(node, graph, node_marks, bool(marks.overlay))
                # A stub may link to any operation in a fold.
                drawn[vertex].parts += [Figure(id=format_operation_id(graph, index)) for index in node.operations[1:]]
        end = y + max((figure.height for figure in drawn.values()), default=0)
        for vertex in vertices:
            x, region = self.layout.columns[vertex] * _COLUMN_WIDTH, self.regions[vertex]
            if figure := drawn.get(vertex):
                top = y if vertex in has_inputs else end - figure.height
                self.node_layer.add_child(figure, x - figure.width / 2, top)
                self.bottoms[vertex] = top + figure.height
                extent = figure.x, top, figure.x + figure.width, top + figure.height
                self.areas.append(Area(*extent, region, is_optional=self.band.nodes[vertex].kind == "stub"))
            else:
                self.bottoms[vertex] = y
                self.areas.append(Area(x, y, x, end, region, is_optional=True))
        return end

    def _add_labels(self, segments: list[EdgeSegment], y: float) -> float:
        """Position each label right of, left of or over its edge, as space allows. Returns the bottom y."""
        segments = sorted(segments, key=lambda segment: segment.tail_column)
        occupied_end, end = -math.inf, y
        for segment, following in zip(segments, [*segments[1:], None], strict=False):
            x = segment.tail_column * _COLUMN_WIDTH
            lines = segment.edge.lines
            width = _measure_label(segment.edge)
            free, occupied_end = occupied_end + _LABEL_GAP, max(occupied_end, x)
            if segment.tail >= self.node_count or not lines:
                continue
            limit = following.tail_column * _COLUMN_WIDTH - _LABEL_GAP if following else math.inf
            candidates = (x + _LABEL_GAP, x - _LABEL_GAP - width, min(max(free, x - width / 2), limit - width))
            left = next((start for start in candidates if free <= start and start + width <= limit), None)
            if left is None:
                continue
            height = len(lines) * _LABEL_LINE_HEIGHT
            if left < x < left + width:
                self.labels.add_parts(Rect(left - 2, y + 6, width + 4, height + 1, palette.BACKGROUND, None, 3))
            for index, line in enumerate(lines):
                color = palette.LINE if index else segment.edge.color or palette.FOLD
                self.labels.add_parts(Text(left, y + 15.5 + index * _LABEL_LINE_HEIGHT, line, _LABEL_FONT_SIZE, color))
            occupied_end, end = max(occupied_end, left + width), max(end, y + height + 6)
            is_internal = all(self.regions[head] == self.regions[segment.tail] for head in segment.heads)
            region = self.regions[segment.tail] if is_internal else ""
            self.areas.append(Area(left, y, left + width - 6, y, region, is_optional=True))
        return end

    def _add_segment(self, segment: EdgeSegment, bend: float, y: float) -> None:
        edge, ref = segment.edge, (self.selection.index, segment.edge.operand)
        pen = Pen(palette.LINE, 1.3)
        if ref == self.marks.selected_operand:
            pen = Pen(palette.SELECTED, 2.6)
        elif edge.effect:
            pen = Pen(edge.color, 1.5, edge.effect == "removed")
        start_x, start_y = start = segment.tail_column * _COLUMN_WIDTH, self.bottoms[segment.tail]
        if ref in self.marks.edited and segment.tail < self.node_count:
            badge = Text(start_x - 6, start_y + 15, "edited", _LABEL_FONT_SIZE, palette.ERROR, True, "end")
            self.labels.add_parts(badge)
        for head, column in zip(segment.heads, segment.head_columns, strict=True):
            x, is_node = column * _COLUMN_WIDTH, head < self.node_count
            end_y = y - _ARROW_LENGTH if is_node else y
            if x == start_x:
                self.lines.add_parts(Stroke([start, (x, end_y)], pen))
            else:
                control_offset = (end_y - bend) * 0.85
                straight = [start, start, (start_x, bend), (start_x, bend)]
                curve = [(start_x, bend + control_offset), (x, end_y - control_offset), (x, end_y)]
                self.lines.add_parts(Stroke([*straight, *curve], pen, curved=True))
            if is_node:
                self.lines.add_parts(build_arrowhead(x, y, pen.color))

    def _compose_panel(self) -> Figure:
        if not self.areas:
            return Figure()
        background, boxes = Figure(), compute_region_boxes(self.areas)
        placements = self.selection.graph_plan.placements
        backends = {node.region: placements[node.operations[0]].backend for node in self.band.nodes if node.region}
        for left, top, right, bottom, region, _ in boxes:
            color = self.selection.backends[backends[region]]
            fill, pen = palette.lighten_color(color, 0.94), Pen(palette.lighten_color(color))
            background.add_parts(Rect(left, top, right - left, bottom - top, fill, pen, 10))
            background.add_parts(Text(left + 8, top + 12.5, region, 9, color, True))
        left, top, right, bottom, *_ = merge_areas([*self.areas, *boxes])
        content = Figure(x=20 - left, y=14 - top, parts=[background, self.node_layer, self.lines, self.labels])
        return Figure(right - left + 40, bottom - top + 22, parts=[content])
