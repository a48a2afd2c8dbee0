import numpy as np
import pytest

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


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("type", ["ABS", "EXP", "LOG", "SQRT", "RSQRT", "NEG"])
def test_quantized_unary_is_bit_exact(type, dtype):
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        x = quantize_randomly(rng, list_all_values(dtype), (1, 12))
        if "SQRT" in type:
            x.value = x.value[x.value >= x.zero_point]
        check_operation(type, [x], quantize_randomly(rng, dtype))


@pytest.mark.parametrize(
    "type", ["ABS", "NEG", "SIGN", "SQUARE", "SQRT", "RSQRT", "EXP", "LOG", "SIN", "COS", "FLOOR", "CEIL", "ROUND"]
)
def test_float_functions(type):
    check_operation(type, [draw_values(np.random.default_rng(0), (3, 50), "float32")])
    for value in SPECIAL_VALUES:
        check_operation(type, [value])


@pytest.mark.parametrize(
    ("type", "dtypes"),
    [
        ("ABS", "int16 int32"),
        ("NEG", "float16 int32 int64"),
        ("SIGN", "float64 int32"),
        ("SIN", "float16"),
        ("COS", "float16"),
        ("FLOOR", "float16"),
        ("ROUND", "float16"),
    ],
)
def test_unary_non_float32_types(type, dtypes):
    for dtype in dtypes.split():
        check_operation(type, [draw_values(np.random.default_rng(0), 100, dtype)], tolerance=0)


@pytest.mark.parametrize(("dtype", "part"), [("complex64", "float32"), ("complex128", "float64")])
@pytest.mark.parametrize("type", ["REAL", "IMAG", "COMPLEX_ABS"])
def test_complex_parts(type, dtype, part):
    check_operation(type, [draw_values(np.random.default_rng(0), (3, 8), part).view(dtype)], TensorSpec(part))


@pytest.mark.parametrize("type", ["SQRT", "RSQRT"])
def test_quantized_sqrt_rejects_negative_input(type):
    with pytest.raises(NeurunError, match="negative"):
        compute_operation(type, [TensorSpec(list_all_values("int8"), 0.1)])
