from functools import partial

import numpy as np
import pytest
from onnx.numpy_helper import from_array

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import assert_node_matches_onnxruntime, run_onnx
from tests.support.onnx_writer import make_single_node_model
from tests.support.oracles import run_onnxruntime

check_ml_node = partial(assert_node_matches_onnxruntime, domain="ai.onnx.ml", tolerance=1e-6)
FEATURES = np.float32([[1, -2, 3], [0, 0, 0], [-4, -1, -6], [3, 1, 2]])
STRINGS = np.array([["b", "zebra"], ["a", "b"]])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_numeric_features(dtype):
    x = FEATURES.astype(dtype)
    check_ml_node("Scaler", x, offset=[0.5, 1.0, -2.0], scale=[2.0, 0.1, 3.0])
    check_ml_node("Scaler", x[0], offset=[0.5], scale=[2.0])
    for norm in ("MAX", "L1", "L2"):
        check_ml_node("Normalizer", x, norm=norm)
    check_ml_node("ArrayFeatureExtractor", x, np.int64([[2], [0]]))
    check_ml_node("ArrayFeatureExtractor", x[0], np.int64([2, 2]))
    check_ml_node("FeatureVectorizer", x, x, inputdimensions=[2, 5])
    if dtype != "int32":
        check_ml_node("OneHotEncoder", x, cats_int64s=[3, 0, -2])


def test_missing_values_and_thresholds():
    with_nan = np.where(FEATURES == 0, np.nan, FEATURES)
    check_ml_node("Imputer", with_nan, replaced_value_float=np.nan, imputed_value_floats=[7.0, 8.0, 9.0])
    check_ml_node("Imputer", with_nan, replaced_value_float=3.0, imputed_value_floats=[7.0])
    check_ml_node("Imputer", FEATURES.astype(np.int64), imputed_value_int64s=[7])
    check_ml_node("Binarizer", FEATURES, threshold=1.0)


def test_categories():
    integers = FEATURES.astype(np.int64)
    check_ml_node("OneHotEncoder", STRINGS, cats_strings=["b", "a"])
    for x in (STRINGS, integers):
        check_ml_node("CategoryMapper", x, cats_strings=["b", "a", "b"], cats_int64s=[3, 1, 1])
        check_ml_node("LabelEncoder", x, classes_strings=["b", "a"], default_string="none", default_int64=9)
    check_ml_node("LabelEncoder", STRINGS, version=2, keys_strings=["b", "a"], values_floats=[0.5, 2.0])
    check_ml_node("LabelEncoder", integers, version=2, keys_int64s=[3, 0], values_strings=["x", "yy"])
    with_nan = np.where(FEATURES == 0, np.nan, FEATURES)
    check_ml_node("LabelEncoder", with_nan, version=4, keys_floats=[np.nan, 3.0], values_int64s=[5, 6])
    tensors = {"keys": np.int64([3, 1]), "values": np.float64([0.1, 0.2]), "default": np.float64([7])}
    check_ml_node("LabelEncoder", integers, version=4, **{f"{k}_tensor": from_array(v) for k, v in tensors.items()})
    with pytest.raises(NeurunError, match="unknown category 'zebra'"):
        run_onnx("OneHotEncoder", STRINGS, domain="ai.onnx.ml", cats_strings=["b", "a"], zeros=0)


def test_zip_map_returns_values_in_label_order():
    attributes = {"domain": "ai.onnx.ml", "classlabels_strings": ["c", "a", "b"]}
    (maps,) = run_onnxruntime(*make_single_node_model("ZipMap", [FEATURES], **attributes))
    (actual,) = run_onnx("ZipMap", FEATURES, **attributes)
    assert [dict(zip("cab", row.tolist(), strict=True)) for row in actual] == maps
