import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from circle_schema.v0_10.circle.InstanceNormOptions import InstanceNormOptionsT
from circle_schema.v0_10.circle.RmsNormOptions import RmsNormOptionsT

from tests.support.cases import TensorSpec
from tests.support.elementwise_cases import SEED_COUNT, build_operation, check_operation, draw_values, quantize_randomly
from tests.support.oracles import assert_close, run_neurun


@pytest.mark.parametrize("output", [TensorSpec("int8", 1 / 128, 0), TensorSpec("uint8", 1 / 128, 128)])
def test_quantized_l2_normalization_is_bit_exact(output):
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        x = quantize_randomly(rng, draw_values(rng, (300, rng.choice([1, 2, 5, 100])), output.value))
        x.value[0] = x.zero_point
        check_operation("L2_NORMALIZATION", [x], output, "L2NormOptions")


def test_float_l2_normalization():
    x = draw_values(np.random.default_rng(0), (1, 2, 3, 7), "float32")
    x[0, 0] *= np.float32([[0], [1e-8], [1]])
    check_operation("L2_NORMALIZATION", [x], None, "L2NormOptions")


@pytest.mark.parametrize("radius", [0, 1, 2, 20])
def test_local_response_normalization(radius):
    x = draw_values(np.random.default_rng(0), (2, 2, 3, 7), "float32")
    fields = {"radius": radius, "bias": 1.5, "alpha": 0.3, "beta": 0.75}
    writer, values = build_operation(
        "LOCAL_RESPONSE_NORMALIZATION", [x], None, "LocalResponseNormalizationOptions", **fields
    )
    # LiteRT's reference kernel drops the window's last channel; its default one follows the definition.
    runtime = Interpreter(model_content=writer.to_bytes())
    runtime.allocate_tensors()
    runtime.set_tensor(0, x)
    runtime.invoke()
    assert_close(run_neurun(writer.to_bytes(), values)[0][0], runtime.get_tensor(1))


def run_circle(code, arguments, options, **fields):
    """Circle uses TFLite's layout; its own operators have negative codes and option type 256 + code."""
    writer, values = build_operation("ADD", arguments)
    vars(options).update(fields)
    writer.model.operatorCodes[0].builtinCode = writer.model.operatorCodes[0].deprecatedBuiltinCode = code
    writer.graph.operators[0].builtinOptionsType = 256 + code
    writer.graph.operators[0].builtinOptions = options
    return run_neurun(writer.to_bytes().replace(b"TFL3", b"CIR0", 1), values)[0][0]


@pytest.mark.parametrize(
    ("shape", "reduced_axes", "parameters"),
    [((2, 3, 4, 5), (1, 2), (5,)), ((2, 3, 4, 5), (1, 2), (1,)), ((2, 5, 7), 2, (5, 1))],
)
def test_circle_instance_norm(shape, reduced_axes, parameters):
    rng = np.random.default_rng(0)
    x, scale, bias = (draw_values(rng, dims, "float32") for dims in (shape, parameters, parameters))
    expected = (x - x.mean(reduced_axes, keepdims=True)) / np.sqrt(
        x.var(reduced_axes, keepdims=True) + 0.25
    ) * scale + bias
    arguments = [x, scale.ravel(), bias.ravel()]
    actual = run_circle(-2, arguments, InstanceNormOptionsT(), epsilon=0.25, fusedActivationFunction=1)
    assert_close(actual, np.maximum(expected, 0))


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 3, 5)])
def test_circle_rms_norm(shape):
    rng = np.random.default_rng(0)
    x, scale = draw_values(rng, shape, "float32"), draw_values(rng, 5, "float32")
    expected = x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.25) * scale
    assert_close(run_circle(-6, [x, scale], RmsNormOptionsT(), epsilon=0.25), expected)
