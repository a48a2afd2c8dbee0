"""Distinguishes the operation that produces a NaN or an infinity from those that propagate one.

An infinity from a constant or an input may be an attention mask. It is reported only once it is
multiplied into a sum, becomes NaN, or reaches an output of the model.
"""

import numpy as np

from neurun_viz.core.analysis.explain import explain_element
from neurun_viz.core.analysis.expression_trees import evaluate_tree
from neurun_viz.core.analysis.findings import Finding
from neurun_viz.core.analysis.provenance import (
    ElementPredicate,
    NonFiniteOperand,
    contains_match,
    is_infinite,
    is_nan,
    is_unbounded,
    trace_source,
)
from neurun_viz.core.ir import Graph, OperandRef, Operation, OperationRef
from neurun_viz.core.kernels.precision import upcast_to_native
from neurun_viz.core.ops import registry
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.replay.timeline import NamedValue, Timeline
from neurun_viz.core.runtime.program import to_result_sequence
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.tensors.slicing import find_first_true, format_index
from neurun_viz.core.tensors.values import format_number, is_float

_MULTIPLYING_KINDS = (Kind.CONVOLUTION, Kind.DENSE, Kind.RECURRENT)
# No common function has a pole here.
_FINITE_SUBSTITUTE = 0.5


def find_origin(timeline: Timeline, ref: OperationRef) -> Finding | None:
    """Find the first NaN or infinity that originates in the operation `ref`, which has just run."""
    operation = timeline.names.get_operation(ref)
    if operation.subgraphs:
        return None
    for slot, (index, stored) in enumerate(zip(operation.outputs, timeline.get_outputs(ref), strict=True)):
        if index is None or stored is None or not is_float(stored):
            continue
        for name, predicate in _get_predicates(timeline).items():
            if (origin_mask := _compute_origin_mask(timeline, ref, slot, stored, predicate)).any():
                element = find_first_true(origin_mask)
                named_value = timeline.get_operand_value((ref[0], index))
                if np.isfinite(upcast_to_native(stored)[element]):
                    name = "Inf, which LiteRT's kernels clamp to the largest float"
                message = (
                    f"{timeline.names.format_operation(ref)} makes {name}: {_format_element(named_value, element)}, "
                    f"the first of {np.count_nonzero(origin_mask):,} in {stored.size:,} elements"
                )
                details = (*_describe_arithmetic(timeline, ref, slot, element), *_describe_sources(timeline, ref))
                return Finding(ref, message, (ref[0], index), element, details)
    return None


def find_nonfinite_output(timeline: Timeline) -> Finding | None:
    """At the end of a frame, find a non-finite output element for which no operation was reported."""
    for output in timeline.output_refs:
        for name, predicate in _get_predicates(timeline).items():
            has_match = contains_match(timeline.get_value(output), predicate)
            if not has_match or _is_reported_upstream(timeline, output, None, predicate):
                continue
            path = list(trace_source(timeline, output, None, predicate))[::-1]
            first = next((traced_operand for traced_operand in path if traced_operand.operation), path[-1])
            # A mask of the lowest float is a valid model output.
            if predicate is is_unbounded and not contains_match(path[0].named_value.value, is_infinite):
                continue
            if first.named_value.operand.definition is None:
                continue
            ref = first.ref[0], first.named_value.operand.definition
            element = find_first_true(predicate(first.named_value.value))
            message = (
                f"{name} reaches the output {timeline.names.format_operand_title(output)}; "
                f"{timeline.names.format_operation(ref)} has it first: {_format_element(first.named_value, element)}"
            )
            return Finding(ref, message, first.ref, element, (_describe_source(timeline, path[0], predicate),))
    return None


def _get_predicates(timeline: Timeline) -> dict[str, ElementPredicate]:
    return {"NaN": is_nan, "Inf": is_infinite if timeline.plan.model.format == "onnx" else is_unbounded}


def _is_negative_mask(value: Array) -> bool:
    return not (is_unbounded(value) & (upcast_to_native(value).real > 0)).any()


def _compute_origin_mask(
    timeline: Timeline, ref: OperationRef, slot: int, value: Array, predicate: ElementPredicate
) -> Array:
    """Mask the non-finite elements that remain when suppressed non-finite inputs are replaced."""
    operation, nonfinite_mask = timeline.names.get_operation(ref), predicate(value)
    empty_mask = np.zeros_like(nonfinite_mask)
    if not nonfinite_mask.any() or (predicate is not is_nan and _is_mask_source(timeline, ref[0], operation, value)):
        return empty_mask
    inputs, has_substitution = timeline.get_inputs(ref), False
    for position, input_value in enumerate(inputs):
        if (
            input_value is not None
            and contains_match(input_value, predicate)
            and _is_suppressed(timeline, ref, position, input_value, predicate)
        ):
            substitute = np.asarray(_FINITE_SUBSTITUTE, input_value.dtype)
            inputs[position], has_substitution = np.where(predicate(input_value), substitute, input_value), True
    if not has_substitution:
        return nonfinite_mask
    try:
        *_, result = evaluate_tree(timeline, ref, inputs).values()
    except NeurunError:
        return empty_mask
    recomputed = np.asarray(to_result_sequence(result)[slot])
    return nonfinite_mask & predicate(recomputed) if recomputed.shape == nonfinite_mask.shape else empty_mask


def _is_suppressed(timeline: Timeline, ref: OperationRef, slot: int, value: Array, predicate: ElementPredicate) -> bool:
    """Return whether the non-finite values of input `slot` are a mask, or were already reported."""
    operation = timeline.names.get_operation(ref)
    if predicate is not is_nan and not _is_product_input(operation, slot, value):
        return True
    index = operation.inputs[slot]
    return index is not None and _is_reported_upstream(
        timeline, (ref[0], index), timeline.find_completion_step(ref), predicate
    )


def _is_product_input(operation: Operation, slot: int, value: Array) -> bool:
    kind = registry.get_kind(operation)
    # A matrix product can take its mask as the bias.
    return kind in _MULTIPLYING_KINDS and not (kind is Kind.DENSE and slot == 2 and _is_negative_mask(value))


def _is_reported_upstream(timeline: Timeline, ref: OperandRef, time: int | None, predicate: ElementPredicate) -> bool:
    """Return whether an upstream operation is reported for this operand's non-finite values."""
    for traced_operand in trace_source(timeline, ref, time, predicate):
        if (operation := traced_operand.operation) is None:
            continue
        if predicate is is_nan:
            return True
        graph = traced_operand.ref[0]
        if _is_mask_source(timeline, graph, operation, traced_operand.named_value.value):
            return False
        input_values = (
            None if i is None else timeline.get_value((graph, i), traced_operand.step) for i in operation.inputs
        )
        infinite = [(slot, v) for slot, v in enumerate(input_values) if v is not None and contains_match(v, predicate)]
        if not infinite or any(_is_product_input(operation, slot, value) for slot, value in infinite):
            return True
    return False


def _is_mask_source(timeline: Timeline, graph: int, operation: Operation, result: Array) -> bool:
    """Return whether the operation's infinities derive only from attributes, state or constants."""
    kind = registry.get_kind(operation)
    if kind is Kind.STATE or (kind is Kind.ATTENTION and _is_negative_mask(result)):
        return True
    attributes = (np.asarray(a) for a in operation.attributes.values() if isinstance(a, float | np.ndarray))
    if kind is not Kind.UNKNOWN and any(contains_match(attribute, is_infinite) for attribute in attributes):
        return True
    return _is_constant(timeline.plan.model.graphs[graph], operation)


def _is_constant(graph: Graph, operation: Operation) -> bool:
    pending, seen = [operation], {operation.index}
    while pending:
        if not (inputs := [graph.operands[i] for i in pending.pop().inputs if i is not None]):
            return False
        for operand in inputs:
            if operand.definition is None and (operand.is_variable or not operand.is_constant):
                return False
            if operand.definition is not None and operand.definition not in seen:
                seen.add(operand.definition)
                pending.append(graph.operations[operand.definition])
    return True


def _describe_arithmetic(timeline: Timeline, ref: OperationRef, slot: int, element: Dims) -> list[str]:
    try:
        return explain_element(timeline, ref, element, slot)
    except NeurunError:
        return ["its outputs were supplied, so their arithmetic is unknown"]


def _describe_sources(timeline: Timeline, ref: OperationRef) -> list[str]:
    """Describe the sources of the non-finite values among the operation's inputs."""
    lines, time = [], timeline.find_completion_step(ref)
    for index, value in zip(timeline.names.get_operation(ref).inputs, timeline.get_inputs(ref), strict=True):
        for predicate in _get_predicates(timeline).values():
            if index is not None and contains_match(value, predicate):
                *_, source = trace_source(timeline, (ref[0], index), time, predicate)
                lines.append(_describe_source(timeline, source, predicate))
    return list(dict.fromkeys(lines))


def _describe_source(timeline: Timeline, source: NonFiniteOperand, predicate: ElementPredicate) -> str:
    operand, names = source.named_value.operand, timeline.names
    if operand.definition is not None:
        origin = names.format_operation((source.ref[0], operand.definition))
    else:
        role = "variable" if operand.is_variable else "constant" if operand.is_constant else "input"
        origin = f"the {role} {names.format_operand_title(source.ref)}"
    element = _format_element(source.named_value, find_first_true(predicate(source.named_value.value)))
    return f"the {'NaN' if predicate is is_nan else 'Inf'} comes from {origin}: {element}"


def _format_element(named_value: NamedValue, element: Dims) -> str:
    index = format_index(element) if element else ""
    return f"{named_value.name}{index} = {format_number(named_value.value[element])}"
