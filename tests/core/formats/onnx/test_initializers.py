import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import neurun_viz as nv
from tests.support.command_line import run_cli
from tests.support.onnx_text import find_operand, parse_onnx

X = np.float32([1, 2, 3, 4, 5, 6])
GAIN = "g (float[6] x, float[N] w) => (float[6] y) <float[1] w = {2}> { y = Mul(x, w) }"
CASES = {
    "elementwise": (GAIN, np.float32([10])),
    "other shape": (GAIN, X),
    "shape inference": (
        "g (float[6] x, int64[2] w) => (y) <int64[2] w = {2, 3}> { r = Reshape(x, w) y = Softmax(r) }",
        np.int64([3, 2]),
    ),
    "shape folding": (
        """g (float[6] x, int64[1] w) => (y) <int64[1] w = {1}, int64[1] one = {1}, int64[1] rest = {-1}> {
            n = Add(w, one) s = Concat<axis=0>(n, rest) r = Reshape(x, s) y = Softmax(r) }""",
        np.int64([2]),
    ),
    "constant operations": (
        "g (float[6] x, float[1] w) => (y) <float[1] w = {2}> { a = Neg(w) b = Exp(a) y = Add(x, b) }",
        np.float32([-1]),
    ),
    "prepared weights": (
        """g (float[6] x, float[1,1,2] w) => (y) <float[1,1,2] w = {1, 1}, int64[3] s = {1, 1, 6}> {
            r = Reshape(x, s) y = Conv(r, w) }""",
        np.float32([[[3, -1]]]),
    ),
    "scale": (
        """g (float[6] x, float w) => (y) <float w = {1}, uint8 z = {0}> {
            q = QuantizeLinear(x, w, z) y = DequantizeLinear(q, w, z) }""",
        np.array(0.7, np.float32),
    ),
    "subgraph": (
        """g (float[6] x, int64[2] w) => (y) <int64[2] w = {2, 3}, bool c = {1}> { y = If(c) <
            then_branch = t () => (a) { a = Reshape(x, w) },
            else_branch = e () => (b) { b = Reshape(x, w) }> }""",
        np.int64([6, 1]),
    ),
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("sample.npy", X)


def save_model(text, path="model.onnx", ir_version=10):
    model = parse_onnx(text, opset=21 if ir_version > 3 else 8)
    model.ir_version = ir_version
    onnx.save(model, path)
    return path


def run_onnxruntime(**inputs):
    return onnxruntime.InferenceSession("model.onnx").run(None, inputs)[0]


def run_command(*arguments):
    result = run_cli("run", "model.onnx", *arguments, "--dump", "dump.npz")
    assert result.exit_code == 0, result
    with np.load("dump.npz") as dump:
        return dict(dump)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize(("text", "value"), CASES.values(), ids=CASES)
def test_override_leaves_shared_plan_unchanged(text, value):
    plan = nv.compile(nv.load(save_model(text)))
    for inputs in ({"x": X}, {"x": X, "w": value}, {"x": X}):
        debugger = nv.Debugger(plan, inputs)
        assert debugger.run() is None
        assert_close(debugger.value("y"), run_onnxruntime(**inputs))
        assert not debugger.timeline.history.executor.notes
        assert find_operand(debugger.plan.model.graph, "w").is_constant == ("w" not in inputs)
    assert nv.compare(plan, "onnxruntime", {"x": X, "w": value}).first_divergence is None


def test_scale_override_clears_quantization():
    text, scale = CASES["scale"]
    debugger = nv.Debugger(nv.compile(nv.load(save_model(text))), {"x": X, "w": scale})
    assert find_operand(debugger.plan.model.graph, "q").quantization is None


@pytest.mark.parametrize(
    "sources",
    [["all.npz"], ["w=ten.npy", "sample.npy"], ["%1=ten.npy", "sample.npy"], ["w.npy", "sample.npy"],
     ["ten.pb", "sample.npy"]],
)  # fmt: skip
def test_input_files_override_and_dump_replays(sources):
    save_model(GAIN)
    ten = np.float32([10])
    np.savez("all.npz", x=X, w=ten)
    np.save("ten.npy", ten)
    np.save("w.npy", ten)
    onnx.save_tensor(numpy_helper.from_array(ten, "w"), "ten.pb")
    dump = run_command(*(f"--input={source}" for source in sources))
    assert_close(dump["y"], X * 10)
    np.savez("previous.npz", **dump)
    assert_close(run_command("--input", "previous.npz")["y"], X * 10)
    result = run_cli("compare", "model.onnx", "previous.npz")
    assert result.exit_code == 0 and "warning" not in result.err


def test_frame_without_override_uses_default():
    plan = nv.compile(nv.load(save_model(GAIN)))
    debugger = nv.Debugger(plan, [{"x": X}, {"x": X, "w": [10.0]}, {"x": X}])
    results = []
    debugger.on_step = lambda step: results.extend(v[0] for k, v in step.writes.items() if k == (0, 2))
    debugger.run()
    assert results == [2, 10, 2]


def test_invoke_overrides_for_one_frame():
    debugger = nv.Debugger(nv.compile(nv.load(save_model(GAIN))), {"x": X})
    debugger.run()
    for inputs, gain in (({"x": X, "w": [10.0]}, 10), ({"x": X}, 2)):
        debugger.invoke(inputs)
        assert_close(debugger.value("y"), X * gain)


def test_feedback_starts_from_initializer():
    save_model("g (float[1] x, float[1] w) => (float[1] y) <float[1] w = {100}> { y = Add(x, w) }")
    np.save("frames.npy", np.float32([[1], [2], [3]]))
    dump = run_command("--input", "frames.npy", "--feedback", "y=w")
    assert [dump[f"frame{frame_index}/y"].item() for frame_index in range(3)] == [101, 103, 106]
    debugger = nv.Debugger(nv.compile(nv.load("model.onnx")), [{"x": [1.0]}] * 2, feedback={"y": "w"})
    debugger.run()
    assert debugger.value("y").item() == 102


def test_compare_passes_override_to_references():
    save_model(GAIN)
    save_model(GAIN.replace("{2}", "{3}"), "other.onnx")
    save_model(GAIN.replace(", float[N] w", ""), "constant.onnx")
    np.savez("all.npz", x=X, w=np.float32([10]))
    report = json.loads(run_cli("compare", "model.onnx", "other.onnx", "--input", "all.npz", "--json").out)
    assert report["first_divergence"] is None
    assert "no such input" in run_cli("compare", "model.onnx", "constant.onnx", "--input", "all.npz").get_error_line()
    samples = [{"x": X}, {"x": X, "w": [10.0]}, {"x": X}]
    assert nv.compare("model.onnx", "onnxruntime", samples=samples).first_divergence is None


def test_override_with_wrong_shape_is_rejected():
    save_model(GAIN.replace("[N]", "[1]"))
    assert (
        "expected shape 1, got 6"
        in run_cli("run", "model.onnx", "--input", "w=sample.npy", "--input", "x=sample.npy").get_error_line()
    )


def test_override_is_rejected_before_ir_version_4():
    save_model(GAIN, ir_version=3)
    np.savez("all.npz", x=X, w=np.float32([10]))
    with pytest.raises(Exception, match="Invalid input name"):
        run_onnxruntime(x=X, w=np.float32([10]))
    for source in ("all.npz", "w=sample.npy"):
        assert "IR version below 4" in run_cli("run", "model.onnx", "--input", source).get_error_line()
    with pytest.raises(nv.NeurunError, match="IR version below 4"):
        nv.Debugger(nv.compile(nv.load("model.onnx")), {"x": X, "w": [10.0]})


@pytest.mark.parametrize("ir_version", [3, 10])
def test_positional_file_skips_initializer_inputs(ir_version):
    text = 'g (float[6] "1", float[6] x) => (y) <float[6] "1" = {2,2,2,2,2,2}> { y = Mul(x, "1") }'
    model = nv.load(save_model(text, ir_version=ir_version))
    assert [model.graph.keys[index] for index in model.graph.inputs] == ["x"]
    np.save("1.npy", X)
    assert_close(run_command("--input", "1.npy")["y"], X * 2)
    assert "no unassigned input" in run_cli("run", "model.onnx", "--input=1.npy", "--input=sample.npy").get_error_line()
