"""The static context that a definition receives: an operation and its graph."""

from dataclasses import dataclass

from neurun_viz.core.ir import Graph, Operand, Operation, Quantization
from neurun_viz.core.ir.expression import Load
from neurun_viz.core.support.errors import KernelError


@dataclass(frozen=True, slots=True)
class Site:
    """An operation with the types, quantization and declared shapes of its operands.

    Declared shapes may be unknown or wrong, so kernels read shapes from their input arrays.
    """

    graph: Graph
    operation: Operation

    def has_input(self, slot: int) -> bool:
        return slot < len(self.operation.inputs) and self.operation.inputs[slot] is not None

    def has_output(self, slot: int) -> bool:
        return slot < len(self.operation.outputs) and self.operation.outputs[slot] is not None

    def require_inputs(self, *slots: int) -> None:
        for slot in slots:
            self.get_input(slot)

    def get_input(self, slot: int = 0) -> Operand:
        return self._get_operand(self.operation.inputs, slot, "input")

    def get_output(self, slot: int = 0) -> Operand:
        return self._get_operand(self.operation.outputs, slot, "output")

    def get_subgraph(self, role: str) -> int:
        if role not in self.operation.subgraphs:
            raise KernelError(f"subgraph {role!r} is missing")
        return self.operation.subgraphs[role]

    def make_loads(self) -> list[Load]:
        return [Load(slot) for slot in range(len(self.operation.inputs))]

    def _get_operand(self, indices: tuple[int | None, ...], slot: int, role: str) -> Operand:
        index = indices[slot] if slot < len(indices) else None
        if index is None:
            raise KernelError(f"{role} {slot} is missing")
        return self.graph.operands[index]


def get_quantization(operand: Operand) -> Quantization:
    if operand.quantization is None:
        raise KernelError(f"%{operand.file_index} is {operand.dtype} but has no scale")
    return operand.quantization
