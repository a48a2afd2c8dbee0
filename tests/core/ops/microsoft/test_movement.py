from tests.support.cases import assert_node_matches_onnxruntime, f32, i32, i64
from tests.support.random_values import choose, draw_array, parametrize_seeds


@parametrize_seeds(8)
def test_qlinear_concat(rng):
    dtype = choose(rng, "uint8", "int8")

    def draw_quantization():
        return f32(choose(rng, 0.5, 0.25, rng.uniform(0.1, 1))), draw_array(rng, (), dtype)

    output = draw_quantization()
    parts = [draw_array(rng, (2, 100), dtype), *output, draw_array(rng, (2, 300), dtype), *draw_quantization()]
    assert_node_matches_onnxruntime("QLinearConcat", *output, *parts, axis=-1, domain="com.microsoft")


@parametrize_seeds(2)
def test_contrib_movement_operators_match_onnxruntime(rng):
    x, domain = draw_array(rng, (2, 3, 4, 5)), "com.microsoft"
    assert_node_matches_onnxruntime("ExpandDims", x, i32(rng.integers(-5, 5)), domain=domain)
    assert_node_matches_onnxruntime("GatherND", x, rng.integers(2, size=(3, 2)), domain=domain)
    assert_node_matches_onnxruntime("GridSample", x, draw_array(rng, (2, 3, 3, 2)), domain=domain, tolerance=1e-5)
    assert_node_matches_onnxruntime("Trilu", x, i64(1), upper=choose(rng, 0, 1), domain=domain)
