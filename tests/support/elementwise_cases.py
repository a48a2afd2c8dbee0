"""Single-operation test cases, with or without quantization."""

from functools import partial

import numpy as np

from tests.support.cases import TensorSpec, assert_node_matches_onnxruntime, build_tflite_case, run_onnx
from tests.support.oracles import assert_matches_litert, run_neurun
from tests.support.random_values import draw_array

SEED_COUNT = 12
SPECIAL_VALUES = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, -2.5, 1e-30, 90, -90, 3e38], np.float32)
BROADCASTS = [((2, 3, 4, 5), (2, 3, 4, 5)), ((2, 3, 4), (4,)), ((3, 1, 5), (2, 1, 4, 1)), ((), (7,)), ((), ())]


draw_values = partial(draw_array, deviation=3)
check_node = partial(assert_node_matches_onnxruntime, tolerance=1e-6)


def compute_node(*node, **options):
    return run_onnx(*node, **options)[0]


def make_axes(*values):
    return TensorSpec(np.array(values, np.int32), constant=True)


def list_all_values(dtype):
    limits = np.iinfo(dtype)
    return np.arange(limits.min, limits.max + 1).astype(dtype)


def quantize_randomly(rng, value, span=(1, 20)):
    """Return a Tensor with a random zero point, and a random scale whose real range is within `span`."""
    dtype = np.dtype(value if isinstance(value, str) else value.dtype)
    scale = float(np.exp(rng.uniform(*np.log(span)))) / 256**dtype.itemsize
    return TensorSpec(value, scale, 0 if dtype.itemsize > 1 else int(draw_values(rng, (), dtype.name)))


def build_operation(type, arguments, output=None, options=None, **fields):
    """Like `build_tflite_case`, with one output that defaults to the dtype and quantization of input 0."""
    first = TensorSpec.wrap(arguments[0])
    output = output or TensorSpec(np.asarray(first.value).dtype.name, first.scale, first.zero_point)
    return build_tflite_case(type, arguments, [output], options, declared_shape=(), **fields)


def check_operation(*case, tolerance=1e-6, **fields):
    assert_matches_litert(*build_operation(*case, **fields), tolerance=tolerance)


def compute_operation(*case, **fields):
    writer, values = build_operation(*case, **fields)
    return run_neurun(writer.to_bytes(), values)[0][0]
