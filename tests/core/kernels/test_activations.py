import ml_dtypes
import numpy as np
import pytest
from scipy import special

from neurun_viz.core.kernels import activations

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_erf_float32_within_four_ulps():
    magnitudes = np.concatenate([np.linspace(0, 6, 200_001), np.geomspace(1e-37, 3e38, 50_000)])
    x = np.concatenate([magnitudes, -magnitudes], dtype=np.float32)
    expected = special.erf(x.astype(np.float64))
    assert (np.abs(activations.erf(x) - expected) <= 4 * np.spacing(np.abs(expected).astype(np.float32))).all()


def test_erf_handles_non_finite_values():
    np.testing.assert_array_equal(activations.erf(np.float32([np.inf, -np.inf, np.nan])), [1, -1, np.nan])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", ["sigmoid", "gelu", "softmax", "mish", "elu", "hard_swish"])
def test_activations_round_half_precision_once(name, dtype):
    function, x = getattr(activations, name), np.linspace(-6, 6, 97).astype(dtype)
    np.testing.assert_array_equal(function(x), function(x.astype(np.float32)).astype(dtype), strict=True)
