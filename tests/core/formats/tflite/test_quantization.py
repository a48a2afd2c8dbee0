import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from neurun_viz.core.formats import load_bytes
from neurun_viz.core.ir import Quantization
from tests.support.tflite_writer import TfliteWriter


def read_input_quantization(shape, dtype="int8", **details):
    writer = TfliteWriter()
    writer.add_input(shape, dtype, **details)
    model = load_bytes(writer.to_bytes())
    return model, model.graph.operands[0].quantization


def test_per_tensor_and_per_channel_parameters_load():
    assert read_input_quantization([2, 3], scale=0.5, zero_point=-3, axis=7)[1] == Quantization.per_tensor(0.5, -3)
    model, quantization = read_input_quantization([3, 3], scale=[1, 2, 3], zero_point=[4, 5, 6], axis=1)
    assert quantization == Quantization(np.float32([1, 2, 3]), np.array([4, 5, 6]), 1)
    assert (model.notes, model.faults) == ((), ())


def test_float_scale_is_ignored():
    assert read_input_quantization([2], "float32", scale=0.5)[1] is None


def test_out_of_range_axis_is_resolved_with_note():
    model, quantization = read_input_quantization([3], "int32", scale=[1, 2, 3], axis=3)
    assert (quantization.axis, model.faults) == (0, ())
    assert "%0: quantized_dimension 3" in model.notes[0]


@pytest.mark.parametrize(("shape", "axis"), [([3, 3], 2), ([2, 3], 0), ([4], 0), ([], 0)])
def test_ambiguous_scale_axis_is_fault(shape, axis):
    model, quantization = read_input_quantization(shape, scale=[1, 2, 3], axis=axis)
    assert quantization is None
    assert [(fault.operand, "has 3 scales" in fault.message) for fault in model.faults] == [(0, True)]


def load_blockwise_model(scales, zero_points=None, **fields):
    writer = TfliteWriter()
    writer.add_constant(np.zeros((2, 8), np.int8))
    details = schema.BlockwiseQuantizationT()
    details.scales = writer.add_constant(np.array(scales, np.float16))
    details.zeroPoints = -1 if zero_points is None else writer.add_constant(np.array(zero_points, np.int32))
    vars(details).update(fields)
    parameters = writer.graph.tensors[0].quantization = schema.QuantizationParametersT()
    parameters.detailsType, parameters.details = schema.QuantizationDetails.BlockwiseQuantization, details
    return load_bytes(writer.to_bytes())


def test_block_axis_defaults_to_last():
    quantization = load_blockwise_model([[1, 2], [3, 4]], [[5, 6], [7, 8]], blockSize=4).graph.operands[0].quantization
    scales, zero_points = quantization.broadcast_parameters((2, 8))
    assert scales.tolist() == [[1] * 4 + [2] * 4, [3] * 4 + [4] * 4]
    assert zero_points.tolist() == [[5] * 4 + [6] * 4, [7] * 4 + [8] * 4]


def test_block_shape_selects_axis():
    quantization = load_blockwise_model([range(8)], blockShape=[2, 1]).graph.operands[0].quantization
    assert (quantization.axis, quantization.block_size, quantization.zero_points.any()) == (0, 2, False)


@pytest.mark.parametrize(
    "fields", [{"blockSize": 0}, {"blockSize": 2}, {"blockShape": [2, 2]}, {"blockSize": 4, "zeroPoints": 9}]
)
def test_invalid_blocks_are_fault(fields):
    model = load_blockwise_model([[1, 2], [3, 4]], **fields)
    assert [fault.operand for fault in model.faults] == [0]
    assert model.graph.operands[0].quantization is None
