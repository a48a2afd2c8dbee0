"""Evaluates one operation's unfused expression tree, without changing the run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neurun_viz.core.ir import Operand, OperationRef
from neurun_viz.core.ir.expression import Expr, Load, Node, Visitor
from neurun_viz.core.ops import registry
from neurun_viz.core.ops.fusion import trace
from neurun_viz.core.ops.site import Site
from neurun_viz.core.replay.timeline import Timeline
from neurun_viz.core.runtime import configure_execution
from neurun_viz.core.runtime.program import to_result_sequence
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import NeurunError, convert_kernel_error
from neurun_viz.core.tensors.values import make_placeholder_operand


@dataclass(frozen=True)
class TreeRow:
    """One node, as a line of the tree display."""

    node: Expr
    guide: str
    label: str
    note: str


@dataclass(frozen=True)
class TreeStage:
    """A node other than a Load, with its value."""

    row: TreeRow
    operand: Operand
    value: Array


def build_tree(timeline: Timeline, ref: OperationRef) -> Expr:
    names = timeline.names
    tree = registry.build(Site(names.get_graph(ref), names.get_operation(ref)))
    if not isinstance(tree, Expr):
        raise NeurunError(
            f"{names.format_operation(ref)} runs subgraphs, so it has no expression tree",
            hint="Step into it while it is the next operation.",
        )
    return tree


def build_tree_rows(timeline: Timeline, ref: OperationRef, tree: Expr) -> list[TreeRow]:
    return tree.accept(_TreeRowBuilder(timeline, ref))


def evaluate_tree(timeline: Timeline, ref: OperationRef, inputs: list[Any] | None = None) -> dict[Expr, Any]:
    """Return each node's value, with the root last."""
    tree, names = build_tree(timeline, ref), timeline.names
    inputs = timeline.get_inputs(ref) if inputs is None else inputs
    for index, value in zip(names.get_operation(ref).inputs, inputs, strict=True):
        if index is not None and value is None:
            raise NeurunError(f"{names.format_operand((ref[0], index))} has no value yet")
    try:
        with configure_execution(timeline.plan.model.limits):
            return trace(tree, inputs, timeline.get_run_state(ref))
    except Exception as error:
        raise NeurunError(f"{names.format_operation(ref)} cannot run: {convert_kernel_error(error)}") from error


def get_node_value(result: Any, slot: int = 0) -> Array | None:
    """Return the node's result in `slot`, or None if there is none."""
    results = to_result_sequence(result)
    return None if slot >= len(results) or results[slot] is None else np.asarray(results[slot])


def compute_stages(timeline: Timeline, ref: OperationRef) -> list[TreeStage]:
    """Return the tree's nodes in evaluation order, excluding the Loads."""
    values = evaluate_tree(timeline, ref)
    root = next(reversed(values))
    rows = {row.node: row for row in build_tree_rows(timeline, ref, root)}
    outputs = timeline.names.get_operation(ref).outputs
    slot = next((slot for slot, index in enumerate(outputs) if index is not None), 0)
    output = next((timeline.names.get_operand((ref[0], i)) for i in outputs if i is not None), None)
    stages = []
    for node, result in values.items():
        value = get_node_value(result, slot if node is root else 0)
        if isinstance(node, Node) and value is not None:
            operand = make_placeholder_operand(node.name, value)
            if output is not None and node is root:
                operand = output
            elif output is not None and output.shape.is_compatible(value.shape):
                operand.shape = output.shape
            stages.append(TreeStage(rows[node], operand, value))
    return stages


class _TreeRowBuilder(Visitor[list[TreeRow]]):
    def __init__(self, timeline: Timeline, ref: OperationRef) -> None:
        self._names, self._graph = timeline.names, ref[0]

    def visit_load(self, load: Load) -> list[TreeRow]:
        labels = [self._names.format_operand((self._graph, index)) for index in load.get_used_operands()]
        return [TreeRow(load, "", f"Load {label}", "") for label in labels]

    def visit_node(self, node: Node) -> list[TreeRow]:
        rows = [TreeRow(node, "", node.name, node.note)]
        branches = [branch for arg in node.args if (branch := arg.accept(self))]
        for branch in branches:
            first, rest = ("└ ", "  ") if branch is branches[-1] else ("├ ", "│ ")
            for row in branch:
                rows.append(TreeRow(row.node, (first if row is branch[0] else rest) + row.guide, row.label, row.note))
        return rows
