"""Complete language and speech models, compared with ONNX Runtime tensor by tensor."""

from itertools import takewhile

import numpy as np
import onnx
import pytest

from neurun_viz.core.compiler import compile_model
from neurun_viz.core.formats import load_bytes
from neurun_viz.core.runtime import Executor
from neurun_viz.core.runtime.execution_settings import configure_execution
from tests.support.onnx_writer import make_value_info
from tests.support.oracles import run_onnxruntime

pytestmark = pytest.mark.slow

TOKENS = np.int64([[0, 50, 83, 54, 57, 16, 65, 87, 54, 46, 4, 0]])


def download_model(repository, file):
    try:
        path = pytest.importorskip("huggingface_hub").hf_hub_download(repository, file)
    except OSError as error:
        pytest.skip(f"needs {repository} from Hugging Face: {error}")
    return onnx.load(path)


def record_outputs(model_proto, inputs):
    """Return the main graph's operation outputs by name, in execution order."""
    model = load_bytes(model_proto.SerializeToString())
    operands = model.graph.operands
    feeds = {index: inputs[operands[index].name] for index in model.graph.inputs}
    executor = Executor(compile_model(model.bind({index: value.shape for index, value in feeds.items()})))
    values = {}
    with configure_execution(model.limits):
        executor.begin_invocation(feeds)
        while not executor.finished:
            step = executor.step()
            if step.graph == 0 and step.operation:
                values |= {operands[i].name: step.writes[0, i] for i in step.operation.outputs if i is not None}
    return values


def assert_values_match_onnxruntime(model_proto, inputs, values):
    """Require equal integers, and floats within 0.1% of each tensor's maximum. Return the expected values."""
    model_proto.graph.ClearField("output")
    model_proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in values)
    expected = dict(zip(values, run_onnxruntime(model_proto, inputs), strict=True))
    for name, expected_value in expected.items():
        magnitude = (
            np.abs(expected_value[np.isfinite(expected_value)]).max(initial=0)
            if expected_value.dtype.kind == "f"
            else 0
        )
        np.testing.assert_allclose(values[name], expected_value, 0, 1e-3 * magnitude + 1e-6, err_msg=name, strict=True)
    return expected


def take_before(values, name):
    return dict(takewhile(lambda item: item[0] != name, values.items()))


def test_minilm():
    model_proto = download_model("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    inputs = {"input_ids": TOKENS, "attention_mask": np.ones_like(TOKENS), "token_type_ids": 0 * TOKENS}
    assert len(assert_values_match_onnxruntime(model_proto, inputs, record_outputs(model_proto, inputs))) > 400


@pytest.mark.parametrize("noise", [0.7, 0])
def test_piper(noise):
    """With noise=0 the random values are multiplied by zero, so the audio is comparable too."""
    model_proto = download_model("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    inputs = {"input": TOKENS, "input_lengths": np.int64([12]), "scales": np.float32([noise, 1, noise])}
    values = record_outputs(model_proto, inputs)
    audio = values["output"]
    assert np.isfinite(audio).all()
    first_random = next(node.output[0] for node in model_proto.graph.node if node.op_type.startswith("Random"))
    compared = take_before(values, first_random)
    assert len(compared) > 1000
    assert_values_match_onnxruntime(model_proto, inputs, compared if noise else {**compared, "output": audio})


def test_kokoro():
    """Kokoro is deterministic, but two operations amplify rounding error beyond any tolerance.

    These are Sin of thousands of radians and the phase of an STFT; ONNX Runtime's optimized and unoptimized
    runs also diverge there. Both runtimes therefore resume from ONNX Runtime's value at each of them.
    """
    model_proto = download_model("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    inputs = {"input_ids": TOKENS, "style": style, "speed": np.float32([1])}
    generator = "/decoder/decoder/generator"
    for sensitive in (f"{generator}/m_source/l_sin_gen/Sin", f"{generator}/STFT"):
        (node,) = (node for node in model_proto.graph.node if node.name == sensitive)
        name = node.input[0] if node.op_type == "Sin" else node.output[0]
        values = record_outputs(model_proto, inputs)
        assert np.isfinite(values["waveform"]).all()
        inputs[name] = assert_values_match_onnxruntime(
            model_proto, inputs, take_before(values, name) | {name: values[name]}
        )[name]
        model_proto.graph.node.remove(next(node for node in model_proto.graph.node if name in node.output))
        model_proto.graph.input.append(make_value_info(name, inputs[name]))
        model_proto.graph.ClearField("output")
        model_proto.graph.output.add(name="waveform")
    assert_values_match_onnxruntime(model_proto, inputs, record_outputs(model_proto, inputs))
