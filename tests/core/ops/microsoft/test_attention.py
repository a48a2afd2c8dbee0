"""The transformer operations of com.microsoft against ONNX Runtime."""

import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.onnx_writer import make_single_node_model
from tests.support.oracles import assert_close, assert_matches_onnxruntime, run_neurun, run_onnxruntime
from tests.support.random_values import draw_array


class CaseGenerator:
    def __init__(self, seed):
        self.rng, self.dtype = np.random.default_rng(seed), np.float16 if seed % 5 == 4 else np.float32
        self.batch, self.length, self.heads, self.past = self.rng.integers([1, 1, 1, 1], [4, 6, 4, 5]).tolist()
        self.size = 16
        self.width = self.heads * self.size

    def draw_normal(self, *shape, deviation=1.0):
        return self.rng.normal(0, deviation, shape).astype(self.dtype)

    def draw_optional(self, value=True):
        return value if self.rng.integers(2) else None

    def draw_integers(self, low, high, *shape, dtype=np.int32):
        return self.rng.integers(low, high, shape, dtype, endpoint=True)

    def draw_mask(self, form, keys):
        return {
            "none": None,
            "ends": self.draw_integers(1, keys, self.batch),
            "ends and starts": np.concatenate(
                [np.full(self.batch, keys), self.draw_integers(0, keys - 1, self.batch)]
            ).astype(np.int32),
            "keys": self.draw_integers(0, 1, self.batch, keys) | np.eye(1, keys, dtype=np.int32),
            "pairs": self.draw_integers(0, 1, self.batch, self.length, keys) | np.eye(1, keys, dtype=np.int32),
        }[form]

    def draw_attributes(self, mask):
        # A fully masked query has weights that are rounding noise.
        causal = None if mask == "ends and starts" else self.draw_optional(1)
        filter_value = self.draw_optional(-3.0)
        return {
            "num_heads": self.heads,
            "unidirectional": causal,
            "scale": self.draw_optional(0.1),
            "mask_filter_value": filter_value,
        }

    def check_node(self, type, arguments, **options):
        model, inputs = make_single_node_model(type, arguments, domain="com.microsoft", **options)
        assert_matches_onnxruntime(model, inputs, 2e-3 if self.dtype == np.float16 else 1e-5)


MASKS = ["none", "ends", "ends and starts", "keys", "pairs"]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("mask", MASKS)
def test_attention(mask, seed):
    d = CaseGenerator(seed + 10 * MASKS.index(mask))
    past = d.draw_normal(2, d.batch, d.heads, d.past, d.size) if seed % 2 else None
    keys, sizes = d.length + d.past * (seed % 2), [d.width, d.width, d.width // (2 if seed == 2 else 1)]
    bias = (
        d.draw_optional(d.draw_normal(d.draw_optional(d.batch) or 1, d.draw_optional(d.heads) or 1, d.length, keys))
        if past is None
        else None
    )
    arguments = [
        d.draw_normal(d.batch, d.length, 7),
        d.draw_normal(7, sum(sizes), deviation=0.4),
        d.draw_normal(sum(sizes)),
        d.draw_mask(mask, keys),
        past,
        bias,
    ]
    sizes = sizes if seed == 2 else None
    d.check_node(
        "Attention",
        arguments,
        outputs=1 if sizes else 2,
        constant=(1, 2),
        qkv_hidden_sizes=sizes,
        **d.draw_attributes(mask),
    )


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 5, 6, 7, 8])
def test_quantized_attention(seed):
    d, mask = CaseGenerator(seed), MASKS[seed % 5]
    columns, dtype = 3 * d.width, np.int8 if seed % 2 else np.uint8
    dims = (columns,) if seed % 3 else ()
    past = d.draw_optional(d.draw_normal(2, d.batch, d.heads, d.past, d.size))
    arguments = [
        d.draw_integers(0, 255, d.batch, d.length, 9, dtype=np.uint8),
        d.draw_integers(-60 * (seed % 2), 60, 9, columns, dtype=dtype),
        d.draw_normal(columns),
        np.float32(0.01),
        d.rng.uniform(0.005, 0.01, dims).astype(np.float32),
        d.draw_mask(mask, d.length + (0 if past is None else d.past)),
        d.draw_optional(np.uint8(120)),
        d.draw_optional(d.draw_integers(0, 30, *dims, dtype=dtype)),
        past,
    ]
    d.check_node("QAttention", arguments, outputs=2, constant=(1, 2, 4), **d.draw_attributes(mask))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("mask", ["none", "ends", "keys", "pairs"])
def test_multi_head_attention(mask, seed):
    d = CaseGenerator(seed + 10 * MASKS.index(mask))
    form = ["self", "cached", "cross", "cached", "self", "split_heads"][seed]
    attributes = d.draw_attributes(mask)
    new = d.length + 2 * (form in ("cross", "split_heads"))
    if new != d.length:
        attributes["unidirectional"] = None
    keys = new + d.past * (form == "cached")
    dims = (d.batch, d.heads, new, d.size) if form == "split_heads" else (d.batch, new, d.width)
    arguments = [
        d.draw_normal(d.batch, d.length, d.width),
        d.draw_normal(*dims),
        d.draw_normal(*dims),
        d.draw_optional(d.draw_normal(3 * d.width)),
        d.draw_mask(mask, keys),
        d.draw_optional(d.draw_normal(1, d.heads, d.length, keys)),
        *(d.draw_normal(d.batch, d.heads, d.past, d.size) for _ in range(2 * (form == "cached"))),
    ]
    d.check_node("MultiHeadAttention", arguments, outputs=3 if form == "cached" else 1, **attributes)


@pytest.mark.parametrize("packed", [2, 3])
def test_multi_head_attention_packed_inputs_match_separate_inputs(packed):
    d = CaseGenerator(3)
    parts = d.draw_normal(3, d.batch, d.length, d.heads, d.size)
    separate = list(parts.reshape(3, d.batch, d.length, -1))
    results = []
    for arguments in (separate, [*separate[: 3 - packed], np.stack(parts[3 - packed :], 3)]):
        model, inputs = make_single_node_model(
            "MultiHeadAttention", arguments, domain="com.microsoft", num_heads=d.heads
        )
        results.append(run_neurun(model.SerializeToString(), inputs.values())[0][0])
    np.testing.assert_array_equal(*results, strict=True)


@pytest.mark.parametrize("seed", range(45))
def test_group_query_attention(seed):
    d = CaseGenerator(seed)
    phase, groups = ["prompt", "token", "chunk"][seed % 3], d.draw_optional(2) or 1
    batch, length = (1 if phase == "chunk" else d.batch), (1 if phase == "token" else d.length)
    total = length + (0 if phase == "prompt" else d.past)
    last = d.draw_integers(1, total - 1, batch) if phase == "token" else np.full(batch, total - 1, np.int32)
    last[0] = total - 1
    capacity, do_rotary = total - length + d.rng.choice([0, 9]), d.draw_optional()
    qkv = [d.draw_normal(batch, length, d.width * count) for count in (groups, 1, 1)]
    arguments = [
        *([np.concatenate(qkv, 2), None, None] if d.draw_optional() else qkv),
        *(d.draw_normal(batch, d.heads, capacity, d.size) if capacity else None for _ in range(2)),
        last,
        np.array(total, np.int32),
        *(d.draw_normal(20, d.size // 2, deviation=0.7) if do_rotary else None for _ in range(2)),
        d.draw_optional(d.draw_integers(0, 14, batch, length, dtype=np.int64)) if do_rotary else None,
        d.draw_optional(d.draw_normal(batch, 1, length, total)),
        d.draw_optional(d.draw_normal(d.heads * groups)),
    ]
    attributes = {
        "scale": d.draw_optional(0.2),
        "softcap": d.draw_optional(2.0),
        "do_rotary": do_rotary,
        "rotary_interleaved": d.draw_optional(1),
        "smooth_softmax": d.draw_optional(1),
        **({"causal": 0} if seed % 7 == 0 else {"local_window_size": d.draw_optional(2)}),
    }
    d.check_node(
        "GroupQueryAttention", arguments, outputs=3, num_heads=d.heads * groups, kv_num_heads=d.heads, **attributes
    )


@pytest.mark.parametrize("seed", range(24))
def test_group_query_attention_with_sliding_cache(seed):
    d = CaseGenerator(seed)
    batch, length = ((d.batch, 1), (1, 7), (d.batch, 9))[seed % 3]
    capacity, last = 3 + seed % 4, length - 1 + d.draw_integers(0, 12, batch) * (seed % 3 < 2)
    arguments = [
        *(d.draw_normal(batch, length, d.width) for _ in range(3)),
        *(d.draw_normal(batch, d.heads, capacity, d.size) for _ in range(2)),
        last,
        np.int32(last.max() + 1),
        *(d.draw_normal(30, d.size // 2, deviation=0.7) for _ in range(2)),
    ]
    attributes = {"local_window_size": 3, "sliding_window_cache": 1, "do_rotary": 1}
    heads = {"num_heads": d.heads, "kv_num_heads": d.heads}
    model, inputs = make_single_node_model(
        "GroupQueryAttention", arguments, outputs=3, domain="com.microsoft", **attributes, **heads
    )
    (actual_outputs,), expected_outputs = (
        run_neurun(model.SerializeToString(), inputs.values()),
        run_onnxruntime(model, inputs),
    )
    assert_close(actual_outputs[0], expected_outputs[0])
    for actual, expected in zip(actual_outputs[1:], expected_outputs[1:], strict=True):
        # Rows beyond the cached length are unspecified; neurun-viz writes zeros.
        assert (np.count_nonzero(actual[:, 0, :, 0], axis=1) >= np.minimum(last + 1, 3)).all()
        assert_close(actual, np.where(actual == 0, 0, expected))


@pytest.mark.parametrize("seed", range(4))
def test_quantized_embed_layer_normalization(seed):
    d, dtype = CaseGenerator(seed), ("uint8", "int8")[seed // 2]
    tables = [draw_array(d.rng, (10, d.width), dtype) for _ in range(3)] + [*draw_array(d.rng, (2, d.width), dtype)]
    ids = [d.draw_integers(0, 9, d.batch, d.length) for _ in range(2)]
    arguments = [*ids, *tables, None, *np.float32(d.rng.uniform(0.01, 0.02, 5)), *draw_array(d.rng, 5, dtype)]
    for slot in (1, 4, 10, 15) if seed % 2 else ():
        arguments[slot] = None
    d.check_node("QEmbedLayerNormalization", arguments, outputs=2, epsilon=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_rotary_embedding(seed):
    d = CaseGenerator(seed)
    x = d.draw_normal(d.batch, d.heads, d.length, d.size) if seed % 2 else d.draw_normal(d.batch, d.length, d.width)
    positions = d.draw_integers(0, 9, *((1,) if seed % 3 else (d.batch, d.length)), dtype=np.int64)
    partial = d.draw_optional({"rotary_embedding_dim": 8, "num_heads": d.heads}) or {}
    tables = [d.draw_normal(20, 4 if partial else 8) for _ in range(2)]
    d.check_node("RotaryEmbedding", [x, positions, *tables], interleaved=d.draw_optional(1), **partial)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("type", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_skip_layer_normalization(type, seed):
    d = CaseGenerator(seed)
    dims = (d.batch, d.length, d.width)
    optional = [d.draw_optional(d.draw_normal(d.width)) for _ in range(1 if "Simplified" in type else 2)]
    arguments = [d.draw_normal(*dims), d.draw_normal(*dims[seed % 2 :]), d.draw_normal(d.width), *optional]
    d.check_node(type, arguments, outputs=4 if seed % 3 else 1, epsilon=d.draw_optional(0.1))


@pytest.mark.parametrize("seed", range(6))
def test_embed_layer_normalization(seed):
    d, has_segments = CaseGenerator(seed), seed % 2
    dims = (d.batch, d.length)
    arguments = [
        d.draw_integers(0, 10, *dims),
        d.draw_integers(0, 1, *dims) if has_segments else None,
        d.draw_normal(11, d.width),
        d.draw_normal(8, d.width),
        d.draw_normal(2, d.width) if has_segments else None,
        d.draw_normal(d.width),
        d.draw_normal(d.width),
        d.draw_optional((np.arange(d.length) < d.draw_integers(1, d.length, d.batch, 1)).astype(np.int32)),
        d.draw_optional(d.draw_integers(0, 7, d.draw_optional(d.batch) or 1, d.length)),
    ]
    d.check_node("EmbedLayerNormalization", arguments, outputs=3, epsilon=d.draw_optional(0.1))


def test_embed_layer_normalization_rejects_negative_input_id():
    table, vector = np.ones((4, 2), np.float32), np.ones(2, np.float32)
    arguments = [np.array([[1, -1]], np.int32), None, table, table, None, vector, vector]
    model, inputs = make_single_node_model("EmbedLayerNormalization", arguments, domain="com.microsoft")
    with pytest.raises(NeurunError, match="input_ids: value -1 is out of range"):
        run_neurun(model.SerializeToString(), inputs.values())


@pytest.mark.parametrize("attribute", ["do_rotary", "past_present_share_buffer"])
def test_attention_rejects_unsupported_attributes(attribute):
    arguments = [np.ones(dims, np.float32) for dims in [(1, 2, 4), (4, 12), (12,)]]
    model, inputs = make_single_node_model(
        "Attention", arguments, domain="com.microsoft", num_heads=2, **{attribute: 1}
    )
    with pytest.raises(NeurunError, match=f"unsupported attribute or input '{attribute}'"):
        run_neurun(model.SerializeToString(), inputs.values())
