"""Decodes custom options stored as a FlexBuffers map."""

import struct
from typing import Any

_MAX_DEPTH = 8


def read_map(content: bytes) -> dict[str, Any] | None:
    """Return the entries, with nested maps as (key, value) pairs; None if `content` is not a valid map."""
    from flatbuffers import flexbuffers

    # Values may be shared, so a few bytes can decode to billions of values.
    budget = 4 * len(content) + 1024

    def consume_budget(size: int) -> None:
        nonlocal budget
        budget -= size
        if budget < 0:
            raise ValueError("too many values")

    def decode_value(reference: Any, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError("nested too deeply")
        if reference.IsMap:
            entries = reference.AsMap
            consume_budget(len(entries))
            pairs = zip(entries.Keys, entries.Values, strict=True)
            return tuple((decode_value(key, depth), decode_value(value, depth + 1)) for key, value in pairs)
        if reference.IsVector or reference.IsTypedVector or reference.IsFixedTypedVector:
            kind = "Vector" if reference.IsVector else "TypedVector"
            items = getattr(reference, "AsFixedTypedVector" if reference.IsFixedTypedVector else f"As{kind}")
            consume_budget(len(items))
            return tuple(decode_value(item, depth + 1) for item in items)
        if reference.IsKey:
            # The library copies the rest of the buffer to find where a key ends.
            consume_budget(len(content) >> 8)
        value = reference.Value
        if isinstance(value, str | bytes | bytearray):
            consume_budget(len(value))
        return bytes(value) if isinstance(value, bytearray) else value

    try:
        root = flexbuffers.GetRoot(content)
        if not root.IsMap:
            return None
        pairs = decode_value(root, 0)
    except ValueError, TypeError, LookupError, OverflowError, AssertionError, struct.error:
        return None
    return {key: value for key, value in pairs if value is not None}
