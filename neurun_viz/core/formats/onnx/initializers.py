"""The initializers that the main graph also lists as inputs."""

from collections.abc import Sequence
from dataclasses import replace

from neurun_viz.core.formats.onnx.structure import ParsedGraph
from neurun_viz.core.formats.onnx.value_types import ValueType, read_type, write_type
from neurun_viz.core.ir import Graph, NodeShape
from neurun_viz.core.ir.model import InitializerInput

_FIRST_OVERRIDING_IR_VERSION = 4


def read_initializer_inputs(main: ParsedGraph, ir_version: int) -> dict[int, InitializerInput]:
    initializers = {}
    for index in main.listed_inputs:
        operand = main.operands[index]
        if operand.constant is not None:
            shape = NodeShape(read_type(main.declared[index]).dims)
            is_overridable = ir_version >= _FIRST_OVERRIDING_IR_VERSION
            initializers[index] = InitializerInput(operand.constant, shape, is_overridable)
    return initializers


def apply_promotions(bodies: Sequence[ParsedGraph], graph: Graph) -> Sequence[ParsedGraph]:
    """Return `bodies` with the initializers that `graph` takes as inputs hidden from shape inference."""
    main = bodies[0]
    if graph.inputs == main.inputs:
        return bodies
    operands, declared = list(main.operands), dict(main.declared)
    for index in set(graph.inputs) - set(main.inputs):
        operands[index] = replace(operands[index], constant=None)
        declared[index] = write_type(ValueType(operands[index].dtype, read_type(declared[index]).dims))
    return [replace(main, operands=operands, declared=declared, inputs=graph.inputs), *bodies[1:]]
