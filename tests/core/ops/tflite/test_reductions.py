import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import TensorSpec
from tests.support.elementwise_cases import (
    SEED_COUNT,
    check_operation,
    compute_operation,
    draw_values,
    make_axes,
    quantize_randomly,
)

AXES = [(1, 2), (-1,), (0, 1, 2, 3), (2, -2, 0), ()]


def check_reduction(type, x, output, seed, **options):
    check_operation(
        type, [x, make_axes(*AXES[seed % len(AXES)])], output, "ReducerOptions", keep_dims=bool(seed % 2), **options
    )


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("type", ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"])
def test_quantized_reductions_are_bit_exact(type, dtype):
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        x = quantize_randomly(rng, draw_values(rng, rng.integers(1, 12, 4), dtype))
        rescales = type in ("MEAN", "SUM") and seed % 3
        output = quantize_randomly(rng, dtype, (1, 20) if type == "MEAN" else (20, 500)) if rescales else None
        check_reduction(type, x, output, seed)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_quantized_product_is_bit_exact(dtype):
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        x = quantize_randomly(rng, draw_values(rng, (2, 2, 2, 3), dtype), (1, 3))
        check_reduction("REDUCE_PROD", x, quantize_randomly(rng, dtype, (0.5, 2)), seed)


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
@pytest.mark.parametrize("type", ["MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"])
def test_unquantized_reductions(type, dtype):
    rng = np.random.default_rng(0)
    for seed in range(len(AXES)):
        check_reduction(type, rng.normal(0, 4, (2, 3, 2, 3)).astype(dtype), None, seed, tolerance=1e-5)
    check_operation(type, [np.array(3, dtype), make_axes(0)], None, "ReducerOptions")
    check_operation(type, [np.ones((2, 0), dtype), make_axes(1)], None, "ReducerOptions")


@pytest.mark.parametrize(("type", "true_fraction"), [("REDUCE_ANY", 0.2), ("REDUCE_ALL", 0.8)])
def test_logical_reductions(type, true_fraction):
    rng = np.random.default_rng(0)
    for seed in range(len(AXES)):
        check_reduction(type, rng.random((3, 2, 2, 4)) < true_fraction, None, seed)


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int32", "bool"])
@pytest.mark.parametrize(("type", "options"), [("ARG_MAX", "ArgMaxOptions"), ("ARG_MIN", "ArgMinOptions")])
def test_arg_min_max_return_first_index(type, options, dtype):
    x = np.random.default_rng(0).integers(0, 3, (4, 5, 40)).astype(dtype)
    for axis, (output, code) in [(0, ("int32", 2)), (1, ("int64", 4)), (-1, ("int32", 2))]:
        check_operation(type, [x, make_axes(axis)], TensorSpec(output), options, output_type=code)


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_cumsum_matches_litert(exclusive, reverse):
    rng = np.random.default_rng(0)
    for axis, dtype in [(0, "float32"), (1, "int32"), (-1, "int64")]:
        x = draw_values(rng, (3, 4, 5), dtype)
        check_operation("CUMSUM", [x, make_axes(axis)], None, "CumsumOptions", exclusive=exclusive, reverse=reverse)


def test_min_max_ignore_nan():
    x = np.float32([[np.nan, 1, 2], [1, np.nan, 0], [3, 1, np.nan], [np.nan] * 3, [-np.inf] * 3, [np.inf] * 3])
    for name in ("MAX", "MIN"):
        check_operation(f"REDUCE_{name}", [x, make_axes(1)], None, "ReducerOptions", tolerance=0)
        check_operation(
            f"ARG_{name}", [x, make_axes(1)], TensorSpec("int32"), f"Arg{name.title()}Options", output_type=2
        )


def test_reduction_rejects_out_of_range_axis():
    with pytest.raises(NeurunError, match="axis 2"):
        compute_operation("SUM", [np.ones((2, 2), "f"), make_axes(2)])


def test_float16_sum_accumulates_in_float32():
    x = np.random.default_rng(0).normal(size=(3, 5000)).astype(np.float16)
    check_operation("SUM", [x, make_axes(1)], None, "ReducerOptions", tolerance=0)
