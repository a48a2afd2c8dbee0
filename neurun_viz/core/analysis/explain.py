"""Describes the arithmetic that produced one element of an operation's output."""

from typing import Any

import numpy as np

from neurun_viz.core.analysis.expression_trees import evaluate_tree, get_node_value
from neurun_viz.core.ir import Operand, OperationRef
from neurun_viz.core.ir.expression import Expr, Load, Node, ProductTerms
from neurun_viz.core.kernels.precision import upcast_to_native
from neurun_viz.core.replay.timeline import Timeline
from neurun_viz.core.runtime.program import to_result_sequence
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.text import format_plural
from neurun_viz.core.tensors.slicing import find_first_true, format_index
from neurun_viz.core.tensors.statistics import compute_statistics
from neurun_viz.core.tensors.values import format_element, format_number, is_float, make_placeholder_operand

_MAX_TERMS = 8


def explain_element(timeline: Timeline, ref: OperationRef, element: Dims, slot: int = 0) -> list[str]:
    """Describe the computation of `element` of the output in `slot`, stage by stage."""
    values = evaluate_tree(timeline, ref)
    root = next(reversed(values))
    computed, stored = get_node_value(values[root], slot), timeline.get_outputs(ref)[slot]
    if computed is None or (stored is not None and stored.shape != computed.shape):
        raise NeurunError(f"this output of {timeline.names.format_operation(ref)} was supplied or edited")
    explainer = _ElementExplainer(timeline, ref, values)
    formatted_value = explainer.explain(root, element, slot)
    if stored is not None and format_number(stored[element], 7) != formatted_value:
        explainer.lines.append(f"but its value is {format_number(stored[element], 7)}, which was set or supplied")
    return list(dict.fromkeys(explainer.lines))


class _ElementExplainer:
    def __init__(self, timeline: Timeline, ref: OperationRef, values: dict[Expr, Any]) -> None:
        self._names, self._graph, self._values = timeline.names, ref[0], values
        self.lines: list[str] = []

    def explain(self, node: Expr, element: Dims, slot: int = 0) -> str:
        """Append the lines that derive `element` of `node`, and return its formatted value."""
        value = np.asarray(to_result_sequence(self._values[node])[slot])
        formatted_value = format_number(value[element], 7)
        if not isinstance(node, Node):
            operand = self._get_operand(node)
            self.lines.append(f"{self._format_label(node, element)} = {format_element(operand, value, element)}")
            return formatted_value
        arguments = {arg: v for arg in node.args if (v := get_node_value(self._values[arg])) is not None}
        title = f"{node.name} ({node.note})" if node.note else node.name
        if not slot and node.elementwise and all(_is_broadcastable(a.shape, value.shape) for a in arguments.values()):
            texts = [self.explain(arg, _unbroadcast_index(element, a.shape)) for arg, a in arguments.items()]
            self.lines.append(f"{title}: {node.format_formula(element, *texts)} = {formatted_value}")
        elif (
            not slot
            and (products := node.get_product_terms(element, *[self._values[arg] for arg in node.args])) is not None
        ):
            self._list_products(node, products)
            self.lines.append(f"{title}: the sum of {format_plural(products.left.size, 'product')} = {formatted_value}")
        else:
            for arg, argument in arguments.items():
                matching_element = element if argument.shape == value.shape else None
                self._summarize_argument(arg, argument, matching_element, with_range=node.parent_node is None)
            self.lines.append(f"{title} gives {formatted_value}")
        return formatted_value

    def _list_products(self, node: Node, products: ProductTerms) -> None:
        left, right = upcast_to_native(products.left.ravel()), upcast_to_native(products.right.ravel())
        with np.errstate(all="ignore"):
            terms = left.astype(np.result_type(left, right, np.int64)) * right
            # argsort puts NaN last, so the reversed order lists it first.
            largest = np.argsort(np.abs(terms), kind="stable")[::-1]
        for term_index in largest[:_MAX_TERMS]:
            sides = zip(node.args, (products.left_coordinates, products.right_coordinates), strict=False)
            factors = " × ".join(
                self._format_label(arg, tuple(map(int, coordinates[term_index]))) for arg, coordinates in sides
            )
            left_text, right_text, product_text = (format_number(array[term_index]) for array in (left, right, terms))
            self.lines.append(f"  {factors}: {left_text} × {right_text} = {product_text}")
        if terms.size > _MAX_TERMS:
            rest = terms[largest[_MAX_TERMS:]]
            self.lines.append(f"  {format_plural(rest.size, 'smaller product')}: {format_number(rest.sum())} in total")
        if terms.dtype.kind != "f":
            self.lines.append("  (each factor is the stored integer minus its zero point)")

    def _summarize_argument(self, node: Expr, value: Array, element: Dims | None, *, with_range: bool) -> None:
        """For a non-elementwise node, describe `element`, the first non-finite element and the range."""
        operand = self._get_operand(node) if isinstance(node, Load) else make_placeholder_operand("", value)
        elements = [] if element is None else [element]
        if value.size == 1:
            elements = [(0,) * value.ndim]
        elif is_float(value) and not (finite := np.isfinite(upcast_to_native(value))).all():
            elements.append(find_first_true(~finite))
        for index in dict.fromkeys(elements):
            self.lines.append(f"{self._format_label(node, index)} = {format_element(operand, value, index)}")
        if with_range and value.size > 1 and (summary := compute_statistics(operand, value)) is not None:
            self.lines.append(f"{self._format_label(node, ())} has {'  '.join(summary.format_lines()[:2])}")

    def _get_operand(self, load: Expr) -> Operand:
        (index,) = load.get_used_operands()
        return self._names.get_operand((self._graph, index))

    def _format_label(self, node: Expr, element: Dims) -> str:
        name = (
            node.name
            if isinstance(node, Node)
            else self._names.format_operand((self._graph, self._get_operand(node).index))
        )
        return name + (format_index(element) if element else "")


def _is_broadcastable(source_dims: Dims, target_dims: Dims) -> bool:
    pairs = zip(reversed(source_dims), reversed(target_dims), strict=False)
    return len(source_dims) <= len(target_dims) and all(size in (1, target_size) for size, target_size in pairs)


def _unbroadcast_index(element: Dims, dims: Dims) -> Dims:
    """Return the index in an argument of shape `dims` that broadcasts to `element`."""
    return tuple(
        0 if size == 1 else coordinate
        for coordinate, size in zip(element[len(element) - len(dims) :], dims, strict=True)
    )
