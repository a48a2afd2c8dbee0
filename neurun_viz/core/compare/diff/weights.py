"""A layer's weights and bias in a format-independent form, with subsequent affine operations folded in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurun_viz.core.compare.base.graph_structure import COPY_KINDS, get_family, get_fused_activation
from neurun_viz.core.compare.base.model_run import ModelRun
from neurun_viz.core.compare.base.tensor import ComparedTensor
from neurun_viz.core.ir import Operation
from neurun_viz.core.ops.definition import LINEAR
from neurun_viz.core.ops.registry import get_traits
from neurun_viz.core.support.arrays import Array


@dataclass(frozen=True)
class LayerWeights:
    operation: Operation
    weights: ComparedTensor
    axes: tuple[int, int]
    """The output channel axis and the input channel axis."""
    gain: Array
    """The folded factor for each output channel."""
    bias: Array | None
    """None if its real values are unknown."""
    bias_scale: float
    is_folded: bool = False

    @property
    def matrix(self) -> Array:
        """The folded weights, with shape [output channels, kernel positions × input channels]."""
        rows = np.moveaxis(self.weights.real, self.axes, (0, -1)).reshape(len(self.gain), -1)
        return rows if np.all(self.gain == 1) else rows * self.gain[:, None].astype(np.float32)


def get_stored_constant(run: ModelRun, index: int | None) -> ComparedTensor | None:
    """Return the constant at `index`, or its source if a dequantize or cast produces it."""
    if index not in run.structure.constant_operands:
        return None
    producer = run.structure.get_producer(index)
    if producer is not None and get_family(producer) in ("dequantize", "cast") and producer.inputs[0] is not None:
        source = run.get_tensor(producer.inputs[0])
        if source is not None and source.is_real:
            return source
    return run.get_tensor(index)


def extract_layer_weights(run: ModelRun, group: Sequence[Operation]) -> LayerWeights | None:
    """Return None unless the group has exactly one convolution or dense operation with constant weights."""
    linear = [operation for operation in group if run.structure.kinds[operation.index] in LINEAR]
    if len(linear) != 1 or (weight_slots := get_traits(linear[0]).weight_slots) is None:
        return None
    operation = linear[0]
    weight_slot, bias_slot, output_axis, input_axis = weight_slots
    slots, attributes = dict(enumerate(operation.inputs)), operation.attributes
    weights = get_stored_constant(run, slots.get(weight_slot))
    # In a grouped transposed convolution, axis 1 has the output channels of only one group.
    is_grouped = output_axis == 1 and attributes.get("group", 1) != 1
    if weights is None or weights.stored.ndim < 2 or not weights.stored.size or is_grouped:
        return None
    if attributes.get("transB") or attributes.get("adj_y"):
        output_axis, input_axis = input_axis, output_axis
    channel_count = weights.stored.shape[output_axis]
    gain = np.full(channel_count, attributes.get("alpha", 1.0))
    layer = LayerWeights(operation, weights, (output_axis, input_axis), gain, np.zeros(channel_count), 0.0)
    if bias_slot is not None and slots.get(bias_slot) is not None:
        bias = get_stored_constant(run, slots[bias_slot])
        bias_values = _broadcast_to_channels(bias, channel_count)
        scaled = None if bias_values is None else bias_values * attributes.get("beta", 1.0)
        layer = replace(layer, bias=scaled, bias_scale=bias.max_scale if bias else 0.0)
    if not weights.is_real:
        return replace(layer, bias=None)
    previous = operation
    for successor in group[group.index(operation) + 1 :]:
        if run.structure.kinds[successor.index] not in COPY_KINDS:
            if get_fused_activation(previous) or (folded := _fold_operation(run, layer, successor)) is None:
                break
            layer, previous = folded, successor
    return layer


def _fold_operation(run: ModelRun, layer: LayerWeights, operation: Operation) -> LayerWeights | None:
    tensors = [get_stored_constant(run, index) for index in run.structure.get_constant_inputs(operation)]
    constants = [c for tensor in tensors if (c := _broadcast_to_channels(tensor, len(layer.gain))) is not None]
    family_name, factor, shift = get_family(operation), np.ones(1), np.zeros(1)
    if family_name == "batchnormalization" and len(constants) == 4:
        scale, offset, mean, variance = constants
        factor = scale / np.sqrt(variance + operation.attributes.get("epsilon", 1e-5))
        shift = offset - mean * factor
    elif len(tensors) != 1 or len(constants) != 1:
        return None
    elif family_name == "mul" or (family_name == "div" and run.structure.is_data(operation.inputs[0])):
        factor = constants[0] if family_name == "mul" else 1 / constants[0]
    elif family_name == "add" or (family_name == "sub" and run.structure.is_data(operation.inputs[0])):
        shift = constants[0] if family_name == "add" else -constants[0]
    else:
        return None
    bias_scale = layer.bias_scale * float(np.abs(factor).max()) + max(tensor.max_scale for tensor in tensors if tensor)
    bias = None if layer.bias is None else layer.bias * factor + shift
    return replace(layer, gain=layer.gain * factor, bias=bias, bias_scale=bias_scale, is_folded=True)


def _broadcast_to_channels(tensor: ComparedTensor | None, channel_count: int) -> Array | None:
    if tensor is None or not tensor.is_real or tensor.stored.size not in (1, channel_count):
        return None
    return np.broadcast_to(tensor.real.reshape(-1).astype(np.float64), channel_count)
