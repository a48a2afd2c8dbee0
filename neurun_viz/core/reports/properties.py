"""The named properties that describe an operation in the console and the TUI."""

from typing import Literal

type PropertyKind = Literal["problem", "finding", "attribute", "placement", "detail"]
type OperationProperty = tuple[str, str, PropertyKind]
"""A name, its text, and the kind by which an interface orders and styles it."""
