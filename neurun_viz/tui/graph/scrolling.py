"""Computes scroll offsets. `viewport` is the visible region of the tile stack."""

from typing import NamedTuple

from textual.geometry import Offset, Region

from neurun_viz.tui.graph.stack import TileStack

_MARGIN = 6
_LABEL_WIDTH = 28


class ScrollTarget(NamedTuple):
    """An operation to scroll to once its tile is drawn."""

    operation: int
    row: int | None = None
    """The viewport row to align it with; None scrolls by the minimum distance."""


def find_anchor_target(stack: TileStack, viewport: Region, marked: list[int]) -> ScrollTarget | None:
    """Return the operation that stays fixed across diagrams: a visible marked one, else the central one."""
    nodes = stack.iter_nodes(viewport.y, viewport.bottom)
    regions = {operation: region for node, region in nodes for operation in node.operations}
    candidates = [operation for operation in marked if operation in regions]
    if regions and viewport.y:
        candidates.append(min(regions, key=lambda op: abs(regions[op].center[1] - viewport.center[1])))
    return next((ScrollTarget(op, max(0, regions[op].y - viewport.y)) for op in candidates), None)


def compute_offset_for_node(stack: TileStack, viewport: Region, node: Region, row: int | None) -> Offset:
    free_height = max(0, viewport.height - node.height)
    margin = min(_MARGIN, free_height // 2)
    min_y, max_y = node.y - free_height + margin, node.y - margin
    if row is not None:
        y = node.y - min(row, free_height)
    elif min_y - viewport.height // 2 <= viewport.y <= max_y + viewport.height // 2:
        y = min(max(viewport.y, min_y), max_y)
    else:
        y = (min_y + max_y) // 2
    center_x = node.x + node.width // 2
    x = viewport.x
    right = max(node.right, center_x + min(_LABEL_WIDTH, viewport.width // 2))
    if row is not None or node.x < viewport.x or right > viewport.right:
        x = min(node.x, center_x - viewport.width // 2)
    # Include the node's neighbors if they all fit, and the labels to their right.
    bounds = Region.from_union([node, *(region for _, region in stack.iter_nodes(y, y + viewport.height))])
    if bounds.width <= viewport.width:
        x = min(max(x, bounds.right + _LABEL_WIDTH // 4 - viewport.width), bounds.x)
    return Offset(x, y)


def compute_offset_after_growth(before: TileStack, after: TileStack, viewport: Region) -> Offset:
    """Return the offset that keeps the same rows visible after more tiles have been drawn."""
    tile_index, line = before.locate_row(viewport.y)
    old, new = (stack.tile_tops[tile_index + 1] - stack.tile_tops[tile_index] for stack in (before, after))
    shift = after.axis - before.axis + (before.pane_width - after.pane_width) // 2
    y = after.tile_tops[tile_index] + line * new // max(1, old) if viewport.y else 0
    return Offset(viewport.x + shift if after.is_graph else viewport.x, y)


def compute_offset_to_nodes(stack: TileStack, viewport: Region) -> Offset:
    """Scroll horizontally to the nearest node if none is visible, as can happen in a wide graph."""
    centers = [region.x + region.width // 2 for _, region in stack.iter_nodes(viewport.y, viewport.bottom)]
    if not stack.is_graph or not centers or any(viewport.x <= x < viewport.right for x in centers):
        return viewport.offset
    return Offset(min(centers, key=lambda x: abs(x - viewport.center[0])) - viewport.width // 2, viewport.y)
