"""Ranks class scores, and counts class indices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurun_viz.core.ir import Operand
from neurun_viz.core.kernels.precision import upcast_to_native
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.text import format_plural, format_table
from neurun_viz.core.tensors.values import format_number, get_real_values, is_float, is_numeric, is_quantized

INVALID_CLASS = -1


@dataclass(frozen=True)
class RankedClass:
    index: int
    score: float
    label: str | None


@dataclass(frozen=True)
class CountedClass:
    index: int
    count: int
    label: str | None


def is_real(value: Array) -> bool:
    return is_numeric(value) and value.dtype.kind != "c"


def is_score_vector(operand: Operand, stored: Array) -> bool:
    """Return whether `stored` is a real-valued vector, and so may have one score per class."""
    is_continuous = is_quantized(operand) or (is_float(stored) and is_real(stored))
    return is_continuous and stored.size > 1 and max(stored.shape) == stored.size


def to_float64(operand: Operand, stored: Array) -> Array:
    return upcast_to_native(np.asarray(get_real_values(operand, stored))).astype(np.float64)


def to_class_indices(operand: Operand, stored: Array) -> Array:
    """Detectors store class indices as floats. A non-finite or huge element becomes INVALID_CLASS."""
    if not is_real(stored):
        return np.full(stored.shape, INVALID_CLASS)
    rounded = np.rint(to_float64(operand, stored))
    return np.where(np.abs(rounded) < 2**53, rounded, INVALID_CLASS).astype(np.int64)


def get_label(labels: Sequence[str], index: int) -> str | None:
    return labels[index] or None if 0 <= index < len(labels) else None


def rank_classes(scores: Array, labels: Sequence[str], count: int = 5) -> list[RankedClass]:
    top_indices = np.argsort(-scores.ravel(), kind="stable")[:count].tolist()
    return [RankedClass(index, scores.item(index), get_label(labels, index)) for index in top_indices]


def count_classes(indices: Array, labels: Sequence[str], count: int = 5) -> list[CountedClass]:
    """Return the `count` most frequent values of `indices`."""
    values, counts = np.unique(indices, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:count].tolist()
    return [CountedClass(values.item(i), counts.item(i), get_label(labels, values.item(i))) for i in order]


def format_ranked_classes(classes: Sequence[RankedClass]) -> list[str]:
    return format_table([(f"[{c.index}]", format_number(c.score, 4), c.label or "") for c in classes], {0})


def format_counted_classes(classes: Sequence[CountedClass]) -> list[str]:
    return format_table([(f"[{c.index}]", format_plural(c.count, "time"), c.label or "") for c in classes], {0, 1})
