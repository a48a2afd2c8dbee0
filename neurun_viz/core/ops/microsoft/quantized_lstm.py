"""DynamicQuantizeLSTM: 8-bit weights, with activations quantized before each multiplication."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels.affine import compute_uint8_parameters
from neurun_viz.core.kernels.recurrent import Function
from neurun_viz.core.ops.checks import require_rank
from neurun_viz.core.ops.contraction import choose_exact_float
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.onnx.recurrent import LSTM, PROJECTION_NOTE, count_rnn_macs, project_inputs
from neurun_viz.core.ops.prepared import ConstantFoldable
from neurun_viz.core.ops.registry import MICROSOFT
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.type_rules import infer_dtype
from neurun_viz.core.support.arrays import Array


def _prepare_weights(quantized: Array, zero_points: Array) -> Array:
    """Subtract `zero_points` and convert to LSTM's weight layout, in a dtype that accumulates exactly."""
    require_rank("W or R", quantized, 3)
    weights = quantized.swapaxes(1, 2).astype(np.int16, order="C") - zero_points.reshape(len(quantized), -1, 1)
    return weights.astype(choose_exact_float(255 * int(np.abs(weights).sum(-1).max(initial=0))))


def _quantize_dynamic(x: Array) -> tuple[Array, Array]:
    """Return `x` quantized to uint8 minus the zero point, as floats, and the scale."""
    scale, zero_point = compute_uint8_parameters(x)
    return np.rint(x / scale).clip(-int(zero_point), 255 - int(zero_point)), scale


def _project_quantized(x: Array, weights: Array, scales: Array, lengths: Array | None) -> Array:
    # Time steps beyond the longest sequence do not affect the scale.
    max_length = len(x) if lengths is None else lengths.max(initial=0)
    quantized, scale = _quantize_dynamic(np.concatenate([x[:max_length], np.zeros_like(x[max_length:])]))
    return project_inputs(quantized, weights).astype(np.float32) * (scale * scales.reshape(len(weights), -1))


class QuantizedLSTM(LSTM):
    """The last argument is `R_scale`."""

    max_batched_weights = 0  # Each direction quantizes its hidden state with its own scale.

    def make_recurrent_matmul(self, selection: slice, r: Array, extras: Sequence[Any]) -> Function:
        scales = extras[1][selection]
        scales = scales.reshape(4, 1, 1, -1) if scales.size > 1 else scales

        def multiply(hidden: Array) -> Array:
            quantized, scale = _quantize_dynamic(hidden)
            return (quantized @ r).astype(np.float32, copy=False) * (scale * scales)

        return multiply


@MICROSOFT.tree(
    "DynamicQuantizeLSTM", Kind.RECURRENT, types=(DataType.FLOAT32,), macs=count_rnn_macs, type_rule=infer_dtype(0, 4)
)
def dynamic_quantize_lstm(site: Site, **attributes: Any) -> Expr:
    site.require_inputs(0, 1, 2, 8, 9, 10, 11)
    note = "weights minus the zero point"
    w, r = (
        ConstantFoldable("Center", _prepare_weights, Load(slot), Load(zero_point_slot), note=note)
        for slot, zero_point_slot in ((1, 9), (2, 11))
    )
    projected = Apply("Project", _project_quantized, Load(0), w, Load(8), Load(4), note=PROJECTION_NOTE)
    return QuantizedLSTM(projected, r, *map(Load, (3, 4, 5, 6, 7, 10)), **attributes)
