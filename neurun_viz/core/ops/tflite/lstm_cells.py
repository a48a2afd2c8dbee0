"""Expression trees for one LSTM direction: float, hybrid (dynamic-range) or fully integer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurun_viz.core.ir import DataType, Quantization
from neurun_viz.core.ir.expression import Expr
from neurun_viz.core.kernels.activations import sigmoid
from neurun_viz.core.kernels.fixed_point import quantize_multiplier, requantize_int32
from neurun_viz.core.kernels.integer_lstm import IntegerLstmCell, LayerNorm, QuantizedMultiplier, saturate_int16
from neurun_viz.core.kernels.recurrent import Cell, LstmCell
from neurun_viz.core.ops.site import Site, get_quantization
from neurun_viz.core.ops.tflite.recurrent_layer import (
    RecurrentDirection,
    add_bias,
    get_activation,
    get_gate_scales,
    make_matmul,
    multiply_gates,
    require_length,
    require_types,
    stack_gates,
)
from neurun_viz.core.ops.tflite.stored_integers import get_pot_exponent
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError, UnsupportedError

# _GATE_NAMES is in file order; _GATE_ORDER permutes it to the order of the cell kernels.
_GATE_NAMES = ("input", "forget", "candidate", "output")
_GATE_ORDER = (0, 3, 1, 2)
_PEEPHOLE_OFFSETS = (0, 2, 1, None)


class LstmSlots:
    """The input slots of one direction, in _GATE_ORDER. An omitted group is an empty list."""

    def __init__(self, site: Site, first_slot: int, variables: int, norms: int | None, auxiliary: int | None) -> None:
        skipped = 0 if site.has_input(first_slot) else 1
        self.gates = _GATE_ORDER[skipped:]
        self.input, self.recurrent, self.bias = (self._get_gate_slots(first_slot + offset) for offset in (0, 4, 11))
        self.norm, self.auxiliary = (
            self._get_gate_slots(start) if start is not None and site.has_input(start + 1) else []
            for start in (norms, auxiliary)
        )
        peepholes = [None if offset is None else first_slot + 8 + offset for offset in _PEEPHOLE_OFFSETS[skipped:]]
        self.peepholes = peepholes if site.has_input(first_slot + 10) else []
        self.projection, self.projection_bias = (
            [slot] if site.has_input(slot) else [] for slot in (first_slot + 15, first_slot + 16)
        )
        self.variables = variables, variables + 1
        site.require_inputs(*self.input, *self.recurrent, *self.bias, *self.norm, *self.auxiliary)
        require_length(site, (*self.bias, *self.norm, *self.peepholes), self.input[0])
        if self.projection:
            require_length(site, self.projection_bias, self.projection[0])

    def _get_gate_slots(self, first_slot: int) -> list[int]:
        return [first_slot + gate for gate in self.gates]

    def stack_cell_weights(self) -> dict[str, Expr]:
        """Return the weights used at each time step, keyed by the parameter names of `make_cell`."""
        groups: dict[str, Sequence[int | None]] = {
            "recurrent": self.recurrent,
            "peepholes": self.peepholes,
            "norm": self.norm,
            "norm_bias": self.bias if self.norm else [],
            "projection": self.projection,
            "projection_bias": self.projection_bias,
        }
        return {
            name: stack_gates(slots, f"{name.replace('_', ' ')} weights") for name, slots in groups.items() if slots
        }


@dataclass(frozen=True)
class Lstm:
    direction: RecurrentDirection
    slots: LstmSlots
    fused_activation_function: str = "NONE"
    cell_clip: float = 0
    proj_clip: float = 0
    asymmetric_quantize_inputs: bool = False
    intermediates: Sequence[int] = ()

    @property
    def site(self) -> Site:
        return self.direction.site

    def _build_loop(self, make_cell: Any, projections: Expr) -> Expr:
        weights = self.slots.stack_cell_weights()

        def bind_cell(*values: Array) -> Cell:
            return make_cell(**dict(zip(weights, values, strict=True)))

        return self.direction.build_loop("LSTM", bind_cell, projections, self.slots.variables, *weights.values())

    def _project_inputs(self, matmul: Any, biased_matmul: Any) -> Expr:
        """With layer normalization, the bias is added after the normalization instead."""
        order = ", ".join(_GATE_NAMES[gate] for gate in self.slots.gates)
        weights = stack_gates(self.slots.input, f"input weights by gate: {order}")
        if self.slots.norm:
            return self.direction.project_inputs(matmul, weights)
        return self.direction.project_inputs(biased_matmul, weights, stack_gates(self.slots.bias, "biases"))


class FloatLstm(Lstm):
    def build_tree(self, auxiliary_source: int | None = None) -> Expr:
        site, slots, asymmetric = self.site, self.slots, self.asymmetric_quantize_inputs
        floats = (*slots.bias, *slots.norm, *slots.projection_bias, *slots.variables)
        require_types(site, floats, DataType.FLOAT32)
        matmul = make_matmul(site, slots.input, asymmetric)
        projections = self._project_inputs(matmul, add_bias(matmul))
        if slots.auxiliary:
            projections = self.direction.add_auxiliary(projections, slots.auxiliary, asymmetric, auxiliary_source)

        is_diagonal = site.get_input(slots.recurrent[0]).shape.rank == 1
        if is_diagonal:
            require_types(site, slots.recurrent, DataType.FLOAT32)
        recurrent_matmul = np.multiply if is_diagonal else make_matmul(site, slots.recurrent, asymmetric)
        projection_matmul = make_matmul(site, slots.projection, asymmetric) if slots.projection else multiply_gates
        has_byte_peepholes = slots.peepholes and site.get_input(slots.peepholes[0] or 0).dtype.is_integer
        peephole_scales = get_gate_scales(site, slots.peepholes) if has_byte_peepholes else 1
        activation = get_activation(self.fused_activation_function)
        limit = self.proj_clip if self.proj_clip > 0 else math.inf

        def make_cell(
            recurrent: Array,
            peepholes: Array | None = None,
            norm: Array | None = None,
            norm_bias: Any = None,
            projection: Any = None,
            projection_bias: Any = 0,
        ) -> Cell:
            def project_output(hidden: Array) -> Array:
                return (projection_matmul(hidden, projection) + projection_bias)[0].clip(-limit, limit)

            return LstmCell(
                lambda hidden: recurrent_matmul(hidden, recurrent),
                sigmoid,
                activation,
                activation,
                coupled_gate="input" if len(slots.gates) == 3 else None,
                peepholes=None if peepholes is None else peepholes * peephole_scales,
                norm=None if norm is None else (norm, norm_bias),
                cell_clip=self.cell_clip,
                output_projection=None if projection is None else project_output,
            )

        return self._build_loop(make_cell, projections)


def _matmul_requantize(x: Array, zero_point: int, weights: Array, bias: Any, multiplier: QuantizedMultiplier) -> Array:
    sums = multiply_gates(np.subtract(x, zero_point, dtype=weights.dtype), weights).astype(np.int64)
    return requantize_int32(sums + bias, *multiplier)


class IntegerLstm(Lstm):
    """The 8×8→16 scheme. As in LiteRT, multipliers are computed in float32 and the activation is tanh."""

    def build_tree(self) -> Expr:
        site, slots = self.site, self.slots
        self._check_types()
        source, output, cell = (get_quantization(site.get_input(slot)) for slot in (0, *slots.variables))
        cell_exponent = get_pot_exponent(cell.scale)
        if cell_exponent is None or not -15 <= cell_exponent <= -9:
            raise KernelError(f"cell state scale must be a power of two in [2^-15, 2^-9], got {cell.scale:g}")
        hidden = self._get_intermediate(4)
        gate_scales = [self._get_intermediate(gate).scale if slots.norm else 2**-12 for gate in slots.gates]
        gate_scale_array = np.array(gate_scales, np.float32).reshape(-1, 1, 1)

        def get_gate_multiplier(weight_slots: Sequence[int | None], scale: float) -> QuantizedMultiplier:
            return quantize_multiplier(get_gate_scales(site, weight_slots) * scale / gate_scale_array)

        input_multiplier = get_gate_multiplier(slots.input, source.scale)
        recurrent_multiplier = get_gate_multiplier(slots.recurrent, output.scale)
        peephole_multiplier = quantize_multiplier(0)
        if slots.peepholes:
            peephole_multiplier = get_gate_multiplier(slots.peepholes, 2.0**cell_exponent)
        hidden_multiplier = quantize_multiplier(np.float32(2**-30 / hidden.scale))
        output_multiplier = quantize_multiplier(get_gate_scales(site, slots.projection) * hidden.scale / output.scale)
        norm_scales = get_gate_scales(site, slots.norm)
        norm_constants = quantize_multiplier(norm_scales), np.maximum(norm_scales * 10000, 1).astype(np.int64)
        cell_clip = int(np.minimum(np.float32(self.cell_clip) / cell.scale, 32767))
        limit = int(np.minimum(np.float32(self.proj_clip) / get_quantization(site.get_output()).scale, 127))
        input_zp, output_zp, hidden_zp = source.zero_point, output.zero_point, hidden.zero_point

        def project_input(x: Array, weights: Array, bias: Any = 0) -> Array:
            return saturate_int16(_matmul_requantize(x, input_zp, weights, bias, input_multiplier))

        def make_cell(
            recurrent: Array,
            peepholes: Array | None = None,
            norm: Array | None = None,
            norm_bias: Any = None,
            projection: Array | None = None,
            projection_bias: Any = 0,
        ) -> Cell:
            def compute_output(gated: Array) -> Array:
                values = requantize_int32(gated, *hidden_multiplier)
                if projection is None:
                    return np.minimum(np.maximum(values + hidden_zp, -128), 127)
                # Before a projection, LiteRT negates the hidden zero point.
                values = (values - hidden_zp).clip(-128, 127)
                values = _matmul_requantize(values, -hidden_zp, projection, projection_bias, output_multiplier)[0]
                return (values + output_zp).clip(*((-limit, limit) if limit > 0 else (-128, 127)))

            return IntegerLstmCell(
                lambda previous: _matmul_requantize(previous, output_zp, recurrent, 0, recurrent_multiplier),
                15 + cell_exponent,
                cell_clip,
                compute_output,
                None if peepholes is None else (peepholes, peephole_multiplier),
                None if norm is None else LayerNorm(norm, norm_bias, *norm_constants),
            )

        return self._build_loop(make_cell, self._project_inputs(project_input, project_input))

    def _check_types(self) -> None:
        site, slots = self.site, self.slots
        if (count := len(self.intermediates)) != 5:
            raise UnsupportedError(f"int8 LSTM: expected 5 intermediates (16-bit gates), got {count}")
        require_types(site, (*slots.input, *slots.recurrent, *slots.projection, slots.variables[0]), DataType.INT8)
        require_types(site, (*slots.peepholes, *slots.norm, slots.variables[1]), DataType.INT16)
        require_types(site, (*slots.bias, *slots.projection_bias), DataType.INT32)

    def _get_intermediate(self, position: int) -> Quantization:
        return get_quantization(self.site.graph.operands[self.intermediates[position]])
