import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurun_viz.core.ir import Operation
from neurun_viz.core.ir.expression import Apply, Binary, Load, Mutator, Unary, Visitor

OPERATION = Operation(0, "X", (10, 11, None, 13), (14,))
VALUES = (2, 3, 5, 7)


class Negate(Unary):
    compute = staticmethod(operator.neg)


class Subtract(Binary):
    compute = staticmethod(operator.sub)


class Evaluate(Visitor):
    def visit_load(self, load):
        return VALUES[load.slot]

    def visit_node(self, node):
        return node.compute(*(arg.accept(self) for arg in node.args))


class FuseNegatedLoads(Mutator):
    def mutate(self, node):
        if isinstance(node, Negate) and isinstance(node.arg, Load):
            return Apply("fused", operator.neg, Load(node.arg.slot))
        return None


def build_tree(spec):
    return Load(spec) if isinstance(spec, int) else (Negate, Subtract)[len(spec) - 1](*map(build_tree, spec))


trees = st.recursive(st.integers(0, 3), lambda args: st.lists(args, min_size=1, max_size=2)).map(build_tree)


def assert_owned_once(root):
    nodes = list(root.walk())
    assert len(set(map(id, nodes))) == len(nodes) == 1 + sum(node.arity for node in nodes)
    assert nodes[-1] is root and root.parent_node is None
    for node in nodes:
        assert node.root is root
        assert all(arg.parent_node is node and nodes.index(arg) < nodes.index(node) for arg in node.args)


@given(trees)
def test_mutator_preserves_value_and_ownership(tree):
    assert_owned_once(tree)
    value = tree.accept(Evaluate())
    fused = tree.accept(FuseNegatedLoads())
    assert_owned_once(fused)
    assert fused.accept(Evaluate()) == value
    assert not any(isinstance(node, Negate) and isinstance(node.arg, Load) for node in fused.walk())


def test_attach_sets_operation_and_used_operands():
    tree = build_tree([[0], [2, 3]])
    assert (tree.left.operation, tree.get_used_operands()) == (None, set())
    tree.attach(OPERATION)
    assert tree.right.left.operation is OPERATION
    assert (tree.get_used_operands(), tree.left.get_used_operands(), tree.right.get_used_operands()) == (
        {10, 13},
        {10},
        {13},
    )


def test_set_arg_detaches_previous_argument():
    tree = build_tree([0, 1])
    tree.attach(OPERATION)
    old = tree.left
    tree.set_arg(0, Load(3))
    assert (old.parent_node, old.operation, tree.accept(Evaluate())) == (None, None, 4)
    assert Negate(old).arg is old


def test_node_rejects_second_owner():
    attached, detached = build_tree([0]), build_tree([[0], 1])
    attached.attach(OPERATION)
    for reattach in (
        lambda: Negate(attached),
        lambda: Negate(detached.left),
        lambda: detached.left.attach(OPERATION),
        lambda: detached.set_arg(1, detached.left),
    ):
        with pytest.raises(ValueError, match="already has an owner"):
            reattach()
    with pytest.raises(ValueError, match="its own argument"):
        detached.left.set_arg(0, detached)
    assert_owned_once(detached)
