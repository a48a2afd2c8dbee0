import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import assert_operation_matches_litert, i32, run_tflite
from tests.support.random_values import choose, draw_array, draw_dims, parametrize_seeds

COORDINATE_MODES = [{}, {"align_corners": True}, {"half_pixel_centers": True}]


@parametrize_seeds(12)
@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8", "int16"])
def test_resize_matches_litert(rng, dtype):
    x = draw_array(rng, (choose(rng, 1, 2), *draw_dims(rng, 2, 12), choose(rng, 1, 3)), dtype)
    case = [x, i32(draw_dims(rng, 2, 40))], [dtype]
    for mode in COORDINATE_MODES:
        assert_operation_matches_litert("RESIZE_BILINEAR", *case, "ResizeBilinearOptions", tolerance=1e-6, **mode)
    for mode in [*COORDINATE_MODES, COORDINATE_MODES[1] | COORDINATE_MODES[2]]:
        assert_operation_matches_litert("RESIZE_NEAREST_NEIGHBOR", *case, "ResizeNearestNeighborOptions", **mode)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
@pytest.mark.parametrize("old, new", [(8, 16), (9, 129), (1, 33), (4, 256), (2, 512), (64, 16)])
def test_resize_rounds_ties_at_power_of_two_ratios(dtype, old, new):
    case = [draw_array(np.random.default_rng(0), (1, old, old, 2), dtype), i32([new, new])], [dtype]
    for mode in COORDINATE_MODES:
        assert_operation_matches_litert("RESIZE_BILINEAR", *case, "ResizeBilinearOptions", **mode)


@pytest.mark.parametrize("type", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize("size, reason", [([0, 2], "cannot be resized"), ([2**30, 2**30], "run_bytes limit")])
def test_resize_rejects_invalid_size(type, size, reason):
    with pytest.raises(NeurunError, match=reason):
        run_tflite(type, [np.ones((1, 2, 2, 1), np.float32), i32(size)], ["float32"])
