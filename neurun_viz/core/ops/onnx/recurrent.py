"""RNN, GRU and LSTM: one matrix multiplication of X and W, then a loop over time steps."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from neurun_viz.core.ir.expression import Apply, Expr, Load, Node
from neurun_viz.core.kernels import recurrent
from neurun_viz.core.kernels.precision import is_half, upcast_half
from neurun_viz.core.kernels.recurrent import Cell, Function, clip_activation_input, reverse_time
from neurun_viz.core.ops.checks import require_range, require_rank, require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.onnx.attribute_checks import require_choice
from neurun_viz.core.ops.onnx.recurrent_activations import resolve_activations
from neurun_viz.core.ops.registry import FLOATS, ONNX
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit

_REVERSE_FLAGS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}

PROJECTION_NOTE = "input projection, per direction and gate"


def project_inputs(x: Array, w: Array) -> Array:
    require_rank("X", x, 3)
    require_rank("W", w, 3)
    require_shape("W", w, (*w.shape[:2], x.shape[2]))
    dims = (*x.shape[:2], *w.shape[:2])
    check_allocation_limit(dims, 4)
    return (upcast_half(x).reshape(-1, x.shape[2]) @ upcast_half(w).reshape(-1, x.shape[2]).T).reshape(dims)


class Recurrence(Node):
    """Arguments: the input projection, then the operation's inputs starting at R."""

    gate_count: ClassVar[int]
    state_count: ClassVar[int] = 1
    default_activations: ClassVar[tuple[str, ...]]
    # Up to this size of R, both directions fit in the CPU cache and run faster as one batch.
    max_batched_weights: ClassVar[int] = 1 << 16

    def __init__(
        self,
        *args: Expr,
        direction: str = "forward",
        hidden_size: int | None = None,
        layout: int = 0,
        clip: float | None = None,
        activations: Sequence[str] = (),
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
    ) -> None:
        super().__init__(*args)
        require_choice("direction", direction, _REVERSE_FLAGS)
        self.is_reverse, self.hidden_size, self.batch_first = _REVERSE_FLAGS[direction], hidden_size, layout
        self.clip = clip
        per_direction, directions = len(self.default_activations), len(self.is_reverse)
        names = activations or self.default_activations * directions
        if len(names) not in (per_direction * directions, per_direction * 2):
            raise KernelError(f"activations: expected {per_direction * directions} entries, got {len(names)}")
        functions = resolve_activations(names, activation_alpha, activation_beta)
        self.activations = [functions[d * per_direction : (d + 1) * per_direction] for d in range(directions)]

    @abstractmethod
    def make_cell(self, selection: slice, r: Array, bias: Array, extras: Sequence[Any]) -> Cell:
        """Return the cell for the selected directions. `r` and `bias` are already sliced, gates first."""

    def get_input_bias(self, bias: Array) -> Array:
        """Return the bias to add before the loop. `bias` is B as (directions, 2, gates, units)."""
        return bias[:, 0] + bias[:, 1]

    def compute(self, projected: Array, r: Array, b: Array | None, lengths: Array | None, *rest: Any) -> Any:
        dtype = r.dtype if is_half(r) else projected.dtype
        r, directions = upcast_half(r), len(self.is_reverse)
        if self.batch_first:
            projected = projected.swapaxes(0, 1)
        seq_length, batch = projected.shape[:2]
        units = self.hidden_size or r.shape[-1]
        require_shape("R", r, (directions, self.gate_count * units, units))
        require_shape("B", b, (directions, 2 * self.gate_count * units))
        if projected.shape[2:] != r.shape[:2]:
            raise KernelError(f"W: expected leading dimensions {r.shape[:2]}, got {projected.shape[2:]}")
        lengths = _normalize_lengths(lengths, seq_length, batch)
        initial_states, extras = rest[: self.state_count], rest[self.state_count :]
        initial = [self._get_initial_state(state, (directions, batch, units), projected) for state in initial_states]

        bias_dims = (directions, 2, self.gate_count, units)
        bias = np.zeros(bias_dims, projected.dtype) if b is None else upcast_half(b).reshape(bias_dims)
        gate_inputs = projected.reshape(seq_length, batch, directions, self.gate_count, units)
        gate_inputs = np.ascontiguousarray((gate_inputs + self.get_input_bias(bias)).transpose(0, 3, 2, 1, 4))
        weights = r.reshape(directions, self.gate_count, units, units).transpose(1, 0, 3, 2)
        recurrent_bias = bias[:, 1, :, None].swapaxes(0, 1)
        if self.is_reverse[-1]:
            gate_inputs[:, :, -1] = reverse_time(gate_inputs[:, :, -1], lengths)

        y = np.empty((seq_length, directions, batch, units), dtype)
        final = np.empty((self.state_count, directions, batch, units), dtype)
        is_batched = r.size <= self.max_batched_weights and self.activations[0] == self.activations[-1]
        for selection in [slice(0, 2)] if is_batched else [slice(d, d + 1) for d in range(directions)]:
            cell = self.make_cell(selection, weights[:, selection], recurrent_bias[:, selection], extras)
            states = tuple(state[selection] for state in initial)
            y[:, selection], final[:, selection] = recurrent.unroll(cell, gate_inputs[:, :, selection], states, lengths)
        if self.is_reverse[-1]:
            y[:, -1] = reverse_time(y[:, -1], lengths)
        return (y.transpose(2, 0, 1, 3), *final.swapaxes(1, 2)) if self.batch_first else (y, *final)

    def _get_initial_state(self, state: Array | None, dims: Dims, like: Array) -> Array:
        if state is None:
            return np.zeros(dims, like.dtype)
        require_shape("initial state", state, (dims[1], dims[0], dims[2]) if self.batch_first else dims)
        return upcast_half(state.swapaxes(0, 1) if self.batch_first else state)


def _normalize_lengths(lengths: Array | None, seq_length: int, batch: int) -> Array | None:
    """Validate `sequence_lens`. Return None if every sequence has the full length."""
    if lengths is None:
        return None
    require_shape("sequence_lens", lengths, (batch,))
    require_range("sequence_lens", lengths, 0, seq_length)
    return None if np.all(lengths == seq_length) else lengths


class RNN(Recurrence):
    gate_count = 1
    default_activations = ("Tanh",)

    def make_cell(self, selection: slice, r: Array, bias: Array, extras: Sequence[Any]) -> Cell:
        return recurrent.RnnCell(r.__rmatmul__, clip_activation_input(self.activations[selection.start][0], self.clip))


class GRU(Recurrence):
    gate_count = 3
    default_activations = ("Sigmoid", "Tanh")

    def __init__(self, *args: Expr, linear_before_reset: int = 0, **attributes: Any) -> None:
        super().__init__(*args, **attributes)
        self.linear_before_reset = linear_before_reset

    def get_input_bias(self, bias: Array) -> Array:
        total = super().get_input_bias(bias)
        if self.linear_before_reset:
            total[:, 2] = bias[:, 0, 2]
        return total

    def make_cell(self, selection: slice, r: Array, bias: Array, extras: Sequence[Any]) -> Cell:
        gate, candidate = (clip_activation_input(f, self.clip) for f in self.activations[selection.start])
        return recurrent.GruCell(r, gate, candidate, bias[2] if self.linear_before_reset else None)


class LSTM(Recurrence):
    gate_count = 4
    state_count = 2
    default_activations = ("Sigmoid", "Tanh", "Tanh")

    def __init__(self, *args: Expr, input_forget: int = 0, **attributes: Any) -> None:
        super().__init__(*args, **attributes)
        self.input_forget = input_forget

    def make_recurrent_matmul(self, selection: slice, r: Array, extras: Sequence[Any]) -> Function:
        return r.__rmatmul__

    def make_cell(self, selection: slice, r: Array, bias: Array, extras: Sequence[Any]) -> Cell:
        gate, candidate, cell_activation = self.activations[selection.start]
        peepholes, units = extras[0], r.shape[-1]
        if peepholes is not None:
            require_shape("P", peepholes, (len(self.is_reverse), 3 * units))
            peepholes = np.pad(upcast_half(peepholes[selection]), ((0, 0), (0, units)))
            peepholes = peepholes.reshape(-1, 4, 1, units).swapaxes(0, 1)
        return recurrent.LstmCell(
            self.make_recurrent_matmul(selection, r, extras),
            clip_activation_input(gate, self.clip),
            clip_activation_input(candidate, self.clip),
            cell_activation,
            coupled_gate="forget" if self.input_forget else None,
            peepholes=peepholes,
        )


def count_rnn_macs(site: Site, inputs: Sequence[Dims], outputs: Sequence[Dims]) -> int:
    return math.prod(inputs[0][:2]) * (math.prod(inputs[1]) + math.prod(inputs[2]))


def _build_tree(node: type[Recurrence], input_count: int, site: Site, /, **attributes: Any) -> Expr:
    site.require_inputs(0, 1, 2)
    projected = Apply("Project", project_inputs, Load(0), Load(1), note=PROJECTION_NOTE)
    return node(projected, *map(Load, range(2, input_count)), **attributes)


for _node, _input_count in ((RNN, 6), (GRU, 6), (LSTM, 8)):
    _register = ONNX.tree(_node.__name__, Kind.RECURRENT, since=7, types=FLOATS, macs=count_rnn_macs)
    _register(partial(_build_tree, _node, _input_count))
