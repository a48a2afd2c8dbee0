"""Applies styles and marks to the rows of a tile. Every mark has a shape as well as a color."""

from collections.abc import Iterator

from rich.cells import set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from neurun_viz.core.render import Marks, palette
from neurun_viz.core.render.labels import measure_cell_width, sanitize_label
from neurun_viz.core.render.scene.elements import SceneNode
from neurun_viz.core.render.scene.marks import NodeMarks, get_node_marks
from neurun_viz.core.render.terminal.tile import Box, CellRole, TextRun, Tile

_HEAVY_BOX = str.maketrans("╭╮╰╯─│┬╌╎", "┏┓┗┛━┃┯╍╏")
_DOUBLE_BOX = str.maketrans("╭╮╰╯─│┬╌╎", "╔╗╚╝═║╤═║")
_HEAVY_LINE = str.maketrans("╭╮╰╯─│┬┴├┤┼█▊", "┏┓┗┛━┃┳┻┣┫╋▒▒")
_FIXED_WIDTH_ROLES = CellRole.BORDER, CellRole.LINE, CellRole.BLOCK
_NO_MARKS = NodeMarks()

Patch = tuple[int, str, Style]


class TilePainter:
    def __init__(self, base: Style, is_dark: bool) -> None:
        self.base, self.is_dark = base, is_dark
        self.muted_color = "#a3acb9" if is_dark else "#535c6b"
        self._styles: dict[tuple[object, ...], Style] = {}
        self.set_marks(Marks(), 0)

    def set_marks(self, marks: Marks, graph: int) -> None:
        self._marks, self._graph = marks, graph
        self._node_marks_cache: dict[tuple[int, ...], NodeMarks] = {}

    def get_style(self, color: str = "", background: str = "", **attributes: bool) -> Style:
        key = color, background, *attributes.items()
        if key not in self._styles:
            overrides = Style(color=color or None, bgcolor=background or None, **attributes)  # type: ignore[arg-type]
            self._styles[key] = self.base + overrides
        return self._styles[key]

    def get_tone(self, color: str) -> str:
        """The palette is designed for a white background."""
        return palette.blend_colors(color, palette.BACKGROUND, 0.42) if self.is_dark else color

    def get_accent(self, color: str) -> str:
        """Mark colors are darkened for contrast on a light background."""
        return color if self.is_dark else palette.blend_colors(color, "#000000", 0.25)

    def render_row(self, tile: Tile, y: int, start: int, width: int) -> Strip:
        """Render `width` cells of row `y`, starting at column `start`."""
        runs = [run for run in tile.rows[y] if run.x < start + width and run.x + run.width > start - 24]
        origin = end = min(start, runs[0].x) if runs else start
        segments: list[Segment] = []
        patches: list[Patch] = []
        for run in runs:
            if run.x > end:
                segments.append(Segment(" " * (run.x - end), self.base))
            marks = self._get_node_marks(tile, run.node)
            is_boxed = run.node is not None and bool(tile.boxes[run.node].border)
            text, style = self._style_run(run, marks, is_boxed)
            # Rich and the layout may disagree on the width of unusual characters.
            segments.append(Segment(text if run.role in _FIXED_WIDTH_ROLES else set_cell_size(text, run.width), style))
            end = run.x + run.width
            if run.role is CellRole.TITLE and run.node is not None:
                patches += self._iter_badges(tile.nodes[run.node], tile.boxes[run.node], marks, style)
            elif run.role is CellRole.LABEL and (self._graph, run.operand) in self._marks.edited:
                patches.append((run.x - 1, "✎", self.get_style(self.get_accent(palette.CURRENT), bold=True)))
        strip = Strip(segments, end - origin).crop_extend(start - origin, start - origin + width, self.base)
        for x, text, style in patches:
            strip = overwrite_cells(strip, x - start, text, style)
        return strip

    def _get_node_marks(self, tile: Tile, node: int | None) -> NodeMarks:
        if node is None or not (operations := tile.nodes[node].operations):
            return _NO_MARKS
        key = operations[0], len(operations)
        if key not in self._node_marks_cache:
            self._node_marks_cache[key] = get_node_marks(self._marks, self._graph, operations)
        return self._node_marks_cache[key]

    def _style_run(self, run: TextRun, marks: NodeMarks, is_boxed: bool) -> tuple[str, Style]:
        text, color = run.text, run.color and self.get_tone(run.color)
        is_selected = run.operand is not None and (self._graph, run.operand) == self._marks.selected_operand
        selected = self.get_accent(palette.SELECTED)
        match run.role:
            case CellRole.BORDER if marks.is_current:
                return text.translate(_HEAVY_BOX), self.get_style(self.get_accent(palette.CURRENT), bold=True)
            case CellRole.BORDER if marks.is_selected:
                return text.translate(_DOUBLE_BOX), self.get_style(selected)
            case CellRole.BORDER if self._marks.overlay:
                return text, self.get_style(palette.LINE)
            case CellRole.BORDER:
                return text, self.get_style(color)
            case CellRole.TITLE if marks.overlay_value:
                background, foreground = palette.get_heat_colors(marks.overlay_value.level)
                return text, self.get_style(foreground, background, bold=True, underline=marks.is_selected)
            case CellRole.TITLE:
                color = self.muted_color if self._marks.overlay else color
                return text, self.get_style(color, bold=True, reverse=marks.is_selected and not is_boxed)
            case CellRole.LINE | CellRole.BLOCK if is_selected:
                return text.translate(_HEAVY_LINE), self.get_style(selected, bold=True)
            case CellRole.LINE | CellRole.BLOCK:
                return text, self.get_style(color or palette.LINE)
            case CellRole.LABEL | CellRole.PILL | CellRole.LINK | CellRole.BLOCK_LABEL if is_selected:
                return text, self.get_style(selected, reverse=True)
            case CellRole.BLOCK_LABEL:
                return text, self.get_style(color, reverse=True)
            case CellRole.PILL:
                return text, self.get_style(bold=True)
            case CellRole.LINK:
                return text, self.get_style(self.get_tone(palette.KINDS["control flow"]), italic=True)
            case CellRole.PROBLEM:
                return text, self.get_style(self.get_tone(palette.ERROR))
            case CellRole.LABEL:
                return text, self.get_style(color or self.muted_color)
        return text, self.base

    def _iter_badges(self, node: SceneNode, box: Box, marks: NodeMarks, title: Style) -> Iterator[Patch]:
        first, last = box.x + box.border, box.x + box.width - box.border - 1
        is_filled = bool(marks.overlay_value or (marks.is_selected and not box.border))

        def get_badge_style(color: str) -> Style:
            return title if is_filled else self.get_style(self.get_accent(color), bold=True)

        if marks.overlay_value:
            text = sanitize_label(marks.overlay_value.text, 22)
            if measure_cell_width(text) + 2 <= box.free_width:
                yield box.x + box.width + 1, text, self.get_style(bold=True)
                yield first, set_cell_size(f"  {node.signed_heading}", last - first + 1), title
            else:
                # Without space beside the node, the overlay text replaces the end of the title.
                title_width = last - first - 3 - measure_cell_width(text)
                has_space = title_width > len(node.identifier) + 2
                name = sanitize_label(node.signed_heading, title_width) if has_space else node.identifier
                yield first, f"  {set_cell_size(name, max(title_width, measure_cell_width(name)))} {text} ", title
        if marks.is_current:
            yield first, "▶", get_badge_style(palette.CURRENT)
        elif marks.is_done:
            yield first, "✓", get_badge_style(palette.DONE)
        if marks.has_breakpoint:
            yield last, "●", get_badge_style(palette.ERROR)


def overwrite_cells(strip: Strip, x: int, text: str, style: Style) -> Strip:
    patch = Strip([Segment(text, style)])
    end, width = x + patch.cell_length, strip.cell_length
    if end <= 0 or x >= width:
        return strip
    return Strip.join([strip.crop(0, max(0, x)), patch.crop(max(0, -x), width - x), strip.crop(end, width)])
