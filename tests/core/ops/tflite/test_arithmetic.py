import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import TensorSpec
from tests.support.elementwise_cases import (
    BROADCASTS,
    SEED_COUNT,
    SPECIAL_VALUES,
    check_operation,
    compute_operation,
    draw_values,
    list_all_values,
    quantize_randomly,
)

ACTIVATIONS = ["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]


def get_options_name(type):
    return f"{type.title()}Options"


def make_operands(rng, dtype, seed):
    """For 8 bits, seeds 0 to 3 cover every pair of values."""
    if dtype != "int16" and seed < 4:
        return list_all_values(dtype)[:, None], list_all_values(dtype)
    shapes = ((4000,), (4000,)) if seed < 4 else BROADCASTS[seed % len(BROADCASTS)]
    return [draw_values(rng, shape, dtype) for shape in shapes]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("type", ["ADD", "SUB", "MUL"])
def test_quantized_arithmetic_is_bit_exact(type, dtype):
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        arguments = [quantize_randomly(rng, x) for x in make_operands(rng, dtype, seed)]
        check_operation(
            type,
            arguments,
            quantize_randomly(rng, dtype),
            get_options_name(type),
            fused_activation_function=ACTIVATIONS[seed % 4],
        )


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_quantized_division_is_bit_exact(dtype):
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        a, b = (quantize_randomly(rng, x) for x in make_operands(rng, dtype, seed))
        b.value = np.where(b.value == b.zero_point, b.value ^ 1, b.value)
        check_operation(
            "DIV",
            [a, b],
            quantize_randomly(rng, dtype, (0.1, 100)),
            "DivOptions",
            fused_activation_function=ACTIVATIONS[seed % 4],
        )


@pytest.mark.parametrize("scale", [1e-12, 1e-5, 0.003, 1, 1.7, 3e4])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_quantized_div_rounds_small_quotients_to_zero_point(dtype, scale):
    values = list_all_values(dtype)[:: 257 if dtype == "int16" else 1]
    arguments = [TensorSpec(values[:, None], scale), TensorSpec(values[values != 0], 1.0)]
    check_operation("DIV", arguments, TensorSpec(dtype, 1.0, 0 if dtype == "int16" else 9), "DivOptions")


def test_quantized_squared_difference_is_bit_exact():
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        arguments = [quantize_randomly(rng, x) for x in make_operands(rng, "int8", seed)]
        check_operation("SQUARED_DIFFERENCE", arguments, quantize_randomly(rng, "int8", (10, 400)))


@pytest.mark.parametrize("pot_scale_int16", [False, True])
@pytest.mark.parametrize("powers", [(-12, -12, -12), (-14, -12, -12), (-11, -15, -11)])
@pytest.mark.parametrize("type", ["ADD", "SUB"])
def test_int16_sums_on_power_of_two_scales(type, powers, pot_scale_int16):
    rng = np.random.default_rng(0)
    arguments = [TensorSpec(draw_values(rng, 2000, "int16"), 2.0**power) for power in powers[:2]]
    check_operation(
        type, arguments, TensorSpec("int16", 2.0 ** powers[2]), get_options_name(type), pot_scale_int16=pot_scale_int16
    )


@pytest.mark.parametrize("output", [TensorSpec("uint8", 1 / 128, 128), TensorSpec("int8", 1 / 128, 0)])
def test_int16_product_narrows_to_eight_bits(output):
    rng = np.random.default_rng(0)
    check_operation("MUL", [TensorSpec(draw_values(rng, 5000, "int16"), 2.0**-15) for _ in "ab"], output, "MulOptions")


@pytest.mark.parametrize(
    ("type", "dtypes"),
    [
        ("ADD", "float32 float16 int16 int32 int64"),
        ("SUB", "float32 int32 int64"),
        ("MUL", "float32 float16 int16 int32 int64"),
        ("DIV", "float32 int32"),
    ],
)
def test_unquantized_arithmetic_with_activations(type, dtypes):
    rng = np.random.default_rng(0)
    for dtype in dtypes.split():
        for shapes, activation in zip(BROADCASTS, [*ACTIVATIONS, "NONE"], strict=True):
            arguments = [np.asarray(rng.uniform(1, 9, s) * rng.choice([-1, 1], s), dtype) for s in shapes]
            check_operation(
                type, arguments, None, get_options_name(type), fused_activation_function=activation, tolerance=0
            )


@pytest.mark.parametrize(
    ("type", "dtypes"),
    [
        ("MAXIMUM", "float32 float16 int8 uint8 int16 int32 int64"),
        ("MINIMUM", "float32 float16 int8 uint8 int16 int32 int64"),
        ("FLOOR_DIV", "float32 int8 int16 int32"),
        ("FLOOR_MOD", "float32 int8 int16 int32 int64"),
        ("SQUARED_DIFFERENCE", "float32 int32"),
        ("MUL", "uint32 complex64"),
    ],
)
def test_binary_functions(type, dtypes):
    rng = np.random.default_rng(0)
    for dtype in dtypes.split():
        for shapes in BROADCASTS:
            a, b = (draw_values(rng, shape, dtype) for shape in shapes)
            check_operation(
                type, [a, np.where(b == 0, np.ones_like(b), b)], None, "MulOptions" if type == "MUL" else None
            )


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int32"])
@pytest.mark.parametrize("name", ["ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"])
def test_stablehlo_arithmetic(name, dtype):
    rng = np.random.default_rng(0)
    check_operation(f"STABLEHLO_{name}", [draw_values(rng, (3, 4), dtype) for _ in "ab"])


@pytest.mark.parametrize("type", ["ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM"])
def test_arithmetic_special_values_match_litert(type):
    table = get_options_name(type) if len(type) == 3 else None
    check_operation(type, np.broadcast_arrays(SPECIAL_VALUES[:, None], SPECIAL_VALUES), None, table, tolerance=0)


def test_pow_atan2_and_add_n_match_litert():
    rng = np.random.default_rng(0)
    a, b = rng.normal(0, 2, (2, 4, 5)).astype(np.float32)
    for exponent in (b, np.float32(2), np.float32(3), np.float32(0.5)):
        check_operation("POW", [a, exponent])
    check_operation("POW", [rng.integers(-5, 6, (4, 5), np.int32), rng.integers(0, 9, 5, np.int32)])
    for dtype in ("float32", "float64"):
        check_operation("ATAN2", [a.astype(dtype), b.astype(dtype)])
    for dtype in ("float32", "int32"):
        check_operation("ADD_N", [draw_values(rng, (3, 4), dtype) for _ in range(4)])


@pytest.mark.parametrize(
    ("type", "arguments", "reason"),
    [
        ("DIV", [np.int32([1]), np.int32([0])], "division by zero"),
        ("DIV", [TensorSpec(list_all_values("int8"), 0.1, 3)] * 2, "division by zero"),
        ("FLOOR_MOD", [np.int32([1]), np.int32([0])], "division by zero"),
        ("POW", [np.int32([2]), np.int32([-1])], "exponent must be non-negative, got -1"),
        ("ADD", [np.float32([1]), np.int8([1])], "one type"),
        ("ADD", [np.int8([1]), np.int8([1])], "no scale"),
        ("ADD", [np.float32([1])], "input 1 is missing"),
        ("ADD_N", [np.float32([1]), np.float32([1, 2])], "one shape"),
    ],
)
def test_arithmetic_rejects_invalid_inputs(type, arguments, reason):
    with pytest.raises(NeurunError, match=reason):
        compute_operation(type, arguments)
