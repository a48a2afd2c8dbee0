"""Links a reader's operations. Invalid links become faults, so that a corrupt model can be viewed."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace

from neurun_viz.core.ir import Fault, Graph, Operation
from neurun_viz.core.ir.verifier import find_faults
from neurun_viz.core.support.errors import ModelError
from neurun_viz.core.support.limits import Limits


def link_operations(graph: Graph, operations: Iterable[Operation]) -> list[Fault]:
    """Add `operations` to a graph that has its operands, inputs, outputs and captures, and verify it.

    A slot is set to None if its operand is missing, or is an output that is constant or already defined.
    """
    faults = list(_remove_missing_graph_io(graph))
    for operation in operations:
        try:
            graph.add_operation(operation)
        except ModelError:
            input_errors = dict(graph.find_input_errors(operation))
            output_errors = dict(graph.find_output_errors(operation))
            inputs = _clear_slots(operation.inputs, input_errors)
            outputs = _clear_slots(operation.outputs, output_errors)
            graph.add_operation(replace(operation, inputs=inputs, outputs=outputs))
            messages = *dict.fromkeys(input_errors.values()), *output_errors.values()
            faults += [Fault(message, graph.index, operation.index) for message in messages]
    return faults + list(find_faults(graph))


def check_calls(graphs: Sequence[list[Operation]], limits: Limits) -> list[Fault]:
    """Remove recursive calls and calls to missing graphs from `graphs`, before linking."""
    faults = []
    depths: dict[int, int] = {}
    for root in range(len(graphs)):
        call_stack = {} if root in depths else {root: _iterate_calls(graphs[root])}
        while call_stack:
            caller = next(reversed(call_stack))
            position, role, callee = next(call_stack[caller], (0, "", None))
            if callee is None:
                del call_stack[caller]
                depths[caller] = max((depths[index] + 1 for *_, index in _iterate_calls(graphs[caller])), default=0)
                limits.check("nesting", depths[caller], f"depth of the subgraphs under graph {caller}")
            elif callee in call_stack or not 0 <= callee < len(graphs):
                operation = graphs[caller][position]
                reason = "is recursive" if callee in call_stack else "does not exist"
                message = f"{operation} calls graph {callee} as its {role}, which {reason}"
                faults.append(Fault(message, caller, operation.index))
                valid_subgraphs = {name: index for name, index in operation.subgraphs.items() if name != role}
                graphs[caller][position] = replace(operation, subgraphs=valid_subgraphs)
            elif callee not in depths:
                call_stack[callee] = _iterate_calls(graphs[callee])
    return faults


def _iterate_calls(operations: list[Operation]) -> Iterator[tuple[int, str, int]]:
    for position, operation in enumerate(operations):
        for role, callee in operation.subgraphs.items():
            yield position, role, callee


def _remove_missing_graph_io(graph: Graph) -> Iterator[Fault]:
    for role in ("input", "output"):
        indices = getattr(graph, f"{role}s")
        setattr(graph, f"{role}s", tuple(index for index in indices if index in graph.operands))
        for index in dict.fromkeys(indices):
            if index not in graph.operands:
                yield Fault(f"graph {role} %{index} does not exist", graph.index)


def _clear_slots(indices: Sequence[int | None], slots: Container[int]) -> tuple[int | None, ...]:
    return tuple(None if slot in slots else index for slot, index in enumerate(indices))
