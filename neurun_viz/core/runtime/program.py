"""A graph's operations, prepared lazily for execution. Cached in the Plan and shared by its runs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from neurun_viz.core.compiler.plan import Plan
from neurun_viz.core.ir import Operand
from neurun_viz.core.ir.expression import Expr
from neurun_viz.core.ops import registry
from neurun_viz.core.ops.control import Control
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.fusion import Kernel, fuse, link
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.state import RunState
from neurun_viz.core.runtime.memory import find_regions
from neurun_viz.core.runtime.steps import Location
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

_BROADCASTING = (Kind.ELEMENTWISE, Kind.ACTIVATION)


class Program:
    def __init__(self, plan: Plan, graph: int, fusion: bool) -> None:
        self.plan = plan.graphs[graph]
        self.graph = self.plan.graph
        self.order = self.plan.order
        self.fusion = fusion
        self.regions = find_regions(self.plan)
        self.stacks = [(Location(graph, operation_index, 0),) for operation_index in (*self.order, None)]
        """For each position, the call stack while this graph is the outermost."""
        self.faults = [fault for fault in plan.model.faults if fault.graph == graph]
        self._instructions: list[Instruction | None] = [None] * len(self.order)
        self.last_use: dict[int | None, int] = {}
        for position, operation_index in enumerate(self.order):
            operation = self.graph.operations[operation_index]
            self.last_use.update(dict.fromkeys(operation.outputs + operation.inputs, position))
        self.last_use.update(dict.fromkeys((*self.graph.outputs, None), len(self.order)))

    @classmethod
    def get_cached(cls, plan: Plan, graph: int, fusion: bool) -> Program:
        key = (cls, graph, fusion)
        if key not in plan.cache:
            plan.cache[key] = cls(plan, graph, fusion)
        return plan.cache[key]

    def iter_folded_values(self) -> Iterator[Array]:
        """Yield the constant-folded results, which stay cached after their last use."""
        for instruction in self._instructions:
            if instruction is not None and instruction.folded is not None:
                yield from instruction.folded[1]

    def __getitem__(self, position: int) -> Instruction:
        instruction = self._instructions[position]
        if instruction is None:
            instruction = self._instructions[position] = Instruction(self, position)
        return instruction


class Instruction:
    def __init__(self, program: Program, position: int) -> None:
        graph, plan = program.graph, program.plan
        self.operation = operation = graph.operations[program.order[position]]
        self.site = Site(graph, operation)
        self.inputs = [None if index is None else graph.operands[index] for index in operation.inputs]
        self.outputs = [
            None if index is None else OutputSpec(graph.index, graph.operands[index]) for index in operation.outputs
        ]
        operand_indices = {index for index in operation.inputs + operation.outputs if index is not None}
        self.releases = [index for index in operand_indices if program.last_use[index] == position]
        self.is_folded = operation.index in plan.folded
        self.is_in_place = operation.index in plan.in_place
        self.broadcasts = len(self.inputs) > 1 and registry.get_kind(operation) in _BROADCASTING
        self.fault = next(
            (f.message for f in program.faults if f.operation == operation.index or f.operand in operand_indices), None
        )
        self._fusion = program.fusion
        self._fixed_slots = [
            slot
            for slot, operand in enumerate(self.inputs)
            if operand is not None and (operand.is_constant or operand.definition in plan.folded)
        ]
        # Both caches reference their source arrays, so that an edited weight invalidates them.
        self._kernel_cache: tuple[dict[int, Array], Kernel | Control] | None = None
        self.folded: tuple[Kernel, Any] | None = None

    def prepare_kernel(self, inputs: Sequence[Any]) -> Kernel | Control:
        cached = self._kernel_cache
        if cached is not None:
            for slot, constant in cached[0].items():
                if inputs[slot] is not constant:
                    break
            else:
                return cached[1]
        kernel: Expr | Kernel | Control = registry.build(self.site)
        constants = {slot: inputs[slot] for slot in self._fixed_slots}
        if isinstance(kernel, Expr):
            kernel = link(fuse(kernel, constants) if self._fusion else kernel)
        self._kernel_cache = constants, kernel
        return kernel

    def fold_constants(self, kernel: Kernel, inputs: Sequence[Any], state: RunState) -> Any:
        """Return the cached result of an operation whose inputs are all constant."""
        cached = self.folded
        if cached is None or cached[0] is not kernel:
            results = to_result_sequence(kernel(inputs, state))
            cached = self.folded = kernel, [np.asarray(value, order="C") for value in results]
        return cached[1]


class OutputSpec:
    """The declared dtype and shape of one output."""

    __slots__ = ("dims", "dtype", "index", "operand", "ref")

    def __init__(self, graph: int, operand: Operand) -> None:
        self.ref = graph, operand.index
        self.operand = operand
        self.index = operand.index
        self.dims = operand.shape.static_dims
        self.dtype = operand.dtype.numpy if operand.dtype.bits else None

    def check_result(self, result: Any) -> Array:
        if result is None:
            raise KernelError(f"no value produced for output %{self.operand.file_index}")
        value = np.asarray(result)
        if self.dtype is not None and value.dtype != self.dtype:
            operand = self.operand
            raise KernelError(f"output %{operand.file_index}: expected dtype {operand.dtype}, got {value.dtype}")
        return value


def to_result_sequence(result: Any) -> Sequence[Any]:
    return result if isinstance(result, (tuple, list)) else (result,)
