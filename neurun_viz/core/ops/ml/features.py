"""Feature preprocessing operators and ZipMap."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.kernels.indexing import gather, normalize_indices
from neurun_viz.core.kernels.padding import pad_constant
from neurun_viz.core.kernels.rearrange import concatenate
from neurun_viz.core.kernels.sequences import make_sequence
from neurun_viz.core.ops.checks import require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.ml.scores import FEATURE_TYPES, make_labels, to_matrix
from neurun_viz.core.ops.onnx.attribute_checks import reject_attributes, require_supported
from neurun_viz.core.ops.registry import ML
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit

_LIST_DTYPES = {"floats": np.float32, "int64s": np.int64, "strings": str}


def _to_feature_array(values: Sequence[float], x: Array, dtype: Any = np.float32) -> Array:
    if len(values) not in (1, to_matrix(x).shape[1]):
        raise KernelError(f"per-feature attribute: expected 1 or {x.shape[-1]} values, got {len(values)}")
    return np.array(values, dtype)


@ML.kernel("Scaler", Kind.NORMALIZATION, types=FEATURE_TYPES, keeps_axes=True)
def scaler(x: Array, *, offset: Sequence[float], scale: Sequence[float]) -> Array:
    float_input = x if x.dtype.kind == "f" else x.astype(np.float32)
    return ((float_input - _to_feature_array(offset, x)) * _to_feature_array(scale, x)).astype(np.float32, copy=False)


@ML.kernel("Normalizer", Kind.NORMALIZATION, types=FEATURE_TYPES, keeps_axes=True)
def normalizer(x: Array, *, norm: str = "MAX") -> Array:
    rows = to_matrix(x).astype(np.float32)
    require_supported("norm", norm, ("MAX", "L1", "L2"))
    norms = rows.max(1) if norm == "MAX" else np.linalg.norm(rows, int(norm[1]), 1)
    return (rows / np.where(norms == 0, 1, norms)[:, None]).reshape(x.shape)


@ML.kernel("Binarizer", Kind.ELEMENTWISE, types=FEATURE_TYPES)
def binarizer(x: Array, *, threshold: float = 0.0) -> Array:
    if np.isnan(x).any():
        raise KernelError("X contains NaN")
    return (x > threshold).astype(x.dtype)


@ML.kernel("Imputer", Kind.OTHER, types=FEATURE_TYPES, keeps_axes=True)
def imputer(
    x: Array,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Array:
    is_float = x.dtype.kind == "f"
    replaced = replaced_value_float if is_float else replaced_value_int64
    fills = _to_feature_array(imputed_value_floats if is_float else imputed_value_int64s, x, x.dtype)
    return np.where(np.isnan(x) if np.isnan(replaced) else x == replaced, fills, x)


def _find_key_indices(x: Array, keys: Array) -> Array:
    """Return the first index of each element of `x` in `keys`, or -1. NaN matches NaN."""
    if (x.dtype.kind == "U") != (keys.dtype.kind == "U"):
        raise KernelError(f"X: expected key type {DataType.from_numpy(keys.dtype)}, got {DataType.from_numpy(x.dtype)}")
    distinct, first_indices = np.unique(keys, return_index=True)
    sorted_indices = distinct.searchsorted(x)
    is_found = distinct.searchsorted(x, "right") > sorted_indices
    return np.where(is_found, np.append(first_indices, -1)[sorted_indices], -1)


def _map_values(x: Array, keys: Array, values: Array, default: Any) -> Array:
    require_shape("values", values, keys.shape)
    return gather(np.append(values, np.array(default, values.dtype.type)), _find_key_indices(x, keys), 0)


@ML.kernel("CategoryMapper", Kind.OTHER, types=(DataType.INT64, DataType.STRING), keeps_axes=True)
def category_mapper(
    x: Array,
    *,
    cats_int64s: Dims,
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Array:
    # For duplicate categories, the last entry takes precedence.
    integers, strings = np.array(cats_int64s, np.int64)[::-1], np.array(cats_strings, str)[::-1]
    if x.dtype.kind == "U":
        return _map_values(x, strings, integers, default_int64)
    return _map_values(x, integers, strings, default_string)


@ML.kernel("LabelEncoder", Kind.OTHER, types=(DataType.INT64, DataType.STRING), keeps_axes=True)
def label_encoder_1(x: Array, *, classes_strings: Sequence[str], **defaults: Any) -> Array:
    integers = tuple(range(len(classes_strings)))
    return category_mapper(x, cats_int64s=integers, cats_strings=classes_strings, **defaults)


@ML.kernel("LabelEncoder", Kind.OTHER, since=2, keeps_axes=True)
def label_encoder(
    x: Array,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
    **lists: Any,
) -> Array:
    def pop_list(name: str) -> Array:
        for suffix, dtype in {**_LIST_DTYPES, "tensor": None}.items():
            if f"{name}_{suffix}" in lists:
                return np.asarray(lists.pop(f"{name}_{suffix}"), dtype)
        raise KernelError(f"required attribute '{name}_*' is missing")

    keys, values = pop_list("keys"), pop_list("values")
    reject_attributes(lists)
    defaults = {"f": default_float, "i": default_int64, "U": default_string}
    default = defaults[values.dtype.kind] if default_tensor is None else default_tensor
    return _map_values(x, keys, values, default)


@ML.kernel("OneHotEncoder", Kind.MOVEMENT, types=(*FEATURE_TYPES, DataType.STRING))
def one_hot_encoder(x: Array, *, cats_int64s: Dims = (), cats_strings: Sequence[str] = (), zeros: int = 1) -> Array:
    categories = make_labels(cats_int64s, cats_strings)
    indices = _find_key_indices(x if x.dtype.kind == "U" else x.astype(np.int64), categories)
    if not zeros and (indices < 0).any():
        raise KernelError(f"X: unknown category {x[indices < 0][0].item()!r} with zeros=0")
    check_allocation_limit((x.size, len(categories)), 4)
    return (indices[..., None] == np.arange(len(categories))).astype(np.float32)


@ML.kernel("ArrayFeatureExtractor", Kind.MOVEMENT)
def array_feature_extractor(x: Array, indices: Array) -> Array:
    return gather(np.atleast_2d(x), normalize_indices(indices.ravel(), x.shape[-1], allow_negative=False), -1)


@ML.kernel("FeatureVectorizer", Kind.MOVEMENT, types=FEATURE_TYPES)
def feature_vectorizer(*parts: Array, inputdimensions: Dims) -> Array:
    """Each input is truncated or zero-padded to its `inputdimensions` entry."""
    matrices = (part.reshape(len(np.atleast_2d(part)), -1).astype(np.float32) for part in parts)
    widths = zip(matrices, inputdimensions, strict=True)
    return concatenate([pad_constant(x, (0, 0), (0, width - x.shape[1])) for x, width in widths], 1)


@ML.kernel("ZipMap", Kind.MOVEMENT, types=(DataType.FLOAT32,))
def zip_map(x: Array, *, classlabels_int64s: Dims = (), classlabels_strings: Sequence[str] = ()) -> Array:
    """Each map is represented by its values, in class label order."""
    rows, labels = to_matrix(x), make_labels(classlabels_int64s, classlabels_strings)
    if rows.shape[1] != len(labels):
        raise KernelError(f"classlabels: expected {rows.shape[1]} labels, got {len(labels)}")
    return make_sequence(rows.copy())
