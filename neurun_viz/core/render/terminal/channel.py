"""Orthogonal channel routing between two ranks of nodes."""

from dataclasses import dataclass
from itertools import count

UP, DOWN, LEFT, RIGHT = 1, 2, 4, 8
GLYPHS = " │││─╯╮┤─╰╭├─┴┬┼"
"""Indexed by the bit mask of the directions in which a cell connects."""


@dataclass
class Wire:
    """The horizontal segment of a net, with its source column (`top`) and sink columns (`bottoms`)."""

    net: int
    top: int
    bottoms: list[int]
    track: int = 0
    feeder: Wire | None = None
    """The first half of a wire that was split by a dogleg."""
    is_feeder: bool = False

    @property
    def extent(self) -> tuple[int, int]:
        return min(self.top, *self.bottoms), max(self.top, *self.bottoms)


def route_wires(wires: list[Wire]) -> tuple[int, dict[tuple[int, int], tuple[int, int]]]:
    """Return the track count, and each cell's direction mask and net by (track, column).

    No two `wires` may share a top or a bottom column. At a crossing the vertical wire is drawn
    unbroken, to distinguish it from a junction.
    """
    bent = _sort_by_track([wire for wire in wires if wire.bottoms != [wire.top]], wires)
    for index, wire in enumerate(bent):
        low, high = wire.extent
        overlapping = (other for other in bent[:index] if other.extent[0] <= high + 1 and low - 1 <= other.extent[1])
        wire.track = max((other.track + 1 for other in overlapping), default=0)
    track_count = max((wire.track + 1 for wire in bent), default=0)

    cells: dict[tuple[int, int], tuple[int, int]] = {}
    for wire in bent:
        low, high = wire.extent
        for x in range(low, high + 1):
            directions = LEFT * (x > low) | RIGHT * (x < high) | UP * (x == wire.top) | DOWN * (x in wire.bottoms)
            cells[wire.track, x] = directions, wire.net

    def draw_vertical(x: int, rows: range, net: int) -> None:
        cells.update({(y, x): (UP | DOWN, net) for y in rows})

    for wire in bent:
        draw_vertical(wire.top, range(wire.feeder.track + 1 if wire.feeder else 0, wire.track), wire.net)
        for x in () if wire.is_feeder else wire.bottoms:
            draw_vertical(x, range(wire.track + 1, track_count), wire.net)
    for wire in wires:
        if wire.bottoms == [wire.top]:
            draw_vertical(wire.top, range(track_count), wire.net)
    return track_count, cells


def _sort_by_track(bent: list[Wire], all_wires: list[Wire]) -> list[Wire]:
    """Sort by vertical constraint: a wire must leave its top column before another descends in it."""
    used = {x for wire in all_wires for x in (wire.top, *wire.bottoms)}
    # Among wires with the same direction, the leading one gets the highest track, to avoid crossings.
    pending = sorted(bent, key=lambda wire: -wire.top if wire.extent[1] > wire.top else wire.top)
    ordered: list[Wire] = []
    while pending:
        tops = {wire.top for wire in pending}
        free = next((w for w in pending if all(x == w.top or x not in tops for x in w.bottoms)), None)
        if free is None:
            # Break a constraint cycle with a dogleg through an unused column.
            wire = next(wire for wire in pending if wire.feeder is None)
            dogleg_column = next(x for step in count(1) for x in (wire.top + step, wire.top - step) if x not in used)
            used.add(dogleg_column)
            wire.feeder = Wire(wire.net, wire.top, [dogleg_column], is_feeder=True)
            wire.top = dogleg_column
            ordered.append(wire.feeder)
        else:
            pending = [wire for wire in pending if wire is not free]
            ordered.append(free)
    return ordered
