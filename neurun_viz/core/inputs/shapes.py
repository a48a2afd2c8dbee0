"""The names and shapes that a model's inputs accept, and the reshapes that preserve element order."""

import math
from collections.abc import Sequence
from itertools import permutations

from neurun_viz.core.inputs.options import InputOptions
from neurun_viz.core.inputs.value_label import ValueLabel
from neurun_viz.core.ir import Model, NodeShape
from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.errors import InputError, UnknownNameError
from neurun_viz.core.support.options import format_option
from neurun_viz.core.support.text import escape_unprintable, format_dims


def get_input_names(model: Model) -> dict[str, int]:
    """Return the input indices by %INDEX, by signature name and by key."""
    graph = model.graph
    names = {f"%{index}": index for index in graph.inputs}
    for signature in model.signatures.values():
        if signature.graph == model.main:
            names |= {name: index for name, index in signature.inputs.items() if index in graph.inputs}
    return names | {graph.keys[index]: index for index in graph.inputs}


def find_input(model: Model, name: str, location: str = "") -> int:
    names = get_input_names(model)
    if name in names:
        return names[name]
    if not name and len(model.graph.inputs) == 1:
        return model.graph.inputs[0]
    raise UnknownNameError("input", name, names, location=location)


def get_accepted_shapes(model: Model, options: InputOptions) -> dict[int, NodeShape]:
    """Return each input's shape with `options.dims` and `options.shapes` applied; the rest stays dynamic."""
    shapes = {index: model.graph.operands[index].shape for index in model.graph.inputs}
    dim_names = {size for shape in shapes.values() for size in shape.dims or () if isinstance(size, str)}
    for name in options.dims:
        if not dim_names:
            raise InputError(
                escape_unprintable(f"{format_option('dims')} {name}: no input has a named dimension"),
                hint=f"Use {format_option('shapes')}.",
            )
        if name not in dim_names:
            raise UnknownNameError("dimension", name, sorted(dim_names), location=format_option("dims"))
    for index, shape in shapes.items():
        resizable_axes = model.resizable_axes.get((model.main, index), ())
        sizes = (None if axis in resizable_axes else size for axis, size in enumerate(shape.dims or ()))
        dims = tuple(options.dims.get(size, size) if isinstance(size, str) else size for size in sizes)
        shapes[index] = shape if shape.dims is None else NodeShape(dims, shape.domain, shape.axes)
    for name, provided in options.shapes.items():
        index, requested = find_input(model, name, format_option("shapes")), tuple(provided)
        # LiteRT resizes any input on request, whereas an ONNX model's fixed dimensions are binding.
        is_resizable = model.format != "onnx" and shapes[index].rank == len(requested)
        if not (is_resizable or shapes[index].is_compatible(requested)):
            label = ValueLabel(f"input {model.graph.keys[index]!r}", format_option("shapes"))
            raise label.make_error(f"shape {shapes[index].dims_text}", format_dims(requested))
        shapes[index] = shapes[index].with_dims(requested)
    return shapes


def get_bound_shapes(model: Model, options: InputOptions) -> dict[int, Dims]:
    """Return the input shapes that `options` makes static, for `Model.bind`."""
    return {
        index: dims
        for index, shape in get_accepted_shapes(model, options).items()
        if (dims := shape.static_dims) is not None and dims != model.graph.operands[index].shape.dims
    }


def match_unit_axes(dims: Dims, shape: NodeShape) -> Dims | None:
    """Return `dims` with axes of size 1 added or removed to match `shape`, or None."""
    if shape.rank is None or shape.is_compatible(dims):
        return dims
    added_count = shape.rank - len(dims)
    candidates = [(1,) * count + dims + (1,) * (added_count - count) for count in range(added_count, -1, -1)]
    candidates += [dims[start : start + shape.rank] for start in range(-added_count, -1, -1)]
    candidates += [] if shape.static_dims is None else [shape.static_dims]
    return next((c for c in candidates if shape.is_compatible(c) and squeeze_dims(c) == squeeze_dims(dims)), None)


def squeeze_dims(dims: Dims) -> Dims:
    return tuple(size for size in dims if size != 1)


def find_dynamic_axes(dims: Sequence[object]) -> list[int]:
    return [axis for axis, size in enumerate(dims) if not isinstance(size, int)]


def infer_dims(element_count: int, shape: NodeShape, label: ValueLabel) -> Dims | None:
    """Return dims with `element_count` elements, or None. Of two dynamic axes, the batch gets size 1."""
    if shape.dims is None:
        return (element_count,)
    dims = [size if isinstance(size, int) else 1 for size in shape.dims]
    dynamic_axes = find_dynamic_axes(shape.dims)
    if sum(axis > 0 for axis in dynamic_axes) > 1:
        raise InputError(
            f"{label}: cannot infer the dynamic dimensions of {escape_unprintable(shape.dims_text)} "
            f"from {element_count:,} values",
            hint=f"Pass {format_option('shapes')}.",
        )
    static_count = math.prod(dims)
    if dynamic_axes and static_count:
        dims[dynamic_axes[-1]] = element_count // static_count
    return tuple(dims) if math.prod(dims) == element_count else None


def make_shape_error(dims: Dims, shape: NodeShape, label: ValueLabel, *, may_be_frames: bool) -> InputError:
    orders = permutations(range(len(dims))) if len(dims) == shape.rank and len(dims) <= 5 else ()
    image_orders = [(0, 2, 3, 1), (0, 3, 1, 2)] if len(dims) == 4 else []
    matches = (order for order in (*image_orders, *orders) if shape.is_compatible(tuple(dims[i] for i in order)))
    hint = next((f"The axis order may differ: transpose it by {order}." for order in matches), None)
    if hint is None and may_be_frames and dims and dims[0] and match_unit_axes(dims[1:], shape) is not None:
        hint = f"If it is a sequence of {dims[0]:,} frames, pass {format_option('frames', True)}."
    return label.make_error(f"shape {shape.dims_text}", format_dims(dims), hint)
