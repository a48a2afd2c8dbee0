"""Operations: one for each in the file, under the file's own type name and attributes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

OperationRef = tuple[int, int]
"""Graph and operation index."""


@dataclass(frozen=True, slots=True, eq=False)
class Operation:
    index: int
    type: str
    inputs: tuple[int | None, ...]
    """Operand indices by slot; None where an optional input is omitted. Captured values come last."""
    outputs: tuple[int | None, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Plain values: bool, int, float, str, bytes, arrays, and tuples of these."""
    dialect: str = "tflite"
    """The operator set that defines `type`: "tflite", "tflite.custom", "neurun" or an ONNX domain."""
    version: int = 1
    """The model's opset of that ONNX domain, or TFLite's operator version."""
    name: str = ""
    subgraphs: Mapping[str, int] = field(default_factory=dict)
    """Graph indices by role: "then", "else", "cond", "body", "init" or "function"."""
    capture_count: int = 0
    """The number of trailing inputs that are outer-scope values read by the subgraphs."""
    origin: int | None = None
    """For an operation that the compiler inserted: the index of the file's operation that requires it."""

    def __str__(self) -> str:
        return f"#{self.index} {self.type}"
