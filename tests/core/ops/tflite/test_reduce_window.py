import numpy as np

from tests.support.cases import assert_operation_matches_litert, i64
from tests.support.random_values import choose, draw_array, draw_dims, parametrize_seeds


@parametrize_seeds(12)
def test_reduce_window(rng):
    rank, function = rng.integers(1, 4), int(rng.integers(1, 7))
    x = draw_array(rng, np.add(draw_dims(rng, rank), 4), "bool" if function > 4 else choose(rng, "float32", "int32"))
    arguments = [x, draw_array(rng, (), x.dtype), *(i64(draw_dims(rng, rank, max_size)) for max_size in (3, 3, 2))]
    assert_operation_matches_litert(
        "REDUCE_WINDOW",
        arguments,
        [x.dtype],
        "ReduceWindowOptions",
        reduce_function=function,
        constant=[2, 3, 4],
        tolerance=1e-6,
    )
