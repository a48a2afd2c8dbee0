"""Draws lifetimes and memory maps in terminal cells: one row per operation, or one overview strip."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from neurun_viz.core.compiler.plan import Arena
from neurun_viz.core.ir import Operation
from neurun_viz.core.render.labels import measure_cell_width, sanitize_label
from neurun_viz.core.render.scene.describe import build_operation_node
from neurun_viz.core.render.scene.lifetimes import MAX_LANES, Bar, LifetimeChart
from neurun_viz.core.render.terminal.tile import Box, CellRole, Tile
from neurun_viz.core.support.text import format_bytes

ROWS_PER_TILE = 128
LANE_LEGEND = "● written  ├ read  ▼ last read"
MAP_LEGEND = "offset →  time ↓  ┊ lower bound"

_NOTE_WIDTH = 22
_MIN_ARENA_WIDTH = 8


@dataclass(frozen=True)
class _ArenaColumn:
    arena: Arena
    x: int
    width: int
    bars: dict[int, list[Bar]]
    """Keyed by tile index, with `start` and `size` in cells."""


class LifetimeTileRenderer:
    def __init__(self, chart: LifetimeChart, width: int) -> None:
        self.chart, self.selection = chart, chart.selection
        self.node_count = len(self.selection.operations)
        self.tile_count = -(-self.node_count // ROWS_PER_TILE)
        self._digits = len(str(len(self.selection.order))) if width >= 60 else 0
        self._title_width = max(16, min(26, width * 2 // 5))
        self._left = self._digits + bool(self._digits) + self._title_width + 1
        available_width = width - self._left - 2
        self._columns = self._allocate_columns(min(96, max(min(available_width, 32), available_width - _NOTE_WIDTH)))
        lanes = () if self._columns else chart.lanes
        self._lanes = _group_by_tile(bar for bar in lanes if bar.start < MAX_LANES)

    def draw_ruler(self) -> Tile:
        tile = Tile()
        tile.add_text(0, 0, " ", CellRole.LABEL)
        for column in self._columns:
            name, size = sanitize_label(column.arena.backend, column.width), format_bytes(column.arena.size)
            gap = column.width - measure_cell_width(name) - len(size)
            text = name + "─" * gap + size if gap > 0 else name + "─" * (column.width - measure_cell_width(name))
            color = self.selection.backends.get(column.arena.backend, "")
            tile.add_text(column.x - 1, 0, f"╭{text}╮", CellRole.LABEL, color)
        return tile.finish() if self._columns else Tile()

    def draw_tile(self, index: int) -> Tile:
        selection, tile = self.selection, Tile()
        rows = range(index * ROWS_PER_TILE, min(self.node_count, (index + 1) * ROWS_PER_TILE))
        operations = [selection.get_operation(row) for row in rows]
        end = self._draw_map(tile, rows) if self._columns else self._draw_lanes(tile, rows, operations)
        peaks = {column.arena.peak_operation for column in self._columns}
        for y, operation in enumerate(operations):
            node = build_operation_node(selection, operation)
            step = f"{selection.positions[operation.index] + 1:>{self._digits}}" if self._digits else ""
            x = tile.add_text(0, y, step, CellRole.LABEL) + bool(step)
            title = sanitize_label(node.signed_heading, self._title_width - 3)
            padding = " " * (self._title_width - 2 - measure_cell_width(title))
            tile.add_text(x, y, f"  {title}{padding}", CellRole.TITLE, node.color, node=y)
            tile.nodes.append(node)
            tile.boxes.append(Box(x, y, self._title_width, 1))
            x = tile.add_text(end, y, "◀ peak " if operation.index in peaks else "", CellRole.PROBLEM)
            output = next((i for i in operation.outputs if i is not None), None)
            backend = f" · {node.region}" if len(selection.backends) > 1 and node.region else ""
            tile.add_text(x, y, self.chart.format_outputs(operation) + backend, CellRole.LABEL, operand=output)
        return tile.finish()

    def _allocate_columns(self, available_width: int) -> list[_ArenaColumn]:
        arenas, columns, x = self.chart.arenas, [], self._left
        extra_width = max(0, available_width - len(arenas) * (_MIN_ARENA_WIDTH + 2) + 2)
        for arena in arenas:
            width = _MIN_ARENA_WIDTH + extra_width * arena.size // sum(other.size for other in arenas)
            bars = [_scale_bar(bar, width, arena.size) for bar in self.chart.get_arena_bars(arena)]
            columns.append(_ArenaColumn(arena, x, width, _group_by_tile(bars)))
            x += width + 2
        return columns

    def _draw_lanes(self, tile: Tile, rows: range, operations: list[Operation]) -> int:
        lanes = min(self.chart.lane_count, MAX_LANES)
        pitch = 2 if lanes <= 16 else 1
        reads = [set(operation.inputs) for operation in operations]
        for bar in self._lanes[rows.start // ROWS_PER_TILE]:
            producer = self.selection.graph.operands[bar.operand].definition
            for y in _get_visible_rows(bar, rows):
                is_read = bar.operand in reads[y]
                glyph = "▼" if is_read and rows[y] == bar.last else "├" if is_read else "│"
                glyph = "●" if operations[y].index == producer else glyph
                tile.add_text(self._left + pitch * bar.start, y, glyph, CellRole.BLOCK, bar.color, operand=bar.operand)
        return self._left + pitch * lanes + 1

    def _draw_map(self, tile: Tile, rows: range) -> int:
        for column in self._columns:
            grid: list[list[Bar | None]] = [[None] * column.width for _ in rows]
            tile_bars = column.bars[rows.start // ROWS_PER_TILE]
            # Draw small operands last, so that larger ones do not overwrite their single cell.
            for bar in sorted(tile_bars, key=lambda bar: -bar.size):
                for y in _get_visible_rows(bar, rows):
                    grid[y][bar.start : bar.start + bar.size] = [bar] * bar.size
            bound = column.width * column.arena.lower_bound // column.arena.size
            for y, cells in enumerate(grid):
                tile.add_text(column.x - 1, y, "│", CellRole.LINE)
                tile.add_text(column.x + column.width, y, "│" if bound < column.width else "┊", CellRole.LINE)
                if bound < column.width and cells[bound] is None:
                    tile.add_text(column.x + bound, y, "┊", CellRole.PROBLEM)
                for start, size, bar in _find_runs(cells):
                    name = f"%{bar.operand}"
                    if rows[y] != bar.first or len(name) >= size:
                        name = ""
                    x = tile.add_text(column.x + start, y, name, CellRole.BLOCK_LABEL, bar.color, operand=bar.operand)
                    blocks = "█" * (size - len(name) - 1) + "▊"
                    tile.add_text(x, y, blocks, CellRole.BLOCK, bar.color, operand=bar.operand)
        return self._columns[-1].x + self._columns[-1].width + 2


def draw_memory_strip(chart: LifetimeChart, width: int, height: int) -> Tile:
    """Draw all arenas stacked, with offset on the y axis (in half cells) and time on the x axis."""
    rows, total = len(chart.selection.operations), sum(arena.size for arena in chart.arenas)
    pixels: list[list[Bar | None]] = [[None] * width for _ in range(2 * height)]
    base = 0
    for arena in chart.arenas:
        boxes = {}
        for bar in chart.get_arena_bars(arena):
            scaled = _scale_bar(replace(bar, start=base + bar.start), 2 * height, total)
            left = bar.first * width // rows
            boxes[scaled.start, scaled.size, left, max(left + 1, (bar.last + 1) * width // rows)] = bar
        for (start, size, left, right), bar in boxes.items():
            for line in pixels[start : start + size]:
                line[left:right] = [bar] * (right - left)
        base += arena.size
    tile = Tile(rows=[[] for _ in range(height)], width=width)
    for y in range(height):
        lower, upper = pixels[2 * (height - 1 - y) :][:2]
        glyphs = ["█" if low and high else "▄" if low else "▀" for low, high in zip(lower, upper, strict=True)]
        for x, size, bar in _find_runs([low or high for low, high in zip(lower, upper, strict=True)]):
            tile.add_text(x, y, "".join(glyphs[x : x + size]), CellRole.BLOCK, bar.color, operand=bar.operand)
    return tile


def _group_by_tile(bars: Iterable[Bar]) -> dict[int, list[Bar]]:
    bars_by_tile = defaultdict(list)
    for bar in bars:
        for tile_index in range(bar.first // ROWS_PER_TILE, bar.last // ROWS_PER_TILE + 1):
            bars_by_tile[tile_index].append(bar)
    return bars_by_tile


def _scale_bar(bar: Bar, cells: int, size: int) -> Bar:
    start = min(cells - 1, round(bar.start * cells / size))
    return Bar(bar.operand, bar.first, bar.last, start, max(1, round((bar.start + bar.size) * cells / size) - start))


def _get_visible_rows(bar: Bar, rows: range) -> range:
    """Return the tile-relative rows that `bar` covers."""
    return range(max(bar.first, rows.start) - rows.start, min(bar.last + 1, rows.stop) - rows.start)


def _find_runs(cells: list[Bar | None]) -> list[tuple[int, int, Bar]]:
    starts = [x for x, bar in enumerate(cells) if x == 0 or bar is not cells[x - 1]]
    spans = zip(starts, (*starts[1:], len(cells)), strict=True)
    return [(start, end - start, bar) for start, end in spans if (bar := cells[start])]
