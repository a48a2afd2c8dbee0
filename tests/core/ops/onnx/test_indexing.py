import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import assert_node_matches_onnxruntime, f32, i32, i64, run_onnx
from tests.support.oracles import assert_close
from tests.support.random_values import choose, draw_array, draw_dims, parametrize_seeds

REDUCTIONS = ("none", "add", "mul", "max", "min")


@parametrize_seeds(12)
def test_axis_gather_and_scatter_match_onnxruntime(rng):
    x = draw_array(rng, draw_dims(rng, rng.integers(1, 5)), choose(rng, "float32", "int32"))
    axis = int(rng.integers(-x.ndim, x.ndim))
    size = x.shape[axis]
    assert_node_matches_onnxruntime(
        "Gather", x, i32(rng.integers(-size, size, draw_dims(rng, rng.integers(3)))), axis=axis
    )
    indices = rng.integers(-size, size, rng.integers(1, np.add(x.shape, 1)))
    assert_node_matches_onnxruntime("GatherElements", x, indices, axis=axis)
    updates = draw_array(rng, indices.shape, x.dtype)
    assert_node_matches_onnxruntime(
        "ScatterElements", x, indices, updates, axis=axis, reduction=choose(rng, *REDUCTIONS)
    )
    assert_node_matches_onnxruntime("Scatter", x, indices % size, updates, axis=axis, opset=9)
    assert_node_matches_onnxruntime("Compress", x, draw_array(rng, (rng.integers(1, 7),), "bool"), axis=axis)
    assert_node_matches_onnxruntime("Compress", x, draw_array(rng, (4,), "bool"))


@parametrize_seeds(12)
def test_gather_nd_and_scatter_nd_match_onnxruntime(rng):
    x = draw_array(rng, draw_dims(rng, rng.integers(1, 5)))
    batch = int(rng.integers(x.ndim))
    sizes = np.array(x.shape[batch : rng.integers(batch, x.ndim) + 1])
    coordinates = rng.integers(-sizes, sizes, (*x.shape[:batch], *draw_dims(rng, rng.integers(3)), len(sizes)))
    assert_node_matches_onnxruntime("GatherND", x, coordinates, batch_dims=batch)
    x = x[(0,) * batch]
    updates = draw_array(rng, coordinates.shape[:-1] + x.shape[len(sizes) :])
    for reduction in REDUCTIONS:
        assert_node_matches_onnxruntime(
            "ScatterND", x, coordinates, updates, reduction=reduction, constant=choose(rng, (), (1,))
        )


@pytest.mark.parametrize(
    "dtype, expected", [("float32", [-1.5, 7, 127]), ("float16", [-1.5, 7, 127]), ("int8", [-2, 7, 127])]
)
def test_scatter_mean_includes_initial_value_and_floors_without_overflow(dtype, expected):
    x, updates = np.array([-1, 7, 127], dtype), np.array([-2, 127, 127], dtype)
    (result,) = run_onnx("ScatterElements", x, i64([0, 2, 2]), updates, reduction="mean", opset=29)
    assert_close(result, np.array(expected, dtype), 0)


@pytest.mark.parametrize("mode, starts", [("linear", [0, 3]), ("circular", [4, 8])])
def test_tensor_scatter(mode, starts):
    rng = np.random.default_rng(0)
    assert_node_matches_onnxruntime(
        "TensorScatter", draw_array(rng, (2, 3, 5, 4)), draw_array(rng, (2, 3, 2, 4)), i64(starts), mode=mode, opset=24
    )


def test_scatter_nd_does_not_truncate_strings():
    (result,) = run_onnx("ScatterND", np.array(["a", "b"]), i64([[1]]), np.array(["longer"]))
    assert result.tolist() == ["a", "longer"]


@pytest.mark.parametrize("index", [-4, 3])
@pytest.mark.parametrize("type", ["Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"])
def test_indexing_reports_out_of_range_index(type, index):
    indices = i64([[index]] if type.endswith("ND") else [index])
    updates = [f32([9])] if type.startswith("Scatter") else []
    with pytest.raises(NeurunError, match=f"index {index} is out"):
        run_onnx(type, f32([1, 2, 3]), indices, *updates)
