"""A graph of operations. Def-use links change only through its methods."""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from neurun_viz.core.ir.operand import Operand, Use
from neurun_viz.core.ir.operation import Operation
from neurun_viz.core.support.errors import ModelError

if TYPE_CHECKING:
    import networkx


class Graph:
    """Operations and operands by index, in insertion order.

    Clones share operands copy-on-write, so a snapshot for each compiler pass is cheap.
    Look up an Operand again after modifying the graph: the old object may belong to a snapshot.
    """

    def __init__(self, index: int = 0, name: str = "") -> None:
        self.index = index
        self.name = name
        self.inputs: tuple[int, ...] = ()
        self.outputs: tuple[int, ...] = ()
        self.captures: Mapping[int, int] = {}
        """By operand captured from an outer graph: its position among the caller's captured inputs."""
        self.next_operand_index = 0
        self.next_operation_index = 0
        self._operands: dict[int, Operand] = {}
        self._operations: dict[int, Operation] = {}
        self._shared_operands: Mapping[int, Operand] = {}
        self._keys: dict[int, str] | None = None

    @property
    def operands(self) -> Mapping[int, Operand]:
        return self._operands

    @property
    def operations(self) -> Mapping[int, Operation]:
        return self._operations

    @property
    def keys(self) -> Mapping[int, str]:
        """Each operand's name where that is non-empty and unique, else %INDEX."""
        if self._keys is None:
            names = {i: o.name if o.origin is None else "" for i, o in self._operands.items()}
            counts = Counter(names.values())
            # A name such as "%3" must not collide with the key of operand 3.
            counts.update(f"%{index}" for index in names)
            self._keys = {i: name if name and counts[name] == 1 else f"%{i}" for i, name in names.items()}
        return self._keys

    def clone(self) -> Graph:
        self._shared_operands = self._operands
        clone = copy.copy(self)
        self._operands = dict(self._shared_operands)
        clone._operands = dict(self._shared_operands)
        clone._operations = dict(self._operations)
        return clone

    def add_operand(self, operand: Operand) -> int:
        """Add `operand` without the def-use links that it has in another graph."""
        if operand.index in self._operands:
            raise ModelError(f"operand %{operand.index} already exists")
        if operand.definition is not None or operand._uses:
            operand = replace(operand, definition=None, _uses={})
        operand._uses = {}
        self._operands[operand.index] = operand
        self.next_operand_index = max(self.next_operand_index, operand.index + 1)
        self._keys = None
        return operand.index

    def update_operand(self, index: int, **changes: Any) -> None:
        """Change descriptive fields: shape, dtype, quantization, constant or parent_info."""
        operand = self._get_mutable_operand(index)
        for name, value in changes.items():
            setattr(operand, name, value)

    def remove_operand(self, index: int) -> None:
        operand = self._operands[index]
        if operand._uses or operand.definition is not None or index in self.inputs or index in self.outputs:
            raise ModelError(f"cannot remove %{index}: it is still referenced by the graph")
        del self._operands[index]
        self._keys = None

    def add_operation(self, operation: Operation) -> int:
        """Link `operation` to its operands. On ModelError the graph is unchanged."""
        if operation.index in self._operations:
            raise ModelError(f"operation #{operation.index} already exists")
        if errors := [*self.find_input_errors(operation), *self.find_output_errors(operation)]:
            raise ModelError(errors[0][1])
        self._operations[operation.index] = operation
        for slot, index in enumerate(operation.inputs):
            if index is not None:
                self._get_mutable_operand(index)._uses[Use(operation.index, slot)] = None
        for index in operation.outputs:
            if index is not None:
                self._get_mutable_operand(index).definition = operation.index
        self.next_operation_index = max(self.next_operation_index, operation.index + 1)
        return operation.index

    def remove_operation(self, index: int) -> None:
        operation = self._operations.pop(index)
        for slot, operand_index in enumerate(operation.inputs):
            if operand_index is not None:
                del self._get_mutable_operand(operand_index)._uses[Use(index, slot)]
        for operand_index in operation.outputs:
            if operand_index is not None:
                self._get_mutable_operand(operand_index).definition = None

    def replace_inputs(self, index: int, operands_by_slot: Mapping[int, int]) -> None:
        operation = self._operations[index]
        inputs = list(operation.inputs)
        for slot, operand in operands_by_slot.items():
            previous_operand, inputs[slot] = inputs[slot], operand
            self._get_mutable_operand(operand)._uses[Use(index, slot)] = None
            if previous_operand is not None and previous_operand != operand:
                del self._get_mutable_operand(previous_operand)._uses[Use(index, slot)]
        self._operations[index] = replace(operation, inputs=tuple(inputs))

    def compute_execution_order(self) -> list[int]:
        """Return a topological order that keeps the file order where possible.

        Operations in or downstream of a cycle are omitted. One that the compiler inserted comes
        immediately before its first consumer.
        """
        operands = self._operands
        order: list[int] = []
        finished: dict[int, bool] = {}
        for start in self._operations:
            stack = [start]
            while stack and not finished.get(start):
                operation_index = stack[-1]
                producers = (operands[i].definition for i in self._operations[operation_index].inputs if i is not None)
                pending = [index for index in producers if index is not None and not finished.get(index)]
                if not pending:
                    if not finished.get(stack.pop()):
                        finished[operation_index] = True
                        order.append(operation_index)
                elif operation_index in finished:
                    break
                else:
                    finished[operation_index] = False
                    stack.extend(reversed(pending))
        return order

    def to_networkx(self) -> networkx.MultiDiGraph:
        """Return a graph with a node per operation and an edge, keyed by input slot, per def-use link."""
        import networkx

        digraph = networkx.MultiDiGraph(name=self.name)
        digraph.add_nodes_from((index, {"operation": op}) for index, op in self._operations.items())
        digraph.add_edges_from(
            (operand.definition, use.operation, use.slot, {"operand": operand})
            for operand in self._operands.values()
            if operand.definition is not None
            for use in operand._uses
        )
        return digraph

    def find_input_errors(self, operation: Operation) -> Iterator[tuple[int, str]]:
        """Yield the slot and the error message of each input that cannot be linked."""
        for slot, index in enumerate(operation.inputs):
            if index is not None and index not in self._operands:
                yield slot, f"{operation} reads %{index}, which does not exist"

    def find_output_errors(self, operation: Operation) -> Iterator[tuple[int, str]]:
        written: set[int] = set()
        for slot, index in enumerate(operation.outputs):
            if index is None:
                continue
            operand = self._operands.get(index)
            if operand is None:
                reason = "does not exist"
            elif operand.constant is not None:
                reason = "is a constant"
            elif operand.definition is not None:
                reason = f"#{operand.definition} also writes"
            elif index in written:
                reason = "it writes twice"
            else:
                written.add(index)
                continue
            yield slot, f"{operation} writes %{index}, which {reason}"

    def _get_mutable_operand(self, index: int) -> Operand:
        operand = self._operands[index]
        if self._shared_operands.get(index) is operand:
            operand = self._operands[index] = replace(operand, _uses=dict(operand._uses))
        return operand
