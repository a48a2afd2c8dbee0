"""Softmax, LogSoftmax, Hardmax and the classification losses."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from neurun_viz.core.ir.expression import Expr
from neurun_viz.core.kernels.activations import log_softmax
from neurun_viz.core.kernels.precision import compute_in_float32
from neurun_viz.core.ops import normalization
from neurun_viz.core.ops.checks import require_range, require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.onnx.attribute_checks import require_choice
from neurun_viz.core.ops.registry import FLOATS, ONNX
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array


def make_axes_getter(opset: int, axis: int | None) -> normalization.AxesGetter:
    """Before opset 13, `axis` and all following axes are flattened into one."""
    if opset >= 13:
        return lambda x: (normalize_axis_index(-1 if axis is None else axis, x.ndim),)
    return lambda x: tuple(range(normalize_axis_index(1 if axis is None else axis, x.ndim), x.ndim))


@ONNX.tree("Softmax", Kind.NORMALIZATION, types=FLOATS, keeps_axes=True)
def softmax(site: Site, *, axis: int | None = None) -> Expr:
    return normalization.softmax(site, make_axes_getter(site.operation.version, axis))


@ONNX.tree("LogSoftmax", Kind.NORMALIZATION, types=FLOATS, keeps_axes=True)
def log_softmax_(site: Site, *, axis: int | None = None) -> Expr:
    return normalization.log_softmax(site, make_axes_getter(site.operation.version, axis))


@ONNX.kernel("Hardmax", Kind.NORMALIZATION, types=FLOATS, keeps_axes=True)
def hardmax(x: Array, *, site: Site, axis: int | None = None) -> Array:
    if x.size == 0:
        return x
    axes = make_axes_getter(site.operation.version, axis)(x)
    rows = x.reshape(*x.shape[: axes[0]], -1, *x.shape[axes[-1] + 1 :])
    result = np.zeros_like(rows)
    np.put_along_axis(result, rows.argmax(axes[0], keepdims=True), 1, axes[0])
    return result.reshape(x.shape)


@ONNX.kernel("NegativeLogLikelihoodLoss", Kind.REDUCTION, types=FLOATS)
@compute_in_float32
def negative_log_likelihood(
    log_probs: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Array:
    require_choice("reduction", reduction, ("none", "sum", "mean"))
    require_shape("labels", labels, log_probs.shape[:1] + log_probs.shape[2:])
    is_included = labels != ignore_index
    classes = np.where(is_included, labels, 0)
    require_range("labels", classes, 0, log_probs.shape[1] - 1)
    factors = is_included.astype(log_probs.dtype) * (1 if weights is None else weights[classes])
    losses = np.where(is_included, -np.take_along_axis(log_probs, classes[:, None], 1)[:, 0] * factors, 0)
    if reduction == "none":
        return losses
    return losses.sum() / factors.sum() if reduction == "mean" else losses.sum()


@ONNX.kernel("SoftmaxCrossEntropyLoss", Kind.REDUCTION, types=FLOATS)
@compute_in_float32
def softmax_cross_entropy(
    scores: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Array, Array]:
    log_probs = log_softmax(scores, 1)
    loss = negative_log_likelihood(log_probs, labels, weights, ignore_index=ignore_index, reduction=reduction)
    return loss, log_probs
