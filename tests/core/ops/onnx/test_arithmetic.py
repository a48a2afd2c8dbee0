import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.elementwise_cases import BROADCASTS, SPECIAL_VALUES, check_node, compute_node, draw_values

UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Neg Reciprocal Round Sign
    Sin Sinh Sqrt Tan"""


@pytest.mark.parametrize("type", UNARY.split())
def test_unary_functions(type):
    rng = np.random.default_rng(0)
    check_node(type, draw_values(rng, (3, 50), "float32"))
    check_node(type, draw_values(rng, (3, 50), "float16"), tolerance=1e-3)
    check_node(type, np.ones((2, 0), np.float32))
    check_node(type, np.float32(0.5))
    check_node(type, SPECIAL_VALUES[:9])


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int32", "int64", "uint8"])
@pytest.mark.parametrize("type", ["Add", "Sub", "Mul", "Div", "Max", "Min"])
def test_binary_arithmetic(type, dtype):
    rng = np.random.default_rng(0)
    for shapes in [*BROADCASTS, ((2, 0), (1,))]:
        a, b = (draw_values(rng, shape, dtype) for shape in shapes)
        check_node(type, a, np.where(b == 0, 1, b).astype(dtype), tolerance=0)


@pytest.mark.parametrize("type", ["Add", "Sub", "Mul", "Div", "Max", "Min", "Pow"])
def test_binary_arithmetic_on_special_values(type):
    check_node(type, SPECIAL_VALUES[:9, None], SPECIAL_VALUES[:9])


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "float16", "float32"])
def test_division_and_remainders_with_every_sign(dtype):
    a, b = np.arange(-9, 10).astype(dtype)[:, None], np.array([-4, -3, -1, 1, 2, 5]).astype(dtype)
    check_node("Div", a, b, tolerance=0)
    check_node("Mod", a, b, fmod=1, tolerance=0)
    if "int" in dtype:
        check_node("Mod", a, b)


@pytest.mark.parametrize("exponent_type", ["int32", "int64", "float32", "float64"])
@pytest.mark.parametrize("base_type", ["int32", "int64", "float32", "float64"])
def test_pow_preserves_base_dtype(base_type, exponent_type):
    base = np.array([[-3.5], [-1], [1], [2], [7.5]]).astype(base_type)
    for exponent in (2, 3, [[[2]]], [-2, -1, 0, 1, 4]):
        check_node("Pow", base, np.array(exponent, exponent_type))


@pytest.mark.parametrize("type", ["Sum", "Mean", "Max", "Min"])
def test_variadic_operators_broadcast_inputs(type):
    rng = np.random.default_rng(0)
    values = [draw_values(rng, shape, "float32") for shape in ((2, 1, 3), (4, 1), (), (3,))]
    for count in (1, 2, 4):
        check_node(type, *values[:count])


@pytest.mark.parametrize("type", ["Div", "Mod"])
def test_integer_division_rejects_zero_divisor(type):
    with pytest.raises(NeurunError, match="division by zero"):
        compute_node(type, np.int64([1, 2]), np.int64([1, 0]))
