import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import TensorSpec
from tests.support.elementwise_cases import (
    SEED_COUNT,
    check_operation,
    compute_operation,
    draw_values,
    quantize_randomly,
)


@pytest.mark.parametrize(
    ("dtype", "output"),
    [
        ("int8", TensorSpec("int8", 1 / 256, -128)),
        ("uint8", TensorSpec("uint8", 1 / 256, 0)),
        ("int8", TensorSpec("int16", 1 / 65536, -32768)),
        ("uint8", TensorSpec("int16", 1 / 65536, -32768)),
        ("int16", TensorSpec("int16", 1 / 32768)),
    ],
)
def test_quantized_softmax_is_bit_exact(dtype, output):
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        x = quantize_randomly(rng, draw_values(rng, (2, 30, rng.choice([1, 2, 10, 200])), dtype), (0.5, 300))
        check_operation("SOFTMAX", [x], output, "SoftmaxOptions", beta=rng.choice([1, 0.3, 2.5]))


@pytest.mark.parametrize("output", [TensorSpec("int8", 1 / 16, 127), TensorSpec("uint8", 1 / 16, 255)])
def test_quantized_log_softmax_is_bit_exact(output):
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        x = draw_values(rng, (60, rng.choice([1, 2, 10, 200])), output.value)
        check_operation("LOG_SOFTMAX", [quantize_randomly(rng, x, (0.5, 300))], output)


@pytest.mark.parametrize("spread", [1, 1e4])
@pytest.mark.parametrize("shape", [(7,), (2, 3, 4, 50)])
def test_float_softmax(shape, spread):
    x = draw_values(np.random.default_rng(0), shape, "float32") * np.float32(spread)
    x[..., 0] = -np.inf
    check_operation("LOG_SOFTMAX", [x])
    for beta in (1.0, 0.25):
        check_operation("SOFTMAX", [x], None, "SoftmaxOptions", beta=beta)


def test_float16_softmax():
    x = draw_values(np.random.default_rng(0), (3, 10), "float16")
    check_operation("SOFTMAX", [x], None, "SoftmaxOptions", beta=1.0, tolerance=1e-3)


def test_int8_softmax_requires_fixed_output_scale():
    with pytest.raises(NeurunError, match="scale 1/256, zero point -128"):
        compute_operation("SOFTMAX", [TensorSpec(np.int8([1, 2]), 0.1)], None, "SoftmaxOptions", beta=1.0)
