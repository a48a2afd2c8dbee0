"""Runs a model in its format's reference runtime and in neurun-viz, and compares the outputs."""

import numpy as np
import onnxruntime
from ai_edge_litert import interpreter as litert

from neurun_viz.core.compiler import compile_model
from neurun_viz.core.formats import load_bytes
from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.shape import UNKNOWN_SHAPE
from neurun_viz.core.runtime import Executor


def run_litert(content, *invocations):
    """Return a list of outputs for each list of inputs. State persists across invocations."""
    runtime = litert.Interpreter(model_content=content, experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF)
    runtime.allocate_tensors()
    results = []
    for inputs in invocations:
        for detail, value in zip(runtime.get_input_details(), inputs, strict=True):
            runtime.set_tensor(detail["index"], value)
        runtime.invoke()
        results.append([runtime.get_tensor(detail["index"]) for detail in runtime.get_output_details()])
    return results


def run_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def run_neurun(content, *invocations):
    """Like `run_litert`, for either format. Also asserts that fused and unfused results are bit-exact."""
    plan = compile_model(load_bytes(content))
    fused, unfused = Executor(plan), Executor(plan, fusion=False)
    results = []
    for inputs in invocations:
        feeds = dict(zip(plan.model.graph.inputs, map(np.asarray, inputs), strict=True))
        results.append(fused.invoke(feeds))
        for fused_output, unfused_output in zip(results[-1], unfused.invoke(feeds), strict=True):
            pairs = (
                zip(fused_output.flat, unfused_output.flat, strict=True)
                if fused_output.dtype == object
                else [(fused_output, unfused_output)]
            )
            for pair in pairs:
                np.testing.assert_array_equal(*pair, strict=True, err_msg="fused and unfused results differ")
    return results


def assert_close(actual, expected, tolerance=1e-5):
    """Integers must be equal; floats may differ by `tolerance` times the largest expected magnitude."""
    if actual.dtype.kind == "U" and expected.dtype == object:
        actual = actual.astype(object)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "fc":
        magnitude = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * magnitude + 1e-30)
    else:
        np.testing.assert_array_equal(actual, expected)


def assert_matches_litert(writer, *invocations, tolerance=1e-5):
    content = writer.to_bytes()
    for actual_outputs, expected_outputs in zip(
        run_neurun(content, *invocations), run_litert(content, *invocations), strict=True
    ):
        for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
            assert_close(actual, expected, tolerance)


def assert_matches_onnxruntime(model, inputs, tolerance=1e-5):
    (actual_outputs,) = run_neurun(model.SerializeToString(), list(inputs.values()))
    for actual, expected in zip(actual_outputs, run_onnxruntime(model, inputs), strict=True):
        assert_close(actual, expected, tolerance)
    if any(node.domain == "com.microsoft" for node in model.graph.node):
        _assert_inferred(model, inputs, actual_outputs)


def _assert_inferred(model, inputs, outputs):
    """onnx has no schemas for these operations, so their output types come from `type_rule`."""
    graph = load_bytes(model.SerializeToString()).graph
    for index, value in zip(graph.outputs, outputs, strict=True):
        assert graph.operands[index].dtype.numpy == value.dtype
        assert graph.operands[index].shape.static_dims in (None, value.shape)
    # After a custom operation, types may be unknown until run time.
    for actual, expected in zip(run_without_types(model.SerializeToString(), inputs.values()), outputs, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def erase_types(model):
    for graph in model.graphs:
        for index, operand in graph.operands.items():
            if not operand.is_constant:
                graph.update_operand(index, dtype=DataType.UNKNOWN, shape=UNKNOWN_SHAPE, quantization=None)
    return model


def run_without_types(content, inputs):
    plan = compile_model(erase_types(load_bytes(content)))
    return Executor(plan).invoke(dict(zip(plan.model.graph.inputs, map(np.asarray, inputs), strict=True)))


def run_example_in_litert(example):
    """Run a built-in example on its input, and return the interpreter with all tensors preserved."""
    runtime = litert.Interpreter(
        str(example.model),
        experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    runtime.allocate_tensors()
    runtime.set_tensor(0, np.load(example.input))
    runtime.invoke()
    return runtime
