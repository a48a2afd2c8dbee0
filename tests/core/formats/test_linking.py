import pytest

from neurun_viz.core.formats.linking import check_calls, link_operations
from neurun_viz.core.ir import DataType, Graph, NodeShape, Operand, Operation
from neurun_viz.core.support.errors import LimitError
from neurun_viz.core.support.limits import Limits


def test_link_operations_clears_only_invalid_slots():
    graph = Graph(2)
    for index in range(2):
        graph.add_operand(Operand(index, "", DataType.FLOAT32, NodeShape((1,))))
    graph.inputs, graph.outputs = (0,), (8, 1)

    faults = link_operations(graph, [Operation(0, "X", (7, 0), (1, 1, 9))])

    assert (graph.operations[0].inputs, graph.operations[0].outputs) == ((None, 0), (1, None, None))
    assert graph.outputs == (1,)
    assert [(fault.graph, fault.operation, fault.message) for fault in faults] == [
        (2, None, "graph output %8 does not exist"),
        (2, 0, "#0 X reads %7, which does not exist"),
        (2, 0, "#0 X writes %1, which it writes twice"),
        (2, 0, "#0 X writes %9, which does not exist"),
    ]


def make_calls(*graphs):
    return [[Operation(0, "IF", (), (), subgraphs=roles)] for roles in graphs]


def test_check_calls_removes_recursive_and_missing_calls():
    graphs = make_calls({"then": 1, "else": 2}, {"then": 0, "else": 2}, {"then": 5, "else": 2})
    faults = check_calls(graphs, Limits())
    assert [graph[0].subgraphs for graph in graphs] == [{"then": 1, "else": 2}, {"else": 2}, {}]
    assert [(fault.graph, fault.message.split(", ")[1]) for fault in faults] == [
        (1, "which is recursive"),
        (2, "which does not exist"),
        (2, "which is recursive"),
    ]


def test_nesting_is_limited_without_recursion_or_repeated_work():
    graphs = make_calls(*({"then": index + 1, "else": index + 1} for index in range(3000)), {})
    assert check_calls(graphs, Limits(nesting=3000)) == []
    with pytest.raises(LimitError, match="over the nesting limit of 2,999"):
        check_calls(graphs, Limits(nesting=2999))
