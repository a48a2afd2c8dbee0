import tracemalloc

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from neurun_viz.core.formats import load
from neurun_viz.core.ir import DataType
from neurun_viz.core.support.errors import LimitError, ModelError
from tests.support.onnx_text import load_onnx, parse_onnx

NUMERIC = [code for code in helper.get_all_tensor_dtypes() if code != TensorProto.STRING]


def make_model_with_tensor(tensor):
    model = parse_onnx("g () => (w) {}")
    (model.graph.initializer if isinstance(tensor, TensorProto) else model.graph.sparse_initializer).append(tensor)
    return model


def decode_tensor(tensor):
    return load_onnx(make_model_with_tensor(tensor)).graph.operands[0].constant.value


@pytest.mark.parametrize("rows", [0, 1, 6001])
@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
@pytest.mark.parametrize("code", NUMERIC, ids=TensorProto.DataType.Name)
def test_every_type_decodes_as_in_onnx(code, raw, rows):
    dtype = helper.tensor_dtype_to_np_dtype(code)
    samples = np.random.default_rng(code).uniform(-100, 100, (rows, 3))
    samples = samples.astype(np.int64) if "int" in dtype.name else samples > 0 if dtype == np.bool else samples
    values = (samples * (1 + 2j) if dtype.kind == "c" else samples).astype(dtype)
    tensor = numpy_helper.from_array(values, "w") if raw else helper.make_tensor("w", code, values.shape, values)
    operand = load_onnx(make_model_with_tensor(tensor)).graph.operands[0]
    actual, expected = operand.constant.value, numpy_helper.to_array(tensor)
    assert (operand.dtype, actual.dtype, actual.shape) == (DataType.from_numpy(dtype), dtype, (rows, 3))
    assert actual.tobytes() == expected.tobytes()


def test_string_tensor_decodes():
    tensor = numpy_helper.from_array(np.array([["a", ""], ["é", "日本"]], object), "w")
    np.testing.assert_array_equal(decode_tensor(tensor), np.array([["a", ""], ["é", "日本"]]), strict=True)


def make_sparse_tensor(indices, dims=(2, 3)):
    values = numpy_helper.from_array(np.float32([7, 9]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), dims)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensor_densifies(indices):
    np.testing.assert_array_equal(
        decode_tensor(make_sparse_tensor(indices)), np.float32([[0, 7, 0], [0, 0, 9]]), strict=True
    )


@pytest.mark.parametrize("indices", [[1, 6], [-1, 2], [[0, 3], [1, 2]]])
def test_sparse_index_out_of_range(indices):
    with pytest.raises(ModelError, match="index out of range"):
        decode_tensor(make_sparse_tensor(indices))


def test_oversized_sparse_constant_is_rejected_before_allocation():
    with pytest.raises(LimitError, match="unpacked_bytes"):
        decode_tensor(make_sparse_tensor([1, 5], (1 << 20, 1 << 20)))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "has 8 bytes, expected 12 for float32 3"),
        ({"dims": [3], "raw_data": bytes(8000)}, "has 8,000 bytes"),
        ({"dims": [3], "float_data": [1]}, "has 1 values"),
        ({"dims": [1000], "double_data": [1] * 1000}, "has 0 values"),
        ({"dims": [-3]}, "invalid shape"),
        ({"dims": [0, 1 << 40, 1 << 40]}, "invalid shape"),
        ({"data_type": 99}, "unknown element type 99"),
    ],
)
def test_invalid_data_is_operand_fault(fields, message):
    model = load_onnx(make_model_with_tensor(TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT, **fields})))
    (fault,) = model.faults
    assert fault.operand == 0
    assert message in fault.message
    with pytest.raises(ModelError, match="%0 'w'"):
        _ = model.graph.operands[0].constant.value


@pytest.mark.parametrize("storage", ["initializer", "node"])
def test_inline_weights_load_lazily(tmp_path, storage):
    weights = np.arange(5 << 20, dtype=np.float32)
    model = make_model_with_tensor(numpy_helper.from_array(weights, "w"))
    if storage == "node":
        model.graph.node.append(helper.make_node("Constant", [], ["w"], value=model.graph.initializer.pop()))
    path = tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString())
    load_onnx(make_model_with_tensor(numpy_helper.from_array(weights[:1], "w")))
    tracemalloc.start()
    operand, peak = load(path).graph.operands[0], tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weights.nbytes / 10
    np.testing.assert_array_equal(operand.constant.value, weights)
