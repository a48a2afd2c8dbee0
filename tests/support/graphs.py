"""Builds models directly in the IR, for tests of the layers above the readers."""

import numpy as np

from neurun_viz.core.formats.domains import assign_domains
from neurun_viz.core.ir import Constant, DataType, Graph, Model, NodeShape, Operand, Operation, Quantization


class GraphBuilder:
    def __init__(self, index=0, dialect="tflite"):
        self.graph, self.dialect = Graph(index), dialect

    def add_operand(self, dims, dtype=DataType.FLOAT32, *, name=None, **fields):
        index = self.graph.next_operand_index
        shape = dims if isinstance(dims, NodeShape) else NodeShape(dims)
        return self.graph.add_operand(Operand(index, name or f"t{index}", dtype, shape, **fields))

    def add_input(self, dims, dtype=DataType.FLOAT32, **fields):
        self.graph.inputs += (self.add_operand(dims, dtype, **fields),)
        return self.graph.inputs[-1]

    def add_constant(self, value):
        value = np.asarray(value)
        return self.add_operand(value.shape, DataType.from_numpy(value.dtype), constant=Constant.from_array(value))

    def add_operation(self, type, *inputs, dims=None, dtype=None, quantization=None, **attributes):
        """The output's shape, dtype and quantization default to those of the first input."""
        first_input = self.graph.operands[inputs[0]]
        result = self.add_operand(
            dims or first_input.shape.dims,
            dtype or first_input.dtype,
            quantization=quantization or first_input.quantization,
        )
        operation_index = self.graph.next_operation_index
        self.graph.add_operation(Operation(operation_index, type, inputs, (result,), attributes, self.dialect, 13))
        return result

    def add_pool(self, x):
        """Add an identity pooling, which assigns the Feature domain to `x`."""
        sizes = dict.fromkeys(("stride_w", "stride_h", "filter_width", "filter_height"), 1)
        return self.add_operation("MAX_POOL_2D", x, padding="VALID", **sizes)

    def get_dims(self, index):
        return self.graph.operands[index].shape.dims

    def build_model(self, *outputs, **fields):
        self.graph.outputs = outputs
        assign_domains(self.graph)
        return Model((self.graph,), "tflite" if self.dialect == "tflite" else "onnx", **fields)


def make_identity_model(dims, dtype=DataType.FLOAT32, quantization=None, *, dialect="tflite", **fields):
    """Return a model whose only input, x, is its output. `quantization` is (scale, zero point)."""
    builder = GraphBuilder(dialect=dialect)
    quantization = quantization and Quantization.per_tensor(*quantization)
    return builder.build_model(builder.add_input(dims, dtype, name="x", quantization=quantization), **fields)
