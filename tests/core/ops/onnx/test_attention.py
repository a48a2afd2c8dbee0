"""ONNX's attention operations against ONNX Runtime, or against onnx's reference where it has no kernel."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.support.onnx_writer import make_single_node_model
from tests.support.oracles import assert_close, assert_matches_onnxruntime, run_neurun


def draw_normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def draw_attention(seed):
    rng = np.random.default_rng(seed)
    batch, heads, groups, length, past = rng.integers(1, [3, 3, 4, 5, 4]).tolist()
    dims = [(batch, heads * groups, length, 4), (batch, heads, length, 4), (batch, heads, length, 6)]
    attributes = {"is_causal": seed // 2 % 2, "scale": [None, 0.3][rng.integers(2)], "softcap": 1.5 * rng.integers(2)}
    caches = [draw_normal(rng, batch, heads, past, size) for size in (4, 6)] if seed % 3 else []
    if seed % 2:
        dims = [(batch, length, count * size) for _, count, _, size in dims]
        attributes |= {"q_num_heads": heads * groups, "kv_num_heads": heads}
    bias = draw_normal(rng, *(batch, 1, length, length + past * bool(caches))[rng.integers(3) :])
    return [
        *(draw_normal(rng, *shape) for shape in dims),
        [None, bias, bias > -0.5][rng.integers(3)],
        *caches,
    ], attributes


def assert_matches_reference(model, inputs):
    (actual_outputs,) = run_neurun(model.SerializeToString(), inputs.values())
    for actual, expected in zip(actual_outputs, ReferenceEvaluator(model).run(None, inputs), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("seed", range(24))
def test_attention(seed):
    arguments, attributes = draw_attention(seed)
    outputs = 3 if len(arguments) > 4 else 1
    assert_matches_onnxruntime(*make_single_node_model("Attention", arguments, outputs=outputs, opset=23, **attributes))


@pytest.mark.parametrize("seed", range(12))
def test_attention_with_window_padding_and_qk_output(seed):
    arguments, attributes = draw_attention(seed)
    attributes |= {"left_window_size": seed % 3 - 1, "qk_matmul_output_mode": 2 + seed // 6}
    if not attributes["is_causal"]:
        attributes["right_window_size"] = 1
    if len(arguments) == 4:
        arguments += [None, None, np.full(len(arguments[0]), max(arguments[1].shape[-2] - 1, 1))]
    assert_matches_reference(*make_single_node_model("Attention", arguments, outputs=4, opset=25, **attributes))


@pytest.mark.parametrize("seed", range(8))
def test_rotary_embedding(seed):
    rng = np.random.default_rng(seed)
    x, pairs = draw_normal(rng, 2, 3, 5, 8) if seed % 2 else draw_normal(rng, 2, 5, 24), [4, 2][seed // 2 % 2]
    tables = [draw_normal(rng, *((9,) if seed % 3 else (2, 5)), pairs) for _ in range(2)]
    arguments = [x, *tables, rng.integers(0, 9, (2, 5)) if seed % 3 else None]
    attributes = {"interleaved": seed // 4, "rotary_embedding_dim": 2 * pairs % 8, "num_heads": 3}
    assert_matches_onnxruntime(*make_single_node_model("RotaryEmbedding", arguments, opset=23, **attributes))


@pytest.mark.parametrize("heads", [(4, 2, 0), (2, 2, 4)])
@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
def test_linear_attention(rule, heads):
    rng, (queries, keys, values) = np.random.default_rng(0), heads
    state_heads = values or keys
    arguments = [
        *(draw_normal(rng, 2, 5, width) / 2 for width in (queries * 3, keys * 3, state_heads * 4)),
        draw_normal(rng, 2, state_heads, 3, 4) if values else None,
        -abs(draw_normal(rng, 2, 5, state_heads * (3 if values else 1))) if "gated" in rule else None,
        abs(draw_normal(rng, 2, 5, 1 if values else state_heads)) if "delta" in rule else None,
    ]
    attributes = {"q_num_heads": queries, "kv_num_heads": keys, "v_num_heads": values, "update_rule": rule}
    assert_matches_reference(*make_single_node_model("LinearAttention", arguments, outputs=3, opset=29, **attributes))
