"""Checks every tensor of a model against its format's runtime, with the tolerances of docs/accuracy.md."""

from enum import IntEnum

import numpy as np
import onnx
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import neurun_viz as nv
from neurun_viz.core.ir import DataType
from tests.support.oracles import run_onnxruntime


class Tolerance(IntEnum):
    """The agreement that a tensor's ancestry allows."""

    EXACT = 0
    FLOAT = 1
    ROUNDED = 2


def run_oracle(path, inputs, indices):
    """Return the runtime's tensors by operand index. Some models crash it, so call this in a new process."""
    if path.suffix == ".onnx":
        operands, message = nv.load(path).graph.operands, onnx.load(path)
        message.graph.ClearField("output")
        message.graph.output.extend(onnx.ValueInfoProto(name=operands[index].name) for index in indices)
        values = run_onnxruntime(message, {operands[index].name: value for index, value in inputs.items()})
        return dict(zip(indices, values, strict=True))
    interpreter = Interpreter(
        str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF, experimental_preserve_all_tensors=True
    )
    interpreter.allocate_tensors()
    for index, value in inputs.items():
        interpreter.set_tensor(index, value)
    interpreter.invoke()
    # get_tensor rejects a tensor without elements.
    return {
        detail["index"]: interpreter.get_tensor(detail["index"])
        if all(detail["shape"])
        else np.empty(detail["shape"], detail["dtype"])
        for detail in interpreter.get_tensor_details()
        if detail["index"] in indices
    }


def find_checked_operands(graph):
    """Return the numeric results that an operation or the caller reads. Runtimes leave others undefined."""
    return [
        index
        for index, operand in graph.operands.items()
        if operand.definition is not None
        and (operand.uses or index in graph.outputs)
        and (operand.dtype.bits or operand.dtype is DataType.UNKNOWN)
    ]


def assign_tolerances(graph, expected):
    """Return a Tolerance by operand index. `expected` has the oracle's tensors."""
    tolerances = {}
    for operation in graph.operations.values():
        inputs = [index for index in operation.inputs if index is not None]
        inherited = max((tolerances.get(index, Tolerance.EXACT) for index in inputs), default=Tolerance.EXACT)
        # A dynamic-range kernel rounds its float input to int8.
        is_hybrid = operation.type.isupper() and {"float32", "int8"} <= {
            graph.operands[index].dtype.label for index in inputs
        }
        for index in operation.outputs:
            if not isinstance(expected.get(index), np.ndarray):
                tolerances[index] = inherited
            elif operation.type.lower() in ("shape", "size"):
                tolerances[index] = Tolerance.EXACT
            elif expected[index].dtype.kind in "fc":
                tolerances[index] = Tolerance.ROUNDED if is_hybrid else max(inherited, Tolerance.FLOAT)
            else:
                tolerances[index] = Tolerance.ROUNDED if inherited else Tolerance.EXACT
    return tolerances


def assert_tensor_conforms(actual, expected, tolerance, *, zero_point, has_float16, label):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    if tolerance is Tolerance.EXACT or expected.dtype.kind not in "fciu":
        np.testing.assert_array_equal(actual, expected, err_msg=label)
        return
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite], err_msg=label)
    if not is_finite.any():
        return
    finite_values = expected[is_finite].astype(np.result_type(expected, np.float64))
    errors, magnitudes = np.abs(actual[is_finite] - finite_values), np.abs(finite_values - zero_point)
    if tolerance is Tolerance.FLOAT:
        assert errors.max() <= (1e-2 if has_float16 else 1e-3) * magnitudes.max() + 1e-6, label
    else:
        error_rms, signal_rms = (np.sqrt(np.mean(values**2)) for values in (errors, magnitudes))
        assert error_rms <= 0.05 * signal_rms + (1e-6 if expected.dtype.kind in "fc" else 0.5), label
