"""A pair of corresponding operands in the model and the reference."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from neurun_viz.core.compare.base.tensor import (
    ComparedTensor,
    Permutation,
    find_permutations,
    infer_permutation_from_axes,
)
from neurun_viz.core.support.arrays import Array

PairingMethod = Literal["key", "name", "values", "structure", "shape", "order"]

_SAMPLE_SIZE = 1024


@dataclass(frozen=True)
class Pair:
    model_index: int
    reference_index: int
    method: PairingMethod
    permutation: Permutation = None
    shapes_match: bool = True
    """False if the names match but the shapes do not."""

    def align_tensor(self, expected: ComparedTensor, actual: ComparedTensor) -> ComparedTensor | None:
        """Return `expected` in the layout of `actual`, or None if their shapes are incompatible."""
        if not self.shapes_match or expected.stored.size != actual.stored.size:
            return None
        if self.permutation is not None and len(self.permutation) != expected.stored.ndim:
            return None
        return expected.to_layout(self.permutation, actual.stored.shape)


def sample_values(tensor: ComparedTensor, permutation: Permutation = None) -> Array:
    """Return finite real values from indices that depend only on the tensor's size."""
    source = tensor.real if tensor.is_per_channel else tensor.stored
    transposed = source if permutation is None else source.transpose(permutation)
    sampled = transposed.flat[_compute_sample_indices(transposed.size)]
    real = sampled if tensor.is_per_channel else ComparedTensor(tensor.operand, sampled).real
    wide = (np.abs(real) if real.dtype.kind == "c" else real).astype(np.float64)
    return np.where(np.isfinite(wide), wide, 0.0)


def create_pair(actual: ComparedTensor, expected: ComparedTensor, method: PairingMethod) -> Pair:
    """Pair the two tensors' operands. `shapes_match` is False if no permutation aligns their shapes."""
    permutations = find_permutations(expected.stored.shape, actual.stored.shape)
    permutation = _select_permutation(actual, expected, permutations) if permutations else None
    return Pair(actual.operand.index, expected.operand.index, method, permutation, bool(permutations))


def _select_permutation(
    actual: ComparedTensor, expected: ComparedTensor, permutations: list[Permutation]
) -> Permutation:
    """Select the permutation by value distance, or by axis names if the distances are inconclusive."""
    if len(permutations) == 1 or not actual.is_real:
        return permutations[0]
    actual_sample, dims = sample_values(actual), expected.stored.shape
    distances = {p: float(np.linalg.norm(sample_values(expected, p) - actual_sample)) for p in permutations}
    named_order = _list_non_unit_axes(infer_permutation_from_axes(expected.operand, actual.operand), dims)
    default = next((p for p in permutations if _list_non_unit_axes(p, dims) == named_order), permutations[0])
    best = min(permutations, key=distances.__getitem__)
    return best if distances[best] < 0.5 * distances[default] else default


def _list_non_unit_axes(permutation: Permutation, dims: tuple[int, ...]) -> list[int]:
    return [axis for axis in permutation or range(len(dims)) if axis < len(dims) and dims[axis] != 1]


@lru_cache(256)
def _compute_sample_indices(size: int) -> Array:
    if size <= _SAMPLE_SIZE:
        return np.arange(size)
    # A golden-ratio sequence is evenly distributed, and does not alias with any axis stride.
    return np.sort((np.arange(_SAMPLE_SIZE) * 0.6180339887498949 % 1 * size).astype(np.intp))
