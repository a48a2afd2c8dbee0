"""One activation of a graph: its position and its live operands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from neurun_viz.core.ops.control import Call, Control
from neurun_viz.core.runtime.memory import Memory
from neurun_viz.core.runtime.program import Program
from neurun_viz.core.runtime.steps import Location
from neurun_viz.core.support.arrays import Array


class Caller(NamedTuple):
    """The state that the calling operation needs to resume after this graph finishes."""

    control: Control
    call: Call
    inputs: Sequence[Array | None]


@dataclass(slots=True)
class Frame:
    program: Program
    memory: Memory
    values: dict[int, Array]
    caller: Caller | None = None
    position: int = 0
    loop_depth: int = 0
    """The number of loops among the calling operations."""

    @property
    def is_at_end(self) -> bool:
        return self.position == len(self.program.order)

    @property
    def location(self) -> Location:
        (location,) = self.program.stacks[self.position]
        iteration = self.caller.call.iteration if self.caller else 0
        return Location(location.graph, location.operation, iteration) if iteration else location

    def store_value(self, index: int, value: Array) -> None:
        """Copy `value` into its planned slot. Without a slot of that shape, it stays outside the arena."""
        slot = self.memory.get_slot(index)
        if slot is not None and slot.view.shape == value.shape:
            slot.writable[...] = value
            value = slot.view
        self.values[index] = value

    def is_in_arena(self, index: int | None) -> bool:
        slot = None if index is None else self.memory.get_slot(index)
        return slot is not None and index is not None and self.values.get(index) is slot.view

    def save(self) -> SavedFrame:
        arena_values = {index: value.copy() for index, value in self.values.items() if self.is_in_arena(index)}
        heap_values = {index: value for index, value in self.values.items() if index not in arena_values}
        return SavedFrame(replace(self, values=heap_values), arena_values)


@dataclass(frozen=True, slots=True)
class SavedFrame:
    frame: Frame
    arena_values: Mapping[int, Array]

    def restore(self, memory: Memory) -> Frame:
        frame = replace(self.frame, memory=memory, values=dict(self.frame.values))
        for index, value in self.arena_values.items():
            frame.store_value(index, value)
        return frame
