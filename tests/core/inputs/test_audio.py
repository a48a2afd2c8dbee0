"""The waveform that a model gets, where its metadata, config or graph determines it."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import wavfile

from neurun_viz.core.formats import load
from neurun_viz.core.inputs import InputOptions, prepare_inputs
from neurun_viz.core.ir import AudioFormat, DataType
from neurun_viz.core.support.errors import InputError
from tests.support.graphs import GraphBuilder, make_identity_model
from tests.support.metadata_writer import make_tensor_metadata, save_with_metadata
from tests.support.public_data import require_public_file
from tests.support.tflite_writer import TfliteWriter

PCM = np.int16([100, -200, 300, 4000])
STEREO = np.c_[PCM, PCM[::-1]]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def generate_tone(rate):
    return np.float32(np.sin(2 * np.pi * 200 * np.arange(rate // 10) / rate))


def prepare_frames(model, samples, rate=8000, **options):
    wavfile.write("x.wav", rate, samples)
    return np.array([frame[0] for frame in prepare_inputs(model, ["x.wav"], InputOptions(**options)).frames])


def load_with_audio_metadata(dims, rate, channel_count):
    writer = TfliteWriter()
    writer.add_operator("NEG", [writer.add_input(dims)], [writer.add_output(dims)])
    return load(save_with_metadata(writer, Path("m.tflite"), [make_tensor_metadata(audio=(rate, channel_count))]))


def make_configured_model(**config):
    Path("preprocessor_config.json").write_text(json.dumps(config))
    return make_identity_model((1, None), path=Path("m.onnx"))


def test_yamnet_metadata_has_audio_format():
    model = load(require_public_file("models/support__yamnet_audio_classifier_with_metadata.tflite"))
    assert list(model.audio_formats.values()) == [AudioFormat(16000, 1)]


@pytest.mark.parametrize("file_rate", [4000, 8000, 44100])
@pytest.mark.parametrize(
    "make_model",
    [
        lambda: load_with_audio_metadata([1, 800], 8000, 1),
        lambda: make_identity_model((1, None), properties={"sample_rate": "8000"}),
        lambda: make_configured_model(sampling_rate=8000),
    ],
    ids=["metadata", "property", "config"],
)
def test_audio_is_resampled_to_model_rate(make_model, file_rate):
    frames = prepare_frames(make_model(), generate_tone(file_rate), file_rate)
    assert_allclose(frames.ravel()[40:-40], generate_tone(8000)[40:-40], atol=0.01)


def test_sample_rate_option_overrides_model():
    assert prepare_frames(make_configured_model(sampling_rate=16000), PCM, sample_rate=8000).size == PCM.size


@pytest.mark.parametrize("rate", [0, -1, "fast", 1.5, True])
def test_invalid_sample_rate_raises(rate):
    with pytest.raises(InputError, match="expected a positive integer"):
        prepare_frames(make_configured_model(sampling_rate=rate), PCM)


@pytest.mark.parametrize(
    ("dims", "channel_count", "samples", "expected"),
    [
        ([1, 8], 2, STEREO, STEREO.ravel()),
        ([1, 8], 2, PCM, PCM.repeat(2)),
        ([2, 4], 2, STEREO, STEREO.T),
        ([4, 2], 0, PCM, np.c_[PCM, PCM]),
        ([1, 4], 1, STEREO, STEREO.mean(axis=1)),
    ],
)
def test_channels_match_metadata(dims, channel_count, samples, expected):
    frames = prepare_frames(load_with_audio_metadata(dims, 8000, channel_count), samples)
    assert_array_equal(frames * 32768, np.reshape(expected, (1, *dims)))


def test_ambiguous_channel_conversion_raises():
    with pytest.raises(InputError, match="expected 1 or 3 channels, got 2"):
        prepare_frames(load_with_audio_metadata([12], 8000, 3), STEREO)


def test_do_normalize_standardizes_each_frame_without_its_padding():
    model, tone = make_configured_model(sampling_rate=8000, do_normalize=True), generate_tone(8000) + 1
    first, second = ((part - part.mean()) / part.std() for part in (tone[:500], tone[500:]))
    assert_allclose(prepare_frames(model, tone, window=500).ravel(), [*first, *second, *[0] * 200], atol=1e-5)
    assert_array_equal(prepare_frames(model, tone, values="real").ravel(), tone)


def test_do_normalize_is_ignored_for_spectrogram_extractor():
    config = {"sampling_rate": 8000, "do_normalize": True, "feature_extractor_type": "ASTFeatureExtractor"}
    assert_array_equal(prepare_frames(make_configured_model(**config), PCM).ravel(), PCM / 32768)


@pytest.mark.parametrize("scale", [1.0, 2.0**-15])
def test_quantization_determines_amplitude(scale):
    assert_array_equal(prepare_frames(make_identity_model((4,), DataType.INT16, (scale, 0)), PCM), [PCM])


@pytest.mark.parametrize("missing_bytes", [0, 2])
def test_truncated_wav_warns(missing_bytes):
    wavfile.write(path := Path("x.wav"), 8000, PCM)
    path.write_bytes(path.read_bytes()[: -missing_bytes or None])
    assert bool(prepare_inputs(make_identity_model((None,)), ["x.wav"]).warnings) == bool(missing_bytes)


def test_audio_for_feature_input_raises():
    builder = GraphBuilder()
    features = builder.add_operation("RESHAPE", builder.add_input((1, 1960)), dims=(1, 49, 40, 1))
    for model in (
        builder.build_model(builder.add_operation("CONV_2D", features)),
        make_identity_model((None, None, 80)),
    ):
        with pytest.raises(InputError, match="spectrogram"):
            prepare_frames(model, PCM)
