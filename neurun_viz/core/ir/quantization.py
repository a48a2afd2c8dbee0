"""Affine quantization: real = scale × (stored − zero point)."""

from dataclasses import dataclass

import numpy as np

from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import UnsupportedError


@dataclass(frozen=True, eq=False)
class Quantization:
    """One scale for the tensor, one for each index of `axis`, or one for each block along `axis`.

    `scales` and `zero_points` have the same shape: (1,), (channels,), or for blocks the operand's own
    shape with `axis` divided by `block_size`.
    """

    scales: Array
    zero_points: Array
    axis: int = 0
    block_size: int = 0

    @classmethod
    def per_tensor(cls, scale: float, zero_point: int = 0) -> Quantization:
        return cls(np.array([scale], np.float32), np.array([zero_point], np.int64))

    @property
    def is_per_tensor(self) -> bool:
        return self.scales.size == 1

    @property
    def scale(self) -> float:
        return float(self._get_scalar(self.scales))

    @property
    def zero_point(self) -> int:
        return int(self._get_scalar(self.zero_points))

    def broadcast_parameters(self, dims: Dims) -> tuple[Array, Array]:
        """Return the scales and zero points, shaped to broadcast against an array of shape `dims`."""
        return self._expand_parameter(self.scales, dims), self._expand_parameter(self.zero_points, dims)

    def _expand_parameter(self, values: Array, dims: Dims) -> Array:
        if self.is_per_tensor:
            return values.reshape(())
        if self.block_size:
            return values.take(np.arange(dims[self.axis]) // self.block_size, self.axis)
        return values.reshape([-1 if axis == self.axis else 1 for axis in range(len(dims))])

    def _get_scalar(self, values: Array) -> float:
        if not self.is_per_tensor:
            raise UnsupportedError(f"expected per-tensor quantization, got {self}")
        return values.item(0)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Quantization)
            and np.array_equal(self.scales, other.scales)
            and np.array_equal(self.zero_points, other.zero_points)
            and (self.is_per_tensor or (self.axis, self.block_size) == (other.axis, other.block_size))
        )

    def __str__(self) -> str:
        if self.is_per_tensor:
            return f"scale {self.scale:.6g}, zero point {self.zero_point}"
        granularity = f"blocks of {self.block_size} along axis" if self.block_size else "along axis"
        scale_range = f"{self.scales.min():.3g} to {self.scales.max():.3g}"
        return f"{self.scales.size} scales ({scale_range}), {granularity} {self.axis}"
