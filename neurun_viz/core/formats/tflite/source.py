"""State shared by the reader's modules while they read one file."""

from dataclasses import dataclass, field

from neurun_viz.core.formats.tflite.flatbuffer import ByteRange, FlatBuffer
from neurun_viz.core.ir import Fault
from neurun_viz.core.support.limits import Limits


@dataclass
class ReaderContext:
    reader: FlatBuffer
    is_circle: bool
    limits: Limits
    buffers: list[ByteRange] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    note_locations: dict[str, list[str]] = field(default_factory=dict)
    """The locations to which each note applies, by message."""

    def add_note(self, location: str, message: str) -> None:
        self.note_locations.setdefault(message, []).append(location)

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(
            f"{', '.join(locations[:3])}{f' and {len(locations) - 3:,} more' if locations[3:] else ''}: {message}"
            for message, locations in self.note_locations.items()
        )


def format_operand_id(graph: int, index: int) -> str:
    return f"g{graph}%{index}" if graph else f"%{index}"
