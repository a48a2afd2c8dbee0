"""The position of each tile of a diagram in the scrollable area."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from textual.geometry import Region

from neurun_viz.core.render.scene.elements import SceneNode
from neurun_viz.core.render.terminal.diagram import Diagram, draw_footer
from neurun_viz.core.render.terminal.tile import Box, TextRun, Tile


class TileStack:
    """The header, the diagram's tiles and the footer. An undrawn tile has an estimated height."""

    def __init__(self, diagram: Diagram, drawn_tiles: dict[int, Tile], pane_width: int) -> None:
        self.diagram, self.pane_width = diagram, pane_width
        self.drawn_tiles = dict(drawn_tiles)
        body = [self.drawn_tiles.get(index) for index in range(diagram.tile_count)]
        self.tiles = [diagram.draw_header(pane_width), *body, draw_footer(diagram.selection, pane_width)]
        heights = (diagram.estimated_tile_height if tile is None else len(tile.rows) for tile in self.tiles)
        self.tile_tops = list(accumulate(heights, initial=0))
        self.height = self.tile_tops[-1]
        available_tiles = [tile for tile in self.tiles if tile]
        left = max((tile.axis or 0 for tile in available_tiles), default=0)
        right = max((tile.width - tile.axis for tile in available_tiles if tile.axis is not None), default=0)
        self.axis = max(left, min(pane_width // 2, pane_width - right))
        self.is_graph = right > 0
        self.width = max(self.axis + right, *(tile.width for tile in available_tiles))

    def locate_row(self, y: int) -> tuple[int, int]:
        """Return the index in `tiles` that contains row `y`, and the row's index within that tile."""
        tile_index = min(bisect_right(self.tile_tops, y), len(self.tiles)) - 1
        return tile_index, y - self.tile_tops[tile_index]

    def get_left_edge(self, tile: Tile, scroll_x: int) -> int:
        """The header and footer of a graph do not scroll horizontally."""
        if tile.axis is not None:
            return self.axis - tile.axis
        return scroll_x if self.is_graph else 0

    def find_region(self, operation: int) -> Region | None:
        operation = self.diagram.selection.resolve_operation(operation)
        index = self.diagram.find_tile(operation)
        if index is None or (tile := self.drawn_tiles.get(index)) is None:
            return None
        boxes = (box for node, box in zip(tile.nodes, tile.boxes, strict=True) if operation in node.operations)
        return next((self._get_region(index + 1, tile, box) for box in boxes), None)

    def iter_nodes(self, top: int, bottom: int) -> Iterator[tuple[SceneNode, Region]]:
        for tile_index in range(self.locate_row(top)[0], self.locate_row(bottom)[0] + 1):
            if tile := self.tiles[tile_index]:
                low, high = top - self.tile_tops[tile_index], bottom - self.tile_tops[tile_index]
                for node, box in zip(tile.nodes, tile.boxes, strict=True):
                    if box.y < high and box.y + box.height > low:
                        yield node, self._get_region(tile_index, tile, box)

    def find_run_at(self, x: int, y: int, scroll_x: int) -> tuple[TextRun, SceneNode | None] | None:
        tile_index, line = self.locate_row(y)
        tile = self.tiles[tile_index]
        if tile is None or line >= len(tile.rows):
            return None
        x -= self.get_left_edge(tile, scroll_x)
        for run in tile.rows[line]:
            if run.x <= x < run.x + run.width:
                return run, None if run.node is None else tile.nodes[run.node]
        return None

    def _get_region(self, tile_index: int, tile: Tile, box: Box) -> Region:
        return Region(self.get_left_edge(tile, 0) + box.x, self.tile_tops[tile_index] + box.y, box.width, box.height)
