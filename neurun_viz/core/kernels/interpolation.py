"""One-dimensional interpolation: the neighbor indices and weights of each sample."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.limits import check_allocation_limit


class Taps(NamedTuple):
    """Both arrays have shape (neighbors, *samples)."""

    indices: Array
    weights: Array


class Filter(NamedTuple):
    radius: int
    weight_function: Callable[[Array], Array]
    """Maps a neighbor's distance to its weight."""

    def compute_taps(self, coordinates: Array) -> Taps:
        """The returned indices may be out of range."""
        indices = find_neighbors(coordinates, self.radius)
        return Taps(indices, self.weight_function(np.abs(indices - coordinates).astype(coordinates.dtype)))


LINEAR = Filter(1, lambda distance: np.maximum(1 - distance, 0))


def make_cubic_filter(a: float) -> Filter:
    """Keys' cubic convolution, with the slope `a` at distance 1."""

    def compute_weights(distance: Array) -> Array:
        near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
        far = np.where(distance >= 2, 0, (((distance - 5) * distance + 8) * distance - 4) * a)
        return np.where(distance < 1, near, far)

    return Filter(2, compute_weights)


def find_neighbors(coordinates: Array, radius: int) -> Array:
    """Return the `radius` indices on each side of each coordinate, along a new first axis."""
    check_allocation_limit((2 * radius, coordinates.size), 8)
    return np.add.outer(np.arange(1 - radius, radius + 1), cast_to_indices(np.floor(coordinates)))


def cast_to_indices(coordinates: Array) -> Array:
    """Cast integer-valued `coordinates` to indices. Infinities and NaN map far out of range."""
    return np.fmin(np.fmax(coordinates, -(2.0**60)), 2.0**60).astype(np.intp)


def interpolate_axis(x: Array, taps: Taps, axis: int) -> Array:
    """Compute the weighted sum of neighbors along `axis`, in the dtype of `x`."""
    trailing = (-1,) + (1,) * (x.ndim - axis - 1)
    total = None
    for indices, weights in zip(taps.indices, taps.weights.astype(x.dtype, copy=False), strict=True):
        term = x.take(indices, axis)
        term *= weights.reshape(trailing)
        total = term if total is None else np.add(total, term, out=total)
    assert total is not None
    return total
