"""Build a single-operation model and compare it with its format's reference runtime."""

from dataclasses import dataclass

import numpy as np

from tests.support.onnx_writer import make_single_node_model
from tests.support.oracles import assert_matches_litert, assert_matches_onnxruntime, run_neurun
from tests.support.tflite_writer import TfliteWriter


def i32(value):
    return np.array(value, np.int32)


def i64(value):
    return np.array(value, np.int64)


def f32(value):
    return np.array(value, np.float32)


@dataclass
class TensorSpec:
    """An input if `value` is an array; an output if it is a dtype name."""

    value: np.ndarray | str
    scale: float | None = None
    zero_point: int = 0
    constant: bool = False

    @classmethod
    def wrap(cls, item):
        return item if isinstance(item, cls) else cls(item)


def build_tflite_case(type, arguments, outputs, options=None, *, constant=(), declared_shape=(1,), **fields):
    """Return a writer and its inputs. `outputs` are dtypes; most kernels resize `declared_shape`."""
    writer, slots, inputs = TfliteWriter(), [], []
    for slot, x in enumerate(map(TensorSpec.wrap, arguments)):
        value, quantization = np.asarray(x.value), {"scale": x.scale, "zero_point": x.zero_point}
        if x.constant or slot in constant:
            slots.append(writer.add_constant(value, **quantization))
        else:
            slots.append(
                writer.add_input(value.shape, "string" if value.dtype.kind == "S" else value.dtype, **quantization)
            )
            inputs.append(value)
    results = [
        writer.add_output(declared_shape, y.value, scale=y.scale, zero_point=y.zero_point)
        for y in map(TensorSpec.wrap, outputs)
    ]
    writer.add_operator(type, slots, results, options, **fields)
    return writer, inputs


def assert_operation_matches_litert(*case, tolerance=0, **fields):
    assert_matches_litert(*build_tflite_case(*case, **fields), tolerance=tolerance)


def run_tflite(*case, **fields):
    writer, inputs = build_tflite_case(*case, **fields)
    return run_neurun(writer.to_bytes(), inputs)[0]


def assert_node_matches_onnxruntime(type, *arguments, tolerance=0, **fields):
    assert_matches_onnxruntime(*make_single_node_model(type, arguments, **fields), tolerance=tolerance)


def run_onnx(type, *arguments, **fields):
    model, inputs = make_single_node_model(type, arguments, **fields)
    return run_neurun(model.SerializeToString(), list(inputs.values()))[0]
