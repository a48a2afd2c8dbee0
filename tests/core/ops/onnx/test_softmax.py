import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.elementwise_cases import check_node, compute_node, draw_values


@pytest.mark.parametrize("opset", [7, 11, 13])
@pytest.mark.parametrize("type", ["Softmax", "LogSoftmax", "Hardmax"])
def test_softmax_axis_semantics_follow_opset(type, opset):
    x = draw_values(np.random.default_rng(0), (2, 3, 4, 5), "float32")
    check_node(type, x * 1000, opset=opset)
    check_node(type, x.astype(np.float16), opset=opset, tolerance=1e-3)
    check_node(type, x[:0], opset=opset)
    for axis in (0, 2, 3):
        check_node(type, x, axis=axis, opset=opset)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("type", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_losses(type, reduction):
    rng = np.random.default_rng(0)
    scores, labels = draw_values(rng, (3, 4, 5), "float32"), rng.integers(0, 4, (3, 5))
    check_node(type, scores, labels, reduction=reduction)
    check_node(type, scores, labels - 1, rng.random(4, np.float32), reduction=reduction, ignore_index=-1)


def test_nll_loss_rejects_negative_label():
    with pytest.raises(NeurunError, match="labels: value -1 is out of range"):
        compute_node("NegativeLogLikelihoodLoss", np.ones((1, 2), np.float32), np.int64([-1]))
