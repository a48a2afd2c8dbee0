import numpy as np
import pytest

from neurun_viz.core.kernels.fixed_point import quantize_multiplier, requantize_int32
from neurun_viz.core.kernels.fused_requantization import FusedRequantizer

BOUND = 2**24


def build_requantizer(multiplier, shift, bias, zero_point, limits, dtype):
    def reference(accumulators, channels):
        return np.clip(requantize_int32(accumulators, multiplier[channels], shift[channels]) + zero_point, *limits)

    return FusedRequantizer(multiplier, shift, bias, zero_point, limits, np.dtype(dtype)), reference


@pytest.mark.parametrize(
    ("dtype", "zero_point", "limits"),
    [("int8", -128, (-128, 127)), ("int8", 5, (-128, 127)), ("uint8", 130, (0, 255)), ("uint8", 7, (7, 99))],
)
def test_fused_requantizer_matches_integer_arithmetic(dtype, zero_point, limits):
    rng = np.random.default_rng(1)
    real = np.concatenate([2.0 ** rng.uniform(-22, 2, 48), 2.0 ** np.arange(-14, 2)])
    bias = rng.integers(-(2**20), 2**20, len(real))
    requantizer, reference = build_requantizer(*quantize_multiplier(real), bias, zero_point, limits, dtype)
    assert requantizer.is_exact(reference, BOUND)
    discontinuities = np.rint((np.arange(-260, 260)[:, None] + 0.5) / real) - bias
    accumulators = (discontinuities + np.arange(-3, 4)[:, None, None]).reshape(-1, len(real)).clip(-BOUND, BOUND)
    out = np.empty(accumulators.shape, dtype)
    requantizer(accumulators.astype(np.float32), out)
    np.testing.assert_array_equal(out, reference(accumulators.astype(np.int64) + bias, slice(None)))


def test_is_exact_detects_float64_rounding_error():
    # This accumulator is below a rounding boundary by less than float64's resolution.
    multiplier, shift, bias = np.array([1073771539]), np.array([-20]), np.array([177204439])
    requantizer, reference = build_requantizer(multiplier, shift, bias, 0, (0, 255), "uint8")
    out = np.empty((1, 1), np.uint8)
    requantizer(np.zeros((1, 1), np.float32), out)
    assert out.item() != reference(bias, 0).item()
    assert not requantizer.is_exact(reference, BOUND)
