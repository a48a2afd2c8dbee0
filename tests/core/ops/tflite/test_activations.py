import ctypes.util

import numpy as np
import pytest

from neurun_viz.core.kernels import quantized_activations
from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import TensorSpec
from tests.support.elementwise_cases import (
    SEED_COUNT,
    SPECIAL_VALUES,
    check_operation,
    compute_operation,
    draw_values,
    list_all_values,
    quantize_randomly,
)

RELUS = ["RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"]


@pytest.mark.parametrize(
    ("type", "dtypes"),
    [
        ("RELU", "int8 uint8 int16"),
        ("RELU6", "int8 uint8 int16"),
        ("RELU_N1_TO_1", "int8 uint8"),
        ("RELU_0_TO_1", "int8 uint8"),
        ("HARD_SWISH", "int8 uint8"),
        ("ELU", "int8"),
    ],
)
def test_quantized_activation_is_bit_exact(type, dtypes):
    for dtype in dtypes.split():
        for seed in range(3 if dtype == "int16" else SEED_COUNT):
            rng = np.random.default_rng(seed)
            check_operation(
                type, [quantize_randomly(rng, list_all_values(dtype), (1, 100))], quantize_randomly(rng, dtype)
            )


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_quantized_leaky_relu_is_bit_exact(dtype):
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        x = quantize_randomly(rng, list_all_values(dtype))
        check_operation(
            "LEAKY_RELU", [x], quantize_randomly(rng, dtype), "LeakyReluOptions", alpha=rng.uniform(-0.5, 1.5)
        )


@pytest.mark.parametrize("approximate", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_quantized_gelu_is_bit_exact(dtype, approximate):
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        check_operation(
            "GELU",
            [quantize_randomly(rng, list_all_values(dtype))],
            quantize_randomly(rng, dtype),
            "GeluOptions",
            approximate=approximate,
        )


@pytest.mark.parametrize("approximate", [False, True])
def test_int16_gelu_is_bit_exact_with_same_libm(monkeypatch, approximate):
    """LiteRT's table depends on the last bit of erfcf and tanhf, which differs between C libraries."""
    library = ctypes.CDLL(ctypes.util.find_library("m"))
    for name, c_function in (("_exact_erfc", library.erfcf), ("exact_tanh", library.tanhf)):
        c_function.argtypes, c_function.restype = [ctypes.c_float], ctypes.c_float
        monkeypatch.setattr(quantized_activations, name, np.vectorize(c_function, otypes=[np.float32]))
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x = quantize_randomly(rng, list_all_values("int16"))
        check_operation("GELU", [x], quantize_randomly(rng, "int16"), "GeluOptions", approximate=approximate)


@pytest.mark.parametrize(
    ("type", "output"),
    [
        ("LOGISTIC", TensorSpec("int8", 1 / 256, -128)),
        ("LOGISTIC", TensorSpec("uint8", 1 / 256, 0)),
        ("LOGISTIC", TensorSpec("int16", 1 / 32768)),
        ("TANH", TensorSpec("int8", 1 / 128, 0)),
        ("TANH", TensorSpec("uint8", 1 / 128, 128)),
        ("TANH", TensorSpec("int16", 1 / 32768)),
    ],
)
def test_quantized_logistic_and_tanh_are_bit_exact(type, output):
    rng, values = np.random.default_rng(0), list_all_values(output.value)
    for _ in range(SEED_COUNT):
        check_operation(type, [quantize_randomly(rng, values, (0.5, 200))], output)
    for power in (-13, -12, -11):
        check_operation(type, [TensorSpec(values, 2.0**power)], output)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_quantized_prelu(dtype):
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        x = quantize_randomly(rng, draw_values(rng, (2, 20, 20, 8), dtype))
        slope = quantize_randomly(
            rng, draw_values(rng, [(8,), (20, 1, 8), x.value.shape][seed % 3], dtype.replace("16", "8")), (0.2, 3)
        )
        check_operation("PRELU", [x, slope], quantize_randomly(rng, dtype))


@pytest.mark.parametrize("type", [*RELUS, "HARD_SWISH", "ELU", "LOGISTIC", "TANH", "GELU"])
def test_float_activations(type):
    table = "GeluOptions" if type == "GELU" else None
    check_operation(type, [draw_values(np.random.default_rng(0), (3, 50), "float32")], None, table)
    for value in SPECIAL_VALUES:
        check_operation(type, [value], None, table)


@pytest.mark.parametrize("type", ["LOGISTIC", "TANH", "GELU"])
def test_float16_activations(type):
    x = draw_values(np.random.default_rng(0), 200, "float16")
    check_operation(type, [x], None, "GeluOptions" if type == "GELU" else None, tolerance=1e-3)


def test_float_activations_with_parameters():
    rng = np.random.default_rng(0)
    x = draw_values(rng, (2, 3, 4, 5), "float32")
    check_operation("GELU", [x], None, "GeluOptions", approximate=True)
    for alpha in (-0.5, 0.0, 0.2, 1.5):
        for value in (x, SPECIAL_VALUES):
            check_operation("LEAKY_RELU", [value], None, "LeakyReluOptions", alpha=alpha, tolerance=0)
    for shape in ((5,), (3, 1, 5), x.shape):
        check_operation("PRELU", [x, draw_values(rng, shape, "float32")], tolerance=0)
    check_operation("PRELU", np.broadcast_arrays(SPECIAL_VALUES[:, None], SPECIAL_VALUES), tolerance=0)


def test_int16_logistic_requires_fixed_output_scale():
    with pytest.raises(NeurunError, match="scale 1/32768"):
        compute_operation("LOGISTIC", [TensorSpec(np.int16([1]), 0.001)])
