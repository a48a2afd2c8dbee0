import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import (
    TensorSpec,
    assert_operation_matches_litert,
    build_tflite_case,
    f32,
    i32,
    i64,
    run_tflite,
)
from tests.support.oracles import assert_matches_litert
from tests.support.random_values import choose, draw_array, draw_dims, parametrize_seeds
from tests.support.tflite_writer import get_tensor_type


def draw_operands(rng, shape):
    """Return an input of a random dtype, and the matching output."""
    dtype = choose(rng, "float32", "int32", "int64", "uint8", "int8", "int16")
    x = draw_array(rng, shape, dtype)
    if x.itemsize > 2:
        return x, dtype
    zero_point = 0 if dtype == "int16" else rng.integers(1, 100)
    return TensorSpec(x, 0.5, zero_point), TensorSpec(dtype, 0.5, zero_point)


@parametrize_seeds(10)
def test_slice(rng):
    shape = np.array(draw_dims(rng, rng.integers(1, 6)))
    x, output = draw_operands(rng, shape)
    begin = rng.integers(shape)
    size = np.where(rng.random(len(shape)) < 0.3, -1, rng.integers(1, shape - begin + 1))
    index = choose(rng, i32, i64)
    assert_operation_matches_litert(
        "SLICE", [x, index(begin), index(size)], [output], declared_shape=np.where(size < 0, shape - begin, size)
    )


@parametrize_seeds(60)
def test_strided_slice(rng):
    x = draw_array(rng, draw_dims(rng, rng.integers(1, 5), 6))
    count = int(rng.integers(1, x.ndim + 1))
    masks = {name: int(rng.integers(1 << count)) for name in ("begin_mask", "end_mask")}
    begin, strides = rng.integers(-8, 8, count), rng.choice([1, 1, 2, 3, -1, -2], count)
    end = np.where(strides > 0, rng.integers(-2, 9, count), rng.integers(-9, 2, count))
    special = ("shrink_axis_mask", "new_axis_mask", "ellipsis_mask")
    for position, name in zip(rng.permutation(count), rng.permutation(special)[: rng.integers(4)], strict=False):
        masks[str(name)] = 1 << int(position)
        begin[position], strides[position] = choose(rng, 0, -1), 1
    case = "STRIDED_SLICE", [x, i32(begin), i32(end), i32(strides)], ["float32"], "StridedSliceOptions"
    if run_tflite(*case, **masks)[0].size:
        assert_operation_matches_litert(*case, **masks)
    else:
        # LiteRT cannot return an empty tensor, so only the shapes can be compared.
        writer, inputs = build_tflite_case(*case, **masks)
        sliced = writer.graph.outputs.pop()
        writer.add_operator(
            "SHAPE", [sliced], [writer.add_output((1,), "int32")], "ShapeOptions", out_type=get_tensor_type("int32")
        )
        assert_matches_litert(writer, inputs)


@pytest.mark.parametrize("begin, length, stride", [(1, 3, 1), (-4, 3, 2), (4, -3, -1), (0, 6, 1)])
def test_strided_slice_with_lengths(begin, length, stride):
    arguments = [f32(range(6)), i32([begin]), i32([length]), i32([stride])]
    assert_operation_matches_litert("STRIDED_SLICE", arguments, ["float32"], "StridedSliceOptions", offset=True)


@parametrize_seeds(15)
def test_padding(rng):
    shape = np.array(draw_dims(rng, rng.integers(1, 6)))
    x, output = draw_operands(rng, shape)
    paddings = choose(rng, i32, i64)(rng.integers(4, size=(len(shape), 2)))
    assert_operation_matches_litert("PAD", [x, paddings], [output])
    value = TensorSpec(x.value.flat[:1], x.scale, x.zero_point) if isinstance(x, TensorSpec) else x.flat[:1]
    assert_operation_matches_litert("PADV2", [x, paddings, value], [output])
    for mode in (0, 1):
        paddings = i32(rng.integers(shape[:, None] + mode, size=(len(shape), 2)))
        assert_operation_matches_litert("MIRROR_PAD", [x, paddings], [output], "MirrorPadOptions", mode=mode)


def test_int32_pad_ignores_zero_point():
    assert_operation_matches_litert(
        "PAD", [TensorSpec(i32([10]), 0.5, 3), i32([[1, 1]])], [TensorSpec("int32", 0.5, 3)]
    )


def test_padv2_rejects_mismatched_scale():
    arguments = [TensorSpec(np.int8([10]), 0.5), i32([[1, 1]]), TensorSpec(np.int8([4]), 1)]
    with pytest.raises(NeurunError, match="input 2: expected quantization"):
        run_tflite("PADV2", arguments, [TensorSpec("int8", 0.5)])


@parametrize_seeds(12)
def test_space_and_batch(rng):
    rank = rng.integers(1, 3)
    block, cells = np.array(draw_dims(rng, rank, 3)), np.array(draw_dims(rng, rank)) + 2
    paddings = i32(rng.integers(2, size=(rank, 2)))
    x, output = draw_operands(rng, (2, *(cells * block - paddings.sum(1)), 3))
    assert_operation_matches_litert("SPACE_TO_BATCH_ND", [x, i32(block), paddings], [output])
    x, output = draw_operands(rng, (2 * block.prod(), *cells, 3))
    assert_operation_matches_litert("BATCH_TO_SPACE_ND", [x, i32(block), paddings], [output])


@parametrize_seeds(8)
def test_update_and_dilate(rng):
    x = draw_array(rng, draw_dims(rng, rng.integers(1, 5)), choose(rng, "float32", "int8", "int32"))
    update = draw_array(rng, rng.integers(1, np.array(x.shape) + 1), x.dtype)
    assert_operation_matches_litert("DYNAMIC_UPDATE_SLICE", [x, update, i32(rng.integers(-2, 6, x.ndim))], [x.dtype])
    assert_operation_matches_litert(
        "DILATE", [x, i32(draw_dims(rng, x.ndim, 3)), draw_array(rng, (), x.dtype)], [x.dtype]
    )


@pytest.mark.parametrize(
    "type, arguments, reason",
    [
        ("SLICE", [i32([2]), i32([2])], "out of range for shape"),
        ("SLICE", [i32([-1]), i32([1])], "out of range for shape"),
        ("STRIDED_SLICE", [i32([0]), i32([1]), i32([0])], "zero"),
        ("PAD", [i32([[-1, 0]])], "negative"),
        ("PAD", [i64([[2**40, 0]])], "run_bytes limit"),
        ("MIRROR_PAD", [i32([[3, 0]])], "padding 3 is too large"),
        ("DYNAMIC_UPDATE_SLICE", [f32([1, 2, 3, 4]), i32([0])], "does not fit"),
    ],
)
def test_slicing_rejects_invalid_arguments(type, arguments, reason):
    with pytest.raises(NeurunError, match=reason):
        run_tflite(type, [f32([1, 2, 3]), *arguments], ["float32"])
