"""Shapes with named axes."""

import math
from dataclasses import dataclass
from enum import Enum
from typing import cast

from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.errors import ModelError
from neurun_viz.core.support.text import format_dims

Dimension = int | str | None
"""A static size, a symbolic name, or None for an unnamed dynamic size."""


class Domain(Enum):
    UNKNOWN = "Unknown"
    TENSOR = "Tensor"
    FEATURE = "Feature"
    FILTER = "Filter"
    DEPTHWISE_FILTER = "DepthwiseFilter"
    BIAS = "Bias"
    MATRIX = "Matrix"


@dataclass(frozen=True, slots=True)
class NodeShape:
    """Dimensions in the file's axis order. `dims` is None when even the rank is unknown."""

    dims: tuple[Dimension, ...] | None
    domain: Domain = Domain.TENSOR
    axes: str = ""
    """One letter for each axis, such as NHWC or OIHW; empty for a plain Tensor."""

    def __post_init__(self) -> None:
        if self.axes and len(self.axes) != self.rank:
            raise ModelError(f"axis names {self.axes} do not match the rank of shape {self.dims_text}")

    @property
    def rank(self) -> int | None:
        return None if self.dims is None else len(self.dims)

    @property
    def static_dims(self) -> Dims | None:
        """`dims` if every dimension is static, else None."""
        if self.dims is None or not all(type(size) is int for size in self.dims):
            return None
        return cast(Dims, self.dims)

    @property
    def element_count(self) -> int | None:
        static_dims = self.static_dims
        return None if static_dims is None else math.prod(static_dims)

    @property
    def dims_text(self) -> str:
        """1×112×112×32"""
        return "?" if self.dims is None else format_dims(self.dims)

    def is_compatible(self, dims: Dims) -> bool:
        """Whether `dims` matches the rank and every static dimension."""
        if self.dims is None:
            return True
        return len(dims) == len(self.dims) and all(
            not isinstance(expected, int) or expected == actual
            for expected, actual in zip(self.dims, dims, strict=True)
        )

    def with_dims(self, dims: Dims) -> NodeShape:
        """Return a shape with `dims`, keeping the domain and axis names if the rank is unchanged."""
        return NodeShape(dims, self.domain, self.axes) if len(dims) == self.rank else NodeShape(dims)

    def __str__(self) -> str:
        """N1 H112 W112 C32"""
        if not self.axes or self.dims is None:
            return self.dims_text
        return " ".join(
            f"{axis}{size if isinstance(size, int) else '?'}" for axis, size in zip(self.axes, self.dims, strict=True)
        )


UNKNOWN_SHAPE = NodeShape(None, Domain.UNKNOWN)
