"""A value with its quantization, and conversions between two layouts and precisions."""

from dataclasses import replace
from functools import cached_property
from itertools import permutations

import numpy as np

from neurun_viz.core.inputs.conversion import get_valid_quantization
from neurun_viz.core.inputs.shapes import squeeze_dims
from neurun_viz.core.ir import DataType, Operand
from neurun_viz.core.kernels.affine import quantize
from neurun_viz.core.kernels.precision import upcast_to_native
from neurun_viz.core.support.arrays import Array, Dims, make_read_only
from neurun_viz.core.tensors.values import get_real_values, is_float, is_numeric

Permutation = Dims | None
"""Transposes the reference's value to the model's element order; None for the identity."""

_MAX_PERMUTED_AXES = 5


class ComparedTensor:
    def __init__(self, operand: Operand, stored: Array) -> None:
        self.operand = operand
        self.stored = stored
        self.quantization = get_valid_quantization(operand)

    @classmethod
    def from_real_values(cls, template: Operand, values: Array) -> ComparedTensor:
        """Wrap `values` with no quantization parameters."""
        return cls(replace(template, dtype=DataType.from_numpy(values.dtype), quantization=None), values)

    @cached_property
    def real(self) -> Array:
        return get_real_values(self.operand, self.stored) if self.quantization else upcast_to_native(self.stored)

    @property
    def is_real(self) -> bool:
        """False for indices, counts, bool and string, which have no rounding error."""
        return self.quantization is not None or is_float(self.stored)

    @property
    def is_per_channel(self) -> bool:
        return self.quantization is not None and not self.quantization.is_per_tensor

    @property
    def max_scale(self) -> float:
        """The largest quantization scale; 0 if the tensor is not quantized."""
        return 0.0 if self.quantization is None else float(self.quantization.scales.max())

    @property
    def real_range(self) -> tuple[float, float]:
        """The minimum and maximum representable real values."""
        if self.quantization is None:
            return -np.inf, np.inf
        scales, zero_points = self.quantization.scales, self.quantization.zero_points
        low, high = ((limit - zero_points) * scales for limit in self.operand.dtype.value_range)
        return float(low.min()), float(high.max())

    @property
    def coarseness(self) -> tuple[float, int]:
        """A sort key: the finer of two tensors can represent the values of the coarser."""
        return self.max_scale, -self.stored.itemsize if self.is_real else 0

    def has_same_encoding(self, other: ComparedTensor) -> bool:
        return self.stored.dtype == other.stored.dtype and self.quantization == other.quantization

    def is_identical(self, other: ComparedTensor) -> bool:
        return self is other or (self.has_same_encoding(other) and np.array_equal(self.stored, other.stored))

    def to_layout(self, permutation: Permutation, dims: Dims) -> ComparedTensor:
        if permutation is None and dims == self.stored.shape:
            return self
        source = ComparedTensor.from_real_values(self.operand, self.real) if self.is_per_channel else self
        transposed = source.stored if permutation is None else source.stored.transpose(permutation)
        return ComparedTensor(source.operand, np.asarray(transposed, order="C").reshape(dims))

    def to_reference_layout(self, permutation: Permutation, dims: Dims) -> ComparedTensor:
        """The inverse of `to_layout`, for a value of the model. `dims` is the reference's shape."""
        if permutation is None:
            return self.to_layout(None, dims)
        transposed = self.to_layout(None, tuple(dims[axis] for axis in permutation))
        return transposed.to_layout(tuple(np.argsort(permutation).tolist()), dims)

    def convert_for_operand(self, operand: Operand) -> Array:
        """Return the nearest value that `operand` can represent, in its storage type."""
        quantization = get_valid_quantization(operand)
        if not operand.dtype.bits or not is_numeric(self.stored):
            return self.stored
        if self.stored.dtype == operand.dtype.numpy and self.quantization == quantization:
            return self.stored
        with np.errstate(all="ignore"):
            if quantization is None:
                return make_read_only(np.asarray(self.real, operand.dtype.numpy))
            real = np.nan_to_num(np.asarray(self.real, np.result_type(self.real, np.float32)))
            scales, zero_points = quantization.broadcast_parameters(real.shape)
            return make_read_only(quantize(real, scales, zero_points, operand.dtype.value_range, operand.dtype.numpy))


def is_narrow_float(operand: Operand) -> bool:
    return operand.dtype.is_float and operand.dtype.bits < 32


def find_permutations(reference_dims: Dims, model_dims: Dims) -> list[Permutation]:
    """Return each permutation from the reference's shape to the model's, the most common first."""
    target_dims = squeeze_dims(model_dims)
    non_unit_axes = [axis for axis, size in enumerate(reference_dims) if size != 1]
    unit_axes = [axis for axis, size in enumerate(reference_dims) if size == 1]
    if sorted(squeeze_dims(reference_dims)) != sorted(target_dims):
        return []
    common_permutations = [
        tuple(non_unit_axes),
        (*non_unit_axes[1:], *non_unit_axes[:1]),
        (*non_unit_axes[-1:], *non_unit_axes[:-1]),
    ]
    all_permutations = permutations(non_unit_axes) if len(non_unit_axes) <= _MAX_PERMUTED_AXES else ()
    return [
        None if list(axes) == non_unit_axes else (*unit_axes, *axes)
        for axes in dict.fromkeys((*common_permutations, *all_permutations))
        if tuple(reference_dims[axis] for axis in axes) == target_dims
    ]


def infer_permutation_from_axes(reference_operand: Operand, model_operand: Operand) -> Permutation:
    """Return the permutation implied by the operands' axis names, such as NCHW to NHWC."""
    source, target = reference_operand.shape.axes, model_operand.shape.axes
    return tuple(map(source.index, target)) if source != target and sorted(source) == sorted(target) else None
