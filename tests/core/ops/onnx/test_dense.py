import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.linear_cases import draw_scale
from tests.support.onnx_writer import make_single_node_model
from tests.support.oracles import assert_close, assert_matches_onnxruntime, run_neurun
from tests.support.random_values import choose, draw_array, draw_sizes

SHAPES = [((3, 5), (5, 4)), ((5,), (5,)), ((2, 3, 5), (5,)), ((5,), (2, 5, 4)), ((2, 1, 3, 5), (4, 5, 2))]


@pytest.mark.parametrize("shapes", [*SHAPES, ((0, 5), (5, 2)), ((3, 0), (0, 2))])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32", "int64"])
def test_matmul(shapes, dtype):
    rng = np.random.default_rng(1)
    arguments = [(draw_array(rng, shape) * 9).astype(dtype) for shape in shapes]
    model = make_single_node_model("MatMul", arguments, constant=[1])
    assert_matches_onnxruntime(*model, tolerance=1e-3 if dtype == "float16" else 1e-5)


def test_gemm():
    rng = np.random.default_rng(2)
    for _ in range(30):
        (rows, depth, columns), (trans_a, trans_b) = draw_sizes(rng, 3, 1, 6), draw_sizes(rng, 2, 0, 1)
        a, b = draw_array(rng, (rows, depth)), draw_array(rng, (depth, columns))
        c = draw_array(rng, choose(rng, (), (columns,), (rows, 1), (rows, columns)))
        arguments = [a.T.copy() if trans_a else a, b.T.copy() if trans_b else b, choose(rng, c, c, None)]
        factors = {"alpha": choose(rng, 1.0, 0.5), "beta": choose(rng, 1.0, 0.0, -2.0)}
        constant = choose(rng, (), (1, 2))
        assert_matches_onnxruntime(
            *make_single_node_model("Gemm", arguments, constant=constant, transA=trans_a, transB=trans_b, **factors)
        )


def test_gemm_rejects_bias_larger_than_product():
    arguments = [np.ones(shape, np.float32) for shape in [(1, 2), (2, 3), (4, 3)]]
    with pytest.raises(NeurunError, match="Gemm"):
        run_neurun(make_single_node_model("Gemm", arguments)[0].SerializeToString(), arguments)


@pytest.mark.parametrize("types", [("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8")])
@pytest.mark.parametrize("shapes", [*SHAPES, ((4, 3000), (3000, 3))])
def test_integer_matmul_matches_onnxruntime(types, shapes):
    rng = np.random.default_rng(3)
    a, b = draw_array(rng, shapes[0], types[0]), draw_array(rng, shapes[1], types[1]) // 2
    columns = b.shape[1] if b.ndim == 2 else None
    a_zero, b_zero = draw_array(rng, (), types[0]), draw_array(rng, columns or (), types[1]) // 2
    assert_matches_onnxruntime(*make_single_node_model("MatMulInteger", [a, b, a_zero, b_zero], constant=(1, 3)))
    scales = draw_scale(rng), draw_scale(rng, columns), draw_scale(rng) * 4
    arguments = [a, scales[0], a_zero, b, scales[1], b_zero, scales[2], a_zero]
    assert_matches_onnxruntime(*make_single_node_model("QLinearMatMul", arguments, constant=range(1, 8)))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd, bhkd -> bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 3, 4), (1, 4, 5)]),
        ("ba", [(2, 3)]),
        ("ii->", [(3, 3)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
    ],
)
def test_einsum(equation, shapes):
    rng = np.random.default_rng(4)
    assert_matches_onnxruntime(
        *make_single_node_model("Einsum", [draw_array(rng, shape) for shape in shapes], equation=equation)
    )


def test_grouped_matmul():
    rng = np.random.default_rng(5)
    x = draw_array(rng, (4, 3))
    weights = draw_array(rng, (5, 3, 2))
    bias = draw_array(rng, (5, 2))
    group_indices = rng.integers(0, 5, (4, 2))
    arguments = [x, weights, group_indices, bias]
    ((result,),) = run_neurun(
        make_single_node_model("GroupedMatMul", arguments, opset=29)[0].SerializeToString(), arguments
    )
    assert_close(result, np.einsum("mk,mskn->msn", x, weights[group_indices]) + bias[group_indices])
