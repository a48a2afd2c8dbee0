"""Loads the pages of a large model except its weights, so that `struct` can parse them directly."""

from collections.abc import Iterator
from functools import cache

from neurun_viz.core.formats.file_buffer import PAGE_BYTES, PagedFile

_MODEL_BUFFERS_SLOT = 4
_DATA_SLOT, _OFFSET_SLOT, _SIZE_SLOT = range(3)


def load_structure(file: PagedFile) -> None:
    position = 0
    for start, stop in sorted(_find_weight_ranges(file)):
        if position < start:
            file.load_pages(position, start)
        position = max(position, stop)
    file.load_pages(position, len(file))


def _find_weight_ranges(file: PagedFile) -> Iterator[tuple[int, int]]:
    """Yield the byte range of each large buffer. Invalid offsets are skipped, for the reader to report."""

    def read_integer(position: int, size: int = 4, *, signed: bool = False) -> int:
        return int.from_bytes(file[position : position + size], "little", signed=signed) if position else 0

    @cache
    def read_field_offset(vtable: int, slot: int) -> int:
        return read_integer(vtable + 4 + 2 * slot, 2) if 4 + 2 * slot < read_integer(vtable, 2) else 0

    def find_vtable(table: int) -> int:
        return max(table - read_integer(table, signed=True), 0)

    def find_field(table: int, vtable: int, slot: int) -> int:
        offset = read_field_offset(vtable, slot)
        return offset and table + offset

    def dereference(position: int) -> int:
        return position + read_integer(position)

    root = int.from_bytes(file[:4], "little")
    buffers = dereference(find_field(root, find_vtable(root), _MODEL_BUFFERS_SLOT))
    end = buffers + 4 + 4 * read_integer(buffers)
    for entry in range(buffers + 4, end if end <= len(file) else 0, 4):
        table = dereference(entry)
        vtable = find_vtable(table)
        if (start := read_integer(find_field(table, vtable, _OFFSET_SLOT), 8)) > 1:
            size = read_integer(find_field(table, vtable, _SIZE_SLOT), 8)
        else:
            data = dereference(find_field(table, vtable, _DATA_SLOT))
            start, size = data + 4, read_integer(data)
        if size > PAGE_BYTES and start + size <= len(file):
            yield start, start + size
