"""RNN, UNIDIRECTIONAL_SEQUENCE_RNN and BIDIRECTIONAL_SEQUENCE_RNN."""

from typing import Any

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Expr
from neurun_viz.core.kernels.recurrent import Cell, RnnCell
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import TFLITE
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.tflite.recurrent_layer import (
    RecurrentDirection,
    add_bias,
    count_recurrent_macs,
    get_activation,
    get_backward_slot,
    make_matmul,
    merge_directions,
    require_length,
    require_types,
    stack_gates,
)
from neurun_viz.core.support.arrays import Array

_TYPES = (DataType.FLOAT32,)
_AUX_INPUT_SLOT = 9


def _build_direction(
    direction: RecurrentDirection,
    first_slot: int,
    auxiliary_weights: int | None = None,
    *,
    fused_activation_function: str = "NONE",
    asymmetric_quantize_inputs: bool = False,
) -> Expr:
    site, asymmetric = direction.site, asymmetric_quantize_inputs
    weights, recurrent, bias, hidden = ([slot] for slot in range(first_slot, first_slot + 4))
    require_types(site, bias + hidden, DataType.FLOAT32)
    require_length(site, bias, first_slot)
    matmul = add_bias(make_matmul(site, weights, asymmetric))
    projections = direction.project_inputs(matmul, stack_gates(weights, "input weights"), stack_gates(bias, "biases"))
    if auxiliary_weights is not None and site.has_input(auxiliary_weights):
        projections = direction.add_auxiliary(projections, [auxiliary_weights], asymmetric, _AUX_INPUT_SLOT)
    recurrent_matmul = make_matmul(site, recurrent, asymmetric)
    activation = get_activation(fused_activation_function)

    def make_cell(stacked: Array) -> Cell:
        return RnnCell(lambda previous: recurrent_matmul(previous, stacked), activation)

    return direction.build_loop("RNN", make_cell, projections, hidden, stack_gates(recurrent, "recurrent weights"))


@TFLITE.tree("RNN", Kind.RECURRENT, types=_TYPES, macs=count_recurrent_macs)
@TFLITE.tree("UNIDIRECTIONAL_SEQUENCE_RNN", Kind.RECURRENT, types=_TYPES, macs=count_recurrent_macs)
def rnn(site: Site, *, time_major: bool = False, **options: Any) -> Expr:
    return _build_direction(RecurrentDirection(site, time_major), 1, **options)


@TFLITE.tree("BIDIRECTIONAL_SEQUENCE_RNN", Kind.RECURRENT, types=_TYPES, macs=count_recurrent_macs)
def bidirectional_rnn(site: Site, *, time_major: bool = False, merge_outputs: bool = False, **options: Any) -> Expr:
    reverse = RecurrentDirection(site, time_major, get_backward_slot(site, _AUX_INPUT_SLOT, 10), is_backward=True)
    forward = _build_direction(RecurrentDirection(site, time_major), 1, 10, **options)
    return merge_directions(forward, _build_direction(reverse, 5, 11, **options), merge_outputs)
