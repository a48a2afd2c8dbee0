"""Tensor sequences, stored as one-dimensional object arrays."""

from collections.abc import Iterable

import numpy as np

from neurun_viz.core.support.arrays import Array


def make_sequence(tensors: Iterable[Array]) -> Array:
    return np.fromiter(tensors, object)
