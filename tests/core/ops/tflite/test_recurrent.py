"""Compares recurrent operations with LiteRT over several invocations, which tests their state."""

import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.oracles import assert_close, assert_matches_litert, run_litert, run_neurun
from tests.support.public_data import require_public_file
from tests.support.tflite_writer import TfliteWriter

ACTIVATIONS = ["TANH", "TANH", "RELU", "RELU6", "RELU_N1_TO_1", "NONE"]


class LayerBuilder:
    """Writes one operation with random weights, in the scheme "float", "hybrid" or "integer"."""

    def __init__(self, seed, scheme):
        self.rng, self.scheme, self.writer = np.random.default_rng(seed), scheme, TfliteWriter()
        self.batch, self.time, self.depth, self.units = self.rng.integers([1, 1, 2, 3], [4, 6, 20, 20]).tolist()
        self.inputs = []

    def draw_bool(self):
        return bool(self.rng.integers(2))

    def draw_zero_point(self):
        return int(self.rng.integers(-20, 20))

    def add_input(self, *shape):
        self.inputs.append(shape)
        if self.scheme == "integer":
            return self.writer.add_input(
                shape, "int8", scale=self.rng.uniform(0.005, 0.02), zero_point=self.draw_zero_point()
            )
        return self.writer.add_input(shape)

    def get_sequence_shape(self, time_major, width):
        return (self.time, self.batch, width) if time_major else (self.batch, self.time, width)

    def add_floats(self, *shape):
        return self.writer.add_constant(self.rng.uniform(-0.5, 0.5, shape).astype(np.float32))

    def add_integers(self, shape, dtype, max_value, real_range=0.5):
        values = self.rng.integers(-max_value, max_value, shape, dtype, endpoint=True)
        return self.writer.add_constant(values, scale=self.rng.uniform(0.5, 1.5) * real_range / max_value)

    def add_weights(self, *shape):
        return self.add_floats(*shape) if self.scheme == "float" else self.add_integers(shape, np.int8, 127)

    def add_bias(self, size):
        return self.add_integers(size, np.int32, 5000) if self.scheme == "integer" else self.add_floats(size)

    def add_variable(self, width, *details, **quantization):
        return self.writer.add_tensor((self.batch, width), *details, variable=True, **quantization)

    def draw_options(self, activations=ACTIVATIONS):
        return {
            "fused_activation_function": str(self.rng.choice(activations)),
            "asymmetric_quantize_inputs": self.draw_bool(),
        }

    def draw_lstm_options(self):
        # Without an activation LiteRT's LSTM skips a copy, and reads stale buffers.
        return self.draw_options(ACTIVATIONS[:-1]) | {
            "cell_clip": 0.7 * self.draw_bool(),
            "proj_clip": 0.3 * self.draw_bool(),
        }

    def make_per_gate(self, make, coupled, count=4):
        return [None if coupled and gate == 0 else make() for gate in range(count)]

    def add_lstm_weights(self, depth, coupled, projects, diagonal=False):
        """Return the 17 inputs of one direction, and its output size."""
        units, peepholes = self.units, self.draw_bool()
        # LiteRT reads integer peepholes, and diagonal weights, as if the output size were the cell size.
        same_width = not projects or diagonal or (peepholes and self.scheme == "integer")
        width = units if same_width else units - 1

        def add_peephole():
            return self.add_integers(units, np.int16, 32767) if self.scheme == "integer" else self.add_weights(units)

        return [
            *self.make_per_gate(lambda: self.add_weights(units, depth), coupled),
            *self.make_per_gate(
                lambda: self.add_floats(units) if diagonal else self.add_weights(units, width), coupled
            ),
            *(self.make_per_gate(add_peephole, coupled, 3) if peepholes else [None] * 3),
            *self.make_per_gate(lambda: self.add_bias(units), coupled),
            self.add_weights(width, units) if projects else None,
            self.add_bias(width) if projects and self.draw_bool() else None,
        ], width

    def draw_invocations(self, count=3):
        def draw(shape):
            if self.scheme == "integer":
                return self.rng.integers(-128, 128, shape, np.int8)
            return self.rng.uniform(-1, 1.5, shape).astype(np.float32)

        return [[draw(shape) for shape in self.inputs] for _ in range(count)]

    def assert_matches(self):
        assert_matches_litert(self.writer, *self.draw_invocations(), tolerance=2e-5)


def write_lstm(layer, is_sequence, intermediates=5, diagonal=False):
    writer = layer.writer
    time_major = layer.draw_bool()
    coupled = layer.draw_bool()
    normalized = layer.draw_bool()
    leading = layer.get_sequence_shape(time_major, 0)[:2] if is_sequence else (layer.batch,)
    x = layer.add_input(*leading, layer.depth)
    weights, width = layer.add_lstm_weights(layer.depth, coupled, layer.draw_bool(), diagonal)
    options = layer.draw_lstm_options()
    if layer.scheme == "integer":
        stored = {"scale": layer.rng.uniform(0.004, 0.01), "zero_point": layer.draw_zero_point()}
        cell_scale = 2.0 ** layer.rng.integers(-15, -8)
        states = [
            layer.add_variable(width, "int8", **stored),
            layer.add_variable(layer.units, "int16", scale=cell_scale),
        ]
        norms = layer.make_per_gate(lambda: layer.add_integers(layer.units, np.int16, 32767, 1), coupled)
        y = writer.add_output((*leading, width), "int8", **stored)
    else:
        states = [layer.add_variable(width), layer.add_variable(layer.units)]
        norms = layer.make_per_gate(lambda: layer.add_floats(layer.units), coupled)
        y = writer.add_output((*leading, width))
    inputs = [x, *weights, *states, *(norms if normalized else [None] * 4 * layer.draw_bool())]
    if is_sequence:
        options |= {"time_major": time_major, "diagonal_recurrent_tensors": diagonal}
        names = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTMOptions"
    else:
        names = "LSTM", "LSTMOptions"
    operator = writer.add_operator(names[0], inputs, [y], names[1], **options)
    if layer.scheme == "integer":
        gates = [writer.add_tensor([0], "int16", scale=layer.rng.uniform(1e-4, 4e-4)) for _ in range(intermediates - 1)]
        hidden = writer.add_tensor(
            [0], "int8", scale=layer.rng.uniform(0.004, 0.01), zero_point=layer.draw_zero_point()
        )
        operator.intermediates = [*gates, hidden]


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("scheme", ["float", "hybrid", "integer"])
def test_lstm(scheme, seed):
    layer = LayerBuilder(seed, scheme)
    write_lstm(layer, is_sequence=seed % 3 > 0)
    layer.assert_matches()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("scheme", ["float", "hybrid"])
def test_lstm_with_diagonal_recurrence(scheme, seed):
    layer = LayerBuilder(seed, scheme)
    write_lstm(layer, is_sequence=True, diagonal=True)
    layer.assert_matches()


def test_lstm_rejects_8_bit_gates():
    layer = LayerBuilder(0, "integer")
    write_lstm(layer, is_sequence=False, intermediates=12)
    with pytest.raises(NeurunError, match="5 intermediates"):
        run_neurun(layer.writer.to_bytes(), *layer.draw_invocations(1))


def write_outputs(layer, time_major, merge, widths):
    return [
        layer.writer.add_output(layer.get_sequence_shape(time_major, w)) for w in ([sum(widths)] if merge else widths)
    ]


@pytest.mark.parametrize("seed", range(9))
@pytest.mark.parametrize("scheme", ["float", "hybrid"])
def test_bidirectional_lstm(scheme, seed):
    layer = LayerBuilder(seed, scheme)
    time_major, merge, coupled = layer.draw_bool(), layer.draw_bool(), layer.draw_bool()
    if merge and not time_major:
        layer.batch = 1  # LiteRT reads out of the bounds of its state for later batch items.
    has_auxiliary, has_weights = seed % 3 > 0, seed % 3 > 1
    x = layer.add_input(*layer.get_sequence_shape(time_major, layer.depth))
    auxiliary = layer.add_input(*layer.get_sequence_shape(time_major, layer.depth)) if has_auxiliary else None
    directions, widths = zip(*(layer.add_lstm_weights(layer.depth, coupled, seed % 2) for _ in range(2)), strict=True)
    states = [layer.add_variable(size) for width in widths for size in (width, layer.units)]
    extra = [
        layer.add_weights(layer.units, layer.depth) if has_weights and not (coupled and gate % 4 == 0) else None
        for gate in range(8)
    ]
    layer.writer.add_operator(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        [x, *directions[0], *directions[1], *states, auxiliary, *extra],
        write_outputs(layer, time_major, merge, widths),
        "BidirectionalSequenceLSTMOptions",
        time_major=time_major,
        merge_outputs=merge,
        **layer.draw_lstm_options(),
    )
    layer.assert_matches()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_float", [True, False])
def test_basic_lstm(is_float, seed):
    layer = LayerBuilder(seed, "float")
    rng, writer, batch, depth, units = layer.rng, layer.writer, layer.batch, layer.depth, layer.units
    uint8_spec = {} if is_float else {"dtype": "uint8", "scale": 1 / 128, "zero_point": 128}
    int16_spec = {} if is_float else {"dtype": "int16", "scale": 2**-11}
    x, last, cell = (
        writer.add_input((batch, w), **kind)
        for w, kind in ((depth, uint8_spec), (units, uint8_spec), (units, int16_spec))
    )
    if is_float:
        weights, bias = layer.add_floats(4 * units, depth + units), layer.add_floats(4 * units)
        values = [rng.normal(size=(batch, width)).astype(np.float32) for width in (depth, units, units)]
    else:
        stored = rng.integers(0, 256, (4 * units, depth + units), np.uint8)
        weights = writer.add_constant(stored, scale=0.007, zero_point=120)
        bias = writer.add_constant(rng.integers(-9000, 9000, 4 * units, np.int32), scale=0.007 / 128)
        values = [rng.integers(0, 256, (batch, width), np.uint8) for width in (depth, units)]
        values.append(rng.integers(-20000, 20000, (batch, units), np.int16))
    results = ((units, uint8_spec), (units, int16_spec), (depth + units, uint8_spec), (4 * units, int16_spec))
    outputs = [writer.add_output((batch, width), **kind) for width, kind in results]
    options = {"kernel_type": 1, "fused_activation_function": "TANH"}
    writer.add_operator("LSTM", [x, last, weights, bias, cell], outputs, "LSTMOptions", **options)
    assert_matches_litert(writer, values)


def add_rnn_inputs(layer):
    units = layer.units
    return [
        layer.add_weights(units, layer.depth),
        layer.add_weights(units, units),
        layer.add_floats(units),
        layer.add_variable(units),
    ]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("scheme", ["float", "hybrid"])
def test_rnn(scheme, seed):
    layer = LayerBuilder(seed, scheme)
    options, leading, names = layer.draw_options(), (layer.batch,), ("RNN", "RNNOptions")
    if seed % 3:
        options["time_major"] = seed % 3 == 1
        leading = layer.get_sequence_shape(options["time_major"], 0)[:2]
        names = "UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNNOptions"
    inputs = [layer.add_input(*leading, layer.depth), *add_rnn_inputs(layer)]
    layer.writer.add_operator(names[0], inputs, [layer.writer.add_output((*leading, layer.units))], names[1], **options)
    layer.assert_matches()


@pytest.mark.parametrize(
    ("scheme", "seed"), [*(("float", seed) for seed in range(9)), *(("hybrid", seed) for seed in (0, 2, 3, 5))]
)
def test_bidirectional_rnn(scheme, seed):
    layer = LayerBuilder(seed, scheme)
    # LiteRT runs a time-major hybrid sequence repeatedly, and passes the wrong input to a
    # batch-major backward direction.
    time_major, merge = scheme == "float" and (seed % 3 == 1 or layer.draw_bool()), layer.draw_bool()
    inputs = [
        layer.add_input(*layer.get_sequence_shape(time_major, layer.depth)),
        *add_rnn_inputs(layer),
        *add_rnn_inputs(layer),
    ]
    inputs.append(layer.add_input(*layer.get_sequence_shape(time_major, layer.depth)) if seed % 3 else None)
    inputs += [layer.add_weights(layer.units, layer.depth) if seed % 3 > 1 else None for _ in range(2)]
    layer.writer.add_operator(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        inputs,
        write_outputs(layer, time_major, merge, [layer.units] * 2),
        "BidirectionalSequenceRNNOptions",
        time_major=time_major,
        merge_outputs=merge,
        **layer.draw_options(),
    )
    layer.assert_matches()


def test_rnn_rejects_broadcast_bias():
    layer = LayerBuilder(0, "float")
    inputs = [layer.add_input(layer.batch, layer.depth), *add_rnn_inputs(layer)]
    inputs[3] = layer.add_floats(1)
    layer.writer.add_operator("RNN", inputs, [layer.writer.add_output((layer.batch, layer.units))], "RNNOptions")
    with pytest.raises(NeurunError, match=f"input 3: expected {layer.units} elements, got 1"):
        run_neurun(layer.writer.to_bytes(), *layer.draw_invocations(1))


def write_svdf(layer, memory_type=np.int16, memory_zero_point=0, memory_scale=1e-4):
    rank, memory = layer.rng.integers(1, [4, 6]).tolist()
    filters, options = layer.units * rank, layer.draw_options()
    inputs = [layer.add_input(layer.batch, layer.depth), layer.add_weights(filters, layer.depth)]
    if layer.scheme == "integer":
        options["fused_activation_function"] = "RELU"
        inputs.append(
            layer.writer.add_constant(layer.rng.integers(-127, 128, (filters, memory)).astype(memory_type), scale=0.004)
        )
        state = layer.add_variable(filters * memory, memory_type, scale=memory_scale, zero_point=memory_zero_point)
        y = layer.writer.add_output((layer.batch, layer.units), "int8", scale=0.02, zero_point=layer.draw_zero_point())
    else:
        inputs.append(layer.add_weights(filters, memory))
        state, y = layer.add_variable(filters * memory), layer.writer.add_output((layer.batch, layer.units))
    inputs += [layer.add_bias(layer.units) if layer.draw_bool() else None, state]
    layer.writer.add_operator("SVDF", inputs, [y], "SVDFOptions", rank=rank, **options)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("scheme", ["float", "hybrid", "integer"])
def test_svdf(scheme, seed):
    layer = LayerBuilder(seed, scheme)
    write_svdf(layer)
    assert_matches_litert(layer.writer, *layer.draw_invocations(7))


@pytest.mark.parametrize("seed", range(3))
def test_svdf_int8_state_matches_int16_without_saturation(seed):
    int8_layer, int16_layer = LayerBuilder(seed, "integer"), LayerBuilder(seed, "integer")
    write_svdf(int8_layer, np.int8, memory_zero_point=9, memory_scale=0.08)
    write_svdf(int16_layer, np.int16, memory_scale=0.08)
    frames = int8_layer.draw_invocations(7)
    actual = run_neurun(int8_layer.writer.to_bytes(), *frames)
    expected = run_litert(int16_layer.writer.to_bytes(), *frames)
    assert np.unique(expected).size > 10
    assert_close(np.array(actual), np.array(expected))


def test_svdf_int8_state_model_runs():
    content = require_public_file("models/tflm__keyword_scrambled_8bit.tflite").read_bytes()
    frames = np.random.default_rng(0).integers(-30000, 30000, (3, 1, 1, 96), np.int16)
    assert [scores.shape for (scores,) in run_neurun(content, *frames)] == [(1, 2)] * 3
