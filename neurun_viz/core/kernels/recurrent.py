"""Floating-point recurrent cells, and the loop that runs a cell over time.

A cell takes one time step's input projection, of shape (gates, ..., batch, units), and its states, each of
shape (..., batch, units). It returns the new states, the hidden state first. The gate axis is first so that
each gate is contiguous; the middle axes batch independent directions into one call.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from neurun_viz.core.kernels.normalization import layer_norm
from neurun_viz.core.kernels.rearrange import reverse_sequences
from neurun_viz.core.support.arrays import Array

Function = Callable[[Array], Array]
Cell = Callable[..., tuple[Array, ...]]

# LSTM gate indices. Negative indices stay valid when the input gate is omitted (CIFG).
INPUT, OUTPUT, FORGET, CANDIDATE = 0, -3, -2, -1


def unroll(
    cell: Cell, input_projections: Array, states: tuple[Array, ...], lengths: Array | None = None
) -> tuple[Array, tuple[Array, ...]]:
    """Return each time step's output, and the final states. Outputs beyond `lengths` are zero."""
    outputs = np.empty((len(input_projections), *states[0].shape), states[0].dtype)
    if lengths is None:
        for time, input_projection in enumerate(input_projections):
            states = cell(input_projection, *states)
            outputs[time] = states[0]
        return outputs, states
    final_states = tuple(np.zeros_like(state) for state in states)
    for time, input_projection in enumerate(input_projections):
        is_active = (time < lengths)[:, None]
        states = tuple(np.where(is_active, state, 0) for state in cell(input_projection, *states))
        for final_state, state in zip(final_states, states, strict=True):
            np.copyto(final_state, state, where=is_active)
        outputs[time] = states[0]
    return outputs, final_states


def reverse_time(values: Array, lengths: Array | None) -> Array:
    """Reverse (time, ..., batch, units) along time. Steps beyond `lengths` are unchanged."""
    return values[::-1] if lengths is None else reverse_sequences(values, lengths, time_axis=0, batch_axis=-2)


def clip_activation_input(activation: Function, limit: float | None) -> Function:
    """Wrap `activation` so that its input is clipped to ±limit."""
    return activation if limit is None else lambda x: activation(np.clip(x, -limit, limit))


@dataclass(frozen=True)
class RnnCell:
    recurrent_projection: Function
    """Maps the previous hidden state to its contribution to the gates, as a new array."""
    activation: Function

    def __call__(self, input_projection: Array, hidden: Array) -> tuple[Array]:
        return (self.activation(input_projection[0] + self.recurrent_projection(hidden)[0]),)


@dataclass(frozen=True)
class GruCell:
    """The gates are update, reset and candidate."""

    weights: Array
    """Shape (3, ..., units, units); the right operand of the product with the hidden state."""
    gate_activation: Function
    candidate_activation: Function
    linear_bias: Array | None = None
    """If set, the reset gate applies after the recurrent product and this bias (linear_before_reset)."""

    def __call__(self, input_projection: Array, hidden: Array) -> tuple[Array]:
        if self.linear_bias is None:
            gates = self.gate_activation(hidden @ self.weights[:2] + input_projection[:2])
            preactivation = (gates[1] * hidden) @ self.weights[2]
        else:
            products = hidden @ self.weights
            gates = self.gate_activation(products[:2] + input_projection[:2])
            preactivation = (products[2] + self.linear_bias) * gates[1]
        preactivation += input_projection[2]
        candidate = self.candidate_activation(preactivation)
        return (candidate + gates[0] * (hidden - candidate),)


@dataclass(frozen=True)
class LstmCell:
    recurrent_projection: Function
    """Maps the previous hidden state to its contribution to the gates, as a new array."""
    gate_activation: Function
    candidate_activation: Function
    cell_activation: Function
    coupled_gate: Literal["input", "forget"] | None = None
    """The gate that is computed as 1 minus the other (coupled input and forget gates)."""
    peepholes: Array | None = None
    """Has the shape of the gates; the candidate's entry is unused."""
    norm: tuple[Array, Array] | None = None
    """Layer normalization scale and bias, with the shape of the gates."""
    cell_clip: float = 0
    output_projection: Function | None = None

    def __call__(self, input_projection: Array, hidden: Array, cell: Array) -> tuple[Array, Array]:
        gates = self.recurrent_projection(hidden)
        gates += input_projection
        if self.peepholes is not None:
            peephole_gates = [FORGET] if self.coupled_gate == "input" else [INPUT, FORGET]
            gates[peephole_gates] += self.peepholes[peephole_gates] * cell
        normalized = self._normalize_gates(gates, slice(None))
        activated = self.gate_activation(normalized[:CANDIDATE])
        forget_gate = 1 - activated[INPUT] if self.coupled_gate == "forget" else activated[FORGET + 1]
        input_gate = 1 - forget_gate if self.coupled_gate == "input" else activated[INPUT]
        cell = forget_gate * cell + input_gate * self.candidate_activation(normalized[CANDIDATE])
        if self.cell_clip > 0:
            cell = np.clip(cell, -self.cell_clip, self.cell_clip)
        if self.peepholes is None:
            output_gate = activated[OUTPUT + 1]
        else:  # The output gate's peephole reads the new cell state.
            with_peephole = gates[OUTPUT] + self.peepholes[OUTPUT] * cell
            output_gate = self.gate_activation(self._normalize_gates(with_peephole, OUTPUT))
        hidden = output_gate * self.cell_activation(cell)
        return hidden if self.output_projection is None else self.output_projection(hidden), cell

    def _normalize_gates(self, gates: Array, gate_index: int | slice) -> Array:
        if self.norm is None:
            return gates
        return layer_norm(gates, self.norm[0][gate_index], self.norm[1][gate_index], epsilon=1e-8)
