"""Draws a band with box-drawing characters. Runs in the layout worker."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import median_low

from neurun_viz.core.render.labels import measure_cell_width
from neurun_viz.core.render.layout.ranks import EdgeSegment, compute_layout
from neurun_viz.core.render.scene.elements import Band, Detail, Edge, SceneNode, Zoom
from neurun_viz.core.render.terminal.channel import GLYPHS, Wire, route_wires
from neurun_viz.core.render.terminal.tile import Box, CellRole, Tile

_MAX_LINE_WIDTH = 32
_UNBOUNDED_WIDTH = 60
"""The free width, in cells, assumed on a side that has no neighbor."""
_DASHED = str.maketrans("─│", "╌╎")


@dataclass
class _NodeGeometry:
    title: str
    tag: str
    lines: list[Detail]
    border: int
    width: int
    height: int
    """Without a border, a node that has inputs includes one row for their arrowheads."""


def draw_band(band: Band, show_regions: bool) -> Tile:
    return _TerminalRenderer(band, show_regions).draw() if band.nodes else Tile()


class _TerminalRenderer:
    def __init__(self, band: Band, show_regions: bool) -> None:
        self.band = band
        self.node_count = len(band.nodes)
        self.tile = Tile(nodes=band.nodes, boxes=[Box(0, 0, 0, 0)] * self.node_count)
        inputs = Counter(edge.head for edge in band.edges)
        outputs: dict[int, dict[int | None, str]] = defaultdict(dict)
        for edge in band.edges:
            outputs[edge.tail][edge.operand] = edge.signed_label
        self.shapes = [
            _measure_node(node, band.zoom, show_regions, inputs[index], len(outputs[index]))
            for index, node in enumerate(band.nodes)
        ]
        widths = [
            max(shape.width, max(map(measure_cell_width, outputs[index].values()), default=0) + 2 | 1) + 2
            for index, shape in enumerate(self.shapes)
        ]
        self.layout = compute_layout(band, [shape.width for shape in self.shapes], widths)
        self.columns = self.layout.columns

    def draw(self) -> Tile:
        y = 0
        entries: dict[int, dict[int, Edge]] = {}
        for rank, segments in zip(self.layout.ranks, self.layout.segments, strict=True):
            y = self._draw_channel(self._draw_rank(rank, y, entries, segments), segments)
            entries = defaultdict(dict)
            for segment in segments:
                for head, x in zip(segment.heads, segment.head_columns, strict=True):
                    entries[head][x] = segment.edge
        boxes = [box for box, node in zip(self.tile.boxes, self.band.nodes, strict=True) if node.operations]
        self.tile.axis = median_low(box.x + box.width // 2 for box in boxes or self.tile.boxes)
        return self.tile.finish()

    def _draw_rank(
        self, rank: list[int], y: int, entries: dict[int, dict[int, Edge]], segments: list[EdgeSegment]
    ) -> int:
        nodes = [vertex for vertex in rank if vertex < self.node_count]
        end = y + max((self.shapes[node].height for node in nodes), default=0)
        exits: dict[int, list[int]] = defaultdict(list)
        for segment in segments:
            exits[segment.tail].append(segment.tail_column)
        for node in nodes:
            start = y if node in entries else end - self.shapes[node].height
            self._draw_node(node, start, entries.get(node, {}), exits[node])
        labeled = any(segment.tail < self.node_count and segment.edge.label for segment in segments)
        for segment in segments:
            box = self.tile.boxes[segment.tail] if segment.tail < self.node_count else Box(0, y, 0, 0)
            for line in range(box.y + box.height, end + labeled):
                self._draw_line(segment.tail_column, line, "│", segment.edge)
        for node in nodes:
            box = self.tile.boxes[node]
            after = box.x + box.width
            gaps = (run.x - after for run in self.tile.rows[box.y + box.border] if run.x >= after)
            self.tile.boxes[node] = box._replace(free_width=min(gaps, default=_UNBOUNDED_WIDTH))
        if labeled:
            self._draw_labels(end, segments)
        return end + labeled

    def _draw_node(self, index: int, y: int, entries: dict[int, Edge], exits: list[int]) -> None:
        node, shape, tile = self.band.nodes[index], self.shapes[index], self.tile
        x, inner = self.columns[index] - shape.width // 2, shape.width - 2 * shape.border
        for column, edge in entries.items():
            self._draw_line(column, y, "▼", edge)
        if not shape.border:
            y += bool(entries)
            tile.boxes[index] = Box(x, y, shape.width, 1)
            if node.is_endpoint:
                role = CellRole.PILL if node.kind == "terminal" else CellRole.LINK
                tile.add_text(x, y, _center_text(shape.title, inner), role, node=index, operand=node.operand)
            else:
                self._draw_title(index, x, y, inner)
            return
        tile.boxes[index] = Box(x, y, shape.width, shape.height, 1)
        is_dashed = node.effect == "removed" or node.kind == "fold"

        def draw_border(column: int, line: int, text: str) -> None:
            glyphs = text.translate(_DASHED) if is_dashed else text
            tile.add_text(column, line, glyphs, CellRole.BORDER, node.border_color, node=index)

        top, start = f"╭{'─' * inner}╮", 0
        for column in (*sorted(entries), x + shape.width):
            draw_border(x + start, y, top[start : column - x])
            start = column - x + 1
        stems = "".join("┬" if x + 1 + offset in exits else "─" for offset in range(inner))
        draw_border(x, y + shape.height - 1, f"╰{stems}╯")
        for line in range(y + 1, y + shape.height - 1):
            draw_border(x, line, "│")
            draw_border(x + shape.width - 1, line, "│")
        self._draw_title(index, x + 1, y + 1, inner)
        for line, detail in enumerate(shape.lines, y + 2):
            role = CellRole.DETAIL if detail.subgraph is None else CellRole.LINK
            role = CellRole.PROBLEM if detail.is_problem else role
            tile.add_text(x + 1, line, _center_text(str(detail), inner), role, node=index, subgraph=detail.subgraph)

    def _draw_title(self, index: int, x: int, y: int, width: int) -> None:
        shape = self.shapes[index]
        text = _center_text(shape.title + shape.tag, width)
        cut = len(text.rstrip()) - len(shape.tag) if shape.tag else len(text)
        x = self.tile.add_text(x, y, text[:cut], CellRole.TITLE, self.band.nodes[index].color, node=index)
        self.tile.add_text(x, y, text[cut:], CellRole.DETAIL, node=index)

    def _draw_labels(self, y: int, segments: list[EdgeSegment]) -> None:
        """Position each label right of its edge if it fits, else left of it, else split across it."""
        segments = sorted(segments, key=lambda segment: segment.tail_column)
        columns = [segment.tail_column for segment in segments]
        occupied_end = columns[0] - _UNBOUNDED_WIDTH
        for index, segment in enumerate(segments):
            x, edge, label = segment.tail_column, segment.edge, segment.edge.signed_label
            left, occupied_end = x - occupied_end - 2, x + 1
            if segment.tail >= self.node_count or not label:
                continue
            right = columns[index + 1] - x - 3 if index + 1 < len(columns) else 2 * _UNBOUNDED_WIDTH
            # Reserve the part of this gap that the next label needs because its right side is too narrow.
            shared = right
            if index + 2 < len(columns) and (following := segments[index + 1]).tail < self.node_count:
                next_width = measure_cell_width(following.edge.signed_label)
                next_gap = columns[index + 2] - following.tail_column
                shared -= min(next_width // 2 + 2, max(0, next_width + 3 - next_gap) * 2)
            annotated = f"{label} · {edge.note}" if edge.note and self.band.zoom is Zoom.FULL else label
            choices = [("", annotated, shared), (annotated, "", right), ("", label, shared), (label, "", right)]
            split_indices = [i for separator in "× " for i, char in enumerate(label) if char == separator]
            choices += [(label[:i], label[i:].lstrip(), right) for i in reversed(split_indices)]
            for before, after, available_width in (*choices, ("", label, right)):
                if measure_cell_width(before) <= left and measure_cell_width(after) <= available_width:
                    start = x - 1 - measure_cell_width(before)
                    self.tile.add_text(start, y, before, CellRole.LABEL, edge.color, operand=edge.operand)
                    end = self.tile.add_text(x + 2, y, after, CellRole.LABEL, edge.color, operand=edge.operand)
                    occupied_end = end if after else occupied_end
                    break

    def _draw_channel(self, y: int, segments: list[EdgeSegment]) -> int:
        wires = [Wire(net, segment.tail_column, sorted(segment.head_columns)) for net, segment in enumerate(segments)]
        track_count, cells = route_wires(wires)
        runs: list[tuple[int, int, int, list[str]]] = []
        for (track, x), (directions, net) in sorted(cells.items()):
            last = runs[-1] if runs else None
            if not last or (last[0], last[1] + len(last[3]), last[2]) != (track, x, net):
                runs.append((track, x, net, []))
            runs[-1][3].append(GLYPHS[directions])
        for track, x, net, glyphs in runs:
            self._draw_line(x, y + track, "".join(glyphs), segments[net].edge)
        return y + track_count

    def _draw_line(self, x: int, y: int, text: str, edge: Edge) -> None:
        if edge.effect == "removed":
            self.tile.add_text(x, y, text.translate(_DASHED), CellRole.LINE, edge.color)
        else:
            self.tile.add_text(x, y, text, CellRole.LINE, operand=edge.operand)


def _measure_node(node: SceneNode, zoom: Zoom, show_regions: bool, inputs: int, outputs: int) -> _NodeGeometry:
    border = int(not node.is_endpoint and zoom > Zoom.OVERVIEW)
    title = f"( {node.heading} )" if node.kind == "terminal" else node.signed_heading
    region = node.region if zoom >= Zoom.NORMAL else node.region.split(" ")[0]
    tag = f" {region}" if show_regions and region else ""
    lines = _pack_details(node.details) if border else []
    title_width = measure_cell_width(title + tag) + (0 if node.is_endpoint else 4)
    text = max([title_width, *(measure_cell_width(str(line)) + 2 for line in lines)])
    width = max(text + 2 * border, 2 * max(inputs, outputs) + 3) | 1
    return _NodeGeometry(title, tag, lines, border, width, len(lines) + 3 if border else 1 + bool(inputs))


def _pack_details(details: tuple[Detail, ...]) -> list[Detail]:
    """Minimize the line count first, then the line width."""
    best = _wrap_details(details, _MAX_LINE_WIDTH)
    weights = sum(detail.key in ("filter", "weights", "bias") for detail in details)
    grouped = _wrap_details(details[:weights], _MAX_LINE_WIDTH) + _wrap_details(details[weights:], _MAX_LINE_WIDTH)
    if weights and len(grouped) == len(best):
        return grouped
    for width in range(_MAX_LINE_WIDTH - 3, 12, -3):
        if len(lines := _wrap_details(details, width)) > len(best):
            break
        best = lines
    return best


def _wrap_details(details: tuple[Detail, ...], width: int) -> list[Detail]:
    lines: list[Detail] = []
    joinable = False
    for detail in details:
        is_plain = bool(detail.key) and detail.subgraph is None
        # Values such as SAME and RELU6 need no key.
        text = detail.value if detail.key in ("padding", "activation", "kind") else str(detail)
        if joinable and is_plain and measure_cell_width(lines[-1].value + text) + 3 <= width:
            lines[-1] = Detail("", f"{lines[-1].value} · {text}")
        else:
            lines.append(detail._replace(key="", value=text))
        joinable = is_plain
    return lines


def _center_text(text: str, width: int) -> str:
    padding = width - measure_cell_width(text)
    return " " * (padding // 2) + text + " " * (padding - padding // 2)
