from itertools import product

import numpy as np
import pytest

from tests.support.elementwise_cases import check_node, compute_node

TYPES = [
    f"Reduce{name}" for name in ["Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]
]


@pytest.mark.parametrize(
    ("type", "dtype"), [*product(TYPES, ["float32", "float16"]), *product(TYPES[:-1], ["int32", "int64"])]
)
def test_reductions(type, dtype):
    x = np.random.default_rng(0).normal(0, 2, (2, 3, 2)).astype(dtype)
    x = np.abs(x) + 1 if "Log" in type else x
    tolerance = 1e-3 if dtype == "float16" else 1e-6
    for keepdims, axes in enumerate([[0, -1], [1]]):
        check_node(type, x, axes=axes, keepdims=keepdims, opset=11, tolerance=tolerance)
        check_node(type, x, np.int64(axes), keepdims=keepdims, tolerance=tolerance)
    check_node(type, x, keepdims=0, tolerance=tolerance)


@pytest.mark.parametrize("type", TYPES)
def test_reduce_with_empty_axes_and_empty_input(type):
    x = np.random.default_rng(0).uniform(1, 2, (2, 3)).astype(np.float32)
    for noop in (0, 1):
        check_node(type, x, np.int64([]), noop_with_empty_axes=noop)
    check_node(type, np.float32(2))
    check_node(type, x[:, :0], np.int64([1]))


@pytest.mark.parametrize("type", [*TYPES, "ArgMax", "ArgMin"])
def test_reduce_special_values(type):
    x = np.float32([[np.nan, 1, 2], [1, np.nan, 0.5], [3, 1, np.nan], [-np.inf] * 3, [np.inf, 1, 2], [-np.inf, 1, 2]])
    if type in ("ReduceMax", "ReduceMin"):
        # ONNX Runtime's NaN propagation depends on the index; neurun-viz always propagates.
        assert np.isnan(compute_node(type, x[:3], axes=[1], opset=11)).all()
        x = x[3:]
    check_node(type, x, opset=11, **({"axis": 1} if "Arg" in type else {"axes": [1]}))


@pytest.mark.parametrize("type", ["ArgMax", "ArgMin"])
def test_arg_extremum_tie_breaking(type):
    x = np.random.default_rng(0).integers(0, 3, (4, 5, 6)).astype(np.float32)
    for axis, keepdims, last in np.ndindex(3, 2, 2):
        check_node(type, x, axis=axis - 1, keepdims=keepdims, select_last_index=last)


@pytest.mark.parametrize("type", ["CumSum", "CumProd"])
def test_cum_sum_and_cum_prod_match_onnxruntime(type):
    x = np.random.default_rng(0).normal(0, 2, (3, 4, 5))
    for axis, exclusive, reverse in np.ndindex(3, 2, 2):
        value = x.astype(["float32", "int32", "float64"][axis])
        check_node(type, value, np.int64(axis - 1), exclusive=exclusive, reverse=reverse, opset=26)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("type", ["ReduceSum", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceSumSquare"])
def test_reduce_saturates_integers(type, dtype):
    large = 3 << np.iinfo(dtype).bits - 3
    x = np.array([[large, large, large], [-large, -large, -large], [large, large, 0], [3, -4, 12]], dtype)
    check_node(type, x, np.int64([1]))
