import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurun_viz.core.ir import Constant, DataType, Domain, NodeShape, Operand, Quantization
from neurun_viz.core.support.errors import ModelError, UnsupportedError

sizes = st.lists(st.integers(0, 4), max_size=4).map(tuple)


@pytest.mark.parametrize(
    ("shape", "text", "rank", "elements"),
    [
        (NodeShape((1, 112, 112, 32), Domain.FEATURE, "NHWC"), "N1 H112 W112 C32", 4, 401_408),
        (NodeShape(("batch", None, 3), Domain.FEATURE, "NWC"), "N? W? C3", 3, None),
        (NodeShape(("batch", None, 3)), "batch×?×3", 3, None),
        (NodeShape(()), "scalar", 0, 1),
        (NodeShape((0, 2)), "0×2", 2, 0),
        (NodeShape(None), "?", None, None),
    ],
)
def test_shape_text_rank_and_element_count(shape, text, rank, elements):
    assert (str(shape), shape.rank, shape.element_count) == (text, rank, elements)


def test_shape_rejects_axis_names_of_wrong_rank():
    with pytest.raises(ModelError, match="NHWC do not match the rank of shape 1×2"):
        NodeShape((1, 2), Domain.FEATURE, "NHWC")


def test_shape_equality_includes_domain():
    assert NodeShape((None, 2)) == NodeShape((None, 2))
    assert NodeShape((2,)) != NodeShape((2,), Domain.BIAS, "C")


@given(sizes, sizes, st.sets(st.integers(0, 3)))
def test_is_compatible_checks_static_axes(dims, other, dynamic_axes):
    shape = NodeShape(tuple(None if axis in dynamic_axes else size for axis, size in enumerate(dims)))
    assert shape.is_compatible(dims) and NodeShape(None).is_compatible(other)
    expected = len(dims) == len(other) and all(dims[a] == other[a] for a in set(range(len(dims))) - dynamic_axes)
    assert shape.is_compatible(other) == expected


def test_with_dims_keeps_axis_names_at_same_rank():
    shape = NodeShape((None, 4), Domain.MATRIX, "HW")
    assert (str(shape.with_dims((3, 4))), shape.with_dims((12,))) == ("H3 W4", NodeShape((12,)))


@pytest.mark.parametrize(
    ("dtype", "dims", "size"),
    [("FLOAT32", (), 4), ("INT4", (3,), 2), ("INT2", (5,), 2), ("INT8", (None,), None), ("STRING", (2,), None)],
)
def test_byte_size_is_packed_size(dtype, dims, size):
    assert Operand(0, "", DataType[dtype], NodeShape(dims)).byte_size == size


@pytest.mark.parametrize("dtype", [member for member in DataType if member.bits])
def test_types_map_to_numpy_and_back(dtype):
    assert DataType.from_numpy(dtype.numpy) is dtype
    if dtype.is_integer:
        bounds = ml_dtypes.iinfo(dtype.numpy)
        assert dtype.value_range == (bounds.min, bounds.max)


def test_constant_decodes_once_on_first_access():
    source, calls = np.arange(6).reshape(2, 3).T, []
    constant = Constant(lambda: calls.append(1) or source)
    assert calls == []
    assert constant.value is constant.value and calls == [1]
    assert constant.value.flags.c_contiguous and not constant.value.flags.writeable
    np.testing.assert_array_equal(constant.value, source)


def test_scales_broadcast_along_quantized_axis():
    channels = Quantization(np.float32([1, 2]), np.array([3, 4]), axis=1)
    assert [part.shape for part in channels.broadcast_parameters((5, 2, 7))] == [(1, 2, 1)] * 2
    blocks = Quantization(np.float32([[1, 2]]), np.array([[0, 0]]), axis=1, block_size=2)
    assert blocks.broadcast_parameters((1, 3))[0].tolist() == [[1, 1, 2]]
    with pytest.raises(UnsupportedError, match="expected per-tensor quantization"):
        _ = channels.scale
