"""Compares with floating-point functions. The operation tests check bit-exactness against LiteRT."""

import numpy as np
import pytest
from scipy import special

from neurun_viz.core.kernels import fixed_point_math


@pytest.mark.parametrize(("bits", "tolerance"), [(16, 5e-4), (32, 3e-7)])
@pytest.mark.parametrize("integer_bits", [0, 3, 4])
def test_logistic_tanh_and_exp_match_float(integer_bits, bits, tolerance):
    x, one = np.arange(-32767, 32768, 7) << bits - 16, 2 ** (bits - 1)
    real = x / one * 2**integer_bits
    for function, reference in [(fixed_point_math.logistic, special.expit), (fixed_point_math.tanh, np.tanh)]:
        np.testing.assert_allclose(function(x, integer_bits, bits) / one, reference(real), rtol=0, atol=tolerance)
    decay = fixed_point_math.exp_on_negative_values(-np.abs(x), integer_bits, bits)
    np.testing.assert_allclose(decay / one, np.exp(-np.abs(real)), rtol=0, atol=tolerance)


def test_inverse_square_root_matches_float():
    x = np.geomspace(1, 2**31 - 1, 3000).astype(np.int64)
    multiplier, shift = fixed_point_math.inverse_square_root(x)
    np.testing.assert_allclose(multiplier * 2.0 ** (shift - 31), x**-0.5, rtol=2e-6)
