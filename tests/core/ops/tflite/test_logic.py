import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import TensorSpec
from tests.support.elementwise_cases import (
    BROADCASTS,
    SPECIAL_VALUES,
    check_operation,
    compute_operation,
    draw_values,
    list_all_values,
    quantize_randomly,
)

COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
BOOL_OUTPUT = TensorSpec("bool")


@pytest.mark.parametrize("type", COMPARISONS)
def test_comparisons(type):
    rng = np.random.default_rng(0)
    for dtype, shapes in zip(["float32", "float16", "int16", "int32", "int64"], BROADCASTS, strict=True):
        check_operation(type, [rng.integers(-2, 3, shape).astype(dtype) for shape in shapes], BOOL_OUTPUT)
    check_operation(type, [SPECIAL_VALUES[:, None], SPECIAL_VALUES], BOOL_OUTPUT)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("type", COMPARISONS)
def test_quantized_comparisons(type, dtype):
    rng, values = np.random.default_rng(0), list_all_values("int8").astype(dtype)
    for span in ((0.1, 1), (1, 200)):
        check_operation(
            type, [quantize_randomly(rng, values[:, None], span), quantize_randomly(rng, values, span)], BOOL_OUTPUT
        )


@pytest.mark.parametrize("scales", [(1e-9, 1.1e-9), (1e-5, 1e-5), (0.1, 0.3), (1, 1), (40, 20), (3e-4, 20)])
@pytest.mark.parametrize("type", COMPARISONS)
def test_int16_comparisons_match_litert_at_any_scale(type, scales):
    extremes = draw_values(np.random.default_rng(0), 100, "int16")
    values = np.concatenate([np.arange(-60, 60), extremes, [-32768, 32767]]).astype(np.int16)
    for zero_points in ((0, 0), (5, -3)):
        left, right = map(TensorSpec, (values[:, None], values), scales, zero_points, strict=True)
        check_operation(type, [left, right], BOOL_OUTPUT)


def test_logic():
    rng = np.random.default_rng(0)
    for shapes in BROADCASTS:
        a, b = (draw_values(rng, shape, "bool") for shape in shapes)
        for type in ("LOGICAL_AND", "LOGICAL_OR", "EQUAL", "NOT_EQUAL"):
            check_operation(type, [a, b])
        check_operation("LOGICAL_NOT", [a])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_bitwise_operations(dtype):
    rng = np.random.default_rng(0)
    a, b = (draw_values(rng, (4, 60), dtype) for _ in "ab")
    check_operation("BITWISE_XOR", [a, b[0]])
    check_operation("STABLEHLO_AND", [a, b])
    check_operation("RIGHT_SHIFT", [a, np.arange(-10, 50).astype(dtype)])
    if dtype.startswith("int"):
        check_operation("STABLEHLO_SHIFT_LEFT", [a, b & 7])


@pytest.mark.parametrize("dtype", ["float32", "float16", "bool", "int8", "uint8", "int16", "int32", "int64"])
def test_selection(dtype):
    rng = np.random.default_rng(0)
    a, b = (draw_values(rng, (3, 2, 3), dtype) for _ in "ab")
    for shape in ((3, 2, 3), (3,), ()):
        condition = draw_values(rng, shape, "bool")
        check_operation("SELECT", [condition, a, b], TensorSpec(dtype))
        check_operation("SELECT_V2", [condition, a[:, :1], b[0]], TensorSpec(dtype))


def test_select_does_not_broadcast():
    with pytest.raises(NeurunError, match="incompatible shapes"):
        compute_operation(
            "SELECT", [np.ones(3, bool), np.ones((2, 3), "f"), np.ones((2, 3), "f")], TensorSpec("float32")
        )
