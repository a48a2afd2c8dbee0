import numpy as np
import pytest

from tests.support.linear_cases import ACTIVATIONS, draw_quantization, draw_scale
from tests.support.oracles import assert_matches_litert
from tests.support.random_values import choose, draw_array, draw_sizes
from tests.support.tflite_writer import TfliteWriter

TYPES = ("float32", "uint8", "int8", "int16")


def build_pool_model(type, shape, dtype="float32", parameters=None, **options):
    writer, parameters = TfliteWriter(), parameters or {}
    x, y = writer.add_input(shape, dtype, **parameters), writer.add_output([], dtype, **parameters)
    writer.add_operator(type, [x], [y], "Pool2DOptions", **options)
    return writer


@pytest.mark.parametrize(
    ("type", "dtype"),
    [*((type, dtype) for type in ("AVERAGE_POOL_2D", "MAX_POOL_2D") for dtype in TYPES), ("L2_POOL_2D", "float32")],
)
def test_pooling_matches_litert(type, dtype):
    rng = np.random.default_rng(1)
    for _ in range(16):
        shape = [choose(rng, 1, 2), *draw_sizes(rng, 2, 5, 9), 3]
        names = ("filter_height", "filter_width", "stride_h", "stride_w")
        options = dict(zip(names, draw_sizes(rng, 2, 1, 5) + draw_sizes(rng, 2, 1, 3), strict=True))
        options |= {"padding": choose(rng, "SAME", "VALID"), "fused_activation_function": choose(rng, *ACTIVATIONS)}
        writer = build_pool_model(type, shape, dtype, draw_quantization(rng, dtype, draw_scale(rng)), **options)
        assert_matches_litert(writer, [draw_array(rng, shape, dtype)])


def test_max_pool_ignores_nan():
    x = np.float32([np.nan, 1, 2, np.nan]).reshape(1, 1, 4, 1)
    writer = build_pool_model("MAX_POOL_2D", x.shape, filter_height=1, filter_width=2, stride_h=1, stride_w=2)
    assert_matches_litert(writer, [x])
