"""Replaces elementwise trees over at most 16 input bits by a lookup table computed from the tree."""

import math
from typing import Any

import numpy as np

from neurun_viz.core.ir.expression import Expr, Load, Node, Unary
from neurun_viz.core.ops.fusion import Constants, link, register_fusion_rule
from neurun_viz.core.ops.state import RunState
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

_INDEX_BYTES = 2
_CALL_COST = 256
"""The minimum element count charged per call, so that repeated calls on small tensors also get a table."""


class Center(Unary):
    """A stored integer minus its zero point, in int64. Only trees with such leaves are tabulated."""

    elementwise = True
    note = "minus the zero point"

    def __init__(self, slot: int, zero_point: int, dtype: np.dtype[Any]) -> None:
        super().__init__(Load(slot))
        self.slot, self.zero_point, self.dtype = slot, zero_point, dtype
        self.template = f"{{0}} − zero point {zero_point}"

    def compute(self, stored: Array) -> Array:
        return np.subtract(stored, self.zero_point, dtype=np.int64)


class LookupTable(Node):
    """Evaluates the tree directly until the processed element count amortizes the cost of the table."""

    elementwise = True

    def __init__(self, tree: Node, types: dict[int, np.dtype[Any]]) -> None:
        super().__init__(*map(Load, types))
        self._kernel, self._types = link(tree), types
        self._table: Array | None = None
        self._remaining_elements: float = 256 ** sum(dtype.itemsize for dtype in types.values()) // 16

    def compute(self, *values: Array) -> Array:
        if self._table is None:
            self._remaining_elements -= max(_CALL_COST, *(value.size for value in values))
            if self._remaining_elements <= 0:
                self._fill_table()
        if self._table is None:
            return self._evaluate(*values)
        if len(values) == 2:
            rows = np.multiply(values[0].view(np.uint8), 256, dtype=np.uint16)
            return self._table.take(rows + values[1].view(np.uint8))
        (x,) = values
        if self._table.nbytes == 256:
            # Twice as fast as take, which first widens every index.
            return np.frombuffer(x.tobytes().translate(self._table.data), self._table.dtype).reshape(x.shape)
        return self._table.take(x.view(f"u{x.itemsize}"))

    def _fill_table(self) -> None:
        all_values = [np.arange(256**dtype.itemsize).astype(dtype) for dtype in self._types.values()]
        try:
            self._table = self._evaluate(*np.meshgrid(*all_values, indexing="ij", sparse=True)).ravel()
        except KernelError:
            # Some input values are invalid, such as a zero divisor, so every call must evaluate the tree.
            self._remaining_elements = math.inf

    def _evaluate(self, *values: Array) -> Array:
        by_slot = dict(zip(self._types, values, strict=True))
        return self._kernel([by_slot.get(slot) for slot in range(max(by_slot) + 1)], RunState({}, 0))


@register_fusion_rule
def fuse_lookup_table(node: Node, constants: Constants) -> Expr | None:
    if node.parent_node is not None or not node.elementwise:
        return None
    types = {}
    for subtree in node.walk():
        if isinstance(center := subtree.parent_node, Center):
            types[center.slot] = center.dtype
        elif not (isinstance(subtree, Node) and subtree.elementwise):
            return None
    return LookupTable(node, types) if sum(t.itemsize for t in types.values()) <= _INDEX_BYTES else None
