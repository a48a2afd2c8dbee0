"""Shared by TFLite's recurrent operations: stacked gate weights, and the loop over time steps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels.affine import compute_dynamic_parameters, quantize_dynamic
from neurun_viz.core.kernels.recurrent import Cell, Function, unroll
from neurun_viz.core.ops.checks import require_rank
from neurun_viz.core.ops.contraction import choose_exact_float
from neurun_viz.core.ops.nodes import Add, annotate
from neurun_viz.core.ops.prepared import ConstantFoldable
from neurun_viz.core.ops.registry import BYTES
from neurun_viz.core.ops.site import Site, get_quantization
from neurun_viz.core.ops.state import RunState
from neurun_viz.core.ops.tflite.fused_activation import ACTIVATION_RANGES
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError, UnsupportedError
from neurun_viz.core.support.limits import check_allocation_limit

GateMatMul = Callable[[Array, Array], Array]
"""Multiplies input (batch, depth) by weights (gates, units, depth), and returns (gates, batch, units)."""


def stack_gates(slots: Sequence[int | None], note: str) -> Expr:
    """Stack one tensor per gate on a new axis 0, with zeros for a slot of None.

    Vectors become rows. 8-bit matrices are cast to a float dtype that sums their products exactly.
    """

    def stack_values(*values: Array) -> Array:
        remaining = iter(values)
        result = np.stack([np.zeros_like(values[0]) if slot is None else next(remaining) for slot in slots])
        require_rank("weights", values[0], 1, 2)
        if result.dtype == np.uint8:  # Early converters stored int8 weights as uint8.
            result = result.view(np.int8)
        if result.ndim == 2:
            return result[:, None]
        if result.dtype != np.int8:
            return result
        return result.astype(choose_exact_float(255 * int(np.abs(result, dtype=np.int16).sum(-1).max(initial=0))))

    return ConstantFoldable("Stack", stack_values, *(Load(slot) for slot in slots if slot is not None), note=note)


def get_gate_scales(site: Site, slots: Sequence[int | None]) -> Array:
    """Return float32 scales that broadcast against stacked weights; 1 for a slot of None."""
    scales = [1 if slot is None else get_quantization(site.get_input(slot)).scale for slot in slots]
    return np.array(scales, np.float32).reshape(-1, 1, 1)


def require_types(site: Site, slots: Sequence[int | None], *types: DataType) -> None:
    for slot in slots:
        if slot is not None and (dtype := site.get_input(slot).dtype) not in types:
            supported = ", ".join(map(str, types))
            raise UnsupportedError(f"unsupported type {dtype} of input {slot} (supported: {supported})")


def require_length(site: Site, slots: Sequence[int | None], weight_slot: int, rank: int = 1) -> None:
    """Require one element per `rank` rows of input `weight_slot`; numpy would broadcast a single element."""
    dims = site.get_input(weight_slot).shape.static_dims
    for slot in slots:
        size = None if slot is None else site.get_input(slot).shape.element_count
        if dims and size not in (None, dims[0] // rank):
            raise KernelError(f"input {slot}: expected {dims[0] // rank} elements, got {size}")


def multiply_gates(x: Array, weights: Array) -> Array:
    return x @ weights.swapaxes(1, 2)


def make_matmul(site: Site, slots: Sequence[int], asymmetric: bool) -> GateMatMul:
    """Return the matmul for float inputs. With 8-bit weights it is hybrid: it quantizes each input row."""
    if site.get_input(slots[0]).dtype not in BYTES:
        require_types(site, slots, DataType.FLOAT32)
        return multiply_gates
    require_types(site, slots, *BYTES)
    scales = get_gate_scales(site, slots)

    def multiply(x: Array, weights: Array) -> Array:
        sums = multiply_gates(quantize_dynamic(x, (1,), asymmetric).astype(weights.dtype), weights)
        return sums.astype(np.float32, copy=False) * (compute_dynamic_parameters(x, (1,), asymmetric)[0] * scales)

    return multiply


def get_activation(name: str) -> Function:
    if name == "TANH":
        return np.tanh
    if name == "SIGN_BIT":
        return lambda x: np.signbit(x).astype(x.dtype)
    if name not in ACTIVATION_RANGES:
        raise UnsupportedError(f"unsupported fused activation {name}")
    return lambda x: x.clip(*ACTIVATION_RANGES[name])


@dataclass(frozen=True)
class RecurrentDirection:
    """One direction of a recurrent operation over input `input_slot`. A rank-2 input is one time step."""

    site: Site
    time_major: bool = True
    input_slot: int = 0
    is_backward: bool = False

    def project_inputs(self, matmul: Callable[..., Array], *weights: Expr, input_slot: int | None = None) -> Expr:
        """Project all time steps at once, to shape (time, gates, batch, units)."""

        def project(x: Array, stacked: Array, *args: Array) -> Array:
            require_rank("input", x, 2, 3)
            sequence = x[None] if x.ndim == 2 else x if self.time_major else x.swapaxes(0, 1)
            time, batch, depth = sequence.shape
            if depth != stacked.shape[2]:
                raise KernelError(f"input: expected {stacked.shape[2]} features, got {depth}")
            check_allocation_limit((time, batch, *stacked.shape[:2]), 8)
            gates = matmul(sequence.reshape(time * batch, depth), stacked, *args)
            return np.ascontiguousarray(gates.reshape(len(gates), time, batch, gates.shape[2]).swapaxes(0, 1))

        load = Load(self.input_slot if input_slot is None else input_slot)
        return Apply("Project", project, load, *weights, note="input projection at each time step")

    def add_auxiliary(self, projections: Expr, slots: Sequence[int], asymmetric: bool, input_slot: int | None) -> Expr:
        """Add the projection of input `input_slot` by the auxiliary weights in `slots`."""
        matmul, weights = make_matmul(self.site, slots, asymmetric), stack_gates(slots, "auxiliary weights")
        auxiliary = self.project_inputs(matmul, weights, input_slot=input_slot)
        return annotate(Add(projections, auxiliary), "sum of both input projections")

    def build_loop(
        self, name: str, make_cell: Callable[..., Cell], projections: Expr, variables: Sequence[int], *weights: Expr
    ) -> Expr:
        """Build the loop over time steps. `make_cell` receives the values of `weights`."""
        self.site.require_inputs(*variables)
        is_sequence = self.site.get_input(self.input_slot).shape.rank != 2
        order = slice(None, None, -1 if self.is_backward else 1)

        def run(gates: Array, *values: Any, state: RunState) -> Array:
            stored, cell = values[: len(variables)], make_cell(*values[len(variables) :])
            states = [s.astype(np.int64) if s.dtype.kind == "i" else s for s in stored]
            outputs, final_states = unroll(cell, gates[order], tuple(s.reshape(gates.shape[2], -1) for s in states))
            for slot, old, new in zip(variables, stored, final_states, strict=True):
                state.update_input(self.site, slot, new.astype(old.dtype, copy=False).reshape(old.shape))
            outputs = outputs[order].astype(stored[0].dtype, copy=False)
            return outputs[0] if not is_sequence else outputs if self.time_major else outputs.swapaxes(0, 1)

        note = "backward outputs" if self.is_backward else "outputs"
        return Apply(name, run, projections, *map(Load, variables), *weights, note=note, stateful=True)


def add_bias(matmul: GateMatMul) -> Callable[[Array, Array, Array], Array]:
    return lambda x, weights, bias: matmul(x, weights) + bias


def merge_directions(forward: Expr, backward: Expr, merge: bool) -> Expr:
    if merge:
        return Apply("Concatenate", lambda *outputs: np.concatenate(outputs, -1), forward, backward)
    return Apply("Outputs", lambda *outputs: outputs, forward, backward)


def get_backward_slot(site: Site, auxiliary: int, auxiliary_weights: int) -> int:
    """An auxiliary input without auxiliary weights is the input of the backward direction."""
    return auxiliary if site.has_input(auxiliary) and not site.has_input(auxiliary_weights) else 0


def count_recurrent_macs(site: Site, inputs: Sequence[Dims], outputs: Sequence[Dims]) -> int:
    """Each matrix weight is used once per input row."""
    matrices = [d for slot, d in enumerate(inputs) if slot and len(d) == 2 and not site.get_input(slot).is_variable]
    return math.prod(inputs[0][:-1]) * sum(map(math.prod, matrices))
