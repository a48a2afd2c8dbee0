"""State that persists across operations and invocations: variables and the random generator."""

from collections.abc import Mapping

import numpy as np

from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array

HIDDEN_PREFIX = "\0"
"""The name prefix of internal state, which is checkpointed like a variable but never displayed."""


def format_variable_name(graph: int, operand: int) -> str:
    return f"g{graph}%{operand}"


class RunState:
    """One step's view of the variables. Writes take effect only if the step succeeds."""

    def __init__(self, variables: Mapping[str, Array], seed: int) -> None:
        self._variables = variables
        self._seed = seed
        self.written: dict[str, Array] = {}

    def read(self, name: str) -> Array | None:
        return self.written.get(name, self._variables.get(name))

    def write(self, name: str, value: Array) -> None:
        self.written[name] = np.array(value, order="C")

    def update_input(self, site: Site, slot: int, value: Array) -> None:
        """Write `value` to the variable tensor in input `slot`."""
        self.write(format_variable_name(site.graph.index, site.get_input(slot).file_index), value)

    def create_rng(self) -> np.random.Generator:
        """Return a new generator per call. A replayed step gets the same sequence."""
        stored_count = self.read(HIDDEN_PREFIX + "draws")
        count = 0 if stored_count is None else int(stored_count)
        self.write(HIDDEN_PREFIX + "draws", np.array(count + 1))
        return np.random.default_rng([self._seed, count])
