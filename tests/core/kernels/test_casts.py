import pickle

import numpy as np
import pytest

from neurun_viz.core.kernels.casts import cast
from neurun_viz.core.kernels.precision import get_finite_range


@pytest.mark.parametrize("transform", [lambda t: pickle.loads(pickle.dumps(t)), np.dtype.newbyteorder])
def test_cast_accepts_unpickled_and_byteswapped_dtypes(transform):
    for name in ("uint8", "int32", "float64"):
        x = np.array([200 if name == "uint8" else 2**24 + 1], transform(np.dtype(name)))
        assert cast(x, np.dtype(np.int64)).tolist() == x.tolist()
    assert get_finite_range(transform(np.dtype(np.float16))) == (-65504, 65504)
