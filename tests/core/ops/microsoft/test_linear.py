import ml_dtypes
import numpy as np
import pytest

from tests.support.linear_cases import draw_scale
from tests.support.onnx_writer import make_single_node_model
from tests.support.oracles import assert_matches_onnxruntime
from tests.support.random_values import choose, draw_array, draw_sizes


def check_contrib_node(type, arguments, **attributes):
    constant = range(1, len(arguments))
    assert_matches_onnxruntime(
        *make_single_node_model(type, arguments, constant=constant, domain="com.microsoft", **attributes)
    )


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", []), ("Tanh", []), ("LeakyRelu", [0.2]), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.4])],
)
def test_fused_conv(rng, activation, parameters):
    arguments = [draw_array(rng, shape) for shape in [(1, 3, 6, 6), (4, 3, 3, 3), 4, (1, 4, 4, 4)]]
    check_contrib_node("FusedConv", arguments, activation=activation, activation_params=parameters or None)


def test_fused_gemm(rng):
    arguments = [draw_array(rng, shape) for shape in [(2, 3), (4, 3), 4]]
    check_contrib_node("FusedGemm", arguments, transB=1, activation="LeakyRelu", activation_alpha=0.3)


def test_fused_matmul(rng):
    for _ in range(12):
        flags = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], draw_sizes(rng, 4, 0, 1), strict=True))
        check_contrib_node(
            "FusedMatMul", [draw_array(rng, (3, 3, 3, 3)), draw_array(rng, (3, 3, 3, 3))], alpha=0.5, **flags
        )


def test_conv_transpose_with_dynamic_pads(rng):
    arguments = [
        draw_array(rng, (1, 2, 4, 4)),
        draw_array(rng, (2, 3, 3, 3)),
        np.array([1, 0, 2, 1]),
        draw_array(rng, 3),
    ]
    check_contrib_node("ConvTransposeWithDynamicPads", arguments, strides=[2, 2])


def test_nhwc_max_pool(rng):
    check_contrib_node(
        "NhwcMaxPool", [draw_array(rng, (2, 7, 8, 3), "int8")], kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1]
    )


@pytest.mark.parametrize("columns", [(), (5,)])
def test_integer_matmul_matches_onnxruntime(rng, columns):
    a, b = draw_array(rng, (4, 20), "uint8"), draw_array(rng, (20, 5), "uint8")
    a_scale, b_scale, bias = draw_scale(rng), draw_scale(rng, columns), draw_array(rng, 5)
    a_zero, b_zero = draw_array(rng, (), "uint8"), draw_array(rng, columns, "uint8")
    check_contrib_node("MatMulIntegerToFloat", [a, b, a_scale, b_scale, a_zero, b_zero, bias])
    check_contrib_node("DynamicQuantizeMatMul", [draw_array(rng, (2, 4, 20)), b, b_scale, b_zero, bias])
    check_contrib_node(
        "MatMulInteger16", [draw_array(rng, a.shape, "int16") // 4, draw_array(rng, b.shape, "int16") // 4]
    )
    for output in ([], [np.float32(0.3), a_zero]):
        arguments = [a, a_scale, a_zero, b.T.copy(), b_scale, b_zero, (bias * 999).astype(np.int32), *output]
        check_contrib_node("QGemm", arguments, alpha=0.7, transB=1)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_matmul_n_bits(rng, bits, has_zero_points):
    zero_points = draw_array(rng, (6, -(-3 * bits // 8)), "uint8") if has_zero_points else None
    arguments = [
        draw_array(rng, (2, 3, 40)),
        draw_array(rng, (6, 3, 2 * bits), "uint8"),
        draw_array(rng, (6, 3)),
        zero_points,
    ]
    check_contrib_node("MatMulNBits", [*arguments, None, draw_array(rng, 6)], K=40, N=6, bits=bits, block_size=16)


@pytest.mark.parametrize("level", [3, 4])
@pytest.mark.parametrize("block", [16, 32, 128, 256])
@pytest.mark.parametrize(("bits", "zeros"), [(4, None), (4, "uint8"), (4, "float32"), (8, None), (8, "uint8")])
def test_matmul_n_bits_accuracy_level_4_quantizes_input(rng, bits, block, level, zeros):
    depth = 3 * block - choose(rng, 0, 8)
    zero_points = zeros and draw_array(rng, (6, -(-3 * bits // 8) if zeros == "uint8" else 3), zeros)
    weights = draw_array(rng, (6, 3, block * bits // 8), "uint8"), draw_array(rng, (6, 3)), zero_points
    sizes = {"K": depth, "N": 6, "bits": bits, "block_size": block}
    check_contrib_node("MatMulNBits", [draw_array(rng, (3, depth)), *weights], accuracy_level=level, **sizes)


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_quantized_pools(rng, channels_last, dtype):
    for _ in range(10):
        x = draw_array(rng, (2, 5, 6, 7), dtype)
        arguments = [x, draw_scale(rng), draw_array(rng, (), dtype), draw_scale(rng), draw_array(rng, (), dtype)]
        check_contrib_node("QLinearGlobalAveragePool", arguments, channels_last=channels_last)
        window = {
            "kernel_shape": draw_sizes(rng, 2, 2, 3),
            "pads": draw_sizes(rng, 4, 0, 1),
            "strides": draw_sizes(rng, 2, 1, 2),
        }
        window |= {"count_include_pad": choose(rng, 0, 1), "ceil_mode": choose(rng, 0, 1)}
        check_contrib_node("QLinearAveragePool", arguments, channels_last=channels_last, **window)


def test_channels_last_qlinear_conv(rng):
    x = draw_array(rng, (1, 6, 7, 3), "uint8")
    weights = draw_array(rng, (4, 3, 3, 2), "uint8")
    zero = np.uint8(120)
    arguments = [x, draw_scale(rng), zero, weights, draw_scale(rng, 4), zero, np.float32(0.1), zero]
    check_contrib_node("QLinearConv", arguments, channels_last=1, pads=[1, 1, 1, 1])


def test_quantize_and_dequantize(rng):
    check_contrib_node("QuantizeLinear", [draw_array(rng, (3, 4)), draw_scale(rng), np.int16(5)])
    check_contrib_node("DequantizeLinear", [draw_array(rng, (3, 4), "int16"), draw_scale(rng), np.int16(5)])


@pytest.mark.parametrize("quant_type", [0, 1])
def test_matmul_bnb4(rng, quant_type):
    arguments = [draw_array(rng, (3, 21)), draw_array(rng, 53, "uint8"), draw_array(rng, 7)]
    check_contrib_node("MatMulBnb4", arguments, K=21, N=5, block_size=16, quant_type=quant_type)


@pytest.mark.parametrize("bits", [2, 4, 8, "int4"])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_gather_block_quantized(rng, bits, has_zero_points):
    if bits == "int4":
        data, zeros = (rng.integers(-8, 8, shape).astype(ml_dtypes.int4) for shape in [(6, 48), (6, 3)])
        bits = 4
    else:
        data = draw_array(rng, (6, 6 * bits), "uint8")
        zeros = draw_array(rng, (6, -(-3 * bits // 8)), "uint8")
    arguments = [data, np.array([[0, 5], [-2, 9]]), draw_array(rng, (6, 3)), *[zeros] * has_zero_points]
    options = {"constant": (0, 2, 3), "domain": "com.microsoft", "bits": bits, "block_size": 16}
    assert_matches_onnxruntime(*make_single_node_model("GatherBlockQuantized", arguments, **options))
