"""An input file of the wrong size is rejected before its content is loaded."""

import os
import tracemalloc

import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.limits import Limits
from tests.support.graphs import make_identity_model

FILE_BYTES = 64 << 20


@pytest.mark.parametrize(
    ("name", "dims", "message"),
    [
        ("x.bin", (2,), "got 16,777,216 values"),
        ("x.npy", (2,), "expected shape 2, got 16777216 from"),
        ("x.csv", (2,), "64 MiB of text"),
        *((name, ("n",), "run_bytes") for name in ("x.bin", "x.npy", "x.pb", "x.csv")),
    ],
)
def test_size_is_checked_before_reading(name, dims, message, tmp_path, prepare):
    path, model = tmp_path / name, make_identity_model(dims, limits=Limits(run_bytes=1 << 20))
    if name == "x.npy":
        np.lib.format.open_memmap(path, "w+", np.float32, (FILE_BYTES // 4,))
    else:
        path.touch()
        os.truncate(path, FILE_BYTES)

    tracemalloc.start()
    try:
        with pytest.raises(NeurunError, match=message):
            prepare(model, str(path))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < FILE_BYTES // 8


def test_truncated_npy_reports_both_sizes(save, prepare):
    path = save("x.npy", np.zeros(100, np.float32))
    os.truncate(path, 128 + 40)
    with pytest.raises(NeurunError, match="declares 400 data bytes, but 40 follow"):
        prepare(make_identity_model((100,)), path)
