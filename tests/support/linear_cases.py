"""Random operands and single-operation models for convolutions and matrix products."""

import numpy as np

from tests.support.random_values import draw_array
from tests.support.tflite_writer import TfliteWriter, get_tensor_type

ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")

# Input, weight and bias dtypes, and whether the weights are quantized per channel.
SCHEMES = {
    "float": ("float32", "float32", "float32", False),
    "uint8": ("uint8", "uint8", "int32", False),
    "int8": ("int8", "int8", "int32", False),
    "int8-channels": ("int8", "int8", "int32", True),
    "int8x4": ("int8", "int4", "int32", True),
    "int16-bias32": ("int16", "int8", "int32", True),
    "int16-bias64": ("int16", "int8", "int64", True),
    "int16-tensor": ("int16", "int8", "int64", False),
    "int16x16": ("int16", "int16", "int64", False),
    "dynamic": ("float32", "int8", "float32", False),
    "dynamic-channels": ("float32", "int8", "float32", True),
    "dynamic-int4": ("float32", "int4", "float32", True),
}


def draw_scale(rng, count=None):
    """Power-of-two scales produce ties, which distinguish rounding modes."""
    exponent = rng.uniform(-7, -5, count)
    return np.float32(2.0 ** (np.round(exponent) if rng.random() < 0.4 else exponent))


def draw_quantization(rng, dtype, scale):
    if dtype == "float32":
        return {}
    return {"scale": scale, "zero_point": int(draw_array(rng, (), dtype)) if dtype in ("int8", "uint8") else 0}


def pack_int4(values):
    nibbles = np.append(values.ravel(), [0] * (values.size % 2)).astype(np.uint8) & 15
    return nibbles[::2] | nibbles[1::2] << 4


def build_weighted_model(rng, type, table, scheme, shapes, *, axis=0, has_bias=True, output_shape=None, **options):
    """Return a writer for one layer, and its inputs. `shapes` is (input shape, weights shape)."""
    dtype, weight_type, bias_type, per_channel = SCHEMES[scheme]
    writer, channels = TfliteWriter(), shapes[1][axis]
    input_scale, scales = draw_scale(rng), draw_scale(rng, channels if per_channel else None)
    x = writer.add_input(shapes[0], dtype, **draw_quantization(rng, dtype, input_scale))
    if weight_type == "int4":
        packed, max_weight = pack_int4(rng.integers(-8, 8, shapes[1])), 8
        weights = writer.add_constant(packed, shape=shapes[1], dtype="int4", scale=scales, axis=axis)
    else:
        values, max_weight = draw_array(rng, shapes[1], weight_type), 2**15 if weight_type == "int16" else 128
        if weight_type == "int8":
            weights = writer.add_constant(values.clip(-127), scale=scales, axis=axis)
        else:
            weights = writer.add_constant(values, **draw_quantization(rng, weight_type, scales))
    inputs = [x, weights] if output_shape is None else [writer.add_constant(np.int32(output_shape)), weights, x]
    if has_bias and bias_type == "float32":
        inputs.append(writer.add_constant(draw_array(rng, channels)))
    elif has_bias:
        bias = rng.integers(-4000, 4000, channels).astype(bias_type)
        inputs.append(writer.add_constant(bias, scale=input_scale * scales))
    if dtype == "int16" and table not in ("DepthwiseConv2DOptions", "BatchMatMulOptions"):
        options["quantized_bias_type"] = get_tensor_type(bias_type)
    output_scale = input_scale * np.max(scales) * max_weight * 2.0 ** rng.integers(-3, 5)
    output = writer.add_output([], dtype, **draw_quantization(rng, dtype, output_scale))
    writer.add_operator(type, inputs, [output], table, **options)
    return writer, [draw_array(rng, shapes[0], dtype)]
