import io

import numpy as np
import pytest
from PIL import Image

from neurun_viz.core.ops import registry
from neurun_viz.core.support.errors import NeurunError
from tests.support.onnx_writer import make_single_node_model
from tests.support.oracles import assert_close, assert_matches_onnxruntime, run_neurun, run_onnxruntime

STRINGS = np.array([["a b  c", " lead", "trail "], ["", "é,日本,,x", ",a"]])


def run_model(model, inputs):
    return run_neurun(model.SerializeToString(), list(inputs.values()))[0]


def test_delegated_operators_are_all_tested():
    assert {definition.type for definition in registry.iter_definitions() if definition.uses_onnx_reference} == {
        "DequantizePacked",  # In test_quantization.py
        "Det",
        "ImageDecoder",
        "StringConcat",
        "TfIdfVectorizer",
    }


@pytest.mark.parametrize("dims", [(1, 1), (4, 4), (2, 3, 5, 5)])
def test_det(dims):
    x = np.random.default_rng(0).normal(size=dims).astype(np.float32)
    assert_matches_onnxruntime(*make_single_node_model("Det", [x]))


def test_det_of_float16():
    (result,) = run_model(*make_single_node_model("Det", [np.float16([[1, 2], [3, 4]])]))
    assert_close(result, np.array(-2, np.float16))


def test_reference_failure_raises_neurun_error():
    with pytest.raises(NeurunError, match=r"Det .*onnx.reference failed"):
        run_model(*make_single_node_model("Det", [np.zeros((2, 3), np.float32)]))


@pytest.mark.parametrize(("pixel_format", "step"), [("RGB", 1), ("BGR", -1)])
def test_image_decoder_round_trips_png(pixel_format, step):
    """ONNX Runtime has no ImageDecoder."""
    pixels, stream = np.random.default_rng(0).integers(0, 256, (3, 5, 3), np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG")
    encoded = np.frombuffer(stream.getvalue(), np.uint8)
    assert_close(
        run_model(*make_single_node_model("ImageDecoder", [encoded], pixel_format=pixel_format))[0], pixels[..., ::step]
    )


def test_string_concat():
    model, inputs = make_single_node_model("StringConcat", [STRINGS, STRINGS[0]])
    (result,) = run_model(model, inputs)
    assert (result.dtype.kind, result.tolist()) == ("U", run_onnxruntime(model, inputs)[0].tolist())


@pytest.mark.parametrize("seed", range(30))
def test_tf_idf(seed):
    rng = np.random.default_rng(seed)
    ngrams = [rng.permutation(np.argwhere(np.ones((3,) * size)))[: rng.integers(1, 4)] for size in (1, 2, 3)]
    pool, count = np.concatenate([gram.ravel() for gram in ngrams]), sum(map(len, ngrams))
    x = rng.integers(0, 3, [(9,), (2, 9)][seed % 2])
    low, high = sorted(rng.integers(1, 4, 2).tolist())
    pools = {"pool_strings": pool.astype(str).tolist()} if seed % 5 == 0 else {"pool_int64s": pool.tolist()}
    model, inputs = make_single_node_model(
        "TfIdfVectorizer",
        [x.astype(str) if "pool_strings" in pools else x],
        mode=["TF", "IDF", "TFIDF"][seed % 3],
        min_gram_length=low,
        max_gram_length=high,
        max_skip_count=int(rng.choice([0, 1, 20])),
        ngram_counts=[0, ngrams[0].size, ngrams[0].size + ngrams[1].size],
        ngram_indexes=rng.permutation(count).tolist(),
        weights=rng.random(count).tolist() if rng.random() < 0.7 else None,
        **pools,
    )
    assert_matches_onnxruntime(model, inputs)
