"""Assigns each operand's lifetime to a lane or an arena offset, along the execution order."""

import heapq
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from neurun_viz.core.compiler.plan import Arena, Lifetime
from neurun_viz.core.ir import Operation
from neurun_viz.core.render import palette
from neurun_viz.core.render.scene.describe import format_subtensor_location
from neurun_viz.core.render.scene.graph_selection import GraphSelection
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.text import format_bytes, format_plural

MAX_LANES = 200
_MAX_SHORT_LIFETIME = 64


@dataclass(frozen=True, slots=True)
class Bar:
    operand: int
    first: int
    last: int
    """Row indices, both inclusive."""
    start: int
    """A lane index, or an offset in bytes."""
    size: int = 1

    @property
    def color(self) -> str:
        return palette.OPERANDS[self.operand % len(palette.OPERANDS)]


class LifetimeChart:
    """The lifetimes of a GraphSelection, with one row for each operation."""

    def __init__(self, selection: GraphSelection) -> None:
        if not selection.has_lifetimes:
            raise NeurunError(f"no lifetimes in {selection.stage}: they are computed in LINEARIZED")
        self.selection = selection
        self.arenas = [arena for arena in selection.graph_plan.arenas if arena.size]
        self._positions = [selection.positions[index] for index in selection.operations]
        self._rows: dict[int | None, int] = {index: row for row, index in enumerate(selection.operations)}

    def find_row(self, operation: int | None) -> int | None:
        return self._rows.get(operation)

    @cached_property
    def lanes(self) -> list[Bar]:
        """Short lifetimes get the first lanes, so that long ones cannot push them beyond MAX_LANES."""
        bars: list[Bar] = []
        for is_long in (False, True):
            group = sorted(item for item in self._intervals if (item[1] - item[0] > _MAX_SHORT_LIFETIME) == is_long)
            bars += _assign_lanes(group, _count_lanes(bars))
        return bars

    @cached_property
    def _intervals(self) -> list[tuple[int, int, int]]:
        """(first row, last row, operand index) for each lifetime."""
        lifetimes = self.selection.graph_plan.lifetimes.items()
        return [(*rows, operand) for operand, lifetime in lifetimes if (rows := self._get_row_range(lifetime))]

    @cached_property
    def lane_count(self) -> int:
        return _count_lanes(self.lanes)

    def get_arena_bars(self, arena: Arena) -> list[Bar]:
        return [
            Bar(operand, *rows, allocation.offset, allocation.size)
            for operand, allocation in arena.allocations.items()
            if allocation.size and (rows := self._get_row_range(allocation.lifetime))
        ]

    @cached_property
    def notes(self) -> list[str]:
        """Summary lines, including what the chart omits."""
        selection = self.selection
        if not self.arenas:
            hidden = self.lane_count - MAX_LANES
            deltas = [0] * (len(self._positions) + 1)
            for first, last, _ in self._intervals:
                deltas[first] += 1
                deltas[last + 1] -= 1
            notes = [f"at most {format_plural(max(accumulate(deltas)), 'operand')} live at once"]
            return [*notes, f"{hidden:,} lanes are not drawn"] if hidden > 0 else notes
        dynamic = len(selection.graph_plan.dynamic)
        notes = [selection.format_arena_summary(arena) for arena in self.arenas]
        return [*notes, f"operands of unknown size, outside the arenas: {dynamic:,}"] if dynamic else notes

    def format_outputs(self, operation: Operation) -> str:
        """List the outputs of `operation`, each with its size and its offset in any parent tensor."""
        selection, parts = self.selection, []
        outputs = selection.get_operands(operation.outputs)
        for operand in outputs[:2]:
            size = "dynamic" if operand.byte_size is None else format_bytes(operand.byte_size)
            location = format_subtensor_location(selection, operand)
            parts.append(f"{selection.prefix}%{operand.index} {size} {location}".strip())
        text = ", ".join(parts) + (f" +{len(outputs) - 2:,}" if len(outputs) > 2 else "")
        if operation.index in selection.graph_plan.in_place:
            text += ", no copy"
        return f"{text}, cached" if operation.index in selection.graph_plan.folded else text

    def _get_row_range(self, lifetime: Lifetime) -> tuple[int, int] | None:
        first = bisect_left(self._positions, lifetime.first)
        last = bisect_right(self._positions, lifetime.last) - 1
        return (first, last) if first <= last else None


def _count_lanes(bars: list[Bar]) -> int:
    return max((bar.start + 1 for bar in bars), default=0)


def _assign_lanes(intervals: list[tuple[int, int, int]], base: int) -> list[Bar]:
    """Assign each interval to the lowest free lane, starting at `base`."""
    bars: list[Bar] = []
    occupied: list[tuple[int, int]] = []
    free: list[int] = []
    for first, last, operand in intervals:
        while occupied and occupied[0][0] < first:
            heapq.heappush(free, heapq.heappop(occupied)[1])
        lane = heapq.heappop(free) if free else base + len(occupied)
        heapq.heappush(occupied, (last, lane))
        bars.append(Bar(operand, first, last, lane))
    return bars
