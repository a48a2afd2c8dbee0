import numpy as np

from tests.support.cases import assert_node_matches_onnxruntime, f32, i64
from tests.support.random_values import choose, draw_array, draw_dims, parametrize_seeds


@parametrize_seeds(12)
def test_top_k(rng):
    axis = choose(rng, 0, 1, -1)
    x = np.moveaxis(draw_array(rng, (2, 3, choose(rng, 9, 300))) * 20, -1, axis)
    x = np.ascontiguousarray(x, choose(rng, "float32", "int32"))
    assert_node_matches_onnxruntime("TopK", x, i64([rng.integers(10)]), axis=axis, largest=choose(rng, 0, 1), outputs=2)
    assert_node_matches_onnxruntime("TopK", f32(x), k=3, axis=axis % 3, outputs=2, opset=9)


@parametrize_seeds(8)
def test_unique_and_non_zero(rng):
    x = f32(rng.integers(-1, 2, draw_dims(rng, rng.integers(1, 3), 8)))
    assert_node_matches_onnxruntime("Unique", x, sorted=choose(rng, 0, 1), outputs=4)
    assert_node_matches_onnxruntime("Unique", x, sorted=choose(rng, 0, 1), axis=choose(rng, 0, -1), outputs=4)
    assert_node_matches_onnxruntime("NonZero", x)
