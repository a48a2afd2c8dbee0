"""Memory planners: assign arena offsets to blocks, given their sizes and lifetimes."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from random import Random
from typing import NamedTuple

# The gap search budget for one placement of all blocks, and the minimum per block. A block that exhausts
# its budget is placed above all conflicting blocks, so that wide graphs take near-linear time.
_MAX_SEARCH_STEPS = 2_000_000
_MIN_BLOCK_STEPS = 40
# `plan_tight` stops retrying at the first of these limits.
_MAX_RETRIES = 200
_MAX_RETRIED_BLOCKS = 25_000
_MAX_LOOKUPS = 400_000


class Block(NamedTuple):
    """An aligned `size` that is live from position `first` to `last`, inclusive."""

    size: int
    first: int
    last: int


Planner = Callable[[Sequence[Block]], list[int]]
"""Maps blocks, in allocation order, to their offsets."""


def plan_bump(blocks: Sequence[Block]) -> list[int]:
    """Place the blocks consecutively, without memory reuse."""
    return list(accumulate((block.size for block in blocks), initial=0))[:-1]


def plan_first_fit(blocks: Sequence[Block]) -> list[int]:
    """Place the blocks in execution order, each in the lowest gap that is large enough."""
    return _Packer(blocks).assign_offsets(range(len(blocks)))


def plan_wic(blocks: Sequence[Block]) -> list[int]:
    """Place the blocks by descending size, each at the lowest offset free during its lifetime."""
    return _Packer(blocks).assign_offsets(_sort_by_size(blocks))


def plan_tight(blocks: Sequence[Block]) -> list[int]:
    """Repeat `plan_wic` until it meets the lower bound, promoting the blocks that end above the bound."""
    packer, order = _Packer(blocks), _sort_by_size(blocks)
    bound, _ = compute_peak(blocks)
    best = offsets = packer.assign_offsets(order)
    # Promote by a seeded random amount: always moving a block to the front produces cycles.
    rng = Random(0)
    for _ in range(min(_MAX_RETRIES, _MAX_RETRIED_BLOCKS // max(len(blocks), 1) + 1)):
        if compute_extent(blocks, best) == bound:
            return best
        if packer.lookup_count > _MAX_LOOKUPS:
            break
        ranks = {
            index: rank * rng.random() / 2 - 0.5 if offsets[index] + blocks[index].size > bound else rank
            for rank, index in enumerate(order)
        }
        order.sort(key=ranks.__getitem__)
        offsets = packer.assign_offsets(order)
        best = min(best, offsets, key=partial(compute_extent, blocks))
    return min(best, packer.assign_offsets(range(len(blocks))), key=partial(compute_extent, blocks))


PLANNERS: Mapping[str, Planner] = {"tight": plan_tight, "wic": plan_wic, "first-fit": plan_first_fit, "bump": plan_bump}
DEFAULT_PLANNER = "tight"


def compute_extent(blocks: Sequence[Block], offsets: Sequence[int]) -> int:
    return max((offset + block.size for block, offset in zip(blocks, offsets, strict=True)), default=0)


def compute_peak(blocks: Sequence[Block]) -> tuple[int, int]:
    """Return the maximum of live bytes, and the first position at which it occurs."""
    deltas: defaultdict[int, int] = defaultdict(int)
    for size, first, last in blocks:
        deltas[first] += size
        deltas[last + 1] -= size
    positions = sorted(deltas)
    totals = zip(accumulate(deltas[position] for position in positions), positions, strict=True)
    return max(totals, key=lambda total: total[0], default=(0, 0))


def _sort_by_size(blocks: Sequence[Block]) -> list[int]:
    return sorted(range(len(blocks)), key=lambda index: -blocks[index].size)


class _Packer:
    """Places blocks in any order without enumerating conflicting pairs, which can be quadratic.

    Two lifetimes overlap when one contains the start of the other. Each node of a segment tree over time
    therefore stores two sets of occupied ranges: of blocks that span the node, and that start in it.
    """

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._sizes = [block.size for block in blocks]
        positions = _find_overlap_positions(blocks)
        leaves = 1 << len(positions).bit_length()
        ranges = [
            (leaves + bisect_left(positions, first), leaves + bisect_right(positions, last))
            for _, first, last in blocks
        ]
        self._spanned = [_find_covering_nodes(start, stop) for start, stop in ranges]
        used = {node for nodes in self._spanned for node in nodes}
        used_above: list[tuple[int, ...]] = [()] * (2 * leaves)
        for node in range(1, 2 * leaves):
            used_above[node] = (*used_above[node // 2], node) if node in used else used_above[node // 2]
        self._started = [used_above[start] for start, _ in ranges]
        self.lookup_count = 0
        self._max_steps = max(_MIN_BLOCK_STEPS, _MAX_SEARCH_STEPS // max(len(blocks), 1))

    def assign_offsets(self, order: Iterable[int]) -> list[int]:
        spanning: defaultdict[int, list[int]] = defaultdict(list)
        starting: defaultdict[int, list[int]] = defaultdict(list)
        offsets = [0] * len(self._sizes)
        for index in order:
            size, spanned, started = self._sizes[index], self._spanned[index], self._started[index]
            if not size:
                continue
            occupied = [bounds for node in started if (bounds := spanning[node])]
            occupied += [bounds for node in spanned if (bounds := starting[node])]
            offset = offsets[index] = self._find_lowest_gap(occupied, size)
            for node in spanned:
                _insert_range(spanning[node], offset, offset + size)
            for node in started:
                _insert_range(starting[node], offset, offset + size)
        return offsets

    def _find_lowest_gap(self, occupied: list[list[int]], size: int) -> int:
        """Each list in `occupied` contains the bounds of disjoint ranges: start, end, start, end."""
        offset, converged, steps_left = 0, False, self._max_steps
        while not converged:
            converged = True
            self.lookup_count += len(occupied)
            for bounds in occupied:
                position = bisect_right(bounds, offset)
                while position < len(bounds) and (position & 1 or bounds[position] < offset + size):
                    offset, position, converged = bounds[position | 1], (position | 1) + 1, False
                    steps_left -= 1
                    if steps_left < 0:
                        return max(bounds[-1] for bounds in occupied)
        return offset


def _find_overlap_positions(blocks: Sequence[Block]) -> list[int]:
    """Return the last start before each end. Any two overlapping lifetimes contain one of these."""
    starts = sorted({block.first for block in blocks})
    return sorted({starts[bisect_right(starts, block.last) - 1] for block in blocks})


def _find_covering_nodes(start: int, stop: int) -> tuple[int, ...]:
    nodes = []
    while start < stop:
        if start & 1:
            nodes.append(start)
        if stop & 1:
            nodes.append(stop - 1)
        start, stop = (start + 1) // 2, stop // 2
    return tuple(nodes)


def _insert_range(bounds: list[int], start: int, end: int) -> None:
    low, high = bisect_left(bounds, start), bisect_right(bounds, end)
    bounds[low:high] = (start, end)[low & 1 : 2 - (high & 1)]
