"""Targets: backends in order of preference, with their capabilities and limits."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property

from neurun_viz.core.ir import DataType
from neurun_viz.core.support.errors import NeurunError

HOST = "cpu"


class TargetError(NeurunError):
    """A target file, an override or another compiler setting is invalid."""


@cache
def normalize_name(name: str) -> str:
    """Remove case and punctuation, so that CONV_2D equals Conv2D and first-fit equals FirstFit."""
    return "".join(filter(str.isalnum, name.casefold()))


@dataclass(frozen=True)
class Backend:
    """None means unrestricted. Operation types are normalized with `normalize_name`."""

    name: str
    layout: str | None = None
    """NHWC or NCHW; None follows the model."""
    operations: frozenset[str] | None = None
    model_layout_operations: frozenset[str] = frozenset()
    """Operations that depend on the order of elements, and so run in the model's layout."""
    types: tuple[DataType, ...] | None = None
    """The supported types of non-constant operands."""
    constant_types: tuple[DataType, ...] | None = None
    alignment: int = 16
    shares_memory: bool = False
    """Whether the backend uses host memory, so that transfers need no copy."""
    sub_tensors: bool = False
    """Whether an operand can alias a region of another, which enables concat elimination."""
    static_shapes: bool = False
    max_rank: int | None = None
    max_dimension: int | None = None
    max_bytes: int | None = None
    max_attributes: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Override:
    """The preferred backend for one `operation`, for one `type`, or for all if both are None."""

    text: str
    backend: str
    type: str | None = None
    operation: int | None = None
    graph: int | None = None
    """None for the main graph."""
    source: str = ""
    """The file that defines the override, if any."""


@dataclass(frozen=True)
class Target:
    name: str
    backends: tuple[Backend, ...]
    """In order of preference."""
    description: str = ""
    overrides: tuple[Override, ...] = ()

    @cached_property
    def backends_by_name(self) -> Mapping[str, Backend]:
        return {backend.name: backend for backend in self.backends}

    @cached_property
    def host(self) -> Backend:
        """The backend of graph inputs, graph outputs and Permutes."""
        return self.backends_by_name.get(HOST, self.backends[-1])

    def get_address_space(self, backend: str) -> str:
        """Return the backend that owns the address space of `backend`."""
        return self.host.name if self.backends_by_name[backend].shares_memory else backend
