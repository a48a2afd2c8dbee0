import re

import numpy as np
import pytest

import neurun_viz as nv
from neurun_viz.core.formats import load_bytes
from tests.support.comparing import build_onnx_model, create_rnn_writer, get_divergent_operations, load_example
from tests.support.faults import dump_values, transform_constant, write_corrupted_dump


def compare_with_dump(model, values, tmp_path, *inputs):
    np.savez(tmp_path / "dump.npz", **values)
    return nv.compare(model, tmp_path / "dump.npz", *inputs)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", ["digits", "digits-int8"])
def test_dump_corruption_is_attributed_to_producer(name, seed, tmp_path):
    operation_index = write_corrupted_dump(
        load_example(name), np.random.default_rng(seed), tmp_path / "dump.npz", seed + 1
    )

    assert nv.compare(load_example(name), tmp_path / "dump.npz").first_divergence.operation == operation_index


def test_dump_reports_only_faulty_operation(tmp_path):
    model = load_example("digits-int8")
    device = transform_constant(model, 10, lambda weights: weights[::-1].copy())

    comparison = compare_with_dump(model, dump_values(device, seed=3), tmp_path)

    assert get_divergent_operations(comparison) == [3]
    assert comparison.rows[5].local.mean == 0 < comparison.rows[5].inherited.mean


@pytest.mark.parametrize(("lsb_error", "expected"), [(1, []), (2, [1])])
def test_dump_tolerance_is_one_lsb(lsb_error, expected, tmp_path):
    model = load_example("digits-int8")
    device = nv.Debugger(nv.compile(model))
    device.run()
    device.set("%6", np.minimum(device.value("%6"), 120) + np.int8(lsb_error))
    keys = [key for key in dump_values(model) if key in device.names.keys]

    comparison = compare_with_dump(model, {key: device.value(key) for key in keys}, tmp_path)

    assert get_divergent_operations(comparison) == expected and comparison.rows[1].local.worst.lsb_error == lsb_error


def test_partial_dump_locates_fault_in_group(tmp_path):
    model = load_example("digits")
    values = dump_values(transform_constant(model, 10, lambda weights: -weights), seed=2)
    keys = [model.graph.keys[index] for index in (0, 3, 17, 28)]

    comparison = compare_with_dump(model, {key: values[key] for key in keys}, tmp_path)

    assert get_divergent_operations(comparison) == [6] and len(comparison.unpaired) == 10
    assert [operation.index for operation in comparison.rows[1].group] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("form", ["npy", "raw", "safe names", "numbers", "nchw", "real"])
def test_dump_directory_formats_match(form, tmp_path):
    model = load_example("digits-int8")
    for key, value in dump_values(model, seed=4).items():
        operand = model.graph.operands[next(i for i, operand_key in model.graph.keys.items() if operand_key == key)]
        name = {"safe names": re.sub(r"\W", "_", key), "numbers": f"%{operand.index}"}.get(form, key)
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if form == "nchw" and value.ndim == 4:
            value = value.transpose(0, 3, 1, 2)
        elif form == "real":
            value = np.float32((value.astype(int) - operand.quantization.zero_point) * operand.quantization.scale)
        if form == "raw":
            value.tofile(tmp_path / f"{name}.bin")
        else:
            np.save(tmp_path / f"{name}.npy", value)
    (tmp_path / "log.txt").write_text("done")

    comparison = nv.compare(model, tmp_path)

    assert [row.total.worst.max_error for row in comparison.rows] == [0] * 13
    assert comparison.unpaired_in_reference == ["log.txt"] and comparison.notes[0].startswith("image: from")


def test_dump_without_input_is_incomplete(tmp_path):
    model = load_example("digits")
    values = dump_values(model, seed=5)
    image = values.pop("image")

    comparison = compare_with_dump(model, values, tmp_path)

    assert comparison.first_divergence is None and "provide it with inputs" in comparison.incomplete
    assert compare_with_dump(model, values, tmp_path, {"image": image}).incomplete is None


def test_dump_sequence_reports_divergent_frame(tmp_path):
    model = load_bytes(create_rnn_writer().to_bytes())
    debugger, values = nv.Debugger(nv.compile(model), [{"x": np.full((1, 3), n / 4)} for n in range(4)]), {}
    for frame in range(4):
        debugger.goto_frame(frame)
        values |= {f"frame{frame}/{key}": debugger.value(key) for key in ("x", "hidden", "y")}

    assert compare_with_dump(model, values, tmp_path).ranking == []
    divergence = compare_with_dump(model, values | {"frame2/y": values["frame1/y"]}, tmp_path).first_divergence
    assert (divergence.operation, divergence.operand, divergence.sample_id.frame) == (1, "y", 2)


def test_dump_supplies_unsupported_operation_output(tmp_path):
    model = build_onnx_model("g (float[2] x) => (float[2] y) <float[2] a> { a = custom.Secret(x) y = Neg(a) }")
    values = {"x": np.float32([1, 2]), "a": np.float32([5, 6])}

    assert get_divergent_operations(compare_with_dump(model, values | {"y": -values["a"]}, tmp_path)) == []
    assert get_divergent_operations(compare_with_dump(model, values | {"y": values["a"]}, tmp_path)) == [1]


@pytest.mark.parametrize(("has_scores", "flipped", "expected"), [(False, 2, []), (False, 40, [2]), (True, 1, [2])])
def test_indices_must_match_unless_group_has_rounding(has_scores, flipped, expected, tmp_path):
    text = """g (float[100,2] x) => (int64[100] y) {
        q = QuantizeLinear(x, scale) d = DequantizeLinear(q, scale) y = ArgMax<axis=1, keepdims=0>(d) }"""
    values = dump_values(model := build_onnx_model(text, scale=np.float32(0.01)))
    dump = {"x": values["x"], "y": values["y"] ^ (np.arange(100) < flipped)}

    assert (
        get_divergent_operations(compare_with_dump(model, dump | ({"d": values["d"]} if has_scores else {}), tmp_path))
        == expected
    )


def test_attention_mask_does_not_hide_error(tmp_path):
    mask = np.float32([0, 0, np.finfo(np.float32).min])
    model = build_onnx_model("g (float[3] x) => (float[3] y) { y = Add(x, mask) }", mask=mask)
    x = np.float32([1, 2, 3])

    assert get_divergent_operations(compare_with_dump(model, {"x": x, "y": x * np.float32(1.1) + mask}, tmp_path)) == [
        0
    ]


def test_dump_shape_mismatch_is_reported(tmp_path):
    model = load_example("digits")
    values = dump_values(model)

    divergence = compare_with_dump(model, values | {"scores": np.zeros((2, 5), np.float32)}, tmp_path).first_divergence
    assert divergence.reason == "shape mismatch: 1×10 in the model, 2×5 in the reference"
    with pytest.raises(nv.NeurunError, match="shape mismatch"):
        compare_with_dump(model, {"scores": np.zeros(11, np.float32)}, tmp_path)
    with pytest.raises(nv.NeurunError, match="expected shape 1×8×8×1, got 1×9×9×1"):
        compare_with_dump(model, values | {"image": np.zeros((1, 9, 9, 1), np.float32)}, tmp_path)


@pytest.mark.parametrize("key", ["unknown", "image"])
def test_dump_without_results_is_rejected(key, tmp_path):
    with pytest.raises(nv.NeurunError, match="nothing in common"):
        compare_with_dump(load_example("digits"), {key: np.zeros((1, 8, 8, 1), np.float32)}, tmp_path)


def test_dump_rejects_pickled_arrays(tmp_path):
    with pytest.raises(nv.NeurunError, match="never unpickled"):
        compare_with_dump(load_example("digits"), {"scores": np.array([{}], object)}, tmp_path)


def test_raw_input_with_several_dynamic_axes_raises(tmp_path):
    model = build_onnx_model("g (float[N,M,K] x) => (float[N,M,K] y) { y = Softmax(x) }")
    for key in "xy":
        np.ones(24, np.float32).tofile(tmp_path / f"{key}.bin")

    with pytest.raises(nv.NeurunError, match="cannot infer the dynamic dimensions"):
        nv.compare(model, tmp_path)
