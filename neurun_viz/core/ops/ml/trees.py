"""Tree ensemble operators. Their large attributes are parsed lazily."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels.forest import LEAF, MEMBER, Forest, LeafWeights
from neurun_viz.core.kernels.indexing import normalize_indices
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import cast_value, downcast_result
from neurun_viz.core.ops.ml.scores import (
    FEATURE_TYPES,
    TRANSFORMS,
    apply_transform,
    build_transform,
    expand_binary,
    make_labels,
    to_matrix,
)
from neurun_viz.core.ops.onnx.attribute_checks import reject_attributes, require_supported
from neurun_viz.core.ops.registry import ML
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError, UnsupportedError

_MODES = {f"BRANCH_{name}": mode for mode, name in enumerate(("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"))}
_AGGREGATORS = {"AVERAGE": np.add, "SUM": np.add, "MIN": np.fmin, "MAX": np.fmax}
_HIT_RATES = ("nodes_hitrates", "nodes_hitrates_as_tensor")
_NODE_ATTRIBUTES = ("featureids", "modes", "truenodeids", "falsenodeids", "missing_value_tracks_true")

Attributes = Mapping[str, Any]
Ensemble = tuple[Forest, LeafWeights]


def _require_known(attributes: Attributes, *names: str) -> None:
    known = (*_NODE_ATTRIBUTES, *names)
    reject_attributes(n for n in attributes if n.removeprefix("nodes_").removesuffix("_as_tensor") not in known)


def _get_floats(attributes: Attributes, name: str) -> Array:
    tensor = attributes.get(f"{name}_as_tensor")
    return np.array(attributes.get(name, ()), np.float32) if tensor is None else tensor.ravel()


def _parse_legacy(attributes: Attributes, prefix: str) -> Ensemble:
    """Before opset 5, a node is identified by (tree id, node id), and each tree's root is listed first."""
    trees = attributes["nodes_treeids"]
    indices = {name: index for index, name in enumerate(zip(trees, attributes["nodes_nodeids"], strict=True))}
    modes = [LEAF if mode == "LEAF" else _MODES[mode] for mode in attributes["nodes_modes"]]

    def get_children(side: str) -> Array:
        child_ids = zip(modes, trees, attributes[f"nodes_{side}nodeids"], strict=True)
        return np.array([0 if mode == LEAF else indices[tree, node] for mode, tree, node in child_ids], np.intp)

    forest = Forest(
        np.sort(np.unique(trees, return_index=True)[1]),
        np.array(modes, np.intp),
        np.array(attributes["nodes_featureids"], np.intp),
        _get_floats(attributes, "nodes_values"),
        np.array(attributes.get("nodes_missing_value_tracks_true") or [0] * len(modes), bool),
        get_children("true"),
        get_children("false"),
        np.empty(0, complex),
    )
    leaf_ids = zip(attributes[f"{prefix}_treeids"], attributes[f"{prefix}_nodeids"], strict=True)
    nodes = np.array([indices[name] for name in leaf_ids], np.intp)
    order = nodes.argsort(stable=True)
    targets = np.array(attributes[f"{prefix}_ids"], np.intp)
    weights = _get_floats(attributes, f"{prefix}_weights")
    return forest, LeafWeights(nodes[order], targets[order], weights[order])


def _parse_ensemble(attributes: Attributes) -> Ensemble:
    """From opset 5, leaves are listed separately. They are appended after the branch nodes."""
    modes, weights = attributes["nodes_modes"].astype(np.intp), attributes["leaf_weights"]
    total = len(modes) + len(weights)

    def get_children(side: str) -> Array:
        is_leaf = np.array(attributes[f"nodes_{side}leafs"], bool)
        indices = np.array(attributes[f"nodes_{side}nodeids"], np.intp) + is_leaf * len(modes)
        return normalize_indices(indices, total, allow_negative=False)

    values = np.asarray(attributes.get("membership_values", ()), np.float64)
    ends = np.isnan(values)
    forest = Forest(
        normalize_indices(np.array(attributes["tree_roots"], np.intp), len(modes), allow_negative=False),
        np.append(normalize_indices(modes, LEAF, allow_negative=False), [LEAF] * len(weights)),
        np.array(attributes["nodes_featureids"], np.intp),
        attributes["nodes_splits"],
        np.array(attributes.get("nodes_missing_value_tracks_true") or [0] * len(modes), bool),
        get_children("true"),
        get_children("false"),
        np.flatnonzero(modes == MEMBER)[ends.cumsum()[~ends]] + 1j * values[~ends],
    )
    return forest, LeafWeights(np.arange(len(modes), total), np.array(attributes["leaf_targetids"]), weights)


def _build_scores(read: Callable[[], Ensemble], count: int, aggregate: str) -> Expr:
    get_ensemble = cache(read)
    require_supported("aggregate_function", aggregate, _AGGREGATORS)

    def combine(leaves: Array) -> Array:
        scores = get_ensemble()[1].aggregate(leaves, count, _AGGREGATORS[aggregate])
        return scores / leaves.shape[1] if aggregate == "AVERAGE" else scores

    note = "node index of the leaf reached in each tree"
    leaves = Apply("FindLeaves", lambda x: get_ensemble()[0].find_leaves(to_matrix(x)), Load(0), note=note)
    return Apply("Aggregate", combine, leaves, note="aggregated leaf weights; NaN for a target without any")


def _add_base_values(scores: Array, base: Array, is_sum: bool = True) -> Array:
    """As in ONNX Runtime, MIN or MAX over no leaf weights is 0, regardless of `base`."""
    if base.shape not in ((0,), scores.shape[1:]):
        raise KernelError(f"base_values: expected {scores.shape[1]} values, got {base.size}")
    start = base if base.size else 0
    return np.where(np.isnan(scores), start if is_sum else 0, scores + start)


def _list_legacy_names(prefix: str) -> tuple[str, ...]:
    parts = ("treeids", "nodeids", "ids", "weights")
    return "treeids", "nodeids", "values", "base_values", *(f"{prefix}_{part}" for part in parts)


@ML.tree("TreeEnsembleRegressor", Kind.OTHER, types=FEATURE_TYPES, ignores=_HIT_RATES)
def tree_ensemble_regressor(
    site: Site, *, n_targets: int, aggregate_function: str = "SUM", post_transform: str = "NONE", **attributes: Any
) -> Expr:
    _require_known(attributes, *_list_legacy_names("target"))
    scores = _build_scores(partial(_parse_legacy, attributes, "target"), n_targets, aggregate_function)
    base, is_sum = _get_floats(attributes, "base_values"), _AGGREGATORS[aggregate_function] is np.add
    offset_scores = Apply("AddBase", partial(_add_base_values, base=base, is_sum=is_sum), scores)
    return cast_value(build_transform(post_transform, offset_scores), np.float32)


@ML.tree("TreeEnsembleClassifier", Kind.OTHER, types=FEATURE_TYPES, ignores=_HIT_RATES)
def tree_ensemble_classifier(
    site: Site,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **attributes: Any,
) -> Expr:
    _require_known(attributes, *_list_legacy_names("class"))
    labels = make_labels(classlabels_int64s, classlabels_strings)
    base = _get_floats(attributes, "base_values")
    is_probability = bool((_get_floats(attributes, "class_weights") >= 0).all())

    def classify_multiclass(raw_scores: Array) -> tuple[Array, Array]:
        scores = _add_base_values(raw_scores, base).astype(np.float32)
        # A class with no leaf weight and no base value is never selected.
        best = np.where(np.isnan(raw_scores) & (not base.size), -np.inf, scores).argmax(1)
        return labels[best], apply_transform(post_transform, scores)

    def classify_binary(raw_scores: Array) -> tuple[Array, Array]:
        """If no weight is negative, the single score is the probability of the second class."""
        score = _add_base_values(raw_scores[:, :1], base).astype(np.float32)
        predicted = labels[(score[:, 0] > is_probability / 2).astype(int)]
        return predicted, expand_binary(post_transform, score, is_probability)

    if len(labels) <= 2 and (len(labels) < 2 or any(attributes["class_ids"]) or base.size > 1):
        raise UnsupportedError("unsupported binary classifier: expected 2 labels and one score (class_ids 0)")
    raw_scores = _build_scores(partial(_parse_legacy, attributes, "class"), len(labels), "SUM")
    return Apply("Classify", classify_multiclass if len(labels) > 2 else classify_binary, raw_scores)


def _describe_swapped_codes(site: Site) -> str | None:
    is_swapped = site.operation.attributes.get("post_transform") in (1, 2)
    return "ONNX Runtime swaps post_transform codes 1 and 2" if is_swapped else None


@ML.tree(
    "TreeEnsemble",
    Kind.OTHER,
    since=5,
    types=(DataType.FLOAT16, DataType.FLOAT32, DataType.FLOAT64),
    ignores=_HIT_RATES,
    caveat=_describe_swapped_codes,
)
def tree_ensemble(
    site: Site, *, n_targets: int, aggregate_function: int = 1, post_transform: int = 0, **attributes: Any
) -> Expr:
    names = ("splits", "trueleafs", "falseleafs", "tree_roots", "leaf_targetids", "leaf_weights")
    _require_known(attributes, "membership_values", *names)
    require_supported("aggregate_function", aggregate_function, range(len(_AGGREGATORS)))
    require_supported("post_transform", post_transform, range(len(TRANSFORMS)))
    aggregate = list(_AGGREGATORS)[aggregate_function]
    scores = _build_scores(partial(_parse_ensemble, attributes), n_targets, aggregate)
    offset_scores = Apply("AddBase", partial(_add_base_values, base=np.empty(0)), scores)
    return downcast_result(site, build_transform(list(TRANSFORMS)[post_transform], offset_scores))
