"""Input conversion, class labels and `post_transform` for the ai.onnx.ml estimators."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels.activations import sigmoid, softmax
from neurun_viz.core.ops.checks import require_rank
from neurun_viz.core.ops.onnx.attribute_checks import require_supported
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

FEATURE_TYPES = (DataType.FLOAT32, DataType.FLOAT64, DataType.INT32, DataType.INT64)


def _compute_softmax_zero(scores: Array) -> Array:
    return softmax(np.where(np.abs(scores) > 1e-7, scores, -np.inf))


def _compute_probit(scores: Array) -> Array:
    """Uses Winitzki's approximation of the inverse error function, as ONNX Runtime does."""
    x = 2 * scores - 1
    log = np.log((1 - x) * (1 + x))
    middle = 2 / (np.pi * 0.147) + log / 2
    return np.copysign(np.sqrt(2 * (np.sqrt(middle * middle - log / 0.147) - middle)), x)


TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "NONE": np.asarray,
    "SOFTMAX": softmax,
    "LOGISTIC": sigmoid,
    "SOFTMAX_ZERO": _compute_softmax_zero,
    "PROBIT": _compute_probit,
}


def to_matrix(x: Array) -> Array:
    require_rank("X", x, 1, 2)
    return np.atleast_2d(x)


def load_features() -> Expr:
    return Apply("Rows", lambda x: to_matrix(x).astype(np.float32, copy=False), Load(0))


def apply_transform(name: str, scores: Array) -> Array:
    require_supported("post_transform", name, TRANSFORMS)
    # ONNX Runtime applies only PROBIT to a single score.
    return TRANSFORMS[name](scores) if scores.shape[1] > 1 or name == "PROBIT" else scores


def build_transform(name: str, scores: Expr) -> Expr:
    return Apply("PostTransform", partial(apply_transform, name), scores)


def expand_binary(name: str, score: Array, is_probability: bool) -> Array:
    """Return both class scores from `score`, the second class's probability or margin."""
    require_supported("binary post_transform", name, ("NONE", "LOGISTIC"))
    return apply_transform(name, np.hstack([1 - score if is_probability and name == "NONE" else -score, score]))


def make_labels(integers: Sequence[int], strings: Sequence[str]) -> Array:
    if bool(integers) == bool(strings):
        raise KernelError(f"expected either integer or string labels, got {len(integers)} and {len(strings)}")
    return np.array(strings, str) if strings else np.array(integers, np.int64)
