import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from neurun_viz.core.console.launch_config import LaunchConfig
from neurun_viz.core.inputs import (
    InputOptions,
    convert_inputs,
    convert_value,
    get_bound_shapes,
    prepare_inputs,
    read_value,
)
from neurun_viz.core.ir import DataType as T
from neurun_viz.core.ir import Quantization, Signature
from neurun_viz.core.support.errors import InputError, LimitError, NeurunError
from neurun_viz.core.support.files import check_writable
from neurun_viz.core.support.limits import Limits
from tests.support.graphs import GraphBuilder, make_identity_model

X = np.arange(6, dtype=np.float32).reshape(1, 2, 3)


def make_operand(*arguments):
    return make_identity_model(*arguments).graph.operands[0]


def make_two_input_model(**fields):
    builder = GraphBuilder()
    first, second = builder.add_input(("n", 3), name="a=b"), builder.add_input(("n",), T.INT32, name="ids")
    return builder.build_model(builder.add_operation("GATHER", first, second), **fields)


@pytest.mark.parametrize(
    ("dtype", "quantization", "provided", "expected", "expected_note"),
    [
        (T.INT8, (0.5, 3), np.int8([-128, 127]), [-128, 127], "values unchanged"),
        (T.INT8, (0.5, 3), [-128, 127], [-128, 127], "read as stored int8 values (assumed"),
        (T.INT8, (0.5, 3), [-0.25, 1.2], [2, 5], "quantized to int8 (scale 0.5, zero point 3)"),
        (
            T.INT8,
            (0.5, 3),
            [62.1, 62.3],
            [127, 127],
            "1 of 2 values (50.0%) clipped to the operand's range, -65.5 to 62",
        ),
        (T.UINT8, (0.5, 0), [-np.inf, 1e300], [0, 255], "2 of 2 values"),
        (T.INT8, (0.5, 3), [1.0, 2.0], [5, 7], "pass values='stored'"),
        (T.INT32, (1e-9, 0), [0.0, 9.0], [0, 2**31 - 1], "clipped"),
        (T.INT32, (0.0, 0), [1.0, 2.0], [1, 2], "converted to int32"),
        (T.INT64, None, np.uint64([0, 2**63 - 1]), [0, 2**63 - 1], "converted"),
        (T.INT4, None, [-8, 7], [-8, 7], "converted to int4"),
        (T.BOOL, None, [0, 1], [False, True], "converted to bool"),
        (T.FLOAT32, None, np.uint8([0, 255]), [0, 255], "unscaled, 0 to 255"),
        (T.FLOAT32, None, [0, 2**24 + 1], [0, 2**24], "1 of 2 values rounded"),
        (T.FLOAT32, None, np.array([1, np.inf], ">f4"), [1, np.inf], "1 of 2 values are NaN or infinite"),
        (T.BFLOAT16, None, np.array([1, 3], ml_dtypes.bfloat16).view("V2"), [1, 3], "unchanged"),
    ],
)
def test_convert_value_casts_and_quantizes(dtype, quantization, provided, expected, expected_note):
    result = convert_value(make_operand((2,), dtype, quantization), provided, label="x")
    assert_array_equal(result.value, np.array(expected, dtype.numpy), strict=True)
    assert expected_note in result.description


@pytest.mark.parametrize(
    ("dtype", "quantization", "provided", "message"),
    [
        (T.INT8, (0.5, 3), np.uint8([0, 200]), "expected int8 values from -128 to 127, got 0 to 200. If they are real"),
        (T.INT8, (0.5, 3), [0, np.nan], "cannot quantize NaN"),
        (T.INT32, None, [1, 2.5], "expected integers for int32, got 2.5"),
        (T.INT64, None, [0, 2.0**63], "expected int64 values"),
        (T.UINT8, None, [-1, 0], "from 0 to 255"),
        (T.INT4, None, [0, 8], "from -8 to 7"),
        (T.BOOL, None, [0, 2], "from 0 to 1"),
        (T.FLOAT16, None, [0, 7e4], "range of float16, got 70000.0"),
        (T.FLOAT4_E2M1, None, [0, 100.0], "got 100.0"),
        (T.FLOAT32, None, [1j, 0], "got complex128"),
        (T.FLOAT32, None, ["1", "2"], "got string"),
        (T.FLOAT32, None, [None, 1], "got object"),
        (T.FLOAT32, None, [[1], [2, 3]], "not an array"),
        (T.STRING, None, [1, 2], "expected dtype string"),
    ],
)
def test_convert_value_rejects_overflow_and_truncation(dtype, quantization, provided, message):
    with pytest.raises(InputError, match=re.escape(message)):
        convert_value(make_operand((2,), dtype, quantization), provided, label="x")


def test_convert_value_quantizes_per_channel():
    builder = GraphBuilder()
    index = builder.add_input((2, 2), T.INT8, quantization=Quantization(np.float32([1, 0.25]), np.int64([0, 0]), 0))
    value = convert_value(builder.graph.operands[index], [[1.0, 2.0], [1.0, 2.0]], label="x").value
    assert value.tolist() == [[1, 2], [4, 8]]


def test_convert_value_warns_on_low_level_count():
    pixels, ramp = make_operand((256,), T.UINT8, (1.0, 0)), np.linspace(0, 1, 256)
    assert "uses only 2 of 256 levels" in convert_value(pixels, ramp, label="x").description
    assert "warning" not in convert_value(pixels, ramp * 99, label="x").description


def test_convert_value_reshapes_only_unit_axes():
    result = convert_value(make_operand((1, 2, 3, 1)), X[0], label="x")
    assert_array_equal(result.value, X[..., None], strict=True)
    assert "axes of size 1" in result.description
    with pytest.raises(InputError, match=r"x: expected shape 1×2×3, got 6$"):
        convert_value(make_operand(X.shape), X.ravel(), label="x")
    with pytest.raises(InputError, match=re.escape("transpose it by (0, 2, 3, 1)")):
        convert_value(make_operand((1, 4, 4, 3)), np.zeros((1, 3, 4, 4)), label="x")


def test_convert_inputs_copies_array():
    original = X.copy()
    (frame,) = convert_inputs(make_identity_model(X.shape), {"x": original}).frames
    original[:] = 0
    assert_array_equal(frame[0], X)
    assert not frame[0].flags.writeable


@pytest.mark.parametrize(("dialect", "expected"), [("tflite", "é".encode()), ("ai.onnx", "é")])
def test_string_input_uses_dtype_of_format(dialect, expected):
    for provided in ("é", "é".encode()):
        assert convert_inputs(make_identity_model((1,), T.STRING, dialect=dialect), {"x": [provided]}).frames[0][
            0
        ].tolist() == [expected]


def test_inputs_match_by_key_signature_name_or_index():
    model = make_two_input_model(signatures={"run": Signature(0, {"rows": 1}, {})})
    for name in ("ids", "rows", "%1"):
        prepared = convert_inputs(model, {name: [1, 0]})
        assert (prepared.frames[0][1].tolist(), prepared.frames[0][0].shape) == ([1, 0], (2, 3))
        assert prepared.random == {0}
    with pytest.raises(NeurunError, match="Did you mean 'ids'"):
        convert_inputs(model, {"idz": [0]})
    with pytest.raises(InputError, match="provided twice"):
        convert_inputs(model, {"ids": [0], "rows": [0]})


def test_files_match_by_name_then_stem_then_position(save):
    table, ids = save("tä ble=1.npy", X[0]), save("ids.npy", np.int32([1]))
    for sources in ([ids, table], [f"a=b={table}", save("other.npy", np.int32([1]))]):
        prepared = prepare_inputs(make_two_input_model(), sources)
        assert [value.tolist() for value in prepared.frames[0].values()] == [X[0].tolist(), [1]]
    assert "matched by position" in prepare_inputs(make_two_input_model(), [table]).notes[0]
    with pytest.raises(InputError, match="no unassigned input"):
        prepare_inputs(make_two_input_model(), [table, ids, table])
    with pytest.raises(NeurunError, match="will not overwrite"):
        check_writable(Path(table), "npz")


def test_named_file_overrides_dump_input(save):
    dump = save("dump.npz", {"a=b": X[0], "ids": np.int32([1]), "t2": X})
    prepared = prepare_inputs(make_two_input_model(), [dump, "ids=" + save("new.npy", np.int32([0]))])
    assert [value.tolist() for value in prepared.frames[0].values()] == [X[0].tolist(), [0]]
    assert "1 other array ignored" in prepared.notes[0]
    assert_array_equal(read_value(dump, make_two_input_model().graph.operands[1]).value, [1])
    with pytest.raises(NeurunError, match=r"unknown input 'idz'\. Did you mean 'ids'"):
        prepare_inputs(make_two_input_model(), [save("typo.npz", {"a=b": X[0], "idz": [0]})])


def test_sequence_dump_provides_frames(save):
    dump = save("dump.npz", {f"frame{n}/{key}": X + n for n in range(11) for key in ("x", "variables/v")})
    assert [frame[0].min() for frame in prepare_inputs(make_identity_model(X.shape), [dump]).frames] == list(range(11))


def test_raw_file_uses_operand_dtype_or_option(save, prepare):
    raw = save("x.bin", X.tobytes())
    assert_array_equal(prepare(make_identity_model(X.shape), raw)[0], X, strict=True)
    assert prepare(make_identity_model((None, 3)), raw)[0].shape == (2, 3)
    quantized = make_identity_model(X.shape, T.INT8, (0.5, 0))
    with pytest.raises(InputError, match="If it contains float32 or int32, specify which with dtype"):
        prepare(quantized, raw)
    assert_array_equal(prepare(quantized, raw, dtype="FLOAT32")[0], X * 2)


def test_onnx_tensor_matches_input_by_name(save):
    from onnx import numpy_helper

    tensor = save("input_0.pb", numpy_helper.from_array(np.int32([2, 0]), "ids").SerializeToString())
    assert prepare_inputs(make_two_input_model(), [tensor]).frames[0][1].tolist() == [2, 0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.npy", b"", "is empty"),
        ("x.npy", b"\x93NUMPY\x01\x00\x09\x00{'descr':", "not a readable .npy file"),
        ("x.npy", np.array([print], object), "never unpickled"),
        ("x.npz", {"x": np.array([print], object)}, "never unpickled"),
        ("x.npz", b"PK\x03\x04 cut", "not a readable .npz file"),
        ("x.pb", b"\xff\xff\xff", "not a readable ONNX tensor"),
        ("x.bin", b"\1\2\3\4\5", "a multiple of 4 bytes for float32"),
        ("x.wav", b"RIFF\x04\0\0\0WAVE", "not a readable .wav file"),
        ("x.png", b"\x89PNG\r\n\x1a\n cut", "not a readable image"),
        ("x.npy", b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("x.docx", b"hello", "unknown file format"),
    ],
)
def test_invalid_file_raises_one_line_error(name, content, message, save, prepare):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        prepare(make_identity_model(X.shape), save(name, content))
    assert name in str(caught.value) and "\n" not in str(caught.value)


def test_missing_file_or_directory_raises(tmp_path, prepare):
    with pytest.raises(InputError, match="No such file"):
        prepare(make_identity_model(X.shape), str(tmp_path / "absent.npy"))
    with pytest.raises(InputError, match="is a directory"):
        prepare(make_identity_model(X.shape), str(tmp_path))


def test_limits_apply_before_allocation(save, prepare):
    with pytest.raises(LimitError, match="unpacked_bytes"):
        prepare(make_identity_model(X.shape, limits=Limits(unpacked_bytes=99)), save("x.npz", {"x": X}))
    with pytest.raises(LimitError, match="run_bytes"):
        prepare(make_identity_model((2**40, 2**40)))


def test_warnings_are_selected_by_severity(save):
    model = make_identity_model((2,))
    assert not prepare_inputs(model, [save("warning.npy", np.float32([1, 2]))]).warnings
    prepared = prepare_inputs(model, [save("x.npy", np.float32([1, np.nan]))])
    assert prepared.warnings == [*prepared.notes] and "warning: 1 of 2 values" in prepared.notes[0]


def test_leading_axis_splits_into_frames(save):
    builder, frames = GraphBuilder(), np.stack([X + n for n in range(4)])
    model = builder.build_model(builder.add_input(X.shape, name="x"), builder.add_input((2,), name="state"))
    bare, raw = save("bare.npy", frames[:, 0]), save("x.bin", frames.tobytes())
    for source, split_frames in ((save("x.npy", frames), False), (bare, True), (raw, True)):
        prepared = prepare_inputs(model, [source], InputOptions(frames=split_frames))
        assert_array_equal([frame[0] for frame in prepared.frames], frames, strict=True)
        assert_array_equal(prepared.frames[-1][1], prepared.frames[:1][0][1])
        assert "4 frames of 1×2×3" in prepared.notes[0] and "the same in every frame" in prepared.notes[1]
    for source in (bare, raw):
        with pytest.raises(InputError, match="sequence of 4 frames, pass frames=True"):
            prepare_inputs(model, [source])
    with pytest.raises(InputError, match="different frame counts"):
        convert_inputs(model, {"x": frames, "state": np.zeros((3, 2))})


def test_dims_and_shapes_bind_dynamic_dimensions():
    model = make_two_input_model()
    assert get_bound_shapes(model, InputOptions()) == {}
    assert get_bound_shapes(model, InputOptions(dims={"n": 5})) == {0: (5, 3), 1: (5,)}
    assert get_bound_shapes(model, InputOptions(shapes={"ids": (7,)})) == {1: (7,)}
    with pytest.raises(InputError, match="input 'ids': expected shape 5, got 2"):
        convert_inputs(model, {"ids": [0, 0]}, InputOptions(dims={"n": 5}))
    with pytest.raises(NeurunError, match="unknown dimension 'm'"):
        get_bound_shapes(model, InputOptions(dims={"m": 5}))
    with pytest.raises(InputError, match="input 'x': expected shape 1×3, got 2×3"):
        get_bound_shapes(make_identity_model((1, 3), dialect="ai.onnx"), InputOptions(shapes={"": (2, 3)}))
    resizable = make_identity_model((1, 3), resizable_axes={(0, 0): (0,)})
    assert convert_inputs(resizable, {"x": X[0]}).frames[0][0].shape == (2, 3)
    assert convert_inputs(resizable, {}).frames[0][0].shape == (1, 3)


@pytest.mark.parametrize("options", [{"std": (0,)}, {"hop": 0}, {"seed": -1}, {"resize": "fill"}, {"dtype": "f4"}])
def test_option_error_names_parameter(options):
    with pytest.raises(NeurunError, match=f"^{next(iter(options))}"):
        InputOptions(**options)


def test_random_inputs_use_and_report_seed(prepare):
    model = make_identity_model((64,), T.INT8, (0.1, 0))
    (first, note), again, other = prepare(model), prepare(model)[0], prepare(model, seed=1)[0]
    assert first.tolist() == again.tolist() != other.tolist()
    assert note.startswith("x: ") and note.endswith("random integers from -128 to 127 (seed 0); int8 64")


def test_random_inputs_are_valid_for_language_model():
    builder, tokens = GraphBuilder(dialect="ai.onnx"), ("batch", "sequence")
    names = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
    ids, *_ = [builder.add_input(tokens, T.INT64, name=name) for name in names]
    builder.add_input(("batch",), T.INT64, name="input_lengths")
    model = builder.build_model(
        builder.add_operation("Gather", builder.add_constant(np.zeros((5, 2), np.float32)), ids)
    )
    ids, mask, types, positions, lengths = (
        convert_inputs(model, {}, InputOptions(dims={"sequence": 40})).frames[0].values()
    )
    assert (set(ids.flat), set(mask.flat), set(types.flat)) == ({0, 1, 2, 3, 4}, {1}, {0})
    assert (positions.tolist(), lengths.tolist()) == ([list(range(40))], [40])
    assert "1×16 for batch×sequence (assumed; dims" in convert_inputs(model, {}).notes[0]


def test_dims_apply_after_launch_binds_model(save):
    from onnx import TensorProto, helper

    value_infos = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 4])] for name in "xy"]
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "main", *value_infos)
    path = save("m.onnx", helper.make_model(graph).SerializeToString())
    launch = LaunchConfig(path, input_options=InputOptions(dims={"n": 3}))
    assert launch.read_inputs(launch.load_model()).frames[0][0].shape == (3, 4)
