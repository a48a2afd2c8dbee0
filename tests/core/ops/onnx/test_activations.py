import numpy as np
import pytest

from tests.support.elementwise_cases import SPECIAL_VALUES, check_node, compute_node, draw_values, list_all_values

TYPES = """Relu Sigmoid Tanh Softplus Softsign HardSwish Mish LeakyRelu Elu Selu Celu HardSigmoid
    ThresholdedRelu Shrink Gelu"""
CASES = [
    *((type, {}) for type in TYPES.split()),
    ("LeakyRelu", {"alpha": 1.5}),
    ("LeakyRelu", {"alpha": -0.5}),
    ("Elu", {"alpha": 0.3}),
    ("Selu", {"alpha": 0.3, "gamma": 2.0}),
    ("Celu", {"alpha": 2.0}),
    ("HardSigmoid", {"alpha": 0.4, "beta": 0.1}),
    ("ThresholdedRelu", {"alpha": -0.5}),
    ("Shrink", {"bias": 0.5, "lambd": 1.5}),
    ("Gelu", {"approximate": "tanh"}),
    ("Swish", {"alpha": 0.7, "opset": 24}),
    ("Clip", {"opset": 7}),
    ("Clip", {"opset": 10, "min": -1.0, "max": 0.5}),
    ("Affine", {"opset": 8, "alpha": 2.0, "beta": 0.5}),
    ("Scale", {"opset": 8, "scale": 3.0}),
    ("ScaledTanh", {"opset": 8, "alpha": 2.0, "beta": 0.5}),
    ("ParametricSoftplus", {"opset": 8, "alpha": 2.0, "beta": 0.5}),
    ("Gelu", {"domain": "com.microsoft"}),
    ("FastGelu", {"domain": "com.microsoft"}),
    ("QuickGelu", {"domain": "com.microsoft"}),
]


@pytest.mark.parametrize(("type", "attributes"), CASES, ids=str)
def test_activation_matches_onnxruntime(type, attributes):
    check_node(type, draw_values(np.random.default_rng(0), (3, 50), "float32"), **attributes)
    check_node(type, np.float32([-0.5]), **attributes)
    check_node(type, np.float32([np.nan, 0, 100, -100]), **attributes)


@pytest.mark.parametrize(("type", "attributes"), CASES, ids=str)
def test_activation_of_infinity(type, attributes):
    check_node(type, np.float32([np.inf, -np.inf]), **attributes)


@pytest.mark.parametrize("type", ["Relu", "Sigmoid", "Tanh", "Softplus", "LeakyRelu", "Elu", "HardSigmoid", "Gelu"])
def test_activation_in_float16(type):
    check_node(type, draw_values(np.random.default_rng(0), 200, "float16"), tolerance=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int8", "uint8", "int64"])
def test_clip_with_optional_limits(dtype):
    x = draw_values(np.random.default_rng(0), (3, 20), dtype)
    if x.dtype.kind == "f":
        x[0, :3] = SPECIAL_VALUES[:3]
    low, high = np.array(1, dtype), np.array(5, dtype)
    for limits in ((), (low,), (None, high), (low, high), (high, low)):
        check_node("Clip", x, *limits, tolerance=0)


def test_parameterized_activations_match_onnxruntime():
    rng = np.random.default_rng(0)
    x = draw_values(rng, (2, 3, 4, 5), "float32")
    for shape in ((), (3, 1, 1), (5,), x.shape):
        check_node("PRelu", x, draw_values(rng, shape, "float32"), tolerance=0)
    for type in ("BiasGelu", "FastGelu"):
        check_node(type, x, x[0, 0, 0], domain="com.microsoft")
    check_node("ImageScaler", x, scale=0.5, bias=[1.0, 2.0, 3.0], opset=8)


def test_integer_activations():
    check_node("Relu", list_all_values("int8"))
    check_node("Shrink", list_all_values("int8"), bias=1.5, lambd=2.5)


@pytest.mark.parametrize("opset", [7, 10, 12, 22])
def test_dropout_is_identity_in_inference(opset):
    x = draw_values(np.random.default_rng(0), (3, 4), "float32")
    check_node("Dropout", x, opset=opset)
    check_node("Dropout", x, opset=opset, outputs=2)


def test_dropout_preserves_mean_in_training():
    result = compute_node("Dropout", np.ones(4000, np.float32), np.float32(0.75), np.True_)
    assert set(result.tolist()) == {0, 4}
    assert abs(result.mean() - 1) < 0.1
