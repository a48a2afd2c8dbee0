"""Static analysis of a subgraph: invariant values, counters and trip counts."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neurun_viz.core.ir import DataType, Graph, Operation
from neurun_viz.core.ir.expression import Expr
from neurun_viz.core.ops import registry
from neurun_viz.core.ops.fusion import link
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.state import RunState
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import suppress_operand_errors
from neurun_viz.core.support.limits import Limits, active_limits

UNBOUNDED = 1 << 62

_MAX_DEPTH = 16
_MAX_CONDITION_DEPTH = 6
_MAX_ELEMENTS = 64
_EVALUATION_LIMITS = Limits(run_bytes=1 << 12, macs=1 << 12)
_COUNTER_TYPES = (DataType.INT32, DataType.INT64, DataType.FLOAT32, DataType.FLOAT64)
# A sum of two integers up to this magnitude is exact in each of the counter types.
_MAX_COUNTER = 1 << 23
_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "less": operator.lt,
    "lessequal": operator.le,
    "lessorequal": operator.le,
    "greater": operator.gt,
    "greaterequal": operator.ge,
    "greaterorequal": operator.ge,
    "equal": operator.eq,
    "notequal": operator.ne,
}


@dataclass(frozen=True)
class Bounds:
    """The lower and upper bound of a count. Both saturate at UNBOUNDED."""

    minimum: int
    maximum: int

    @classmethod
    def make_exact(cls, count: int) -> Bounds:
        count = max(0, min(count, UNBOUNDED))
        return cls(count, count)

    def __add__(self, other: Bounds) -> Bounds:
        return self.combine(other, operator.add)

    def __mul__(self, other: Bounds) -> Bounds:
        return self.combine(other, operator.mul)

    def combine(self, other: Bounds, function: Callable[[int, int], int]) -> Bounds:
        """`function` must not decrease in either argument."""
        minimum, maximum = function(self.minimum, other.minimum), function(self.maximum, other.maximum)
        return Bounds(min(minimum, UNBOUNDED), min(maximum, UNBOUNDED))

    def decrement(self) -> Bounds:
        return Bounds(*(n if n == UNBOUNDED else max(0, n - 1) for n in (self.minimum, self.maximum)))


UNKNOWN = Bounds(0, UNBOUNDED)


class LoopCounter(NamedTuple):
    """A scalar whose value in iteration k is start + k * stride."""

    start: int
    stride: int


class AnalysisScope:
    """One graph, with the operands whose values are known. Throughout, None means unknown."""

    def __init__(self, graph: Graph, known_values: Mapping[int, Array | None]) -> None:
        self.graph = graph
        self._values = {index: value for index, value in known_values.items() if value is not None}
        self._unknown: set[int] = set()

    def get_value(self, index: int | None, depth: int = 0) -> Array | None:
        if index is None or index in self._unknown or depth > _MAX_DEPTH:
            return None
        if index not in self._values:
            value = None
            with suppress_operand_errors():  # The executor reports them if it reaches the operation.
                value = self._evaluate(index, depth)
            if value is None:
                self._unknown.add(index)
                return None
            self._values[index] = value
        return self._values[index]

    def is_copy_of(self, index: int, source: int) -> bool:
        for _ in range(_MAX_DEPTH):
            name, operation = self._get_definition(index)
            if index == source or name != "identity" or not operation or operation.inputs[0] is None:
                break
            index = operation.inputs[0]
        return index == source

    def find_counters(
        self, inputs: Sequence[int], outputs: Sequence[int], initial_values: Sequence[Array | None]
    ) -> dict[int, LoopCounter]:
        """Return the inputs whose matching output, their next value, is the input plus a constant."""
        counters = {}
        for index, output, value in zip(inputs, outputs, initial_values, strict=False):
            start, traced = _to_counter_value(value), self._trace_offset(output)
            if start is not None and traced is not None and traced[0] == index:
                counters[index] = LoopCounter(start, traced[1])
        return counters

    def count_while(
        self, condition: int | None, counters: Mapping[int, LoopCounter], expected: bool = True, depth: int = 0
    ) -> Bounds:
        """Return the number of consecutive iterations, from the first, with `condition == expected`."""
        if condition is None or depth > _MAX_CONDITION_DEPTH:
            return UNKNOWN
        if self.graph.operands[condition].dtype is not DataType.BOOL:
            return UNKNOWN
        if (value := self.get_value(condition)) is not None and value.size == 1:
            return Bounds.make_exact(UNBOUNDED if bool(value.item()) == expected else 0)
        name, operation = self._get_definition(condition)
        if operation is None:
            return UNKNOWN
        if name == "not" or _is_scalar_copy(operation):
            return self.count_while(operation.inputs[0], counters, expected != (name == "not"), depth + 1)
        if name in ("and", "or") and len(operation.inputs) == 2:
            left, right = (self.count_while(i, counters, expected, depth + 1) for i in operation.inputs)
            if (name == "and") == expected:
                return left.combine(right, min)
            return Bounds(max(left.minimum, right.minimum), UNBOUNDED)
        if name in _COMPARISONS and len(operation.inputs) == 2:
            return self._count_comparison(operation, name, counters, expected)
        return UNKNOWN

    def _count_comparison(
        self, operation: Operation, name: str, counters: Mapping[int, LoopCounter], expected: bool
    ) -> Bounds:
        compare = _COMPARISONS[name]
        for slot in (0, 1):
            traced = self._trace_offset(operation.inputs[slot])
            value = self.get_value(operation.inputs[1 - slot])
            if traced is None or traced[0] not in counters or value is None or value.size != 1:
                continue
            (start, stride), offset, threshold = counters[traced[0]], traced[1], value.item()
            if not math.isfinite(threshold):
                return UNKNOWN
            exact_count = (_MAX_COUNTER - abs(start)) // abs(stride) if stride else UNBOUNDED
            # The result can change only where the counter reaches or passes the threshold.
            crossing = int((threshold - start - offset) // stride) if stride else 0
            for iteration in sorted({0, 1, crossing - 1, crossing, crossing + 1, crossing + 2}):
                counter = start + offset + iteration * stride
                result = compare(threshold, counter) if slot else compare(counter, threshold)
                if 0 <= iteration <= exact_count and result != expected:
                    return Bounds.make_exact(iteration)
            return Bounds(exact_count, UNBOUNDED)
        return UNKNOWN

    def _trace_offset(self, index: int | None) -> tuple[int, int] | None:
        """Return (input, offset) if the operand is an input of the graph plus a known integer."""
        offset = 0
        for _ in range(_MAX_DEPTH):
            if index is None or abs(offset) > _MAX_COUNTER // 2:
                break
            operand = self.graph.operands[index]
            if operand.dtype not in _COUNTER_TYPES or operand.quantization is not None:
                break
            name, operation = self._get_definition(index)
            if operation is None:
                return (index, offset) if index in self.graph.inputs and not operand.is_variable else None
            if _is_scalar_copy(operation):
                index = operation.inputs[0]
                continue
            has_no_activation = operation.attributes.get("fused_activation_function", "NONE") == "NONE"
            if name not in ("add", "sub") or len(operation.inputs) != 2 or not has_no_activation:
                break
            left, right = (_to_counter_value(self.get_value(i)) for i in operation.inputs)
            if right is not None:
                index, offset = operation.inputs[0], offset + (right if name == "add" else -right)
            elif left is not None and name == "add":
                index, offset = operation.inputs[1], offset + left
            else:
                break
        return None

    def _get_definition(self, index: int) -> tuple[str, Operation | None]:
        """Return the operation that writes the operand, and a name for its type that all formats share."""
        operation_index = self.graph.operands[index].definition
        if operation_index is None:
            return "", None
        operation = self.graph.operations[operation_index]
        definition = registry.find_definition(operation)
        if definition is None or not definition.is_pure or not operation.inputs:
            return "", operation
        return definition.family.removeprefix("logical"), operation

    def _evaluate(self, index: int, depth: int) -> Array | None:
        operand = self.graph.operands[index]
        if operand.is_variable:
            return None
        if operand.constant is not None:
            return operand.constant.value if (operand.shape.element_count or 0) <= _MAX_ELEMENTS else None
        name, operation = self._get_definition(index)
        if not name or operation is None or len(operation.outputs) != 1:
            return None
        arguments = []
        for source in operation.inputs:
            arguments.append(self.get_value(source, depth + 1))
            if source is not None and arguments[-1] is None:
                return None
        # The product bounds any broadcast of them.
        element_count = math.prod(max(1, value.size) for value in arguments if value is not None)
        if element_count > _MAX_ELEMENTS and name != "identity" and not registry.get_traits(operation).reads_only_shape:
            return None
        tree = registry.build(Site(self.graph, operation))
        assert isinstance(tree, Expr)
        with active_limits.set(_EVALUATION_LIMITS):
            result = link(tree)(arguments, RunState({}, 0))
        return np.asarray(result[0] if isinstance(result, tuple | list) else result)


def _is_scalar_copy(operation: Operation) -> bool:
    traits = registry.get_traits(operation)
    return bool(operation.inputs) and (traits.family == "identity" or traits.reshapes_or_casts)


def _to_counter_value(value: Array | None) -> int | None:
    if value is None or value.size != 1 or value.dtype.kind not in "if":
        return None
    scalar = value.item()
    return int(scalar) if abs(scalar) <= _MAX_COUNTER // 2 and scalar == int(scalar) else None
