"""Sets operand types from shape inference, completed by the file's declarations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from neurun_viz.core.formats.domains import assign_domains
from neurun_viz.core.formats.onnx.folding import fold_shape_arithmetic
from neurun_viz.core.formats.onnx.inference import TypeInference
from neurun_viz.core.formats.onnx.initializers import apply_promotions
from neurun_viz.core.formats.onnx.quantization import attach_quantization
from neurun_viz.core.formats.onnx.structure import ParsedGraph
from neurun_viz.core.formats.onnx.value_types import ValueType, read_type
from neurun_viz.core.ir import DataType, Model, NodeShape, Operand
from neurun_viz.core.ir.initializers import promote_initializers
from neurun_viz.core.ir.shape import UNKNOWN_SHAPE
from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.text import format_plural


def apply_types(inference: TypeInference) -> list[str]:
    """Update the operands, and return notes on conflicts and inference failures."""
    conflicts = _update_operands(inference, {})
    main = inference.graphs[0]
    dynamic = {index for index, operand in main.operands.items() if operand.shape.static_dims is None}
    if dynamic and dynamic.isdisjoint(main.inputs):
        folded = fold_shape_arithmetic(inference)
        conflicts = _update_operands(inference, folded) if folded else conflicts
    for graph in inference.graphs:
        assign_domains(graph)
    notes = []
    if conflicts:
        notes.append(
            f"Inference contradicts the declared type or shape of {format_plural(len(conflicts), 'operand')}, "
            f"first {conflicts[0]!r}. The inferred ones are used."
        )
    if inference.failure:
        notes.append(f"onnx's shape inference failed ({inference.failure}). Some shapes are unknown.")
    return notes


def bind_shapes(bodies: Sequence[ParsedGraph], model: Model, shapes: Mapping[int, Dims]) -> Model:
    if (promoted := promote_initializers(model, shapes)) is not model:
        return promoted.bind(shapes)
    inputs = (model.graph.operands[index] for index in model.graph.inputs)
    bound_shapes = {operand.index: dims for operand in inputs if (dims := operand.shape.static_dims) is not None}
    graphs = tuple(graph.clone() for graph in model.graphs)
    notes = apply_types(TypeInference(apply_promotions(bodies, graphs[0]), graphs, {**bound_shapes, **shapes}))
    if graphs[0].inputs != bodies[0].inputs:
        # A promoted scale or zero point no longer has the stored value.
        for index in list(graphs[0].operands):
            graphs[0].update_operand(index, quantization=None)
        attach_quantization(graphs[0], bodies[0].unreadable)
    return replace(model, graphs=graphs, notes=tuple(dict.fromkeys((*model.notes, *notes))))


def _update_operands(inference: TypeInference, folded: Mapping[int, Operand]) -> list[str]:
    """Return the names of the operands whose declared type conflicts with the inferred type."""
    make_shape = cache(lambda dims: UNKNOWN_SHAPE if dims is None else NodeShape(dims))
    conflicts = []
    for body, graph in zip(inference.bodies, inference.graphs, strict=True):
        for operand in body.operands:
            if operand.constant is not None:
                continue
            index = operand.index
            type = inference.get_inferred_type(body.index, index)
            if body.index == 0 and index in folded:
                type = ValueType(folded[index].dtype, folded[index].shape.dims)
            if index in body.declared and (declared := inference.get_declared_type(body, index)) is not None:
                merged = _merge_types(type, read_type(declared))
                if merged is None:
                    conflicts.append(operand.name)
                type = merged or type
            graph.update_operand(index, dtype=type.dtype, shape=make_shape(type.dims))
    return conflicts


def _merge_types(inferred: ValueType, declared: ValueType) -> ValueType | None:
    """Return None if the types conflict."""
    if DataType.UNKNOWN not in (inferred.dtype, declared.dtype) and inferred.dtype is not declared.dtype:
        return None
    dtype = declared.dtype if inferred.dtype is DataType.UNKNOWN else inferred.dtype
    if inferred.dims is None or declared.dims is None:
        return ValueType(dtype, declared.dims if inferred.dims is None else inferred.dims)
    if len(inferred.dims) != len(declared.dims):
        return None
    pairs = list(zip(inferred.dims, declared.dims, strict=True))
    if any(isinstance(lhs, int) and isinstance(rhs, int) and lhs != rhs for lhs, rhs in pairs):
        return None
    return ValueType(dtype, tuple(rhs if lhs is None else lhs for lhs, rhs in pairs))
