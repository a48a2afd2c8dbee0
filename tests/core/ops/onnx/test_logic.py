import numpy as np
import pytest

from tests.support.elementwise_cases import BROADCASTS, SPECIAL_VALUES, check_node, draw_values, list_all_values


@pytest.mark.parametrize("type", ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
def test_comparisons(type):
    rng = np.random.default_rng(0)
    for dtype, shapes in zip(["float32", "float16", "float64", "int32", "int64"], BROADCASTS, strict=True):
        check_node(type, *(rng.integers(-2, 3, shape).astype(dtype) for shape in shapes))
    check_node(type, SPECIAL_VALUES[:, None], SPECIAL_VALUES)


@pytest.mark.parametrize(("prefix", "dtype"), [("", "bool"), ("Bitwise", "int8"), ("Bitwise", "uint64")])
def test_logic(prefix, dtype):
    rng = np.random.default_rng(0)
    a, b = draw_values(rng, (4, 1), dtype), draw_values(rng, 5, dtype)
    for type in ("And", "Or", "Xor"):
        check_node(prefix + type, a, b)
    check_node(prefix + "Not", b)


@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
def test_shifts(direction):
    check_node("BitShift", list_all_values("uint8")[:, None], np.arange(8, dtype=np.uint8), direction=direction)


def test_is_nan_and_is_inf_match_onnxruntime():
    check_node("IsNaN", SPECIAL_VALUES)
    for negative, positive in np.ndindex(2, 2):
        check_node("IsInf", SPECIAL_VALUES, detect_negative=negative, detect_positive=positive)


@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8"])
def test_where_broadcasts_all_inputs(dtype):
    rng = np.random.default_rng(0)
    check_node("Where", rng.random((4, 1, 1)) < 0.5, draw_values(rng, (3, 1), dtype), draw_values(rng, 5, dtype))
