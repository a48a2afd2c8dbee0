"""Terminal diagrams: vertical sequences of tiles, each rendered on demand."""

from neurun_viz.core.compiler.plan import Plan
from neurun_viz.core.render import palette
from neurun_viz.core.render.labels import measure_cell_width, wrap_label
from neurun_viz.core.render.layout.worker import call_layout_worker
from neurun_viz.core.render.scene.bands import BandPartition
from neurun_viz.core.render.scene.elements import EFFECT_SIGNS, Zoom
from neurun_viz.core.render.scene.folding import get_item_operations
from neurun_viz.core.render.scene.graph_selection import GraphSelection, select_graphs
from neurun_viz.core.render.scene.lifetimes import LifetimeChart
from neurun_viz.core.render.scene.view import DEFAULT_VIEW, View
from neurun_viz.core.render.terminal.graph import draw_band
from neurun_viz.core.render.terminal.lifetimes import LANE_LEGEND, MAP_LEGEND, ROWS_PER_TILE, LifetimeTileRenderer
from neurun_viz.core.render.terminal.tile import CellRole, Tile
from neurun_viz.core.support.gc_control import defer_gc

_ROWS_PER_NODE = {Zoom.OVERVIEW: 2, Zoom.COMPACT: 3, Zoom.NORMAL: 4, Zoom.FULL: 6}
_MAX_CHANGES = 12
_TEXT_WIDTH = 100


class GraphDiagram:
    def __init__(self, selection: GraphSelection) -> None:
        self.selection = selection
        self.bands = BandPartition(selection)
        self.tile_count, self.node_count = self.bands.band_count, len(self.bands.items)
        self.estimated_tile_height = _ROWS_PER_NODE[selection.zoom] * self.node_count // self.tile_count

    def find_tile(self, operation: int) -> int | None:
        return self.bands.find_band(operation)

    def get_position(self, operation: int) -> int:
        return self.bands.item_positions[operation]

    def get_operation(self, position: int) -> int:
        return get_item_operations(self.bands.items[position])[0]

    def draw_tile(self, index: int) -> Tile:
        band = self.bands.build_band(index)
        tile = call_layout_worker(draw_band, band, self.selection.colors_by_backend)
        if index + 1 < self.tile_count:
            tile.rows.append([])
        return tile

    def draw_header(self, width: int) -> Tile:
        return draw_paragraphs(self.selection.warnings, CellRole.PROBLEM, width)


class LifetimeDiagram(LifetimeTileRenderer):
    def __init__(self, selection: GraphSelection, width: int) -> None:
        super().__init__(LifetimeChart(selection), width)
        self.estimated_tile_height = min(ROWS_PER_TILE, self.node_count)

    def find_tile(self, operation: int) -> int | None:
        row = self.chart.find_row(operation)
        return None if row is None else row // ROWS_PER_TILE

    def get_position(self, operation: int) -> int:
        return self.chart.find_row(operation) or 0

    def get_operation(self, position: int) -> int:
        return self.selection.operations[position]

    def draw_header(self, width: int) -> Tile:
        legend = MAP_LEGEND if self.chart.arenas else LANE_LEGEND
        tile = draw_paragraphs([*self.chart.notes, legend], CellRole.LABEL, width)
        tile.rows += self.draw_ruler().rows
        return tile.finish()


Diagram = GraphDiagram | LifetimeDiagram


def draw_footer(selection: GraphSelection, width: int) -> Tile:
    """Draw the legend, followed by the pass changes."""
    tile, x, y = Tile(), 0, 1
    for name, color in selection.legend.items():
        if x and x + 2 + measure_cell_width(name) > width:
            x, y = 0, y + 1
        x = tile.add_text(tile.add_text(x, y, "■ ", CellRole.BLOCK, color), y, name, CellRole.LABEL) + 2
    tile.rows += _draw_changes(selection, width).rows
    return tile.finish()


def _draw_changes(selection: GraphSelection, width: int) -> Tile:
    tile = Tile()
    for change in selection.changes[:_MAX_CHANGES]:
        top = len(tile.rows)
        tile.add_text(0, top, EFFECT_SIGNS[change.effect], CellRole.LABEL, palette.EFFECTS[change.effect])
        for y, line in enumerate(wrap_label(change.description, width - 2, 3), top):
            tile.add_text(2, y, line, CellRole.LABEL)
    if (omitted := len(selection.changes) - _MAX_CHANGES) > 0:
        tile.add_text(0, len(tile.rows), f"and {omitted:,} more changes", CellRole.LABEL)
    return tile.finish()


@defer_gc()
def render_text(plan: Plan, view: View = DEFAULT_VIEW) -> str:
    """Render each graph and its lifetimes or memory map as plain text, without the color legend."""
    lines: list[str] = []
    for selection in select_graphs(plan, view):
        diagrams: list[Diagram] = [] if view.timeline else [GraphDiagram(selection)]
        if selection.includes_lifetimes:
            diagrams.append(LifetimeDiagram(selection, _TEXT_WIDTH))
        lines.append(f"{selection.graph_title}: {selection.stage}, {selection.operation_summary}")
        for diagram in diagrams:
            lines += ["", *diagram.draw_header(_TEXT_WIDTH).to_lines()]
            for index in range(diagram.tile_count):
                lines += diagram.draw_tile(index).to_lines()
        lines += ["", *_draw_changes(selection, _TEXT_WIDTH).to_lines(), ""]
    return "\n".join(lines).rstrip() + "\n"


def draw_paragraphs(texts: list[str], role: CellRole, width: int) -> Tile:
    tile = Tile()
    for y, line in enumerate(line for text in texts for line in wrap_label(text, width, 6)):
        tile.add_text(0, y, line, role)
    return tile.finish()
