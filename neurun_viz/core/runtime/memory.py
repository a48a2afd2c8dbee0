"""Allocated arenas, and the views through which planned operands are read and written."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from neurun_viz.core.compiler.plan import GraphPlan
from neurun_viz.core.support.arrays import Array, Dims, make_read_only
from neurun_viz.core.support.limits import active_limits


@dataclass(slots=True)
class Slot:
    """Views of an operand's storage in the file's axis order, regardless of the stored layout."""

    writable: Array
    view: Array


@dataclass(slots=True, eq=False)
class ArenaRegion:
    """The location of a root operand in its arena. Operands with disjoint lifetimes may share one."""

    backend: str
    offset: int
    stored_dims: Dims
    dtype: np.dtype[Any]
    to_file_order: Dims | None


def find_regions(plan: GraphPlan) -> dict[int, ArenaRegion]:
    regions, create_region = {}, cache(ArenaRegion)
    for arena in plan.arenas:
        for index, allocation in arena.allocations.items():
            operand, order = plan.graph.operands[index], plan.locations[index].axis_order
            if (dims := operand.shape.static_dims) is not None:
                stored = dims if order is None else tuple(dims[axis] for axis in order)
                inverse = None if order is None else tuple(np.argsort(order))
                regions[index] = create_region(arena.backend, allocation.offset, stored, operand.dtype.numpy, inverse)
    return regions


class Memory:
    """The arenas for one activation of one graph."""

    def __init__(self, plan: GraphPlan, regions: Mapping[int, ArenaRegion]) -> None:
        self._plan, self._regions = plan, regions
        # Allocated lazily, so that a model too large to run can still be opened.
        self.arenas: dict[str, Array] = {}
        self._slots: dict[ArenaRegion | int, Slot | None] = {}
        """By region, or by operand index for an operand that has no region of its own."""

    def get_slot(self, index: int) -> Slot | None:
        """Return None for an operand that is allocated outside the arenas."""
        region = self._regions.get(index)
        if region is None:
            return self._slots[index] if index in self._slots else self._create_subtensor_slot(index)
        slot = self._slots.get(region)
        if slot is None:
            arena = (self.arenas or self._allocate_arenas())[region.backend]
            array = np.ndarray(region.stored_dims, region.dtype, arena, region.offset)
            if region.to_file_order is not None:
                array = array.transpose(region.to_file_order)
            slot = self._slots[region] = Slot(array, make_read_only(array))
        return slot

    def detach(self, value: Array) -> Array:
        """Return `value` as a read-only, C-contiguous array that no later step can overwrite."""
        if value.dtype.hasobject:
            value = value.copy()
            for position, item in np.ndenumerate(value):
                value[position] = item if item is None else self.detach(item)
        elif not value.flags.c_contiguous:
            value = value.copy()
        elif value.base is not None:
            for arena in self.arenas.values():
                if value.base is arena or np.may_share_memory(value, arena):
                    value = value.copy()
                    break
        value.setflags(write=False)
        return value

    def _allocate_arenas(self) -> dict[str, Array]:
        arenas = self._plan.arenas
        active_limits.get().check("run_bytes", sum(arena.size for arena in arenas), "bytes of the arenas")
        self.arenas = {arena.backend: np.empty(arena.size, np.uint8) for arena in arenas}
        return self.arenas

    def _create_subtensor_slot(self, index: int) -> Slot | None:
        """Return a sub-tensor's slice of its parent, which may itself be a sub-tensor."""
        operands, subtensor_chain = self._plan.graph.operands, []
        while index not in self._slots and (info := operands[index].parent_info) is not None:
            subtensor_chain.append((index, info.coordinates))
            index = info.parent
        slot = self.get_slot(index) if index in self._regions else self._slots.setdefault(index, None)
        for member, offsets in reversed(subtensor_chain):
            dims = operands[member].shape.static_dims
            if slot is None or dims is None:
                slot = None
            else:
                window = slot.writable[tuple(slice(start, start + n) for start, n in zip(offsets, dims, strict=True))]
                slot = Slot(window, make_read_only(window))
            self._slots[member] = slot
        return slot
