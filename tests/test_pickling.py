"""Models, Plans and comparisons keep their values when they are sent to a new process."""

import json
import multiprocessing
import os
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import neurun_viz as nv
from neurun_viz.core.formats import load_bytes
from neurun_viz.core.formats.file_buffer import SNAPSHOT_BYTES
from neurun_viz.core.formats.nnapi import OperandCode, OperationCode
from neurun_viz.core.support.errors import ModelError
from neurun_viz.examples import EXAMPLES
from tests.core.formats.test_nnpackage import write_directory, write_zip
from tests.support.onnx_text import parse_onnx
from tests.support.tflite_writer import TfliteWriter

WEIGHTS = np.random.default_rng(0).normal(size=(1, 2048)).astype(np.float32)
CONNECTIONS = {"pkg-inputs": ["0:0:0"], "pkg-outputs": ["1:0:0"], "model-connect": [{"from": "0:0:0", "to": ["1:0:0"]}]}


@pytest.fixture(scope="module")
def call_in_process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def build_tflite(weights=WEIGHTS, padding_bytes=0):
    writer = TfliteWriter()
    x, y = writer.add_input(weights.shape, name="x"), writer.add_output(weights.shape, name="y")
    for tensor in writer.graph.tensors:
        tensor.shapeSignature = [-1, weights.size]
    writer.add_operator("ADD", [x, writer.add_constant(weights)], [y], "AddOptions")
    writer.add_constant(np.zeros(padding_bytes, np.uint8))
    return writer.to_bytes()


def build_onnx(weights=WEIGHTS, padding_bytes=0):
    model = parse_onnx("g (float[N, 2048] x) => (y) { y = Add(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    model.graph.initializer.append(numpy_helper.from_array(np.zeros(padding_bytes, np.uint8), "padding"))
    return model.SerializeToString()


def load_content(directory, content):
    (path := directory / "model").write_bytes(content)
    return nv.load(path)


def load_external_data(directory, weights=WEIGHTS):
    model = onnx.load_from_string(build_onnx(weights))
    onnx.save(model, directory / "model.onnx", save_as_external_data=True, location="model")
    return nv.load(directory / "model.onnx")


def load_package(directory, write_files, contents, connections):
    files = {f"{index}.tflite": content for index, content in enumerate(contents)}
    manifest = json.dumps({"models": list(files)} | connections).encode()
    return nv.load(write_files(directory / "package", files | {"metadata/MANIFEST": manifest}))


def load_pipeline(directory):
    contents = [build_tflite(WEIGHTS / 2, SNAPSHOT_BYTES), build_tflite(WEIGHTS / 2)]
    return load_package(directory, write_directory, contents, CONNECTIONS)


def build_nnapi_model(_):
    builder = nv.ModelBuilder()
    x, y = (builder.add_operand(OperandCode.TENSOR_FLOAT32, WEIGHTS.shape) for _ in range(2))
    weights = builder.add_constant(OperandCode.TENSOR_FLOAT32, WEIGHTS)
    builder.add_operation(OperationCode.ADD, [x, weights, builder.add_constant(OperandCode.INT32, 0)], [y])
    builder.add_model_input(x)
    builder.add_model_output(y)
    return builder.finish()


# Each model adds WEIGHTS to its input. All but the last two can run in the named runtime.
LOADERS = {
    "tflite": (lambda path: load_content(path, build_tflite()), "litert"),
    "tflite-large": (lambda path: load_content(path, build_tflite(padding_bytes=SNAPSHOT_BYTES)), "litert"),
    "tflite-bytes": (lambda _: load_bytes(build_tflite()), "litert"),
    "onnx": (lambda path: load_content(path, build_onnx()), "onnxruntime"),
    "onnx-large": (lambda path: load_content(path, build_onnx(padding_bytes=SNAPSHOT_BYTES)), "onnxruntime"),
    "onnx-bytes": (lambda _: load_bytes(build_onnx()), "onnxruntime"),
    "onnx-external": (load_external_data, "onnxruntime"),
    "nnpackage-zip": (lambda path: load_package(path, write_zip, [build_tflite()], {}), "litert"),
    "pipeline": (load_pipeline, "litert"),
    "circle": (lambda path: load_content(path, build_tflite().replace(b"TFL3", b"CIR0", 1)), None),
    "nnapi": (build_nnapi_model, None),
}


def run_subject(subject, inputs):
    debugger = nv.Debugger(subject if isinstance(subject, nv.Plan) else nv.compile(subject), inputs)
    assert debugger.run() is None
    return dict(debugger.outputs)


def read_constants(model):
    values = {}
    for operand in model.graph.operands.values():
        if operand.constant:
            assert not operand.constant.value.flags.writeable
            values[operand.name] = operand.constant.value
    return values


@pytest.mark.parametrize("name", LOADERS)
def test_round_trip_runs_binds_and_compares(name, tmp_path, call_in_process):
    load_model, runtime = LOADERS[name]
    model = load_model(tmp_path)
    plan = nv.compile(model, target="acl_cl")
    for batch_size in (1,) if name == "nnapi" else (1, 3):
        x = np.zeros((batch_size, WEIGHTS.size), np.float32) if name == "pipeline" else WEIGHTS**2
        inputs = {f"%{model.graph.inputs[0]}": np.broadcast_to(x, (batch_size, WEIGHTS.size))}
        expected = np.broadcast_to(x + WEIGHTS, (batch_size, WEIGHTS.size))
        run_subject(plan, inputs)  # Fills the caches, which pickling omits.
        for subject in (model, plan):
            (actual,) = call_in_process(run_subject, subject, inputs).values()
            np.testing.assert_array_equal(actual, expected, strict=True)
    if runtime:
        comparison = call_in_process(nv.compare, plan, runtime, inputs)
        assert comparison.rows and not comparison.first_divergence and not comparison.incomplete
        assert call_in_process(run_subject, comparison.model, inputs).keys()


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_unpickled_plan_recompiles_with_identical_values(example, call_in_process):
    plan = call_in_process(nv.Plan.recompile, nv.compile(nv.load(example.model), target="npu"))
    expected = run_subject(nv.load(example.model), None)
    assert plan.target.name == "npu"
    np.testing.assert_equal(run_subject(plan.recompile(target="acl_cl"), None), expected)


def test_comparison_keeps_metrics_and_divergence(call_in_process):
    model, reference = load_bytes(build_tflite()), load_bytes(build_tflite(-WEIGHTS))
    expected = nv.compare(model, reference)
    actual = call_in_process(nv.compare, model, reference)
    assert actual.first_divergence == expected.first_divergence is not None
    assert vars(actual.overlay()) == vars(expected.overlay())
    assert [row.local for row in actual.rows] == [row.local for row in expected.rows]
    assert actual.differences == expected.differences


def test_onnx_constant_encodings_round_trip(call_in_process):
    model = parse_onnx("g (float[1] x) => (y) { y = Relu(x) }")
    data_types = (TensorProto.FLOAT, TensorProto.INT4, TensorProto.BFLOAT16, TensorProto.UINT32)
    tensors = [helper.make_tensor(f"t{code}", code, [3], [1, 2, 3]) for code in data_types]
    tensors += [numpy_helper.from_array(np.array(["a", "é"]), "s"), numpy_helper.from_array(np.int8([7]), "r")]
    model.graph.initializer.extend(tensors)
    values, indices = numpy_helper.from_array(np.float32([5]), "sparse"), np.int64([2])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [4]))
    expected = {tensor.name: numpy_helper.to_array(tensor).tolist() for tensor in tensors}
    actual = call_in_process(read_constants, load_bytes(model.SerializeToString()))
    assert {name: value.tolist() for name, value in actual.items()} == expected | {"sparse": [0, 0, 5, 0]}


def test_unpickled_initializer_input_can_be_overridden(call_in_process):
    model = parse_onnx("g (float[2] x, float[2] w) => (y) <float[2] w = {1, 2}> { y = Add(x, w) }")
    model = load_bytes(model.SerializeToString())
    assert call_in_process(run_subject, model, {"x": [1, 1]})["y"].tolist() == [2, 3]
    assert call_in_process(run_subject, model, {"x": [1, 1], "w": [5, 6]})["y"].tolist() == [6, 7]


def test_unreadable_constant_keeps_its_error(tmp_path, call_in_process):
    load_external_data(tmp_path)
    (tmp_path / "model").unlink()
    with pytest.raises(ModelError, match="'model'"):
        call_in_process(read_constants, nv.load(tmp_path / "model.onnx"))


@pytest.mark.parametrize("name", ["tflite-large", "onnx-large", "onnx-external"])
@pytest.mark.parametrize("change", ["rewritten", "replaced", "deleted"])
def test_file_changed_after_pickling_is_error(name, change, tmp_path, call_in_process):
    model, path = LOADERS[name][0](tmp_path), tmp_path / "model"
    read_constants(model)
    assert len(pickle.dumps(nv.compile(model))) < WEIGHTS.nbytes
    if change == "rewritten":
        path.write_bytes(path.read_bytes().replace(WEIGHTS.tobytes(), (-WEIGHTS).tobytes()))
        os.utime(path, (1, 1))
    elif change == "replaced":
        shutil.copy2(path, tmp_path / "copy").replace(path)
    else:
        path.unlink()
    assert call_in_process(repr, model) == repr(model)
    with pytest.raises(ModelError, match="has changed since it was opened"):
        call_in_process(read_constants, model)


def test_relative_path_survives_directory_change(tmp_path, monkeypatch):
    (tmp_path / "model").write_bytes(build_onnx(padding_bytes=SNAPSHOT_BYTES))
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        model = nv.load("model")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).graph.operands[1].constant.value, WEIGHTS)
