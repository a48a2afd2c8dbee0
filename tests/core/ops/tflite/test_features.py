import numpy as np
import pytest

from tests.support.cases import assert_operation_matches_litert, build_tflite_case, i32
from tests.support.oracles import assert_matches_litert, run_litert, run_neurun
from tests.support.random_values import choose, draw_array, draw_dims, parametrize_seeds


@parametrize_seeds(6)
def test_rfft2d(rng):
    x = draw_array(rng, (*draw_dims(rng, rng.integers(2)), *draw_dims(rng, 2, 12)))
    assert_operation_matches_litert(
        "RFFT2D", [x, i32([choose(rng, 1, 4, 8), choose(rng, 2, 8, 16)])], ["complex64"], tolerance=1e-6
    )


@pytest.mark.parametrize("row_bytes", [1, 3, 4, 12, 13, 28, 29, 60, 61, 124, 200])
@pytest.mark.parametrize("projection", [1, 2])
def test_lsh_projection_key_lengths(row_bytes, projection):
    rng = np.random.default_rng(row_bytes)
    arguments = [draw_array(rng, (4, 9)), draw_array(rng, (3, row_bytes), "uint8"), draw_array(rng, (3,))][
        : projection + 1
    ]
    writer, inputs = build_tflite_case("LSH_PROJECTION", arguments, ["int32"], "LSHProjectionOptions")
    writer.graph.operators[0].builtinOptions.type = projection
    assert_matches_litert(writer, inputs)


@pytest.mark.parametrize("size, skips, include_all", [(1, 0, False), (2, 0, False), (3, 2, False), (3, 1, True)])
def test_skip_gram(size, skips, include_all):
    text = np.array([b"the quick  brown\tfox jumps over it "])
    options = {"ngram_size": size, "max_skip_size": skips, "include_all_ngrams": include_all}
    writer, inputs = build_tflite_case("SKIP_GRAM", [text], ["string"], "SkipGramOptions", **options)
    ((actual,),), ((expected,),) = (run_neurun(writer.to_bytes(), inputs), run_litert(writer.to_bytes(), inputs))
    assert actual.tolist() == expected.tolist()
