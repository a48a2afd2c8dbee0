import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import assert_node_matches_onnxruntime, f32, i64, run_onnx
from tests.support.oracles import assert_close
from tests.support.random_values import choose, draw_array, draw_dims, parametrize_seeds


@parametrize_seeds(12)
def test_dft(rng):
    parts, inverse = choose(rng, 1, 2), choose(rng, 0, 1)
    x, axis = draw_array(rng, (2, *np.add(draw_dims(rng, 2, 8), 1), parts)), choose(rng, 1, 2)
    options = {"inverse": inverse, "onesided": choose(rng, 0, int(parts - 1 == inverse)), "tolerance": 1e-5}
    length = None if inverse and options["onesided"] else choose(rng, None, i64(6), i64(16))
    assert_node_matches_onnxruntime("DFT", x, length, i64(axis), **options)
    assert_node_matches_onnxruntime("DFT", x, length, axis=axis, opset=17, **options)


@pytest.mark.parametrize("length", [6, 7])
def test_onesided_dft_round_trips_even_and_odd_lengths(length):
    x = draw_array(np.random.default_rng(0), (2, length, 1))
    (spectrum,) = run_onnx("DFT", x, onesided=1)
    assert_close(run_onnx("DFT", spectrum, i64(length), onesided=1, inverse=1)[0], x)


@parametrize_seeds(6)
def test_stft(rng):
    size = choose(rng, 8, 20)
    window, length = choose(
        rng, (draw_array(rng, (size,)), None), (None, i64(size)), (draw_array(rng, (size,)), i64(size))
    )
    signal, step = draw_array(rng, (2, 64, 1)), i64(rng.integers(1, 9))
    assert_node_matches_onnxruntime("STFT", signal, step, window, length, onesided=choose(rng, 0, 1), tolerance=1e-5)


@pytest.mark.parametrize("type", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_window_functions_match_onnxruntime(type, periodic):
    assert_node_matches_onnxruntime(type, i64(17), periodic=periodic, tolerance=1e-6)


@pytest.mark.parametrize("bands, length, rate, low, high", [(8, 16, 8192, 0, 4096), (40, 512, 16000, 20, 7600)])
def test_mel_weight_matrix(bands, length, rate, low, high):
    assert_node_matches_onnxruntime(
        "MelWeightMatrix", i64(bands), i64(length), i64(rate), f32(low), f32(high), tolerance=1e-6
    )


def test_dft_rejects_oversized_length():
    with pytest.raises(NeurunError, match="run_bytes limit"):
        run_onnx("DFT", np.ones((1, 4, 1), np.float32), i64(2**40))
