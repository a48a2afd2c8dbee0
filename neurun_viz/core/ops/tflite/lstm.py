"""LSTM, UNIDIRECTIONAL_SEQUENCE_LSTM and BIDIRECTIONAL_SEQUENCE_LSTM."""

from typing import Any

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels.activations import sigmoid
from neurun_viz.core.kernels.fixed_point import quantize_multiplier
from neurun_viz.core.kernels.integer_lstm import requantize_basic_gates, run_basic_cell
from neurun_viz.core.kernels.recurrent import LstmCell
from neurun_viz.core.ops.contraction import IntegerParams, MatMul
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.nodes import Add, annotate
from neurun_viz.core.ops.registry import TFLITE
from neurun_viz.core.ops.site import Site, get_quantization
from neurun_viz.core.ops.state import RunState
from neurun_viz.core.ops.tflite.lstm_cells import FloatLstm, IntegerLstm, LstmSlots
from neurun_viz.core.ops.tflite.recurrent_layer import (
    RecurrentDirection,
    count_recurrent_macs,
    get_backward_slot,
    merge_directions,
    require_types,
)
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import UnsupportedError

_TYPES = (DataType.FLOAT32, DataType.INT8)
_AUX_INPUT_SLOT = 39


@TFLITE.tree("LSTM", Kind.RECURRENT, types=(*_TYPES, DataType.UINT8), macs=count_recurrent_macs)
def lstm(site: Site, *, kernel_type: str = "FULL", **options: Any) -> Expr:
    if kernel_type == "BASIC":
        return _build_basic_lstm(site)
    require_types(site, [0], *_TYPES)
    return sequence_lstm(site, time_major=True, **options)


@TFLITE.tree(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    Kind.RECURRENT,
    types=_TYPES,
    ignores=("diagonal_recurrent_tensors",),  # Implied by the rank of the weights.
    macs=count_recurrent_macs,
    family="lstm",
)
def sequence_lstm(site: Site, *, time_major: bool = False, **options: Any) -> Expr:
    scheme = IntegerLstm if site.get_input().dtype.is_integer else FloatLstm
    return scheme(RecurrentDirection(site, time_major), LstmSlots(site, 1, 18, 20, None), **options).build_tree()


@TFLITE.tree("BIDIRECTIONAL_SEQUENCE_LSTM", Kind.RECURRENT, types=(DataType.FLOAT32,), macs=count_recurrent_macs)
def bidirectional_lstm(site: Site, *, time_major: bool = True, merge_outputs: bool = False, **options: Any) -> Expr:
    reverse = RecurrentDirection(site, time_major, get_backward_slot(site, _AUX_INPUT_SLOT, 41), is_backward=True)
    forward = FloatLstm(RecurrentDirection(site, time_major), LstmSlots(site, 1, 35, None, 40), **options)
    backward = FloatLstm(reverse, LstmSlots(site, 18, 37, None, 44), **options)
    return merge_directions(forward.build_tree(_AUX_INPUT_SLOT), backward.build_tree(_AUX_INPUT_SLOT), merge_outputs)


def _build_basic_lstm(site: Site) -> Expr:
    """Inputs: input, previous output, weights, bias and cell state.

    Outputs: output, cell state, concatenated inputs, and the gates (input, cell, forget, output).
    """
    is_float = site.get_input().dtype is DataType.FLOAT32
    require_types(site, (0, 1, 2), DataType.FLOAT32 if is_float else DataType.UINT8)
    require_types(site, [4], DataType.FLOAT32 if is_float else DataType.INT16)
    if not is_float and (cell_scale := get_quantization(site.get_input(4)).scale) != 2**-11:
        raise UnsupportedError(f"unsupported cell state scale {cell_scale:g} for uint8 (supported: 2^-11)")
    integer_params = None if is_float else IntegerParams(128, get_quantization(site.get_input(2)).zero_point)
    multiplier = quantize_multiplier(0 if is_float else 4096 * get_quantization(site.get_input(3)).scale)

    def concatenate_inputs() -> Expr:
        return Apply("Concatenate", lambda *parts: np.concatenate(parts, -1), Load(0), Load(1))

    def run_step(sums: Array, inputs: Array, cell: Array, *, state: RunState) -> tuple[Array, ...]:
        gates = sums if is_float else requantize_basic_gates(sums, *multiplier)
        stacked_gates = np.stack(np.split(gates, 4, -1))
        if is_float:
            run_cell = LstmCell(np.zeros_like, sigmoid, np.tanh, np.tanh)
            hidden, cell = run_cell(stacked_gates[[0, 3, 2, 1]], stacked_gates, cell)
        else:
            hidden, cell = run_basic_cell(stacked_gates, cell)
        for slot, value in ((1, hidden), (4, cell)):
            if site.get_input(slot).is_variable:
                state.update_input(site, slot, value)
        return hidden, cell, inputs, gates

    products = MatMul(concatenate_inputs(), Load(2), (False, True), integer_params)
    sums = annotate(Add(products, Load(3)), "gate pre-activations")
    return Apply("LSTM", run_step, sums, concatenate_inputs(), Load(4), stateful=True)
