"""Linear models and support vector machines."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from neurun_viz.core.ir.expression import Apply, Expr
from neurun_viz.core.kernels.activations import sigmoid
from neurun_viz.core.ops.contraction import MatMul
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.ml.scores import (
    FEATURE_TYPES,
    apply_transform,
    build_transform,
    expand_binary,
    load_features,
    make_labels,
)
from neurun_viz.core.ops.nodes import Add, annotate
from neurun_viz.core.ops.onnx.attribute_checks import require_supported
from neurun_viz.core.ops.registry import ML
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError, UnsupportedError
from neurun_viz.core.support.limits import check_allocation_limit

Floats = Sequence[float]


def _make_constant(name: str, values: Floats, *dims: int) -> Expr:
    return Apply(name, lambda: np.array(values, np.float32).reshape(dims))


def _build_affine(rows: Expr, coefficients: Floats, intercepts: Floats, count: int) -> Expr:
    product = MatMul(rows, _make_constant("Coefficients", coefficients, count, -1), (False, True))
    if not intercepts:
        return product
    return annotate(Add(product, _make_constant("Intercepts", intercepts, count)), "raw scores")


def _count_macs(site: Site, inputs: Sequence[Dims], outputs: Sequence[Dims]) -> int:
    lists = (site.operation.attributes.get(name, ()) for name in ("coefficients", "support_vectors"))
    return math.prod(inputs[0][:-1]) * sum(map(len, lists))


@ML.tree("LinearRegressor", Kind.DENSE, types=FEATURE_TYPES, macs=_count_macs)
def linear_regressor(
    site: Site, *, coefficients: Floats, intercepts: Floats = (), targets: int = 1, post_transform: str = "NONE"
) -> Expr:
    return build_transform(post_transform, _build_affine(load_features(), coefficients, intercepts, targets))


@ML.tree("LinearClassifier", Kind.DENSE, types=FEATURE_TYPES, ignores=("multi_class",), macs=_count_macs)
def linear_classifier(
    site: Site,
    *,
    coefficients: Floats,
    intercepts: Floats,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
) -> Expr:
    labels = make_labels(classlabels_ints, classlabels_strings)
    if len(labels) != max(len(intercepts), 2):
        raise KernelError(f"classlabels: expected {max(len(intercepts), 2)} labels, got {len(labels)}")

    def classify(scores: Array) -> tuple[Array, Array]:
        if scores.shape[1] > 1:
            return labels[scores.argmax(1)], apply_transform(post_transform, scores)
        binary_scores = expand_binary(post_transform, scores, is_probability=True)
        return labels[(scores[:, 0] > 0).astype(int)], binary_scores

    return Apply("Classify", classify, _build_affine(load_features(), coefficients, intercepts, len(intercepts)))


def _build_kernel(vectors: Floats, count: int, kernel_type: str, parameters: Floats) -> Expr:
    gamma, offset, degree = parameters or (0, 0, 0)
    require_supported("kernel_type", kernel_type, ("LINEAR", "POLY", "RBF", "SIGMOID"))

    def evaluate_kernel(x: Array, sv_matrix: Array) -> Array:
        check_allocation_limit((len(x), *sv_matrix.shape), 4)
        if x.shape[1] != sv_matrix.shape[1]:
            raise KernelError(f"X: expected {sv_matrix.shape[1]} features, got {x.shape[1]}")
        if kernel_type == "RBF":
            return np.exp(-gamma * np.square(x[:, None] - sv_matrix).sum(2))
        if kernel_type == "LINEAR":
            return x @ sv_matrix.T
        affine = gamma * (x @ sv_matrix.T) + offset
        return affine**degree if kernel_type == "POLY" else np.tanh(affine)

    sv_matrix = _make_constant("SupportVectors", vectors, count, -1)
    return Apply("Kernel", evaluate_kernel, load_features(), sv_matrix, note="per sample and support vector")


@ML.tree("SVMRegressor", Kind.DENSE, types=FEATURE_TYPES, macs=_count_macs)
def svm_regressor(
    site: Site,
    *,
    coefficients: Floats,
    rho: Floats,
    n_supports: int = 0,
    support_vectors: Floats = (),
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Expr:
    require_supported("post_transform", post_transform, ["NONE"])
    rows = _build_kernel(support_vectors, n_supports, kernel_type, kernel_params) if n_supports else load_features()
    scores = _build_affine(rows, coefficients, rho, 1)
    return Apply("Sign", lambda x: np.where(x > 0, 1, -1).astype(np.float32), scores) if one_class else scores


@ML.tree("SVMClassifier", Kind.DENSE, types=FEATURE_TYPES, macs=_count_macs)
def svm_classifier(
    site: Site,
    *,
    coefficients: Floats,
    rho: Floats,
    vectors_per_class: Sequence[int],
    support_vectors: Floats,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    post_transform: str = "NONE",
) -> Expr:
    """One-vs-one classification: the sign of each class pair's margin is one vote."""
    labels = make_labels(classlabels_ints, classlabels_strings)
    classes = len(labels)
    if not (len(vectors_per_class) == classes > 1 and len(rho) == math.comb(classes, 2)):
        raise KernelError(f"invalid {vectors_per_class=} or rho length {len(rho)} for {classes} classes")
    if classes == 2 and not prob_a and post_transform != "NONE":
        raise UnsupportedError(f"unsupported post_transform {post_transform!r} for two classes without prob_a")
    pairs, ends = np.array(list(combinations(range(classes), 2))), np.cumsum([0, *vectors_per_class])

    def compute_margins(kernel: Array, weights: Array) -> Array:
        def sum_class_terms(class_index: int, row: int) -> Array:
            vectors = slice(ends[class_index], ends[class_index + 1])
            return kernel[:, vectors] @ weights[row, vectors]

        margins = [sum_class_terms(i, j - 1) + sum_class_terms(j, i) for i, j in pairs]
        return np.stack(margins, 1) + np.array(rho, np.float32)

    def classify(scores: Array) -> tuple[Array, Array]:
        check_allocation_limit((*scores.shape, classes), 8)
        winners = np.where(scores > 0, *pairs.T)
        predicted = labels[(winners[..., None] == np.arange(classes)).sum(1).argmax(1)]
        if prob_a:
            pair_probs = sigmoid(-(scores * np.array(prob_a, np.float32) + np.array(prob_b, np.float32)))
            scores = _couple_pairs(pair_probs.clip(1e-7, 1 - 1e-7), pairs, classes)
        elif classes == 2:
            return predicted, expand_binary(post_transform, scores, is_probability=False)
        return predicted, apply_transform(post_transform, scores)

    kernel = _build_kernel(support_vectors, ends[-1], kernel_type, kernel_params)
    weights = _make_constant("Coefficients", coefficients, classes - 1, ends[-1])
    return Apply("Classify", classify, Apply("Margins", compute_margins, kernel, weights, note="per class pair"))


def _couple_pairs(pair_probs: Array, pairs: Array, classes: int) -> Array:
    """Pairwise coupling by Wu, Lin and Weng's second method, with libsvm's stopping criterion."""
    pairwise = np.zeros((len(pair_probs), classes, classes), np.float32)
    pairwise[:, *pairs.T], pairwise[:, *pairs.T[::-1]] = pair_probs, 1 - pair_probs
    q_matrix = -pairwise * pairwise.mT
    q_matrix[:, range(classes), range(classes)] = np.square(pairwise).sum(1)
    probabilities = np.full((len(pair_probs), classes), 1 / classes, np.float32)

    def compute_residuals() -> Array:
        gradients = np.vecdot(q_matrix, probabilities[:, None])
        return np.vecdot(probabilities, gradients)[:, None] - gradients

    for _ in range(100):
        is_unconverged = np.abs(compute_residuals()).max(1) >= 0.005 / classes
        if not is_unconverged.any():
            break
        for label in range(classes):
            step = compute_residuals()[:, label] / q_matrix[:, label, label] * is_unconverged
            probabilities[:, label] += step
            probabilities /= 1 + step[:, None]
    return probabilities
