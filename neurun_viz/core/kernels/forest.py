"""Decision tree ensembles, evaluated for all rows and trees at once."""

from dataclasses import dataclass

import numpy as np

from neurun_viz.core.kernels.indexing import normalize_indices
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import active_limits, check_allocation_limit

COMPARISONS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
MEMBER, LEAF = len(COMPARISONS), len(COMPARISONS) + 1


@dataclass(frozen=True)
class Forest:
    """Every array except `roots` and `members` has one entry per node."""

    roots: Array
    modes: Array
    """An index into COMPARISONS, or MEMBER or LEAF."""
    features: Array
    thresholds: Array
    missing_is_true: Array
    if_true: Array
    if_false: Array
    members: Array
    """The value sets of the MEMBER nodes, encoded as complex numbers: node index + value × 1j."""

    def find_leaves(self, x: Array) -> Array:
        """Return the leaf node index for each row of `x` and each tree."""
        check_allocation_limit((len(x), len(self.roots)), 64)
        current_nodes = np.tile(self.roots, len(x))
        active = np.flatnonzero(self.modes[current_nodes] != LEAF)
        for depth in range(len(self.modes) + 1):
            if not active.size:
                return current_nodes.reshape(len(x), len(self.roots))
            active_limits.get().check("iterations", depth, "levels of a tree")
            nodes = current_nodes[active]
            columns = normalize_indices(self.features[nodes], x.shape[1], allow_negative=False)
            conditions = self._evaluate_conditions(nodes, x[active // len(self.roots), columns])
            current_nodes[active] = nodes = np.where(conditions, self.if_true[nodes], self.if_false[nodes])
            active = active[self.modes[nodes] != LEAF]
        raise KernelError("a tree has a cycle")

    def _evaluate_conditions(self, nodes: Array, values: Array) -> Array:
        conditions, modes = np.isnan(values) & self.missing_is_true[nodes], self.modes[nodes]
        for mode in np.unique(modes).tolist():
            if mode == MEMBER:
                conditions |= (modes == mode) & np.isin(nodes + 1j * values.astype(np.float64), self.members)
            else:
                conditions |= (modes == mode) & COMPARISONS[mode](values, self.thresholds[nodes])
        return conditions


@dataclass(frozen=True)
class LeafWeights:
    """The weights that leaves add to targets, sorted by node index. A leaf may have any number."""

    nodes: Array
    targets: Array
    weights: Array

    def aggregate(self, leaves: Array, target_count: int, combine: np.ufunc) -> Array:
        """Reduce with `combine` in tree order, per row and target. A target without a weight yields NaN."""
        first, end = (np.searchsorted(self.nodes, leaves.ravel(), side) for side in ("left", "right"))
        sizes = end - first
        check_allocation_limit((int(sizes.sum()) + len(leaves) * target_count,), 32)
        weight_indices = np.repeat(end - sizes.cumsum(), sizes) + np.arange(sizes.sum())
        rows = np.repeat(np.arange(leaves.size) // max(leaves.shape[1], 1), sizes)
        indices = rows, normalize_indices(self.targets[weight_indices], target_count, allow_negative=False)
        scores = np.full((len(leaves), target_count), np.nan, self.weights.dtype)
        if combine is np.add:
            scores[indices] = 0
        combine.at(scores, indices, self.weights[weight_indices])
        return scores
