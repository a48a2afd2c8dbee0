"""Compiles an expression tree to a kernel: applies the fusion rules, then links the nodes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from neurun_viz.core.ir.expression import Expr, Load, Mutator, Node, Visitor
from neurun_viz.core.ops.state import RunState
from neurun_viz.core.support.arrays import Array

Constants = Mapping[int, Array]
"""The values of the constant inputs, by slot."""
FusionRule = Callable[[Node, Constants], Expr | None]
Kernel = Callable[[Sequence[Any], RunState], Any]

_rules: list[FusionRule] = []


def register_fusion_rule(rule: FusionRule) -> FusionRule:
    """Register a rule that returns a faster, bit-exact replacement for a node, or None."""
    _rules.append(rule)
    return rule


def fuse(tree: Expr, constants: Constants) -> Expr:
    """Mutates `tree`; use only the returned tree afterward."""
    return tree.accept(_Fuser(constants))


def link(tree: Expr) -> Kernel:
    return tree.accept(_Linker())


def trace(tree: Expr, inputs: Sequence[Any], state: RunState) -> dict[Expr, Any]:
    """Return the value of every node, in evaluation order."""
    tracer = _Tracer(inputs, state)
    tree.accept(tracer)
    return tracer.values


class _Fuser(Mutator):
    def __init__(self, constants: Constants) -> None:
        self._constants = constants

    def mutate(self, node: Node) -> Expr | None:
        return next((fused for rule in _rules if (fused := rule(node, self._constants)) is not None), None)


class _Linker(Visitor[Kernel]):
    def visit_load(self, load: Load) -> Kernel:
        slot = load.slot
        return lambda inputs, state: inputs[slot] if slot < len(inputs) else None

    def visit_node(self, node: Node) -> Kernel:
        compute, args = node.compute, [arg.accept(self) for arg in node.args]
        if node.stateful:
            return lambda inputs, state: compute(*[arg(inputs, state) for arg in args], state=state)
        if args and all(isinstance(arg, Load) and arg.slot == position for position, arg in enumerate(node.args)):
            # Fast path: most operations are a single node over their inputs.
            count, omitted = len(args), [None] * len(args)
            return lambda inputs, state: compute(*(inputs if len(inputs) == count else [*inputs, *omitted][:count]))
        return lambda inputs, state: compute(*[arg(inputs, state) for arg in args])


class _Tracer(Visitor[Any]):
    def __init__(self, inputs: Sequence[Any], state: RunState) -> None:
        self._inputs, self._state = inputs, state
        self.values: dict[Expr, Any] = {}

    def visit_load(self, load: Load) -> Any:
        self.values[load] = link(load)(self._inputs, self._state)
        return self.values[load]

    def visit_node(self, node: Node) -> Any:
        keywords = {"state": self._state} if node.stateful else {}
        self.values[node] = node.compute(*[arg.accept(self) for arg in node.args], **keywords)
        return self.values[node]
