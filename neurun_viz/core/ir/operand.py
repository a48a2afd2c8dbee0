"""Operands: the tensors that flow between operations."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np

from neurun_viz.core.ir.datatype import DataType
from neurun_viz.core.ir.quantization import Quantization
from neurun_viz.core.ir.shape import NodeShape
from neurun_viz.core.support.arrays import Array, Dims, freeze_array
from neurun_viz.core.support.errors import NeurunError

OperandRef = tuple[int, int]
"""Graph and operand index."""


class Constant:
    """Constant data, decoded on first access. `decode` must be picklable, and may raise a NeurunError."""

    __slots__ = ("_decode", "_value")

    def __init__(self, decode: Callable[[], Array]) -> None:
        self._decode = decode
        self._value: Array | None = None

    @classmethod
    def from_array(cls, value: Array) -> Constant:
        return cls(partial(np.asarray, value))

    @classmethod
    def from_error(cls, error_type: type[NeurunError], message: str) -> Constant:
        return cls(partial(_raise_error, error_type, message))

    @property
    def value(self) -> Array:
        """Read-only, aligned and C-contiguous. Cached after the first access."""
        if self._value is None:
            self._value = freeze_array(self._decode())
        return self._value

    def __reduce__(self) -> tuple[object, ...]:
        return Constant, (self._decode,)


def _raise_error(error_type: type[NeurunError], message: str) -> NoReturn:
    raise error_type(message)


class Use(NamedTuple):
    operation: int
    slot: int


@dataclass(frozen=True, slots=True)
class ParentInfo:
    """A sub-tensor's origin within the operand that owns its memory, in the file's axis order."""

    parent: int
    coordinates: Dims


@dataclass(slots=True, eq=False)
class Operand:
    """Modify it only through its Graph, which may share it with earlier snapshots."""

    index: int
    name: str
    dtype: DataType
    shape: NodeShape
    quantization: Quantization | None = None
    constant: Constant | None = None
    is_variable: bool = False
    """State that its consumer updates and that persists across invocations."""
    parent_info: ParentInfo | None = None
    origin: int | None = None
    """For an operand that the compiler inserted: the index of the file's operand that it copies."""
    definition: int | None = None
    """The index of the producer operation."""
    is_sparse: bool = False
    """Sparse in the file. The decoded value is dense, but runtimes select different kernels for it."""
    _uses: dict[Use, None] = field(default_factory=dict, repr=False)

    @property
    def uses(self) -> tuple[Use, ...]:
        """The consumers, in link order."""
        return tuple(self._uses)

    @property
    def is_constant(self) -> bool:
        return self.constant is not None

    @property
    def file_index(self) -> int:
        return self.index if self.origin is None else self.origin

    @property
    def byte_size(self) -> int | None:
        """The packed size, as in the file; None if the shape or the element size is unknown."""
        element_count = self.shape.element_count
        if element_count is None or not self.dtype.bits:
            return None
        return (element_count * self.dtype.bits + 7) // 8
