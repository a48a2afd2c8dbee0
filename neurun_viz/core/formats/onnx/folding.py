"""Constant-folds shape arithmetic, so that inference can resolve the Reshape that consumes it.

Only inference uses the folded values. The operations stay in the graph and still execute.
"""

from dataclasses import replace

import numpy as np

from neurun_viz.core.formats.onnx.inference import TypeInference
from neurun_viz.core.ir import Constant, DataType, NodeShape, Operand, Operation
from neurun_viz.core.ir.expression import Expr
from neurun_viz.core.ops import fusion, registry
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.state import RunState
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.limits import Limits, active_limits

_FOLDABLE_DTYPES = (DataType.INT64, DataType.INT32, DataType.BOOL, DataType.FLOAT32, DataType.FLOAT64)
_MAX_ELEMENTS = 64
_FOLDING_LIMITS = Limits(run_bytes=8 * _MAX_ELEMENTS)
_MAX_REINFERRED_OPERATIONS = 20_000
"""The total over all rounds, about a third of a second. Shapes unresolved by then stay dynamic."""


def fold_shape_arithmetic(inference: TypeInference) -> dict[int, Operand]:
    """Alternate folding and inference until no shape changes. Return the main graph's folded operands."""
    graph = inference.graphs[0]
    constants = {index: operand for index, operand in graph.operands.items() if operand.constant}
    folded: dict[int, Operand] = {}
    pending = [graph.operations[operation_index] for operation_index in inference.order]
    reinferred_count = 0
    while not inference.failure:
        unresolved = {operation.index for operation in pending if not _has_static_outputs(operation, inference)}
        reinferred_count += len(unresolved)
        if not unresolved or reinferred_count > _MAX_REINFERRED_OPERATIONS:
            break
        newly_folded = {}
        for operation in pending:
            if (result := _fold_operation(Site(graph, operation), constants, inference)) is not None:
                newly_folded[result.index] = constants[result.index] = result
        folded |= newly_folded
        if not any(use.operation in unresolved for index in newly_folded for use in graph.operands[index].uses):
            break
        pending = [
            operation
            for operation in pending
            if (operation.index in unresolved or registry.get_traits(operation).foldable)
            and not any(index in newly_folded for index in operation.outputs)
        ]
        inference.infer_again([operation.index for operation in pending], constants)
    return folded


def _has_static_outputs(operation: Operation, inference: TypeInference) -> bool:
    shapes = (inference.get_inferred_type(0, index).dims for index in operation.outputs if index is not None)
    return all(dims is not None and all(type(size) is int for size in dims) for dims in shapes)


def _fold_operation(site: Site, constants: dict[int, Operand], inference: TypeInference) -> Operand | None:
    operation, traits = site.operation, registry.get_traits(site.operation)
    if not traits.foldable or len(operation.outputs) != 1:
        return None
    token = active_limits.set(_FOLDING_LIMITS)
    try:
        arguments: list[Array | None] = []
        for index in operation.inputs:
            argument = None if index is None else _get_argument(operation, index, constants, inference)
            if index is not None and argument is None:
                return None
            arguments.append(argument)
        tree = registry.build(site)
        # Each further input of a variadic operation could broadcast the result along one more axis.
        if not isinstance(tree, Expr) or (traits.kind is Kind.ELEMENTWISE and len(arguments) > 3):
            return None
        with np.errstate(all="ignore"):
            value = np.asarray(fusion.link(tree)(arguments, RunState({}, 0)))
    except NeurunError, ValueError, IndexError, ArithmeticError, TypeError:
        return None  # The executor reports the error.
    finally:
        active_limits.reset(token)
    result = site.get_output()
    if value.size > _MAX_ELEMENTS or result.dtype not in _FOLDABLE_DTYPES or value.dtype != result.dtype.numpy:
        return None
    return replace(result, shape=NodeShape(value.shape), constant=Constant.from_array(value))


def _get_argument(
    operation: Operation, index: int, constants: dict[int, Operand], inference: TypeInference
) -> Array | None:
    operand = constants.get(index)
    if registry.get_traits(operation).reads_only_shape:
        dims = (operand.shape if operand else NodeShape(inference.get_inferred_type(0, index).dims)).static_dims
        return None if dims is None else np.broadcast_to(np.float32(0), dims)
    if operand is None or operand.constant is None or operand.dtype not in _FOLDABLE_DTYPES:
        return None
    elements = operand.shape.element_count
    return operand.constant.value if elements is not None and elements <= _MAX_ELEMENTS else None
