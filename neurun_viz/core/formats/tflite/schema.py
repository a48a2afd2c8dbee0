"""Codes and option tables of the TFLite and Circle schemas; assets/make_schema.py writes schema.json."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from neurun_viz.core.formats.tflite.flatbuffer import REFERENCE, TableSchema


class Field(NamedTuple):
    slot: int
    name: str
    format: str
    """A `struct` format; "[i" is a vector of "i", and "s" is a string."""
    default: Any
    enum: str | None


@cache
def get_enum_names(enum: str) -> Mapping[int, str]:
    return {int(value): name for value, name in _load_schema()[enum].items()}


@cache
def get_options_schema(name: str) -> tuple[list[Field], TableSchema]:
    fields = [Field(*entry) for entry in _load_schema()[name]]
    stored = {f.slot: (REFERENCE if f.format[0] in "[s" else f.format, f.default) for f in fields}
    return fields, TableSchema(*(stored.get(slot) for slot in range(max(stored, default=-1) + 1)))


@cache
def _load_schema() -> Any:
    return json.loads(Path(__file__).with_name("schema.json").read_bytes())
