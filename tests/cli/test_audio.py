"""The output of `run` and the console for audio that is split into frames."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from scipy.io import wavfile
from scipy.signal import resample_poly

from tests.support.command_line import run_cli
from tests.support.oracles import run_litert, run_onnxruntime
from tests.support.public_data import require_public_file
from tests.support.tflite_writer import TfliteWriter

GUIDES = Path(__file__).resolve().parents[2] / "docs" / "guides.md"
SAMPLES = np.float32([0.5, 0.25, 0, 0, 0.75, 0, 0.25, 0, -0.5])
RECURRENT_MODEL = """<ir_version: 10, opset_import: ["": 21]>
main (float[1, N] {0}, float[2, 1, 128] state, int64 sr) => (float[1, 1] output, float[2, 1, 128] stateN) {{
    mean = ReduceMean({0}) stateN = Add(state, mean)
    maximum = ReduceMax<keepdims = 0>(stateN) output = Add(mean, maximum)
}}"""


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def identity_model():
    writer = TfliteWriter()
    intermediate = writer.add_tensor([1, 4])
    writer.add_operator("NEG", [writer.add_input([1, 4])], [intermediate])
    writer.add_operator("NEG", [intermediate], [writer.add_output([1, 4], name="y")])
    return writer.save(Path("m.tflite"))


def run_audio(model, samples, *options, rate=16000):
    wavfile.write("speech.wav", rate, samples)
    result = run_cli("run", model, "--input", "speech.wav", "--json", *options)
    assert result.exit_code == 0, result.err
    return json.loads(result.out)["outputs"]


def test_run_reports_last_unpadded_frame_and_mean_scores(identity_model):
    output = run_audio(identity_model, SAMPLES, "--dump", "dump.npz")["y"]
    frames = np.pad(SAMPLES, (0, 3)).reshape(3, 4)
    assert (output["frame"], output["values"]) == (1, [frames[1].tolist()])
    scores = {entry["index"]: entry["score"] for entry in output["top"]}
    assert scores == pytest.approx(dict(enumerate(np.average(frames, axis=0, weights=[4, 4, 1]))))
    assert output["by_frame"]["min"] == [0, 0, -0.5]
    np.testing.assert_array_equal(np.load("dump.npz")["frame2/y"], frames[2:])


@pytest.mark.parametrize(("length", "expected"), [(2, [0.5, 0.25, 0, 0]), (8, [0.75, 0, 0.25, 0])])
def test_short_or_unpadded_audio_reports_last_frame(identity_model, length, expected):
    assert run_audio(identity_model, SAMPLES[:length])["y"]["values"] == [expected]


def test_console_matches_run_at_end_of_audio(identity_model):
    wavfile.write("x.wav", 8000, SAMPLES)
    arguments = "debug", identity_model, "--input", "x.wav", "-c", "continue", "-c"
    assert "in frame 1, the last without padding" in run_cli(*arguments, "outputs").out
    assert run_cli(*arguments, "top 1").out.split()[-2:] == ["[0]", "0.5"]
    assert run_cli(*arguments, "frame 1", "-c", "top 1").out.split()[-2:] == ["[0]", "0.75"]


@pytest.mark.parametrize("rate", [16000, 48000])
def test_yamnet_matches_litert(rate):
    path = require_public_file("models/support__yamnet_audio_classifier_with_metadata.tflite")
    tone = np.float32(0.5 * np.sin(2 * np.pi * 1000 * np.arange(rate) / rate))
    (output,) = run_audio(path, tone, rate=rate).values()
    resampled = np.float32(resample_poly(np.float64(tone), 16000, rate))
    ((scores,),) = run_litert(path.read_bytes(), [resampled[:15600]])
    assert output["top"][0]["index"] == scores.argmax()
    assert output["values"] == scores.tolist()


def generate_speech(rate):
    time = np.arange(rate // 9) / rate
    return np.float32(0.3 * np.sin(2000 * time) * np.sin(90 * time))


def run_silero_reference(path, samples, rate):
    """Each chunk follows the end of the previous frame, and the state carries over."""
    model, chunk_size, context_size = onnx.load(path), 512 * rate // 16000, 64 * rate // 16000
    frame, state = np.zeros((1, context_size), np.float32), np.zeros((2, 1, 128), np.float32)
    scores = []
    for chunk in np.pad(samples, (0, -len(samples) % chunk_size)).reshape(-1, 1, chunk_size):
        frame = np.hstack([frame[:, -context_size:], chunk])
        score, state = run_onnxruntime(model, {"input": frame, "state": state, "sr": np.array(rate)})
        scores.append(score.item())
    return scores


def get_guide_options():
    command = re.search(r"^neurun-viz silero_vad.onnx --input speech.wav (.*)", GUIDES.read_text("utf-8"), re.M)
    return shlex.split(command[1])


@pytest.mark.parametrize("options", [[], ["--window", 512], get_guide_options()])
def test_silero_interface_receives_context_and_state(options):
    onnx.save(onnx.parser.parse_model(RECURRENT_MODEL.format("input")), "m.onnx")
    samples = generate_speech(16000)
    actual = run_audio("m.onnx", samples, *options)["output"]["by_frame"]["max"]
    assert actual == pytest.approx(run_silero_reference("m.onnx", samples, 16000), abs=1e-6)


@pytest.mark.parametrize(
    ("name", "file_rate", "model_rate", "options"),
    [
        ("silero_vad", 16000, 16000, get_guide_options()),
        ("silero_vad", 8000, 8000, []),
        ("silero_vad_op18_ifless", 44100, 16000, []),
        ("silero_vad_16k_op15", 8000, 16000, []),
    ],
)
def test_silero_matches_onnxruntime(name, file_rate, model_rate, options):
    path, samples = require_public_file(f"models/silero__{name}.onnx"), generate_speech(file_rate)
    actual = run_audio(path, samples, *options, rate=file_rate)["output"]["by_frame"]["max"]
    resampled = np.float32(resample_poly(np.float64(samples), model_rate, file_rate))
    assert actual == pytest.approx(run_silero_reference(path, resampled, model_rate), rel=1e-3)


@pytest.mark.parametrize(
    ("input_name", "options", "expected"),
    [
        ("input", ["--window", 1024], "--window 576 --hop 512"),
        ("input", ["--sample-rate", 48000], "expected 16000"),
        ("waveform", ["--window", 512], "--feedback stateN=state"),
    ],
)
def test_run_rejects_incompatible_audio_options(input_name, options, expected):
    onnx.save(onnx.parser.parse_model(RECURRENT_MODEL.format(input_name)), "m.onnx")
    wavfile.write("x.wav", 16000, generate_speech(16000))
    assert expected in run_cli("run", "m.onnx", "--input", "x.wav", *options).get_error_line()
