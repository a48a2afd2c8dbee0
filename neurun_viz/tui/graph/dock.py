"""The fixed rows at the bottom of the graph pane: the memory strip and the status line."""

from bisect import bisect_left

from rich.segment import Segment
from textual.geometry import Region
from textual.strip import Strip

from neurun_viz.core.compiler.plan import State
from neurun_viz.core.render import Marks, palette
from neurun_viz.core.render.labels import sanitize_label
from neurun_viz.core.render.terminal.diagram import LifetimeDiagram
from neurun_viz.core.support.text import format_bytes
from neurun_viz.tui.graph.painter import TilePainter, overwrite_cells
from neurun_viz.tui.graph.stack import TileStack

_SWATCH_COUNT = 5
_MIN_HEIGHT_FOR_STRIP = 28
_MIN_WIDTH_FOR_STRIP = 8


class GraphDock:
    def __init__(self, stack: TileStack, pane_height: int) -> None:
        self.stack, self.selection, self.width = stack, stack.diagram.selection, stack.pane_width
        plan = self.selection.graph_plan
        self.arenas = [arena for arena in plan.arenas if arena.size]
        is_chart = isinstance(stack.diagram, LifetimeDiagram)
        # The strip is omitted if most operands are dynamic, since it would show few of them.
        is_mostly_static = sum(len(arena.allocations) for arena in self.arenas) > len(plan.dynamic)
        has_strip = is_mostly_static and self.selection.has_lifetimes and not is_chart
        is_large_enough = pane_height >= _MIN_HEIGHT_FOR_STRIP and self.width >= _MIN_WIDTH_FOR_STRIP
        self.strip_height = min(6, pane_height // 8) if has_strip and is_large_enough else 0
        self.height = 1 + self.strip_height + bool(self.strip_height)
        toggle_label = " graph " if is_chart else " map " if self.arenas else " lifetimes "
        self.toggle_button = toggle_label if self.selection.has_lifetimes else ""
        """The button at the end of the status line."""

    def get_operation_at(self, x: int) -> int:
        """Return the index of the operation at column `x` of the memory strip."""
        count = len(self.selection.operations)
        return self.selection.operations[min(count - 1, (2 * x + 1) * count // (2 * self.width))]

    def render_rule(self, painter: TilePainter, marks: Marks) -> Strip:
        """Render the rule above the strip: arena sizes, and markers for the peak and marked operations."""
        markers = [(arena.peak_operation, "▲", palette.ERROR) for arena in self.arenas]
        if marks.selected_operation and marks.selected_operation[0] == self.selection.index:
            markers.append((marks.selected_operation[1], "◇", palette.SELECTED))
        if marks.current and marks.current[0] == self.selection.index:
            markers.append((marks.current[1], "◆", palette.CURRENT))
        position = self.selection.positions
        markers_by_column = {
            self._get_column(op): appearance for op, *appearance in markers if op is not None and op in position
        }

        size_text = f" memory {format_bytes(sum(arena.size for arena in self.arenas))}"
        bound = format_bytes(sum(arena.lower_bound for arena in self.arenas))
        dynamic = len(self.selection.graph_plan.dynamic)
        excluded = f", {dynamic:,} dynamic excluded" if dynamic else ""
        texts = f"{size_text}, lower bound {bound}{excluded} ", f"{size_text} "
        candidates = ((x, text) for text in texts for x in range(self.width - len(text) - 1, 0, -1))
        unobstructed = (
            (x, text) for x, text in candidates if not any(x <= column < x + len(text) for column in markers_by_column)
        )
        rule = Strip([Segment("─" * self.width, painter.get_style(palette.LINE))], self.width)
        rule = overwrite_cells(rule, *next(unobstructed, (0, "")), painter.get_style(painter.muted_color))
        for x, (marker, color) in markers_by_column.items():
            rule = overwrite_cells(rule, x, marker, painter.get_style(painter.get_accent(color), bold=True))
        return rule

    def render_status(self, painter: TilePainter, marks: Marks, viewport: Region, is_settled: bool) -> Strip:
        """Render the legend entries that fit on the left, and the position and toggle on the right."""
        muted = painter.get_style(painter.muted_color)
        position = self._format_position(viewport) if is_settled else "laying out…"
        right = [
            Segment(f" {position} ", muted),
            Segment(self.toggle_button, painter.get_style(painter.muted_color, reverse=True)),
        ]
        available_width = max(0, self.width - sum(segment.cell_length for segment in right))
        left: list[Segment] = []
        for entry in self._build_legend_entries(painter, marks, available_width):
            if sum(segment.cell_length for segment in (*left, *entry)) < available_width:
                left += [Segment(" ", muted), *entry, Segment(" ", muted)]
        legend = Strip(left).adjust_cell_length(available_width, muted)
        return Strip([*legend, *right]).adjust_cell_length(self.width, muted)

    def _build_legend_entries(self, painter: TilePainter, marks: Marks, available_width: int) -> list[list[Segment]]:
        selection, bold = self.selection, painter.get_style(bold=True)
        entries = []
        if selection.index != selection.model.main:
            entries.append([Segment(sanitize_label(selection.graph_title, 20), bold)])
        if marks.overlay:
            colors = (palette.get_heat_colors(i / (_SWATCH_COUNT - 1))[0] for i in range(_SWATCH_COUNT))
            title = sanitize_label(marks.overlay.title, max(4, available_width - 8))
            entries.append([Segment(f"{title} ", bold), *(Segment("■", painter.get_style(color)) for color in colors)])
        if selection.state is State.NOT_COMPILED:
            entries.append([Segment("not compiled", painter.get_style(painter.get_tone(palette.ERROR)))])
        if selection.change_counts:
            entries.append([Segment(selection.change_counts, painter.base)])
        for name, color in () if marks.overlay else selection.legend.items():
            swatch = Segment("■ ", painter.get_style(painter.get_tone(color)))
            entries.append([swatch, Segment(name, painter.get_style(painter.muted_color))])
        return entries

    def _format_position(self, viewport: Region) -> str:
        """◂▸ 13–21/66: the visible range of operations. The arrows mark nodes that are scrolled off."""
        visible_nodes = list(self.stack.iter_nodes(viewport.y, viewport.bottom))
        left_arrow = "◂" if any(region.x < viewport.x for _, region in visible_nodes) else ""
        right_arrow = "▸" if any(region.right > viewport.right for _, region in visible_nodes) else ""
        diagram = self.stack.diagram
        positions = [diagram.get_position(node.operations[0]) + 1 for node, _ in visible_nodes if node.operations]
        extent = f"{min(positions)}–{max(positions)}" if positions else "–"
        return f"{left_arrow}{right_arrow} {extent}/{diagram.node_count}".lstrip()

    def _get_column(self, operation: int) -> int:
        operations, position = self.selection.operations, self.selection.positions
        row = bisect_left(operations, position[operation], key=position.__getitem__)
        return min(self.width - 1, (2 * row + 1) * self.width // (2 * len(operations)))
