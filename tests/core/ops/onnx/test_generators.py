import pytest
from onnx import numpy_helper

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import assert_node_matches_onnxruntime, f32, i32, i64, run_onnx
from tests.support.random_values import choose, draw_array, draw_dims, parametrize_seeds


@parametrize_seeds(8)
def test_generators_match_onnxruntime(rng):
    x = draw_array(rng, draw_dims(rng, rng.integers(2, 5)), choose(rng, "float32", "int64"))
    assert_node_matches_onnxruntime("Shape", x, start=int(rng.integers(-5, 3)), end=int(rng.integers(-2, 6)))
    assert_node_matches_onnxruntime("Size", x)
    assert_node_matches_onnxruntime("ConstantOfShape", i64(x.shape[2:]))
    assert_node_matches_onnxruntime("ConstantOfShape", i64(x.shape), value=numpy_helper.from_array(x.flat[:1]))
    assert_node_matches_onnxruntime("Trilu", x, i64(rng.integers(-6, 6)), upper=choose(rng, 0, 1))
    assert_node_matches_onnxruntime(
        "EyeLike", x.reshape(len(x), -1), k=int(rng.integers(-2, 3)), dtype=choose(rng, 1, 6)
    )
    axis = int(rng.integers(-x.ndim - 1, x.ndim + 1))
    assert_node_matches_onnxruntime("OneHot", rng.integers(-6, 6, x.shape), i64(4), x.take([0, -1]), axis=axis)


@pytest.mark.parametrize(
    "bounds", [(2, 11, 3), (9, -4, -2), (3, 1, 1), (0, 0.3, 0.1), (0.5, 90, 0.1), (1, -1.1, -0.7), (0.1, 1.1, 0.25)]
)
def test_range(bounds):
    for make in (f32, i32, i64) if isinstance(bounds[2], int) else (f32,):
        assert_node_matches_onnxruntime("Range", *map(make, bounds))


@pytest.mark.parametrize(
    "type, arguments",
    [
        ("ConstantOfShape", [i64([2**40])]),
        ("Range", [i64(0), i64(2**62), i64(1)]),
        ("OneHot", [i64([1]), i64(2**40), f32([0, 1])]),
    ],
)
def test_generators_reject_oversized_output(type, arguments):
    with pytest.raises(NeurunError, match="run_bytes limit"):
        run_onnx(type, *arguments)
