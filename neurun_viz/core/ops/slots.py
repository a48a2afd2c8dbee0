"""The input slots in which an operation takes its weights, lookup table and quantization parameters."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

OUTPUT_SLOT = -1
"""Denotes output 0 among input slots."""


class WeightSlots(NamedTuple):
    weights: int
    bias: int | None
    output_axis: int
    """The output channel axis of the weights, before a transposition that an attribute requests."""
    input_axis: int


class LookupSlots(NamedTuple):
    table: int
    indices: int


class QuantizedSlots(NamedTuple):
    triples: tuple[tuple[int, int, int], ...]
    """For each quantized tensor, the slots of its values, scale and zero point."""
    get_axis: Callable[[Mapping[str, Any], int], int] | None = None
    """From the attributes and the tensor's slot, its quantization axis. Defaults to the `axis` attribute."""
    variadic_start: int | None = None
    """The slot from which all remaining inputs are such triples."""


MATMUL_WEIGHTS = WeightSlots(1, None, -1, -2)
QUANTIZED_INPUT = QuantizedSlots(((0, 1, 2),))
QUANTIZED_OUTPUT = QuantizedSlots(((OUTPUT_SLOT, 1, 2),))
QUANTIZED_UNARY = QuantizedSlots(((0, 1, 2), (OUTPUT_SLOT, 3, 4)))
QUANTIZED_BINARY = QuantizedSlots(((0, 1, 2), (3, 4, 5), (OUTPUT_SLOT, 6, 7)))
QUANTIZED_CONV = QuantizedSlots(QUANTIZED_BINARY.triples, lambda *_: 0)
QUANTIZED_MATMUL = QuantizedSlots(QUANTIZED_BINARY.triples, lambda _, slot: -1 if slot == 3 else -2)
