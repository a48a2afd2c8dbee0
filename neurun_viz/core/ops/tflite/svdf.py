"""SVDF: feature filters, a state tensor of their recent outputs, and time filters over that state."""

from functools import partial

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr, Load, Node
from neurun_viz.core.kernels.fixed_point import quantize_multiplier
from neurun_viz.core.ops.checks import require_shape
from neurun_viz.core.ops.contraction import IntegerParams, MatMul
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.nodes import Add, Clamp, Requantize, annotate
from neurun_viz.core.ops.registry import TFLITE
from neurun_viz.core.ops.site import Site, get_quantization
from neurun_viz.core.ops.state import RunState
from neurun_viz.core.ops.tflite.recurrent_layer import (
    count_recurrent_macs,
    get_activation,
    get_gate_scales,
    make_matmul,
    require_length,
    require_types,
    stack_gates,
)
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

_FEATURE_WEIGHTS, _TIME_WEIGHTS, _BIAS, _STATE = 1, 2, 3, 4
_NEWEST_NOTE = "newest state entry of each filter"


def _update_state(site: Site, latest: Array, stored: Array, *, state: RunState) -> Array:
    memory = stored.reshape(*latest.shape, -1)
    memory = np.concatenate([memory[..., 1:], latest[..., None]], -1)
    state.update_input(site, _STATE, memory.reshape(stored.shape))
    return memory


def _filter_time(rank: int, memory: Array, weights: Array, zero_point: int = 0) -> Array:
    require_shape("weights_time", weights, memory.shape[1:])
    # Integers wrap in int32, as they do in the runtimes.
    centered = memory if memory.dtype.kind == "f" else np.subtract(memory, zero_point, dtype=np.int32)
    size = rank * weights.shape[1]
    return np.vecdot(centered.reshape(len(memory), -1, size), weights.reshape(-1, size))


def _build_time_filter(site: Site, rank: int, latest: Expr, weights: Expr, zero_point: int = 0) -> Node:
    note = "state of each filter, oldest first"
    memory = Apply("UpdateState", partial(_update_state, site), latest, Load(_STATE), note=note, stateful=True)
    filter_time = partial(_filter_time, rank, zero_point=zero_point)
    sums = Apply("FilterTime", filter_time, memory, weights, note="accumulator")
    return annotate(Add(sums, Load(_BIAS)), "with the bias") if site.has_input(_BIAS) else sums


def _build_integer(site: Site, rank: int) -> Expr:
    """The state is int16, or int8 as in TFLite Micro. Neither runtime applies the activation."""
    require_types(site, [_FEATURE_WEIGHTS], DataType.INT8)
    require_types(site, [_TIME_WEIGHTS, _STATE], DataType.INT16, DataType.INT8)
    source, memory, output = map(get_quantization, (site.get_input(), site.get_input(_STATE), site.get_output()))
    feature_scale, time_scale = get_gate_scales(site, (_FEATURE_WEIGHTS, _TIME_WEIGHTS)).ravel()
    state_multiplier = quantize_multiplier(feature_scale * source.scale / memory.scale)
    output_multiplier = quantize_multiplier(time_scale * memory.scale / output.scale)
    state_type = site.get_input(_STATE).dtype
    features = MatMul(Load(0), Load(_FEATURE_WEIGHTS), (False, True), IntegerParams(source.zero_point))
    rescaled = annotate(Requantize(features, *state_multiplier, memory.zero_point), "at the state scale")
    latest = annotate(Clamp(rescaled, *state_type.value_range, state_type.numpy), _NEWEST_NOTE)
    sums = _build_time_filter(site, rank, latest, Load(_TIME_WEIGHTS), memory.zero_point)
    return Clamp(Requantize(sums, *output_multiplier, output.zero_point), *DataType.INT8.value_range, np.int8)


@TFLITE.tree("SVDF", Kind.RECURRENT, types=(DataType.FLOAT32, DataType.INT8), macs=count_recurrent_macs)
def svdf(
    site: Site, *, rank: int = 0, fused_activation_function: str = "NONE", asymmetric_quantize_inputs: bool = False
) -> Expr:
    if rank < 1:
        raise KernelError(f"rank must be positive, got {rank}")
    require_length(site, [_BIAS] if site.has_input(_BIAS) else [], _FEATURE_WEIGHTS, rank)
    if site.get_input().dtype.is_integer:
        return _build_integer(site, rank)
    require_types(site, [_STATE], DataType.FLOAT32)
    matmul = make_matmul(site, [_FEATURE_WEIGHTS], asymmetric_quantize_inputs)
    stacked = stack_gates([_FEATURE_WEIGHTS], "feature weights")
    latest = Apply("FilterFeatures", lambda x, w: matmul(x, w)[0], Load(0), stacked, note=_NEWEST_NOTE)
    weights: Expr = Load(_TIME_WEIGHTS)
    if site.get_input(_TIME_WEIGHTS).dtype.is_integer:
        require_types(site, [_TIME_WEIGHTS], DataType.INT8, DataType.UINT8)
        scale = get_gate_scales(site, [_TIME_WEIGHTS])[0]
        weights = Apply("Dequantize", lambda w: w.view(np.int8) * scale, weights, elementwise=True)
    activation = get_activation(fused_activation_function)
    sums = _build_time_filter(site, rank, latest, weights)
    return Apply(fused_activation_function, activation, sums, elementwise=True)
