"""LiteRT's fully integer LSTM cells, bit-exact. Values are stored in int64.

Gate activations take Q3.12 inputs and return Q0.15 outputs.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from neurun_viz.core.kernels import fixed_point_math
from neurun_viz.core.kernels.fixed_point import multiply_fixed_point, requantize_int32, rounding_shift
from neurun_viz.core.kernels.recurrent import CANDIDATE, FORGET, INPUT, OUTPUT, Function
from neurun_viz.core.support.arrays import Array

QuantizedMultiplier = tuple[Array, Array]
"""A multiplier and a shift."""

GATE_INTEGER_BITS = 3
_INT16_MIN, _INT16_MAX = np.int64(-32768), np.int64(32767)


def saturate_int16(x: Array) -> Array:
    return np.minimum(np.maximum(x, _INT16_MIN), _INT16_MAX)


def _list_int16_values() -> Array:
    """Ordered so that table[value] is valid for negative values too."""
    return np.arange(1 << 16).astype(np.int16)


@cache
def _get_logistic_table() -> Array:
    return fixed_point_math.logistic(_list_int16_values(), GATE_INTEGER_BITS, 16)


@cache
def _get_tanh_table(integer_bits: int) -> Array:
    return fixed_point_math.tanh(_list_int16_values(), integer_bits, 16)


@dataclass(frozen=True)
class LayerNorm:
    """The first axis of each field is the gate."""

    weights: Array
    bias: Array
    multiplier: QuantizedMultiplier
    min_variance: Array

    def __call__(self, gates: Array, gate_index: int | slice) -> Array:
        # The mean and the normalized values have 10 more fractional bits than the gates.
        units, total = gates.shape[-1], gates.sum(-1, keepdims=True) << 10
        mean = np.sign(total) * (np.abs(total) // units)
        squares = (gates * gates).sum(-1, keepdims=True) * ((1 << 20) // units)
        variance = (squares - mean * mean) >> 20
        variance = np.where(variance < 1, self.min_variance[gate_index], variance)
        normalized = requantize_int32((gates << 10) - mean, *fixed_point_math.inverse_square_root(variance))
        scaled = rounding_shift(normalized * self.weights[gate_index] + self.bias[gate_index], 10)
        multiplier, shift = self.multiplier
        return saturate_int16(requantize_int32(scaled, multiplier[gate_index], shift[gate_index] + 12))


@dataclass(frozen=True)
class IntegerLstmCell:
    """8-bit activations and weights, with 16-bit gates and cell state. CIFG has no input gate."""

    recurrent_projection: Function
    """Maps the previous hidden state to its contribution to the gates, at their scale."""
    cell_integer_bits: int
    cell_clip: int
    output_projection: Function
    """Maps output gate × tanh(cell state), with 30 fractional bits, to the hidden state."""
    peepholes: tuple[Array, QuantizedMultiplier] | None = None
    norm: LayerNorm | None = None

    def __call__(self, input_projection: Array, hidden: Array, cell: Array) -> tuple[Array, Array]:
        logistic, has_input_gate = _get_logistic_table(), len(input_projection) == 4
        gates = saturate_int16(input_projection + self.recurrent_projection(hidden))
        if self.peepholes is not None:
            for gate in (INPUT, FORGET) if has_input_gate else (FORGET,):
                gates[gate] = self._add_peephole(gates, gate, cell)
        normalized = gates if self.norm is None else self.norm(gates, slice(None))
        activated = logistic[normalized]
        input_gate = activated[INPUT] if has_input_gate else _INT16_MAX - activated[FORGET]
        update = input_gate * _get_tanh_table(GATE_INTEGER_BITS)[normalized[CANDIDATE]]
        retained = rounding_shift(activated[FORGET] * cell, 15)
        cell = saturate_int16(retained + rounding_shift(update, 15 + self.cell_integer_bits))
        if self.cell_clip > 0:
            cell = cell.clip(-self.cell_clip, self.cell_clip)
        output_gate = activated[OUTPUT]
        if self.peepholes is not None:  # The output gate's peephole reads the new cell state.
            with_peephole = self._add_peephole(gates, OUTPUT, cell)
            output_gate = logistic[with_peephole if self.norm is None else self.norm(with_peephole, OUTPUT)]
        return self.output_projection(output_gate * _get_tanh_table(self.cell_integer_bits)[cell]), cell

    def _add_peephole(self, gates: Array, gate: int, cell: Array) -> Array:
        assert self.peepholes is not None
        weights, (multiplier, shift) = self.peepholes
        return saturate_int16(gates[gate] + requantize_int32(weights[gate] * cell, multiplier[gate], shift[gate]))


def requantize_basic_gates(accumulators: Array, multiplier: Array, shift: Array) -> Array:
    """Requantize the uint8 cell's accumulators. LiteRT rounds twice, both times with ties upward."""
    right_shift = np.maximum(-shift, 0)
    high = requantize_int32(accumulators, multiplier, shift + right_shift)
    return saturate_int16((high + (1 << right_shift >> 1)) >> right_shift).astype(np.int16)


def run_basic_cell(gates: Array, cell: Array) -> tuple[Array, Array]:
    """The uint8 cell. The gate order is input, candidate, forget, output; the state has 4 integer bits."""
    input_gate, _, forget_gate, output_gate = _get_logistic_table()[gates]
    tanh = _get_tanh_table(GATE_INTEGER_BITS)
    update = rounding_shift(multiply_fixed_point(input_gate, tanh[gates[1]], 16), 4)
    cell = saturate_int16(update + multiply_fixed_point(forget_gate, cell, 16))
    hidden = multiply_fixed_point(output_gate, tanh[saturate_int16(cell * 2)], 16)
    return (rounding_shift(hidden, 8).clip(-128, 127) + 128).astype(np.uint8), cell.astype(np.int16)
