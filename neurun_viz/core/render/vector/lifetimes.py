"""Draws lifetimes and memory maps, with time on the y axis and lanes or offsets on the x axis."""

import math
from collections import defaultdict

from neurun_viz.core.compiler.plan import Arena
from neurun_viz.core.render import palette
from neurun_viz.core.render.labels import measure_text_width, sanitize_label
from neurun_viz.core.render.scene.describe import build_operation_node
from neurun_viz.core.render.scene.lifetimes import MAX_LANES, Bar, LifetimeChart
from neurun_viz.core.render.scene.marks import get_node_marks
from neurun_viz.core.render.scene.view import Marks
from neurun_viz.core.render.vector.figure import Figure, Pen, Rect, Stroke, Text, format_operation_id
from neurun_viz.core.render.vector.nodes import draw_badge, get_badges
from neurun_viz.core.support.text import format_bytes

_ROW_HEIGHT = 20
_MAX_LABELED_ROWS = 600
"""Above this operation count, rows shrink and only every Nth is labeled."""
_MAP_WIDTH = 560
_MIN_ARENA_WIDTH = 110
_SMALL_FONT_SIZE = 9.5


def draw_lifetime_panel(chart: LifetimeChart, marks: Marks) -> tuple[str, Figure]:
    title = "Kernel sequence and memory map" if chart.arenas else "Order and lifetimes"
    return title, _LifetimePanelRenderer(chart, marks).draw()


class _LifetimePanelRenderer:
    def __init__(self, chart: LifetimeChart, marks: Marks) -> None:
        self.chart, self.selection, self.marks = chart, chart.selection, marks
        self.row_count = len(self.selection.operations)
        self.label_interval = math.ceil(self.row_count / _MAX_LABELED_ROWS)
        self.row_height = _ROW_HEIGHT / self.label_interval
        self.height = self.row_count * self.row_height
        self.figure = Figure(0, self.height)

    def draw(self) -> Figure:
        labeled_rows = range(0, self.row_count, self.label_interval)
        left = self._add_operations(labeled_rows) + 14
        right = self._add_arenas(left) if self.chart.arenas else self._add_lanes(left)
        for row in labeled_rows:
            outputs = self.chart.format_outputs(self.selection.get_operation(row))
            baseline = row * self.row_height + 13.5
            self.figure.add_text(Text(right + 12, baseline, outputs, _SMALL_FONT_SIZE, palette.FOLD))
        width = self.figure.width + 8
        stripes = [Rect(0, row * self.row_height, width, _ROW_HEIGHT, palette.PANEL) for row in labeled_rows[::2]]
        for ref, color in ((self.marks.selected_operation, palette.SELECTED), (self.marks.current, palette.CURRENT)):
            if ref and ref[0] == self.selection.index and (marked_row := self.chart.find_row(ref[1])) is not None:
                top, height = marked_row * self.row_height, max(2, self.row_height)
                stripes.append(Rect(0, top, width, height, palette.lighten_color(color)))
        self.figure.parts[:0] = stripes
        panel = Figure(width)
        interval_note = [f"1 in {self.label_interval} operations is labeled"] if self.label_interval > 1 else []
        for line, note in enumerate(self.chart.notes + interval_note):
            panel.add_text(Text(0, 10 + 15 * line, note, 10.5, palette.MUTED))
        panel.add_child(self.figure, 0, panel.height + (44 if self.chart.arenas else 12))
        panel.height += 20
        return panel

    def _add_operations(self, labeled_rows: range) -> float:
        selection, figure = self.selection, self.figure
        indent = measure_text_width(str(len(selection.order)), _SMALL_FONT_SIZE) + 8
        for row in labeled_rows:
            index = selection.operations[row]
            node = build_operation_node(selection, selection.get_operation(row))
            marks = get_node_marks(self.marks, selection.index, (index,))
            line = Figure(link=format_operation_id(selection.index, index), tooltip=node.tooltip)
            step = str(selection.positions[index] + 1)
            line.add_parts(Text(indent, 13.5, step, _SMALL_FONT_SIZE, palette.LINE, anchor="end"))
            swatch_color = palette.get_heat_colors(marks.overlay_value.level)[0] if marks.overlay_value else node.color
            line.add_parts(Rect(indent + 7, 4.5, 11, 11, swatch_color, None, 3))
            x = line.add_text(Text(indent + 24, 14, node.heading, 10.5))
            if len(selection.backends) > 1:
                x = line.add_text(Text(x + 6, 14, node.region, _SMALL_FONT_SIZE, palette.MUTED))
            if marks.overlay_value:
                value = sanitize_label(marks.overlay_value.text, 32)
                x = line.add_text(Text(x + 6, 14, value, _SMALL_FONT_SIZE, bold=True))
            for sign, color in get_badges(node, marks):
                line.parts += draw_badge(sign, color, x + 12, 10)
                line.width = (x := x + 15) + 5
            figure.add_child(line, 0, row * self.row_height)
        return figure.width

    def _add_lanes(self, left: float) -> float:
        selection, lanes = self.selection, min(self.chart.lane_count, MAX_LANES)
        pitch = max(5, min(46, 900 / max(1, lanes)))
        for bar in self.chart.lanes:
            if bar.start >= lanes:
                continue
            x = left + bar.start * pitch
            self._add_bar(bar, x + pitch * 0.08, pitch * 0.84, [f"%{bar.operand}"])
            reads = (self.chart.find_row(use.operation) for use in selection.graph.operands[bar.operand].uses)
            for row in reads if self.label_interval == 1 and pitch > 10 else ():
                if row is not None:
                    y = (row + 0.5) * self.row_height
                    self.figure.add_parts(Rect(x + pitch / 2 - 2.5, y - 2.5, 5, 5, palette.BACKGROUND, None, 2.5))
        return left + lanes * pitch

    def _add_arenas(self, left: float) -> float:
        sub_tensors: dict[int, list[str]] = defaultdict(list)
        for operand in self.selection.graph.operands.values():
            if operand.parent_info:
                sub_tensors[operand.parent_info.parent].append(f"%{operand.index}")
        total = sum(arena.size for arena in self.chart.arenas)
        for arena in self.chart.arenas:
            width = max(_MIN_ARENA_WIDTH, _MAP_WIDTH * arena.size / total)
            self._add_axes(arena, left, width)
            for bar in self.chart.get_arena_bars(arena):
                lines = [f"%{bar.operand}", format_bytes(bar.size)]
                if children := sub_tensors.get(bar.operand):
                    lines[1] = sanitize_label(f"{lines[1]}, contains {', '.join(children[:8])}")
                self._add_bar(bar, left + width * (bar.start / arena.size), width * (bar.size / arena.size), lines)
            self._add_bound_and_peak(arena, left, width)
            left += width + 22
        return left - 22

    def _add_axes(self, arena: Arena, left: float, width: float) -> None:
        parts, name = self.figure.parts, f"{sanitize_label(arena.backend, 16)} offset"
        parts.append(Text(left, -24, name, 10.5, self.selection.backends.get(arena.backend, palette.FOREGROUND), True))
        parts.append(Rect(left, 0, width, self.height, None, Pen(palette.LINE, 0.8)))
        step = 1 << (arena.size * 64 // round(width)).bit_length()
        for offset in range(0, arena.size, step):
            x = left + width * (offset / arena.size)
            if offset == 0 or x < left + width - 76:
                parts.append(Stroke([(x, -4), (x, 0)], Pen(palette.LINE)))
                parts.append(Text(x, -7, format_bytes(offset), 9, palette.MUTED))
        parts.append(Text(left + width, -7, format_bytes(arena.size), 9, palette.FOREGROUND, True, "end"))

    def _add_bound_and_peak(self, arena: Arena, left: float, width: float) -> None:
        parts, pen = self.figure.parts, Pen(palette.ERROR, 1.2, dashed=True)
        x = left + width * (arena.lower_bound / arena.size)
        parts.append(Stroke([(x, 0), (x, self.height + 4)], pen))
        bound = f"lower bound {format_bytes(arena.lower_bound)}"
        parts.append(Text(x, self.height + 15, bound, 9, palette.ERROR, anchor="end"))
        if (row := self.chart.find_row(arena.peak_operation)) is not None:
            y, row_height = row * self.row_height, max(self.row_height, 2)
            parts.append(Rect(left - 2, y, width + 4, row_height, None, Pen(palette.ERROR, 1.4), 3))
            parts.append(Rect(left + width - 31, y - 6, 28, 12, palette.ERROR, None, 3))
            parts.append(Text(left + width - 17, y + 3, "peak", 9, palette.BACKGROUND, True, "middle"))

    def _add_bar(self, bar: Bar, x: float, width: float, lines: list[str]) -> None:
        height = (bar.last - bar.first + 1) * self.row_height
        name = sanitize_label(self.selection.graph.operands[bar.operand].name, 120, keep_end=True)
        block = Figure(x=x, y=bar.first * self.row_height, tooltip=f"{' '.join(lines)}\n{name}".strip())
        inset = min(1, height / 6)
        pen = Pen(palette.BACKGROUND, 0.8) if width > 4 and height > 6 else None
        if (self.selection.index, bar.operand) == self.marks.selected_operand:
            pen = Pen(palette.FOREGROUND, 2)
        block.add_parts(Rect(0, inset, max(1, width), height - 2 * inset, bar.color, pen, min(3, width / 4)))
        for line, text in enumerate(lines[: int(height + 1) // _ROW_HEIGHT]):
            baseline = 13.5 + _ROW_HEIGHT * line
            label = Text(min(5, width / 8), baseline, text, _SMALL_FONT_SIZE, palette.BACKGROUND, bold=line == 0)
            if label.x + label.width + 1 > width:
                break
            block.add_parts(label)
        self.figure.add_parts(block)
