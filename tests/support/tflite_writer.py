"""Writes .tflite files with LiteRT's own schema, independently of our reader."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

_ENUMS = {"padding": schema.Padding, "fused_activation_function": schema.ActivationFunctionType}


def get_tensor_type(dtype):
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    return getattr(schema.TensorType, name.upper())


class TfliteWriter:
    """Appends to the last graph. `model` and `graph` are the schema's objects, for direct modification."""

    def __init__(self):
        self.model = schema.ModelT()
        self.model.version = 3
        self.model.buffers = [schema.BufferT()]
        self.model.operatorCodes = []
        self.model.subgraphs = []
        self.add_graph("main")

    def add_graph(self, name=""):
        self.graph = schema.SubGraphT()
        self.graph.name = name
        self.graph.tensors, self.graph.operators, self.graph.inputs, self.graph.outputs = [], [], [], []
        self.model.subgraphs.append(self.graph)
        return len(self.model.subgraphs) - 1

    def add_tensor(self, shape, dtype="float32", *, name=None, scale=None, zero_point=0, axis=0, variable=False):
        index = len(self.graph.tensors)
        tensor = schema.TensorT()
        tensor.name = f"t{index}" if name is None else name
        tensor.shape = [int(size) for size in shape]
        tensor.type = get_tensor_type(dtype)
        tensor.isVariable = variable
        if scale is not None:
            scales = np.atleast_1d(scale).astype(np.float32)
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = scales
            tensor.quantization.zeroPoint = np.broadcast_to(zero_point, scales.shape).astype(np.int64)
            tensor.quantization.quantizedDimension = axis
        self.graph.tensors.append(tensor)
        return index

    def add_input(self, shape, dtype="float32", **details):
        self.graph.inputs.append(self.add_tensor(shape, dtype, **details))
        return self.graph.inputs[-1]

    def add_output(self, shape, dtype="float32", **details):
        self.graph.outputs.append(self.add_tensor(shape, dtype, **details))
        return self.graph.outputs[-1]

    def add_constant(self, value, *, shape=None, dtype=None, **details):
        """`shape` and `dtype` describe packed data, such as int4."""
        value = np.asarray(value)
        index = self.add_tensor(value.shape if shape is None else shape, dtype or value.dtype, **details)
        buffer = schema.BufferT()
        buffer.data = np.frombuffer(value.tobytes(), np.uint8)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return index

    def add_operator(self, type, inputs, outputs, options=None, *, version=1, custom=None, **fields):
        """`options` names the table, such as Conv2DOptions. With `custom` bytes, `type` is a custom code."""
        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, type if custom is None else "CUSTOM")
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = version
        operator = schema.OperatorT()
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs = [-1 if index is None else index for index in inputs]
        operator.outputs = list(outputs)
        if custom is not None:
            code.customCode, operator.customOptions = type, np.frombuffer(custom, np.uint8)
        if options is not None and hasattr(schema.BuiltinOptions, options):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            operator.builtinOptions = _make_options_table(options, fields)
        elif options is not None:
            operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, options)
            operator.builtinOptions2 = _make_options_table(options, fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return operator

    def to_bytes(self):
        builder = flatbuffers.Builder(1024)
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def save(self, path):
        path.write_bytes(self.to_bytes())
        return path


def _make_options_table(name, fields):
    table = getattr(schema, f"{name}T")()
    for field, value in fields.items():
        first, *rest = field.split("_")
        attribute = first + "".join(word.capitalize() for word in rest)
        assert hasattr(table, attribute), f"{name} has no field {field}"
        is_enum = field in _ENUMS and isinstance(value, str)
        setattr(table, attribute, getattr(_ENUMS[field], value) if is_enum else value)
    return table
