"""Where Circle differs from TFLite. The files are written with circle-schema's own classes."""

import importlib

import flatbuffers
import numpy as np
import pytest

from neurun_viz.core.formats import load_bytes
from neurun_viz.core.ir import DataType, Domain
from neurun_viz.core.support.errors import UnsupportedError


def make_table(kind, version="v0_10", **fields):
    value = getattr(importlib.import_module(f"circle_schema.{version}.circle.{kind}"), f"{kind}T")()
    assert set(fields) <= set(vars(value))
    vars(value).update(fields)
    return value


def load_circle(codes=(0, 0), operator=None, tensor=None, subgraph=None, identifier=b"CIR0"):
    tensors = [
        make_table("Tensor", shape=[1, 1, 1, 1]),
        make_table("Tensor", **{"shape": [1, 1, 1, 1], "buffer": 1} | (tensor or {})),
        make_table("Tensor", shape=[1, 1, 1, 1]),
    ]
    operators = [make_table("Operator", inputs=[0, 1], outputs=[2], **operator or {})]
    graph = make_table("SubGraph", tensors=tensors, operators=operators, inputs=[0], outputs=[2], **subgraph or {})
    model = make_table(
        "Model",
        operatorCodes=[make_table("OperatorCode", deprecatedBuiltinCode=codes[0], builtinCode=codes[1])],
        subgraphs=[graph],
        buffers=[make_table("Buffer"), make_table("Buffer", data=np.uint8([0x21, 0x43, 0x65, 0xF7]))],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), identifier)
    return load_bytes(builder.Output())


@pytest.mark.parametrize(
    ("codes", "type"), [((-2, 0), "INSTANCE_NORM"), ((-6, -6), "RMS_NORM"), ((127, 150), "GELU"), ((3, 0), "CONV_2D")]
)
def test_operator_code_maps_to_type(codes, type):
    model = load_circle(codes)
    assert (model.format, model.graph.operations[0].type) == ("circle", type)


def test_tflite_has_no_negative_codes():
    assert load_circle((-2, -2), identifier=b"TFL3").graph.operations[0].type == "BUILTIN_-2"


def test_circle_options_decode():
    options = make_table("InstanceNormOptions", epsilon=0.25, fusedActivationFunction=1)
    model = load_circle((-2, -2), {"builtinOptionsType": 254, "builtinOptions": options})
    assert model.graph.operations[0].attributes == {"epsilon": 0.25, "fused_activation_function": "RELU"}


def test_circle_types_decode():
    operand = load_circle(tensor={"type": -1, "shape": [8]}).graph.operands[1]
    assert operand.dtype is DataType.UINT4
    assert operand.constant.value.astype(int).tolist() == [1, 2, 3, 4, 5, 6, 7, 15]


@pytest.mark.parametrize(
    ("tensor", "message"), [({"compressionType": 1}, "compressed data"), ({"type": -2}, "data of type GGML_Q4_0")]
)
def test_undecodable_constant_raises(tensor, message):
    model = load_circle(tensor=tensor)
    assert model.notes == (f"%1: {message} cannot be decoded",)
    with pytest.raises(UnsupportedError, match=message):
        _ = model.graph.operands[1].constant.value


def test_mx_quantization_is_fault():
    parameters = make_table("QuantizationParameters", detailsType=2, details=make_table("MXQuantization", axis=1))
    (fault,) = load_circle(tensor={"type": 9, "shape": [4], "quantization": parameters}).faults
    assert (fault.operand, fault.message) == (1, "%1 has MX quantization, which is not supported")


def test_channels_first_convolution_is_fault():
    model = load_circle((3, 3), subgraph={"version": "v0_6", "dataFormat": 1})
    assert [(fault.operation, "channels-first" in fault.message) for fault in model.faults] == [(0, True)]
    assert model.graph.operands[0].shape.domain is Domain.TENSOR
    assert load_circle((3, 3), subgraph={"debugMetadataIndex": 1}).faults == ()
