import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import assert_operation_matches_litert, f32, i32, run_tflite
from tests.support.random_values import choose, draw_array, draw_dims, parametrize_seeds
from tests.support.tflite_writer import get_tensor_type


@parametrize_seeds(16)
def test_top_k(rng):
    x = draw_array(
        rng, (*draw_dims(rng, rng.integers(3)), choose(rng, 9, 300)), choose(rng, "float32", "uint8", "int8", "int64")
    )
    assert_operation_matches_litert("TOPK_V2", [x, i32(rng.integers(1, 10))], [x.dtype, choose(rng, "int32", "int16")])


@parametrize_seeds(6)
def test_unique_where_and_buckets(rng):
    x = rng.integers(-3, 4, draw_dims(rng, rng.integers(1, 4))).astype(choose(rng, "float32", "int32", "int64"))
    index = choose(rng, "int32", "int64")
    assert_operation_matches_litert(
        "UNIQUE", [x.ravel()], [x.dtype, index], "UniqueOptions", idx_out_type=get_tensor_type(index)
    )
    assert_operation_matches_litert("WHERE", [choose(rng, x, x > 0)], ["int64"])
    assert_operation_matches_litert("BUCKETIZE", [x], ["int32"], "BucketizeOptions", boundaries=[-1.5, 0, 0, 2])


def test_top_k_rejects_k_above_axis_size():
    with pytest.raises(NeurunError, match=r"k must be in \[0, 3\], got 4"):
        run_tflite("TOPK_V2", [f32([1, 2, 3]), i32(4)], ["float32", "int32"])
