import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import assert_operation_matches_litert, f32, i32, run_tflite
from tests.support.random_values import choose, draw_array, draw_dims, parametrize_seeds
from tests.support.tflite_writer import get_tensor_type


@parametrize_seeds(8)
def test_shapes_and_fills(rng):
    x = draw_array(rng, draw_dims(rng, rng.integers(1, 4)), choose(rng, "float32", "int32", "int64"))
    index = choose(rng, "int32", "int64")
    assert_operation_matches_litert("SHAPE", [x], [index], "ShapeOptions", out_type=get_tensor_type(index))
    assert_operation_matches_litert("RANK", [x], ["int32"])
    assert_operation_matches_litert("ZEROS_LIKE", [x], [x.dtype])
    assert_operation_matches_litert(
        "FILL", [np.array(draw_dims(rng, 3), index), draw_array(rng, (), x.dtype)], [x.dtype]
    )
    assert_operation_matches_litert(
        "BROADCAST_ARGS", [np.array([4, 1, 3], index), np.array([2, 1][rng.integers(2) :], index)], [index]
    )
    indices, axis = rng.integers(-1, 5, x.shape).astype(index), int(rng.integers(-1, x.ndim + 1))
    on_value, off_value = draw_array(rng, (), x.dtype), draw_array(rng, (), x.dtype)
    assert_operation_matches_litert(
        "ONE_HOT", [indices, i32(4), on_value, off_value], [x.dtype], "OneHotOptions", axis=axis
    )


@pytest.mark.parametrize("bounds", [(2, 11, 3), (9, -4, -2), (0, 0.3, 0.1), (0.5, 90, 0.1), (1, -1.1, -0.7)])
def test_range(bounds):
    for make in (f32, i32) if isinstance(bounds[2], int) else (f32,):
        assert_operation_matches_litert("RANGE", [make(bound) for bound in bounds], [make(0).dtype])


@parametrize_seeds(4)
def test_matrix_diag_and_set_diag_match_litert(rng):
    x = draw_array(rng, draw_dims(rng, rng.integers(2, 5)), choose(rng, "float32", "int8"))
    assert_operation_matches_litert("MATRIX_DIAG", [x], [x.dtype])
    assert_operation_matches_litert(
        "MATRIX_SET_DIAG", [x, draw_array(rng, (*x.shape[:-2], min(x.shape[-2:])), x.dtype)], [x.dtype]
    )


@pytest.mark.parametrize(
    "type, arguments, reason",
    [
        ("RANGE", [f32(0), f32(1), f32(0)], "delta must be nonzero"),
        ("RANGE", [f32(0), f32(1), f32(-1)], "wrong sign"),
        ("RANGE", [f32(0), f32(1e30), f32(1)], "run_bytes limit"),
        ("FILL", [i32([2**30, 2**30]), f32(1)], "run_bytes limit"),
        ("ONE_HOT", [i32([1, 2]), i32(2**31 - 1), f32(1), f32(0)], "run_bytes limit"),
    ],
)
def test_generators_reject_invalid_arguments(type, arguments, reason):
    with pytest.raises(NeurunError, match=reason):
        run_tflite(type, arguments, ["float32"])
