"""Small model pairs for the comparison tests."""

import numpy as np
from onnx import numpy_helper

import neurun_viz as nv
from neurun_viz.core.formats import load_bytes
from neurun_viz.examples import EXAMPLES
from tests.support.onnx_text import parse_onnx
from tests.support.tflite_writer import TfliteWriter

_rng = np.random.default_rng(0)
FILTERS = [_rng.normal(0, 0.3, (4, 4, 3, 3)).astype(np.float32) for _ in range(3)]
GAIN, SHIFT, MEAN, VARIANCE = _rng.uniform(0.5, 1.5, (4, 4)).astype(np.float32)


def get_divergent_operations(comparison):
    return [row.operation.index for row in comparison.rows if row.divergence]


def load_example(name):
    return nv.load(EXAMPLES[name].model)


def build_onnx_model(text, **constants):
    proto = parse_onnx(text)
    proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    return load_bytes(proto.SerializeToString(), "model.onnx")


def build_source_model():
    """A backbone and two heads. Every tensor is 4×4×4, so shapes identify neither a layout nor a pair."""
    return build_onnx_model(
        """g (float[1,4,4,4] x) => (float[1,4,4,4] left, float[1,4,4,4] right) {
            c = Conv<pads=[1,1,1,1]>(x, w0)
            n = BatchNormalization(c, gain, shift, mean, variance)
            r = Relu(n)
            left = Conv<pads=[1,1,1,1]>(r, w1)
            right = Conv<pads=[1,1,1,1]>(r, w2)
        }""",
        **{f"w{index}": weights for index, weights in enumerate(FILTERS)},
        gain=GAIN,
        shift=SHIFT,
        mean=MEAN,
        variance=VARIANCE,
    )


def build_converted_model(activation="RELU"):
    """The source model in NHWC, with explicit padding, folded batch normalization and swapped heads."""
    writer, dims = TfliteWriter(), (1, 4, 4, 4)
    factor = GAIN / np.sqrt(VARIANCE + np.float32(1e-5))

    def add_convolution(source, weights, bias, result, **options):
        constants = writer.add_constant(weights.transpose(0, 2, 3, 1).copy()), writer.add_constant(bias)
        writer.add_operator(
            "CONV_2D", [source, *constants], [result], "Conv2DOptions", stride_w=1, stride_h=1, **options
        )
        return result

    x, padded = writer.add_input(dims), writer.add_tensor((1, 6, 6, 4))
    writer.add_operator("PAD", [x, writer.add_constant(np.int32([[0, 0], [1, 1], [1, 1], [0, 0]]))], [padded])
    folded = FILTERS[0] * factor[:, None, None, None], SHIFT - MEAN * factor
    backbone = add_convolution(
        padded, *folded, writer.add_tensor(dims), padding="VALID", fused_activation_function=activation
    )
    for weights in FILTERS[:0:-1]:
        add_convolution(backbone, weights, np.zeros(4, np.float32), writer.add_output(dims), padding="SAME")
    return load_bytes(writer.to_bytes(), "model.tflite")


def build_dense_model(weights, result_scale=None):
    """One layer on inputs in [-1, 1]: float32, or per-tensor int8 if `result_scale` is set."""
    writer, (outputs, inputs) = TfliteWriter(), weights.shape
    if result_scale is None:
        x, y = writer.add_input((64, inputs)), writer.add_output((64, outputs))
        stored = writer.add_constant(weights.astype(np.float32))
    else:
        weight_scale = np.abs(weights).max() / 127
        x = writer.add_input((64, inputs), "int8", scale=1 / 128)
        y = writer.add_output((64, outputs), "int8", scale=result_scale)
        stored = writer.add_constant(np.rint(weights / weight_scale).astype(np.int8), scale=weight_scale)
    writer.add_operator("FULLY_CONNECTED", [x, stored, None], [y], "FullyConnectedOptions")
    return load_bytes(writer.to_bytes(), "dense.tflite")


def create_rnn_writer():
    """A TFLite RNN, whose state is a variable tensor, and then a negation."""
    writer, rng = TfliteWriter(), np.random.default_rng(1)
    x, hidden = writer.add_input((1, 3), name="x"), writer.add_tensor((1, 5), name="hidden")
    constants = [writer.add_constant(rng.normal(0, 0.6, dims).astype(np.float32)) for dims in ((5, 3), (5, 5), (5,))]
    state = writer.add_tensor((1, 5), variable=True)
    writer.add_operator("RNN", [x, *constants, state], [hidden], "RNNOptions", fused_activation_function="TANH")
    writer.add_operator("NEG", [hidden], [writer.add_output((1, 5), name="y")])
    return writer
