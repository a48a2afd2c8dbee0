"""A bounds-checked FlatBuffers reader that decodes each table with one `struct` call."""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from neurun_viz.core.formats.file_buffer import Buffer
from neurun_viz.core.support.errors import ModelError

REFERENCE = "&"
"""The format of a field that points to a table, vector or string. It reads as a position, or 0 if absent."""

_INT32 = struct.Struct("<i").unpack_from
_UINT32 = struct.Struct("<I").unpack_from
_SIZES = {format: struct.calcsize(f"<{format}") for format in "?bBHiIqQf"}


class TableSchema:
    """A table's fields by slot: a `struct` format or REFERENCE, alone or with a default; None skips one."""

    def __init__(self, *fields: str | tuple[str, Any] | None) -> None:
        self.fields: list[tuple[str, Any] | None] = [
            (field, 0) if isinstance(field, str) else field for field in fields
        ]


class ByteRange(NamedTuple):
    offset: int
    size: int


class _Unpacker(NamedTuple):
    """Decodes the tables that share a vtable."""

    unpack: Callable[[Buffer, int], tuple[Any, ...]]
    targets: list[tuple[int, int]]
    """For each unpacked value: its index in the result, and for a reference its offset in the table."""
    defaults: list[Any]


class FlatBuffer:
    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self._size = len(buffer)
        self._unpackers: dict[tuple[TableSchema, int], _Unpacker] = {}
        self._last_slots: dict[int, int] = {}
        # Tables may share vectors, so a small file can describe an enormous model.
        self._budget = 4 * self._size + (1 << 20)

    @property
    def root(self) -> int:
        self.check_range(0, 4)
        return _UINT32(self.buffer)[0]

    def read_table(self, position: int, schema: TableSchema) -> list[Any]:
        """Return the values of the schema's fields, excluding skipped slots."""
        try:
            vtable = position - _INT32(self.buffer, position)[0]
            unpack, targets, defaults = self._unpackers.get((schema, vtable)) or self._build_unpacker(schema, vtable)
            values = defaults.copy()
            for (index, offset), value in zip(targets, unpack(self.buffer, position), strict=False):
                values[index] = position + offset + value if offset else value
        except struct.error:
            raise self._make_bounds_error("a table", position) from None
        return values

    def get_last_slot(self, position: int) -> int:
        """Return the highest slot present in a table, or -1. Requires a prior `read_table` call."""
        return self._last_slots[position - _INT32(self.buffer, position)[0]]

    def map_tables[T](self, position: int, kind: str, read: Callable[[int, int], T]) -> list[T]:
        """Call `read(index, position)` for a vector of tables. Errors include the table's index."""
        try:
            tables = self.read_offsets(position)
        except ModelError as error:
            raise ModelError(f"{kind} vector: {error}") from error
        results: list[T] = []
        try:
            for index, table in enumerate(tables):
                results.append(read(index, table))
        except ModelError as error:
            raise ModelError(f"{kind} {len(results)}: {error}") from error
        return results

    def read_offsets(self, position: int) -> list[int]:
        return [position + 4 * ordinal + offset for ordinal, offset in enumerate(self.read_vector(position, "I"), 1)]

    def read_length(self, position: int) -> int:
        return self.get_vector_range(position).size

    def read_vector(self, position: int, format: str = "i") -> tuple[Any, ...]:
        if not position:
            return ()
        size = self._consume_vector(position, _SIZES[format])
        return struct.unpack_from(f"<{size // _SIZES[format]}{format}", self.buffer, position + 4)

    def read_bytes(self, position: int, itemsize: int = 1) -> bytes:
        if not position:
            return b""
        return self.buffer[position + 4 : position + 4 + self._consume_vector(position, itemsize)]

    def read_string(self, position: int) -> str:
        return self.read_bytes(position).decode(errors="backslashreplace")

    def get_vector_range(self, position: int, itemsize: int = 1) -> ByteRange:
        """Return the byte range of a vector's data without reading it."""
        return ByteRange(position + 4, self._get_vector_bytes(position, itemsize)) if position else ByteRange(0, 0)

    def check_range(self, offset: int, size: int) -> ByteRange:
        if offset + size > self._size:
            raise self._make_bounds_error(f"a range of {size:,} bytes", offset)
        return ByteRange(offset, size)

    def consume_budget(self, size: int) -> None:
        """Limit the total of decoded bytes, to reject a file whose tables share large vectors."""
        self._budget -= size
        if self._budget < 0:
            raise ModelError("overlapping vectors decode to more than 4 times the file size")

    def _consume_vector(self, position: int, itemsize: int) -> int:
        size = self._get_vector_bytes(position, itemsize)
        self.consume_budget(size)
        return size

    def _get_vector_bytes(self, position: int, itemsize: int) -> int:
        if position + 4 > self._size:
            raise self._make_bounds_error("a vector", position)
        (count,) = _UINT32(self.buffer, position)
        if position + 4 + count * itemsize > self._size:
            raise self._make_bounds_error(f"a vector of {count:,} items", position)
        return count * itemsize

    def _read_vtable(self, vtable: int) -> tuple[int, ...]:
        if not 0 <= vtable <= self._size - 4:
            raise self._make_bounds_error("a vtable", vtable)
        (size,) = struct.unpack_from("<H", self.buffer, vtable)
        if size < 4 or size % 2 or size > 512:
            raise ModelError(f"the vtable at byte {vtable:,} has invalid size {size}")
        return struct.unpack_from(f"<{size // 2 - 2}H", self.buffer, vtable + 4)

    def _build_unpacker(self, schema: TableSchema, vtable: int) -> _Unpacker:
        offsets = self._read_vtable(vtable)
        self._last_slots[vtable] = max((slot for slot, offset in enumerate(offsets) if offset), default=-1)
        requested = [(slot, *field) for slot, field in enumerate(schema.fields) if field]
        present = sorted(
            (offsets[slot], index, format)
            for index, (slot, format, _) in enumerate(requested)
            if slot < len(offsets) and offsets[slot]
        )
        pattern, end = "<4x", 4
        for offset, _, format in present:
            if offset < end:
                raise ModelError(f"the vtable at byte {vtable:,} has overlapping fields")
            stored = "I" if format == REFERENCE else format
            pattern += f"{offset - end}x{stored}"
            end = offset + _SIZES[stored]
        targets = [(index, offset if format == REFERENCE else 0) for offset, index, format in present]
        unpacker = _Unpacker(struct.Struct(pattern).unpack_from, targets, [field[2] for field in requested])
        self._unpackers[schema, vtable] = unpacker
        return unpacker

    def _make_bounds_error(self, description: str, position: int) -> ModelError:
        return ModelError(f"{description} at byte {position:,} exceeds the file size of {self._size:,} bytes")
