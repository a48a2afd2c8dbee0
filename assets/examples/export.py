"""Writes trained layers as a .tflite model, in float32 or in int8 with per-channel weights."""

import numpy as np

from assets.examples.training import INPUT, run_forward
from tests.support.tflite_writer import TfliteWriter


def export_model(layers, images, description, *, int8=False):
    """`images` calibrate the int8 ranges."""
    values = run_forward(layers, images)
    scales = _calibrate_scales(layers, values) if int8 else {}
    writer = TfliteWriter()
    writer.model.description = description

    def add_tensor(declare, name):
        shape = (1, *values[name].shape[1:])
        return declare(shape, "int8" if int8 else "float32", name=name, **scales.get(name, {}))

    tensors = {INPUT: add_tensor(writer.add_input, INPUT)}
    for layer in layers:
        scope = layer.name.rpartition("/")[0]
        inputs = [tensors[source] for source in layer.sources]
        if layer.parameters:
            inputs += _add_weights(writer, scope, layer, scales.get(layer.sources[0]))
        inputs += [writer.add_constant(v, name=f"{scope}/{name}") for name, v in layer.get_constants().items()]
        tensors[layer.name] = add_tensor(writer.add_output if layer is layers[-1] else writer.add_tensor, layer.name)
        writer.add_operator(layer.type, inputs, [tensors[layer.name]], layer.options_table, **layer.get_options())
    return writer


def _calibrate_scales(layers, values):
    scale_groups = {name: {name} for name in values}
    for layer in layers:
        if layer.keeps_scale:
            group = set().union(*(scale_groups[name] for name in (layer.name, *layer.sources)))
            scale_groups.update(dict.fromkeys(group, group))
    scales = {}
    for name, group in scale_groups.items():
        low = min(0, *(float(values[member].min()) for member in group))
        scale = (max(float(values[member].max()) for member in group) - low) / 255
        scales[name] = {"scale": np.float32(scale), "zero_point": round(-128 - low / scale)}
    # TFLite fixes the output of an int8 softmax.
    scales[layers[-1].name] = {"scale": 1 / 256, "zero_point": -128}
    return scales


def _add_weights(writer, scope, layer, source):
    weights, bias = layer.parameters
    weight_quantization, bias_quantization = {}, {}
    if source is not None:
        reduced_axes = tuple(axis for axis in range(weights.ndim) if axis != layer.channel_axis)
        scales = np.abs(weights).max(reduced_axes, keepdims=True) / 127
        weight_quantization = {"scale": scales.ravel(), "axis": layer.channel_axis}
        bias_quantization = {"scale": scales.ravel() * source["scale"]}
        weights = np.round(weights / scales).astype(np.int8)
        bias = np.round(bias / bias_quantization["scale"]).astype(np.int32)
    return [
        writer.add_constant(weights, name=f"{scope}/weights", **weight_quantization),
        writer.add_constant(bias, name=f"{scope}/bias", **bias_quantization),
    ]
