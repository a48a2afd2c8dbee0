"""What a picture says about an operation or an operand, at each zoom."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from neurun_viz.core.compiler.plan import State
from neurun_viz.core.ir import DataType, Domain, Operand, Operation
from neurun_viz.core.ops.registry import get_traits
from neurun_viz.core.render.labels import clean, wrap
from neurun_viz.core.render.scene.elements import Detail, Node, Zoom
from neurun_viz.core.render.scene.graph_selection import Subject
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.text import format_bytes, format_dims

_LINE = 36
_LONGEST_SHAPE = 22
_WEIGHT_NAMES = {
    Domain.FILTER: "filter",
    Domain.DEPTHWISE_FILTER: "filter",
    Domain.BIAS: "bias",
    Domain.MATRIX: "weights",
}
_SHORT_NAMES = {"fused_activation_function": "activation", "filter": "window", "kernel_shape": "window"}
_NEUTRAL_AT_ONE = {"stride", "strides", "dilation", "dilations", "group", "depth_multiplier", "alpha", "beta"}
_TELLING_AT_ZERO = {"axis", "axes", "keepdims", "min", "max"}
_MINOR = {"pot_scale_int16", "quantized_bias_type", "intermediates", "asymmetric_quantize_inputs"}
_PAIRS = {
    "stride_h": ("stride", "stride_w"),
    "dilation_h_factor": ("dilation", "dilation_w_factor"),
    "filter_height": ("filter", "filter_width"),
}
_SIZES = {"stride", "strides", "dilation", "dilations", "filter", "kernel_shape"}


def operation_node(subject: Subject, operation: Operation) -> Node:
    zoom, index = subject.zoom, operation.index
    problems = subject.problems(operation)
    placement = subject.graph_plan.placements.get(index)
    details: list[Detail] = []
    if zoom is Zoom.FULL and (name := operation_name(subject, operation)):
        details.append(Detail("", clean(name, _LINE + 8, keep_end=True)))
    if zoom >= Zoom.NORMAL:
        most = 4 if zoom is Zoom.NORMAL else 16
        weights = list(_weights(subject, operation))
        details += _at_most(weights, most, "constants")
        has_filter = any(detail.key == "filter" for detail in weights)
        details += _at_most(
            list(_attributes(_readable(subject, operation), zoom, has_filter)), most, "attributes"
        )
    if zoom >= Zoom.COMPACT:
        details += _decisions(subject, operation)
        for role, graph in operation.subgraphs.items():
            details.append(Detail(role, f"→ g{graph}", subgraph=graph))
        for problem in problems[:2]:
            details += [Detail("", line, is_problem=True) for line in wrap(problem, _LINE - 4, 3)]
    if zoom is Zoom.FULL and placement:
        details += [Detail("", line) for line in wrap(placement.reason, _LINE + 8, 3)]
    notes = [operation_name(subject, operation), placement.reason if placement else "", *problems[:4]]
    return Node(
        "operation",
        clean(operation.type, 30),
        subject.color(operation),
        number=f"{subject.prefix}#{index}",
        details=tuple(details),
        operations=(index,),
        region=region_of(subject, index),
        effect=subject.operation_effects.get(index),
        has_problem=bool(problems),
        tooltip="\n".join(clean(note, 200) for note in notes if note),
    )


def operation_name(subject: Subject, operation: Operation) -> str:
    """TFLite names only tensors, so an operation goes by the name of its result."""
    results = (subject.graph.operands[index].name for index in operation.outputs if index is not None)
    return operation.name or next(results, "")


def region_of(subject: Subject, operation: int) -> str:
    placement = subject.graph_plan.placements.get(operation)
    return f"{clean(placement.backend, 20)} {placement.layout}" if placement else ""


def operand_label(subject: Subject, operand: Operand) -> str:
    if subject.zoom is Zoom.OVERVIEW:
        return ""
    shape = (
        str(operand.shape) if operand.shape.axes and subject.zoom > Zoom.COMPACT else _dims(subject, operand)
    )
    label = f"{clean(shape, 32)} {operand.dtype}"
    return f"{subject.prefix}%{operand.index} {label}" if subject.zoom is Zoom.FULL else label


def _dims(subject: Subject, operand: Operand) -> str:
    """Names of unknown sizes give way when they are made up, or would push out the known sizes."""
    text = operand.shape.compact
    if operand.shape.dims and subject.zoom < Zoom.FULL and (len(text) > _LONGEST_SHAPE or "unk__" in text):
        return format_dims(size if isinstance(size, int) else None for size in operand.shape.dims)
    return text


def operand_note(subject: Subject, operand: Operand) -> str:
    """How and where the compiler keeps it."""
    if subject.zoom < Zoom.NORMAL:
        return ""
    plan, notes = subject.graph_plan, []
    home = plan.homes.get(operand.index)
    if home and home.axis_order and len(operand.shape.axes) == len(home.axis_order):
        notes.append("as " + "".join(operand.shape.axes[axis] for axis in home.axis_order))
    if allocation := subject.allocations.get(operand.index):
        notes.append(f"%{operand.index} at offset {allocation.offset:,}")
    elif subject.state is State.LINEARIZED and (lifetime := plan.lifetimes.get(operand.index)):
        notes.append(f"steps {lifetime.first + 1}–{lifetime.last + 1}")
    if subject.zoom is Zoom.FULL and operand.quantization:
        notes.append(str(operand.quantization))
    return clean(", ".join(notes), 64)


def sub_tensor_place(subject: Subject, operand: Operand) -> str:
    """in %14 at C+8"""
    if operand.parent_info is None:
        return ""
    axes, coordinates = operand.shape.axes, operand.parent_info.coordinates
    shifts = [f"{axes[i] if axes else f'axis {i} '}+{at}" for i, at in enumerate(coordinates) if at]
    return f"in {subject.prefix}%{operand.parent_info.parent}" + f" at {' '.join(shifts)}" * bool(shifts)


def _decisions(subject: Subject, operation: Operation) -> Iterator[Detail]:
    plan = subject.graph_plan
    if operation.index in plan.in_place:
        yield Detail("in place,", "no copy")
    if operation.index in plan.folded and subject.zoom >= Zoom.NORMAL:
        yield Detail("constant,", "cached")
    for index in operation.outputs[:4]:
        if index is not None and (place := sub_tensor_place(subject, subject.graph.operands[index])):
            yield Detail("sub-tensor" * (subject.zoom >= Zoom.NORMAL), clean(place, _LINE))


def _weights(subject: Subject, operation: Operation) -> Iterator[Detail]:
    operands = subject.graph.operands
    result_types = [operands[index].dtype for index in operation.outputs[:1] if index is not None]
    for index in operation.inputs:
        if index is None or not (operand := operands[index]).is_constant:
            continue
        role = _WEIGHT_NAMES.get(operand.shape.domain)
        text = (not role and _few_values(operand)) or operand.shape.compact
        differs = role in ("filter", "weights") and operand.dtype not in result_types
        typed = f"{text} {operand.dtype}" if differs or subject.zoom is Zoom.FULL else text
        yield Detail(role or f"{subject.prefix}%{index}", clean(typed, _LINE - 8))


def _few_values(operand: Operand) -> str:
    """Shapes, axes and paddings come as constants; their values say more than their sizes."""
    count = operand.shape.elements
    if operand.constant is None or not count or not operand.dtype.bits or operand.quantization:
        return ""
    if count > (8 if operand.dtype.is_integer else 2):
        return ""
    try:
        return f"= {_format(tuple(operand.constant.value.ravel().tolist()))}"
    except NeurunError:
        return ""


def _readable(subject: Subject, operation: Operation) -> dict[str, Any]:
    """Its attributes, with heights and widths paired, and ONNX's number for a type spelled out."""
    attributes = dict(operation.attributes)
    for height, (name, width) in _PAIRS.items():
        if height in attributes and width in attributes:
            attributes[name] = attributes.pop(height), attributes.pop(width)
    is_cast = get_traits(operation).family == "cast" and "to" in attributes
    if is_cast and operation.outputs and operation.outputs[0] is not None:
        dtype = subject.graph.operands[operation.outputs[0]].dtype
        attributes["to"] = attributes["to"] if dtype is DataType.UNKNOWN else str(dtype)
    return attributes


def _attributes(attributes: Mapping[str, Any], zoom: Zoom, has_filter: bool) -> Iterator[Detail]:
    for name, value in sorted(attributes.items(), key=lambda item: item[0] == "fused_activation_function"):
        if zoom is Zoom.FULL or not (_is_plain(name, value) or (has_filter and name == "kernel_shape")):
            text = _format(value, "×" if name in _SIZES else ", ")
            yield Detail(clean(_SHORT_NAMES.get(name, name), 22), clean(text, 24))


def _is_plain(name: str, value: Any) -> bool:
    """Whether it says only what a reader would assume."""
    items = value if isinstance(value, tuple) else (value,)
    if name in _MINOR:
        return True
    if not all(isinstance(item, int | float | str) for item in items):
        return False
    if name in _NEUTRAL_AT_ONE:
        return all(item == 1 for item in items)
    return name not in _TELLING_AT_ZERO and all(
        item in (0, "", "NONE", "DEFAULT", "NOTSET") for item in items
    )


def _format(value: Any, separator: str = ", ") -> str:
    if isinstance(value, tuple):
        return separator.join(_format(item) for item in value[:12]) + "…" * (len(value) > 12)
    if isinstance(value, np.ndarray):
        return _format(value.item()) if value.size == 1 else f"array {format_dims(value.shape)}"
    if isinstance(value, bytes):
        return format_bytes(len(value))
    # Slices end at the largest integer there is.
    is_rounded = isinstance(value, float) or (isinstance(value, int) and abs(value) > 1 << 62)
    return f"{value:.4g}" if is_rounded else str(value)


def _at_most(details: list[Detail], most: int, what: str) -> list[Detail]:
    if len(details) <= most:
        return details
    return [*details[: most - 1], Detail("", f"+{len(details) - most + 1:,} more {what}")]
