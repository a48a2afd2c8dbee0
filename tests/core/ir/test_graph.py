import networkx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurun_viz.core.ir import Constant, DataType, Graph, NodeShape, Operand, Operation, Use
from neurun_viz.core.ir.verifier import find_faults
from neurun_viz.core.support.errors import ModelError


def make_operand(index, name="", **fields):
    return Operand(index, name, DataType.FLOAT32, NodeShape((2,)), **fields)


def build_graph(*inputs, order=None):
    """Operation n reads `inputs[n]` and writes operand n + 1. Operand 0 is the graph's input."""
    graph = Graph()
    for index in range(len(inputs) + 1):
        graph.add_operand(make_operand(index))
    graph.inputs, graph.outputs = (0,), (len(inputs),)
    for operation_index in order or range(len(inputs)):
        graph.add_operation(Operation(operation_index, "X", tuple(inputs[operation_index]), (operation_index + 1,)))
    return graph


@st.composite
def acyclic_inputs(draw):
    count = draw(st.integers(1, 12))
    return [draw(st.lists(st.none() | st.integers(0, n), min_size=1, max_size=3)) for n in range(count)]


def get_links(graph):
    operands = {i: (o.definition, o.uses, o.shape) for i, o in graph.operands.items()}
    return operands, {n: (op.inputs, op.outputs) for n, op in graph.operations.items()}


def assert_linked(graph):
    """Recomputes every def and use from the operations alone."""
    operations = graph.operations.values()
    for index, value in graph.operands.items():
        uses = [(op.index, slot) for op in operations for slot, read in enumerate(op.inputs) if read == index]
        assert sorted(value.uses) == sorted(uses)
        assert [value.definition] == ([op.index for op in operations if index in op.outputs] or [None])


def apply_random_edit(graph, data):
    """Apply one random edit, which may raise ModelError."""
    any_operand = st.sampled_from(sorted(graph.operands))
    kinds = ["add", "operand", "reshape", "drop", *(["remove", "input"] if graph.operations else [])]
    kind, index = data.draw(st.sampled_from(kinds)), data.draw(any_operand)
    if kind == "add":
        graph.add_operation(Operation(graph.next_operation_index, "Y", (index, index), (data.draw(any_operand),)))
    elif kind == "operand":
        graph.add_operand(make_operand(graph.next_operand_index))
    elif kind == "reshape":
        graph.update_operand(index, shape=NodeShape((index,)))
    elif kind == "drop":
        graph.remove_operand(index)
    else:
        operation_index = data.draw(st.sampled_from(sorted(graph.operations)))
        if kind == "remove":
            graph.remove_operation(operation_index)
        else:
            graph.replace_inputs(operation_index, {0: index})


@given(acyclic_inputs(), st.data())
def test_edits_keep_links_consistent_and_clones_unchanged(inputs, data):
    clones = [build_graph(*inputs)]
    for _ in range(20):
        graph = clones[data.draw(st.integers(0, len(clones) - 1))]
        if data.draw(st.booleans()):
            clones.append(graph.clone())
        before = [get_links(member) for member in clones]
        try:
            apply_random_edit(graph, data)
        except ModelError:
            graph = None
        for member, state in zip(clones, before, strict=True):
            assert member is graph or get_links(member) == state
    for member in clones:
        assert_linked(member)


@given(acyclic_inputs(), st.data())
def test_execution_order_is_topological_and_stable(inputs, data):
    operation_indices = list(range(len(inputs)))
    assert build_graph(*inputs).compute_execution_order() == operation_indices
    shuffled = build_graph(*inputs, order=data.draw(st.permutations(operation_indices)))
    order = shuffled.compute_execution_order()
    assert sorted(order) == operation_indices
    assert all(order.index(i - 1) < order.index(n) for n in operation_indices for i in inputs[n] if i)
    assert not list(find_faults(shuffled))


@given(st.lists(st.lists(st.integers(0, 6), max_size=2), min_size=6, max_size=6))
def test_execution_order_omits_cycles_and_descendants(inputs):
    graph = build_graph(*inputs)
    view = graph.to_networkx()
    cyclic = {operation_index for cycle in networkx.simple_cycles(view) for operation_index in cycle}
    blocked = cyclic.union(*(networkx.descendants(view, operation_index) for operation_index in cyclic))
    assert sorted(graph.compute_execution_order()) == sorted(set(range(6)) - blocked)
    assert bool(list(find_faults(graph))) == bool(cyclic)


def test_execution_order_sorts_deep_reversed_graph():
    count = 5000
    graph = build_graph(*([n] for n in range(count)), order=range(count - 1, -1, -1))
    assert graph.compute_execution_order() == list(range(count))


def test_uses_keep_link_order():
    graph = build_graph([0], [1, 0], [0, 0], order=[2, 0, 1])
    assert graph.operands[0].uses == ((2, 0), (2, 1), (0, 0), (1, 1))


@pytest.mark.parametrize(
    ("index", "inputs", "outputs", "cause"),
    [
        (0, (0,), (3,), "#0 already exists"),
        (1, (9,), (3,), "#1 Y reads %9, which does not exist"),
        (1, (0,), (3, 1), "#1 Y writes %1, which #0 also writes"),
        (1, (0,), (2,), "%2, which is a constant"),
        (1, (0,), (3, 3), "%3, which it writes twice"),
    ],
)
def test_add_operation_error_leaves_graph_unchanged(index, inputs, outputs, cause):
    graph = build_graph([0])
    graph.add_operand(make_operand(2, constant=Constant.from_array(np.zeros(2))))
    graph.add_operand(make_operand(3))
    before = get_links(graph)
    with pytest.raises(ModelError, match=cause):
        graph.add_operation(Operation(index, "Y", inputs, outputs))
    assert get_links(graph) == before


def test_add_operand_clears_links():
    source, target = build_graph([0], [1]), Graph()
    target.add_operand(source.operands[1])
    assert (target.operands[1].definition, target.operands[1].uses) == (None, ())
    assert_linked(source)


@given(st.lists(st.sampled_from(["", "a", "b", "%0", "%1", "é"]), max_size=6))
def test_keys_are_unique_and_prefer_names(names):
    graph = Graph()
    for index, name in enumerate(names):
        graph.add_operand(make_operand(index, name))
        assert len(set(graph.keys.values())) == index + 1
    for index, name in enumerate(names):
        if name.isalpha():
            assert graph.keys[index] == (name if names.count(name) == 1 else f"%{index}")


def test_to_networkx_has_edge_per_use():
    graph = build_graph([0], [1, 1], [2, None, 1])
    view = graph.to_networkx()
    assert view.nodes[2]["operation"] is graph.operations[2]
    edges = {(a, b, slot, data["operand"].index) for a, b, slot, data in view.edges(keys=True, data=True)}
    assert edges == {(0, 1, 0, 1), (0, 1, 1, 1), (1, 2, 0, 2), (0, 2, 2, 1)}


@pytest.mark.parametrize(
    ("corrupt", "message", "operation", "index"),
    [
        (lambda g: setattr(g, "outputs", (7,)), "graph output %7 does not exist", None, None),
        (
            lambda g: setattr(g, "inputs", ()),
            "%0 is read, but has no producer and is not an input or constant",
            None,
            0,
        ),
        (lambda g: setattr(g, "inputs", (0, 1)), "#0 writes %1, which is an input of the graph", 0, 1),
        (lambda g: g.remove_operation(1), "%2 is read, but has no producer and is not an input or constant", None, 2),
        (lambda g: g.replace_inputs(0, {0: 2}), "#0 X depends on itself through #0, #1", 0, None),
        (lambda g: g.operands[1]._uses.clear(), "#1 X reads %1, whose use list lacks it", 1, None),
        (lambda g: g.update_operand(1, definition=None), "#0 X writes %1, but is not its def", 0, None),
        (lambda g: g.update_operand(0, definition=1), "%0 has the def #1, which does not write it", None, 0),
        (
            lambda g: g.operands[2]._uses.update({Use(0, 0): None}),
            "%2 lists a use by #0, which does not read it",
            None,
            2,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_verifier_reports_location(corrupt, message, operation, index):
    graph = build_graph([0], [1])
    corrupt(graph)
    assert [(f.message, f.operation, f.operand) for f in find_faults(graph)] == [(message, operation, index)]


@pytest.mark.parametrize(
    "fields", [{"is_variable": True}, {"constant": Constant.from_array(np.zeros(2))}, {"shape": NodeShape((0,))}]
)
def test_verifier_accepts_operands_without_producer(fields):
    graph = build_graph([0])
    graph.inputs = ()
    graph.update_operand(0, **fields)
    assert list(find_faults(graph)) == []
