"""Concat elimination: the inputs of a concatenation become sub-tensors of its output."""

from collections.abc import Container
from dataclasses import replace

from neurun_viz.core.compiler.passes.context import PassContext, define_pass
from neurun_viz.core.compiler.plan import GraphPlan, State
from neurun_viz.core.compiler.storage import describe_location, get_stored_bytes, is_activation
from neurun_viz.core.ir import Operand, Operation, ParentInfo
from neurun_viz.core.ops.registry import get_traits
from neurun_viz.core.support.text import format_plural


class _CopyRequiredError(Exception):
    """The inputs cannot be sub-tensors of the output."""


def _summarize(context: PassContext) -> str:
    in_place_count, candidate_count = context.counters["in place"], context.counters["seen"]
    if not candidate_count:
        return "no concatenation is on a backend with sub-tensors"
    return f"{in_place_count:,} of {format_plural(candidate_count, 'concatenation')} done in place, through sub-tensors"


@define_pass("concat-elimination", State.LINEARIZED, _summarize)
def eliminate_concatenations(plan: GraphPlan, context: PassContext) -> GraphPlan:
    """Alias either all inputs or none, and append the result to the placement's `reason`."""
    parents: dict[int, ParentInfo] = {}
    reasons, in_place, prefix = {}, set(), context.prefix
    for op_index in plan.order:
        operation, backend = plan.graph.operations[op_index], plan.placements[op_index].backend
        traits = get_traits(operation)
        if traits.family != "concat" or traits.quantized_slots or op_index in plan.folded:
            continue
        if not context.settings.target.backends_by_name[backend].sub_tensors:
            continue
        context.counters["seen"] += 1
        try:
            children = _compute_sub_tensors(plan, operation, parents, prefix)
        except _CopyRequiredError as error:
            reasons[op_index] = f"it copies, since {error}"
            continue
        parents |= children
        in_place.add(op_index)
        reasons[op_index] = f"in place, since its inputs are sub-tensors of {prefix}%{operation.outputs[0]}"
        context.report("changed", f"{prefix}{operation} is {reasons[op_index]}", operation=op_index)
        for index, info in children.items():
            region = f"{prefix}%{info.parent} at {list(info.coordinates)}"
            context.report("changed", f"{prefix}%{index} is a sub-tensor of {region}", operand=index)
    if not reasons:
        return plan
    context.counters["in place"] += len(in_place)
    graph, placements = plan.graph.clone(), dict(plan.placements)
    for index, info in parents.items():
        graph.update_operand(index, parent_info=info)
    for op_index, reason in reasons.items():
        placements[op_index] = replace(placements[op_index], reason=f"{placements[op_index].reason}; {reason}")
    return replace(plan, graph=graph, placements=placements, in_place=frozenset(in_place))


def _compute_sub_tensors(
    plan: GraphPlan, operation: Operation, aliased: Container[int], prefix: str
) -> dict[int, ParentInfo]:
    attributes = dict(operation.attributes)
    axis = attributes.pop("axis", 0 if operation.dialect == "tflite" else None)
    if attributes.pop("fused_activation_function", "NONE") != "NONE":
        raise _CopyRequiredError("its fused activation changes the values")
    inputs = [plan.graph.operands[index] for index in operation.inputs if index is not None]
    outputs = [plan.graph.operands[index] for index in operation.outputs if index is not None]
    if attributes or not inputs or len(inputs) != len(operation.inputs) or len(outputs) != 1:
        raise _CopyRequiredError("its operands or attributes are invalid")
    (parent,) = outputs
    _check_allocated(plan, parent, prefix)
    output_dims = parent.shape.static_dims or ()
    if not isinstance(axis, int) or not -len(output_dims) <= axis < len(output_dims):
        raise _CopyRequiredError(f"axis {axis} is out of range for {prefix}%{parent.index}")
    axis %= len(output_dims)
    children, start = {}, 0
    for child in inputs:
        label, dims = f"{prefix}%{child.index}", child.shape.static_dims or ()
        _check_allocated(plan, child, prefix)
        if child.index in children:
            raise _CopyRequiredError(f"{label} is a duplicate input")
        if child.index in aliased:
            raise _CopyRequiredError(f"{label} is a sub-tensor of another concatenation")
        _check_same_storage(plan, child, parent, label)
        if len(dims) != len(output_dims) or (*dims[:axis], output_dims[axis], *dims[axis + 1 :]) != output_dims:
            raise _CopyRequiredError(f"the shape of {label} does not match the output's")
        origin = tuple(start if other == axis else 0 for other in range(len(output_dims)))
        children[child.index] = ParentInfo(parent.index, origin)
        start += dims[axis]
    if start != output_dims[axis]:
        raise _CopyRequiredError(f"its inputs total {start} on axis {axis}, expected {output_dims[axis]}")
    return children


def _check_allocated(plan: GraphPlan, operand: Operand, prefix: str) -> None:
    if not is_activation(plan, operand):
        is_constant = operand.is_constant or operand.definition in plan.folded
        kind = "a variable" if operand.is_variable else "a constant" if is_constant else "a graph input"
        raise _CopyRequiredError(f"{prefix}%{operand.index} is {kind}")
    if get_stored_bytes(operand) is None:
        raise _CopyRequiredError(f"the size of {prefix}%{operand.index} is dynamic")


def _check_same_storage(plan: GraphPlan, child: Operand, parent: Operand, label: str) -> None:
    if child.dtype is not parent.dtype:
        raise _CopyRequiredError(f"{label} is {child.dtype} and the output {parent.dtype}")
    if child.quantization != parent.quantization:
        raise _CopyRequiredError(f"{label} and the output differ in scale or zero point")
    if plan.locations[child.index] != plan.locations[parent.index]:
        child_location, parent_location = (
            describe_location(operand, plan.locations[operand.index]) for operand in (child, parent)
        )
        raise _CopyRequiredError(f"{label} is on {child_location} and the output on {parent_location}")
