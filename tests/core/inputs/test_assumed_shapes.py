import json

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from neurun_viz.core.inputs import convert_inputs
from neurun_viz.core.ir import DataType
from tests.support.command_line import run_cli
from tests.support.graphs import GraphBuilder
from tests.support.onnx_text import parse_onnx


def fill_inputs(inputs, provided):
    builder = GraphBuilder(dialect="ai.onnx")
    indices = {name: builder.add_input(dims, dtype, name=name) for name, (dtype, dims) in inputs.items()}
    (frame,) = convert_inputs(builder.build_model(0), provided).frames
    return {name: frame[index] for name, index in indices.items()}


@pytest.mark.parametrize("past_length", [0, 3])
@pytest.mark.parametrize(
    ("batch", "new", "past", "total"),
    [
        ("batch_size", "sequence_length", "past_sequence_length", "past_sequence_length + 1"),
        ("batch", "seq_len", "past_seq_len", "total_seq_len"),
        ("batch", "sequence", "sequence", "sequence"),
        ("B", "S", "P", "T"),
        (None, None, None, None),
    ],
)
def test_decoder_inputs_agree_with_cache(batch, new, past, total, past_length):
    inputs = {
        "attention_mask": (DataType.INT64, (batch, total)),
        "input_ids": (DataType.INT64, (batch, new)),
        "position_ids": (DataType.INT64, (batch, new)),
        "past_key_values.0.key": (DataType.FLOAT32, (batch, 4, past, 8)),
        "past_key_values.0.value": (DataType.FLOAT32, (batch, 4, past, 8)),
        "use_cache_branch": (DataType.BOOL, (1,)),
        "total_seq_len": (DataType.INT32, ()),
    }
    provided = {"input_ids": np.ones((2, 5), np.int64)}
    if past_length:
        provided["past_key_values.0.key"] = np.ones((2, 4, past_length, 8), np.float32)

    values = fill_inputs(inputs, provided)

    assert values["past_key_values.0.value"].shape == (2, 4, past_length, 8)
    assert_array_equal(values["attention_mask"], np.ones((2, past_length + 5), np.int64), strict=True)
    assert values["position_ids"].tolist() == [list(range(past_length, past_length + 5))] * 2
    assert values["use_cache_branch"].item() == bool(past_length)
    assert values["total_seq_len"] == past_length + 5


def test_fixed_size_cache_starts_with_zeros_and_causal_mask():
    inputs = {
        "tokens": (DataType.INT32, (1, 2)),
        "kv_cache_k_0": (DataType.FLOAT32, (1, 3, 2, 4)),
        "mask": (DataType.FLOAT32, (1, 1, 2, 3)),
    }
    values = fill_inputs(inputs, {})

    assert values["kv_cache_k_0"].shape == (1, 3, 2, 4) and not values["kv_cache_k_0"].any()
    assert values["mask"][0, 0].tolist() == [[0, -np.inf, -np.inf], [0, 0, -np.inf]]


@pytest.mark.parametrize(("name", "is_zero"), [("state", True), ("h0", True), ("encoder_hidden_states", False)])
def test_recurrent_state_starts_with_zeros(name, is_zero):
    values = fill_inputs({"x": (DataType.FLOAT32, (1, 4)), name: (DataType.FLOAT32, (2, 1, 8))}, {})
    assert values[name].any() != is_zero


@pytest.mark.parametrize(("arguments", "length"), [([], 16), (["--dim", "length=5"], 5)])
def test_commands_share_assumed_shapes(arguments, length, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(parse_onnx("main (float[batch,length,4] x, float[4,8] w) => (float[?,?,8] y) { y = MatMul(x, w) }"), path)

    info, plan, run = (json.loads(run_cli(name, path, *arguments, "--json").out) for name in ("info", "plan", "run"))

    assert info["assumed_shapes"] == plan["assumed_shapes"] == {"x": [1, length, 4]}
    assert info["inputs"][0]["shape"][0] == "batch"
    assert info["macs"] == length * 4 * 8
    assert plan["arena_bytes"] >= length * 8 * 4 and not plan["dynamic_operands"]
    assert run["outputs"]["y"]["shape"] == [1, length, 8]
    for command in (["info"], ["plan"], ["view"], ["export", "-o", tmp_path / "out.dot"]):
        result = run_cli(*command, path, *arguments)
        assert f"assumed shapes: x 1×{length}×4" in result.out + result.err


@pytest.mark.parametrize("size", [2, "length"])
def test_run_reports_loader_notes(size, tmp_path):
    onnx.save(parse_onnx(f"main (float[{size}] x) => (float[3] y) {{ y = Neg(x) }}"), tmp_path / "model.onnx")

    result = run_cli("run", tmp_path / "model.onnx", "--json")

    assert "declared" in result.err and "declared" in json.loads(result.out)["notes"][0]
