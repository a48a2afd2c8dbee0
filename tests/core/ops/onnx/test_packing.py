import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import i64, run_onnx
from tests.support.oracles import assert_close


@pytest.mark.parametrize(
    "codes, grouping, words",
    [
        (range(8), {"bits": 3}, np.uint8([136, 198, 250])),
        ([1, 2, 3], {"bits": 5}, np.uint32([3137])),
        ([0, 1, 2, 0, 1, 1, 2], {"radix": 3, "group_size": 5}, np.uint8([102, 7])),
    ],
)
def test_pack_and_unpack_match_specification_examples(codes, grouping, words):
    codes, output_type = np.array(codes, np.uint8), 2 if words.itemsize == 1 else 12
    assert_close(run_onnx("Pack", codes, output_type=output_type, opset=29, **grouping)[0], words)
    assert_close(run_onnx("Unpack", words, i64(len(codes)), opset=29, **grouping)[0], codes)


def test_pack_and_unpack_reject_invalid_inputs():
    with pytest.raises(NeurunError, match="value 8 is out of range"):
        run_onnx("Pack", np.uint8([8]), bits=3, opset=29)
    with pytest.raises(NeurunError, match="count=3 is inconsistent with 1 input words"):
        run_onnx("Unpack", np.uint8([8]), i64(3), bits=3, opset=29)
