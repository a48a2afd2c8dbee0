from collections import defaultdict

import numpy as np
import pytest
from onnx.numpy_helper import from_array

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import assert_node_matches_onnxruntime, run_onnx
from tests.support.random_values import choose, parametrize_seeds

MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
ML = {"domain": "ai.onnx.ml", "version": 3, "tolerance": 1e-5}


def draw_features(rng, dtype="float32"):
    x = rng.integers(-2, 3, (30, 4)).astype(dtype)
    return np.where(rng.random(x.shape) < 0.1, np.nan, x) if x.dtype.kind == "f" else x


def draw_ensemble(rng, prefix, targets, min_weight=-1):
    """Return the attributes of four 7-node trees. Each leaf has weights for a subset of the targets."""
    lists = defaultdict(list)
    for tree in range(4):
        for node in range(7):
            is_leaf = node > 2
            fields = {
                "treeids": tree,
                "nodeids": node,
                "featureids": rng.integers(4),
                "values": float(rng.integers(-1, 2)),
                "modes": "LEAF" if is_leaf else choose(rng, *MODES),
                "truenodeids": 0 if is_leaf else 2 * node + 1,
                "falsenodeids": 0 if is_leaf else 2 * node + 2,
                "missing_value_tracks_true": rng.integers(2),
            }
            for name, value in fields.items():
                lists[f"nodes_{name}"].append(value)
            for target in rng.permutation(targets)[: is_leaf * rng.integers(1, targets + 1)]:
                leaf_fields = {
                    "treeids": tree,
                    "nodeids": node,
                    "ids": target,
                    "weights": rng.uniform(min_weight, 0.25),
                }
                for name, value in leaf_fields.items():
                    lists[f"{prefix}_{name}"].append(value)
    return lists


@parametrize_seeds(6)
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_regressor(rng, aggregate):
    targets = choose(rng, 1, 3)
    attributes = draw_ensemble(rng, "target", targets) | choose(rng, {}, {"base_values": rng.normal(size=targets)})
    attributes |= {"aggregate_function": aggregate, "post_transform": choose(rng, *TRANSFORMS)}
    x = draw_features(rng, choose(rng, "float32", "float64"))
    assert_node_matches_onnxruntime("TreeEnsembleRegressor", x, n_targets=targets, **attributes, **ML)


@parametrize_seeds(8)
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("min_weight", [-1, 0])
def test_classifier(rng, classes, min_weight):
    scores = classes if classes > 2 else 1
    attributes = draw_ensemble(rng, "class", scores, min_weight)
    attributes |= choose(rng, {}, {"base_values": rng.normal(0, 0.3, scores)})
    attributes["post_transform"] = choose(rng, *(TRANSFORMS if classes > 2 else ("NONE", "LOGISTIC")))
    attributes |= choose(
        rng, {"classlabels_int64s": [7, 3, 5, 9][:classes]}, {"classlabels_strings": list("dcba")[:classes]}
    )
    x = draw_features(rng, choose(rng, "float32", "float64", "int64"))
    assert_node_matches_onnxruntime("TreeEnsembleClassifier", x, outputs=2, **attributes, **ML)


def test_binary_classifier_rejects_two_scores():
    """ONNX Runtime returns labels 0 and 1 regardless of classlabels_int64s, and sometimes NaN."""
    rng = np.random.default_rng(0)
    attributes = draw_ensemble(rng, "class", 2) | {"classlabels_int64s": [7, 3], "domain": "ai.onnx.ml"}
    with pytest.raises(NeurunError, match="unsupported binary classifier"):
        run_onnx("TreeEnsembleClassifier", draw_features(rng), outputs=2, **attributes)


@parametrize_seeds(6)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tree_ensemble_matches_onnxruntime(rng, dtype):
    modes = np.uint8([6, *rng.integers(0, 7, 5)])
    sets = [[*rng.permutation(5)[:2] - 2.0, np.nan] for _ in modes[modes == 6]]
    assert_node_matches_onnxruntime(
        "TreeEnsemble",
        draw_features(rng, dtype),
        n_targets=2,
        aggregate_function=int(rng.integers(4)),
        post_transform=choose(rng, 0, 3),
        tree_roots=[0, 3],
        nodes_modes=from_array(modes),
        nodes_featureids=rng.integers(0, 4, 6),
        nodes_splits=from_array(rng.integers(-1, 2, 6).astype(dtype)),
        nodes_truenodeids=[1, 0, 2, 4, 4, 6],
        nodes_falsenodeids=[2, 1, 3, 5, 5, 7],
        nodes_trueleafs=[0, 1, 1] * 2,
        nodes_falseleafs=[0, 1, 1] * 2,
        membership_values=from_array(np.ravel(sets).astype(dtype)),
        leaf_targetids=rng.integers(0, 2, 8),
        leaf_weights=from_array(rng.normal(size=8).astype(dtype)),
        **ML | {"version": 5},
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"nodes_truenodeids": [0] * 28, "nodes_falsenodeids": [0] * 28}, "cycle"),
        ({"nodes_featureids": [-1] * 28}, "index -1"),
        ({"nodes_color": 1}, "nodes_color"),
    ],
)
def test_regressor_rejects_invalid_ensemble(change, reason):
    rng = np.random.default_rng(0)
    attributes = draw_ensemble(rng, "target", 1) | change
    with pytest.raises(NeurunError, match=reason):
        run_onnx("TreeEnsembleRegressor", draw_features(rng), n_targets=1, domain="ai.onnx.ml", **attributes)
