import math

import pytest

from tests.support.cases import assert_node_matches_onnxruntime
from tests.support.random_values import choose, draw_array, parametrize_seeds

ML = {"domain": "ai.onnx.ml", "tolerance": 2e-5}
KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]


def draw_labels(rng, count):
    integers, strings = [7, 3, 5, 9][:count], list("dcba")[:count]
    return choose(rng, {"classlabels_ints": integers}, {"classlabels_strings": strings})


@parametrize_seeds(3)
@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
@pytest.mark.parametrize("targets", [1, 3])
def test_linear_regressor(rng, transform, targets):
    weights = {"coefficients": rng.normal(0, 0.03, 4 * targets), "intercepts": rng.uniform(0.3, 0.7, targets)}
    x = draw_array(rng, (9, 4))
    assert_node_matches_onnxruntime("LinearRegressor", x, targets=targets, post_transform=transform, **weights, **ML)


@parametrize_seeds(6)
@pytest.mark.parametrize("scores", [1, 2, 4])
def test_linear_classifier(rng, scores):
    attributes = {"coefficients": draw_array(rng, [4 * scores]), "intercepts": draw_array(rng, [scores])}
    attributes["post_transform"] = choose(rng, "NONE", "LOGISTIC", "SOFTMAX" if scores > 1 else "LOGISTIC")
    x = draw_array(rng, choose(rng, (9, 4), (4,)), choose(rng, "float32", "float64"))
    assert_node_matches_onnxruntime(
        "LinearClassifier", x, outputs=2, **draw_labels(rng, max(scores, 2)), **attributes, **ML
    )


@parametrize_seeds(3)
@pytest.mark.parametrize("kernel", [*KERNELS, None])
def test_svm_regressor(rng, kernel):
    attributes = {"coefficients": draw_array(rng, [4]), "rho": [0.1], "one_class": choose(rng, 0, 0, 1)}
    if kernel:
        attributes |= {"support_vectors": draw_array(rng, [16]), "n_supports": 4, "kernel_type": kernel}
    assert_node_matches_onnxruntime(
        "SVMRegressor", draw_array(rng, (9, 4)), kernel_params=[0.3, 0.5, 3.0], **attributes, **ML
    )


@parametrize_seeds(4)
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("classes", [2, 4])
def test_svm_classifier(rng, kernel, classes):
    counts, pairs = rng.integers(1, 4, classes), [math.comb(classes, 2)]
    assert_node_matches_onnxruntime(
        "SVMClassifier",
        draw_array(rng, (20, 4)),
        outputs=2,
        vectors_per_class=counts,
        support_vectors=draw_array(rng, [4 * counts.sum()]),
        coefficients=draw_array(rng, [(classes - 1) * counts.sum()]),
        rho=draw_array(rng, pairs),
        kernel_type=kernel,
        kernel_params=[0.3, 0.5, 3.0],
        **choose(rng, {}, {"prob_a": draw_array(rng, pairs), "prob_b": draw_array(rng, pairs)}),
        **draw_labels(rng, classes),
        **ML,
    )
