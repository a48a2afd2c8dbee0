import numpy as np
import pytest

from tests.support.cases import TensorSpec
from tests.support.elementwise_cases import SPECIAL_VALUES, check_operation, draw_values

TYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex64",
]


@pytest.mark.parametrize("source", TYPES)
def test_casts_between_all_types(source):
    rng = np.random.default_rng(0)
    for target in TYPES:
        x = draw_values(rng, 20, source)
        check_operation(
            "CAST", [np.abs(x) if target[0] == "u" and x.dtype.kind == "f" else x], TensorSpec(target), tolerance=0
        )


@pytest.mark.parametrize("target", ["bool", "uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "float16"])
def test_cast_out_of_range_floats_matches_litert(target):
    check_operation(
        "CAST",
        [np.append(SPECIAL_VALUES, np.float32([300, -300, 7e4, -7e4, 3e9, -3e9]))],
        TensorSpec(target),
        tolerance=0,
    )
