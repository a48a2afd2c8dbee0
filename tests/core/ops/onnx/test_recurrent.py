"""RNN, GRU, LSTM and DynamicQuantizeLSTM against ONNX Runtime."""

import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.onnx_writer import make_single_node_model
from tests.support.oracles import assert_close, assert_matches_onnxruntime, run_neurun, run_onnxruntime
from tests.support.public_data import require_public_file

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ACTIVATION_COUNTS = {"RNN": 1, "GRU": 2, "LSTM": 3}
PARAMETERS = {
    **dict.fromkeys(["Sigmoid", "Tanh", "Relu", "Softsign", "Softplus"], 0),
    **dict.fromkeys(["LeakyRelu", "ThresholdedRelu", "Elu"], 1),
    **dict.fromkeys(["Affine", "HardSigmoid", "ScaledTanh"], 2),
}


def draw_node(type, seed, units=None):
    """Return the arguments, output count and attributes of a random node."""
    rng = np.random.default_rng(seed)
    seq_length, batch, depth, default_units = rng.integers([1, 1, 1, 2], [6, 4, 9, 9]).tolist()
    units, direction = units or default_units, ["forward", "reverse", "bidirectional"][seed % 3]
    directions, rows = 1 + (direction == "bidirectional"), GATES[type] * units

    def draw_uniform(*shape):
        return rng.uniform(-0.6, 0.6, shape).astype(np.float32)

    def draw_optional(value):
        return value if rng.integers(2) else None

    arguments = [
        draw_uniform(seq_length, batch, depth) * 3,
        draw_uniform(directions, rows, depth),
        draw_uniform(directions, rows, units) / np.float32(units**0.5),
        draw_optional(draw_uniform(directions, 2 * rows)),
        draw_optional(rng.integers(0, seq_length + 1, batch, np.int32)),
        draw_optional(draw_uniform(directions, batch, units)),
    ]
    attributes = {"hidden_size": units, "direction": direction, "clip": draw_optional(0.8)}
    if type == "LSTM":
        arguments += [
            draw_optional(draw_uniform(directions, batch, units)),
            draw_optional(draw_uniform(directions, 3 * units)),
        ]
        attributes["input_forget"] = draw_optional(1)
    if type == "GRU":
        attributes["linear_before_reset"] = draw_optional(1)
    if seed % 2:
        names = rng.choice(list(PARAMETERS), directions * ACTIVATION_COUNTS[type]).tolist()
        attributes["activations"] = names
        for position, name in enumerate(["activation_alpha", "activation_beta"]):
            count = len(names) if type == "RNN" else sum(PARAMETERS[activation] > position for activation in names)
            attributes[name] = rng.uniform(0.2, 0.8, count).tolist() or None
    return arguments, 3 if type == "LSTM" else 2, attributes


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("type", GATES)
def test_recurrent(type, seed):
    arguments, outputs, attributes = draw_node(type, seed)
    opset, constant = [7, 14, 22][seed % 3], (1, 2, 3) if seed % 4 else ()
    assert_matches_onnxruntime(
        *make_single_node_model(type, arguments, outputs=outputs, constant=constant, opset=opset, **attributes), 2e-5
    )


@pytest.mark.parametrize("type", GATES)
def test_recurrent_runs_large_directions_separately(type):
    arguments, outputs, attributes = draw_node(type, 2, units=190)
    assert_matches_onnxruntime(*make_single_node_model(type, arguments, outputs=outputs, **attributes), 2e-5)


@pytest.mark.parametrize("seed", [0, 2, 4, 8])
@pytest.mark.parametrize("type", GATES)
def test_batch_first_is_time_first_transposed(type, seed):
    arguments, outputs, attributes = draw_node(type, seed)
    y, *states = run_onnxruntime(*make_single_node_model(type, arguments, outputs=outputs, **attributes))
    swapped = [a.swapaxes(0, 1) if a is not None and slot in (0, 5, 6) else a for slot, a in enumerate(arguments)]
    model, inputs = make_single_node_model(type, swapped, outputs=outputs, layout=1, **attributes)
    (actual_outputs,) = run_neurun(model.SerializeToString(), inputs.values())
    for actual, expected in zip(
        actual_outputs, [y.transpose(2, 0, 1, 3), *(s.swapaxes(0, 1) for s in states)], strict=True
    ):
        assert_close(actual, expected)


@pytest.mark.parametrize("type", GATES)
def test_recurrent_in_float16(type):
    arguments, outputs, attributes = draw_node(type, 2)
    float16_arguments = [a.astype(np.float16) if a is not None and a.dtype.kind == "f" else a for a in arguments]
    assert_matches_onnxruntime(*make_single_node_model(type, float16_arguments, outputs=outputs, **attributes), 1e-3)


@pytest.mark.parametrize("seed", range(0, 24, 2))
def test_dynamic_quantize_lstm(seed):
    arguments, outputs, attributes = draw_node("LSTM", seed)
    rng, dtype = np.random.default_rng(seed), np.uint8 if seed % 4 else np.int8
    for slot in (1, 2):
        directions, rows, depth = arguments[slot].shape
        dims, zero_point = (directions, rows) if seed % 8 > 3 else directions, 70 if seed % 4 else 0
        # Seven bits, because ONNX Runtime saturates pairs of 8-bit products on some processors.
        arguments[slot] = (rng.integers(-50, 50, (directions, depth, rows)) + zero_point).astype(dtype)
        arguments += [rng.uniform(0.005, 0.01, dims).astype(np.float32), np.full(dims, zero_point, dtype)]
    model, inputs = make_single_node_model(
        "DynamicQuantizeLSTM",
        arguments,
        outputs=outputs,
        constant=(1, 2, 8, 9, 10, 11),
        domain="com.microsoft",
        **attributes,
    )
    assert_matches_onnxruntime(model, inputs, 2e-5)


@pytest.mark.parametrize(
    ("slot", "value", "message"),
    [
        (3, np.zeros((1, 1), np.float32), "B: expected shape"),
        (4, np.array([9, 1], np.int32), "sequence_lens: value 9 is out of range"),
        (5, np.zeros((1, 1, 4), np.float32), "expected shape 1×2×4, got 1×1×4"),
    ],
)
def test_gru_rejects_invalid_inputs(slot, value, message):
    arguments = [np.ones(dims, np.float32) for dims in [(3, 2, 5), (1, 12, 5), (1, 12, 4)]] + [None] * 3
    arguments[slot] = value
    model, inputs = make_single_node_model("GRU", arguments, hidden_size=4)
    with pytest.raises(NeurunError, match=message):
        run_neurun(model.SerializeToString(), inputs.values())


@pytest.mark.parametrize(("name", "output"), [("byte_sb_bidi_lstm", "Add_26"), ("qlstm", "output")])
def test_lstm_matches_golden_files(name, output):
    golden = np.load(require_public_file(f"samples/tract__{name}_io.npz"))
    ((actual,),) = run_neurun(require_public_file(f"models/tract__{name}.onnx").read_bytes(), [golden["input"]])
    assert_close(actual, golden[output])
