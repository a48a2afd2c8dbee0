"""The Python recipes in docs/dumping.md write dumps that `compare` reads."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

import neurun_viz as nv
from neurun_viz.examples import EXAMPLES

PAGE = Path(__file__).resolve().parents[1] / "docs" / "dumping.md"
ONNX_MODEL = """<ir_version: 10, opset_import: ["": 21]>
main (float[N, 3] x) => (float[N, 3] y) {
    offset = Constant<value_float = 0.5>()
    "/block/Add_output_0" = Add(x, offset)
    "block/tanh:0" = Tanh("/block/Add_output_0")
    y = Mul("block/tanh:0", x)
}"""


@pytest.fixture
def recipes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S)), namespace)
    return SimpleNamespace(**namespace)


@pytest.fixture(params=["digits", "digits-int8"])
def example(request):
    return EXAMPLES[request.param]


def assert_complete_dump(model_path, dump_path):
    """Assert that the dump has a matching result for every operation, and no other entry."""
    comparison = nv.compare(model_path, dump_path)
    assert (comparison.first_divergence, comparison.incomplete) == (None, None)
    assert [row.operation.index for row in comparison.rows] == list(nv.load(model_path).graph.operations)
    assert comparison.unpaired_in_reference == []
    return comparison


def run_exposed_model(recipes, example):
    """Return the bytes of each input and output by tensor index, from LiteRT's default XNNPACK delegate."""
    recipes.expose_tflite_tensors(example.model, "exposed.tflite")
    interpreter, value = Interpreter("exposed.tflite"), np.load(example.input)
    interpreter.allocate_tensors()
    input_index = interpreter.get_input_details()[0]["index"]
    interpreter.set_tensor(input_index, value)
    interpreter.invoke()
    indices = [detail["index"] for detail in interpreter.get_output_details()]
    return {input_index: value.tobytes()} | {i: interpreter.get_tensor(i).tobytes() for i in indices}


def test_litert_recipe_dumps_all_tensors(recipes, example):
    recipes.dump_litert(example.model, [np.load(example.input)], "dump.npz")
    assert_complete_dump(example.model, "dump.npz")


def test_tflite_micro_recipe_dumps_all_tensors(recipes, example):
    pytest.importorskip("tflite_micro")
    recipes.dump_tflite_micro(example.model, [np.load(example.input)], "dump.npz")
    assert_complete_dump(example.model, "dump.npz")


def test_android_files_locate_corrupted_tensor(recipes, example):
    Path("dump").mkdir()
    for index, content in run_exposed_model(recipes, example).items():
        Path("dump", f"%{index}.bin").write_bytes(content)
    assert_complete_dump(example.model, "dump")

    corrupted_path = Path("dump", "%12.bin")
    corrupted_path.write_bytes(bytes(corrupted_path.stat().st_size))
    assert nv.compare(example.model, "dump").first_divergence.operation == 3


@pytest.mark.parametrize("frame_count", [1, 2])
def test_convert_log_writes_one_frame_per_invocation(recipes, example, frame_count):
    tensors = run_exposed_model(recipes, example)
    lines = "".join(f"TENSOR {index} {content.hex()}\r\n" for index, content in tensors.items())
    Path("serial.log").write_bytes(b"\xffboot\r\n" + lines.encode() * frame_count)
    recipes.convert_log("serial.log", "dump")
    assert assert_complete_dump(example.model, "dump").frames == frame_count


def test_onnxruntime_recipe_dumps_all_tensors(recipes):
    onnx.save(onnx.parser.parse_model(ONNX_MODEL), "model.onnx")
    recipes.expose_onnx_tensors("model.onnx", "exposed.onnx")
    inputs = {"x": np.random.default_rng(0).normal(size=(2, 3)).astype(np.float32)}
    recipes.dump_onnxruntime("exposed.onnx", inputs, "dump.npz")
    assert_complete_dump("model.onnx", "dump.npz")

    # The files that the Kotlin recipe writes.
    with np.load("dump.npz") as dump:
        for name, value in dump.items():
            path = Path(f"dump/{name}.bin")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(value.tobytes())
    assert_complete_dump("model.onnx", "dump")
