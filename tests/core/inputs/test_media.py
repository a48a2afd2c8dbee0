import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.io import wavfile

from neurun_viz.core.compiler import compile_model
from neurun_viz.core.formats import load
from neurun_viz.core.inputs import InputOptions, prepare_inputs
from neurun_viz.core.ir import DataType as T
from neurun_viz.core.ir import Normalization, Quantization
from neurun_viz.core.runtime.executor import Executor
from neurun_viz.core.support.errors import InputError
from tests.support.graphs import GraphBuilder, make_identity_model
from tests.support.public_data import require_public_file

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
REAL = RGB.astype(np.float32)
NHWC = (1, 6, 8, 3)
IMAGE = Image.fromarray(RGB)


@pytest.mark.parametrize(
    ("model", "options", "expected", "expected_note"),
    [
        (
            make_identity_model(NHWC, T.UINT8, (1 / 128, 128)),
            {},
            RGB,
            "pixels stored unchanged, representing -1 to 0.9922",
        ),
        (make_identity_model(NHWC, T.INT8, (1 / 255, -128)), {}, REAL - 128, "minus 128"),
        (make_identity_model(NHWC, T.INT8, (1 / 255, -128)), {"values": "stored"}, RGB.view(np.int8), "reinterpreted"),
        (make_identity_model(NHWC, T.INT8, (1 / 255, -128)), {"std": 1}, np.where(RGB, 127, -128), "clipped"),
        (make_identity_model(NHWC), {"values": "real"}, REAL, "0 to 255"),
        (
            make_identity_model(NHWC),
            {"mean": (1, 2, 3), "std": (2,), "bgr": True},
            (REAL[..., ::-1] - [1, 2, 3]) / 2,
            "BGR",
        ),
        (make_identity_model(NHWC), {"mean": (0.4,), "std": (0.2,)}, (REAL / 255 - 0.4) / 0.2, "(pixel − 102) / 51"),
        (make_identity_model(NHWC, normalizations={0: Normalization((10,), (5,))}), {}, (REAL - 10) / 5, "metadata"),
        (
            make_identity_model(NHWC, T.UINT8, (1, 0), normalizations={0: Normalization((0,), (2,))}),
            {},
            RGB,
            "metadata",
        ),
        (make_identity_model((1, 3, 6, 8), T.UINT8), {}, RGB.transpose(2, 0, 1), "as NCHW"),
        (make_identity_model(("n", 3, "h", "w"), T.UINT8), {}, RGB.transpose(2, 0, 1), "as NCHW"),
        (make_identity_model((None,) * 4, T.UINT8), {}, RGB, "as NHWC (assumed; layout"),
        (make_identity_model((None,) * 4, T.UINT8), {"layout": "NCHW"}, RGB.transpose(2, 0, 1), "as NCHW;"),
        (make_identity_model((1, 6, 8), T.UINT8), {}, np.asarray(IMAGE.convert("L")), "converted to gray"),
        (make_identity_model((1, 6, 6, 3), T.UINT8), {"resize": "crop"}, RGB[:, 1:7], "cropped"),
        (
            make_identity_model((1, 8, 8, 3), T.UINT8),
            {"resize": "pad"},
            np.pad(RGB, ((1, 1), (0, 0), (0, 0))),
            "padded",
        ),
        (make_identity_model((1, 5, 7, 3), T.UINT8), {}, np.asarray(IMAGE.resize((7, 5), Image.BILINEAR)), "stretched"),
    ],
)
def test_image_conversion_values_and_notes(model, options, expected, expected_note, save, prepare):
    value, note = prepare(model, save("x.png", IMAGE), **options)
    assert value.dtype == model.graph.operands[0].dtype.numpy and value.flags.c_contiguous
    assert_allclose(value, expected[None], atol=1e-6)
    assert expected_note in note


def test_exif_orientation_is_honored(save, prepare):
    exif = Image.Exif()
    exif[0x0112] = 6
    value, note = prepare(make_identity_model(NHWC, T.UINT8), save("x.png", Image.fromarray(np.rot90(RGB)), exif=exif))
    assert_array_equal(value[0], RGB)
    assert "EXIF" in note


def test_image_modes_convert_to_rgb(save, prepare):
    gray = RGB[..., :1].repeat(3, axis=2)
    palette = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8))
    palette.putpalette(RGB.tobytes())
    cases = {
        "gray copied": (Image.fromarray(RGB[..., 0]), gray),
        "16-bit": (Image.fromarray(RGB[..., 0].astype(np.uint16) * 257), gray),
        "palette": (palette, RGB),
        "alpha dropped": (Image.fromarray(np.dstack([RGB, np.full((6, 8), 255, np.uint8)])), RGB),
    }
    for expected_note, (image, expected) in cases.items():
        value, note = prepare(make_identity_model(NHWC, T.UINT8), save("x.png", image))
        assert_array_equal(value[0], expected)
        assert expected_note in note


@pytest.mark.parametrize(
    ("type", "constant", "divisor"), [("MUL", 1 / 255, 1), ("SUB", 127.5, 1), ("QUANTIZE", None, 255)]
)
def test_first_operation_determines_normalization(type, constant, divisor, save, prepare):
    builder = GraphBuilder()
    inputs = [builder.add_input(NHWC)] + ([] if constant is None else [builder.add_constant(np.float32(constant))])
    result = builder.add_operation(type, *inputs, dtype=T.INT8, quantization=Quantization.per_tensor(1 / 255, -128))
    value, note = prepare(builder.build_model(result), save("x.png", IMAGE))
    assert_allclose(value[0], REAL / divisor, rtol=1e-6)
    assert f"#0 {type}" in note or "quantization of %1" in note


@pytest.mark.parametrize(
    ("dims", "options", "message"),
    [
        ((1, 640), {}, "got an image"),
        ((), {}, "got an image"),
        ((1, 5, 5, 3), {"resize": "none"}, "expected an image 5 wide"),
        (NHWC, {"mean": (1, 2)}, "invalid for 3 channels"),
    ],
)
def test_image_shape_mismatch_raises(dims, options, message, save, prepare):
    with pytest.raises(InputError, match=message):
        prepare(make_identity_model(dims), save("x.png", IMAGE), **options)


def test_image_options_for_array_raise(save, prepare):
    with pytest.raises(InputError, match="apply to images only"):
        prepare(make_identity_model(NHWC), save("x.npy", REAL), mean=(1,))


@pytest.mark.parametrize(
    ("model", "sample", "options", "expected_class"),
    [
        ("coral__mobilenet_v2_1.0_224_quant", "coral__grace_hopper.bmp", {}, 653),
        ("coral__tf2_mobilenet_v2_1.0_224_ptq", "coral__grace_hopper.bmp", {}, 653),
        ("coral__tf2_mobilenet_v2_1.0_224_ptq", "coral__cat.bmp", {}, 286),
        ("mlperf__pretrainedResnet", "coral__cat.bmp", {"std": 1}, 3),
        ("tflm__person_detect", "tflm__person.bmp", {"values": "stored"}, 1),
        ("tflm__person_detect", "tflm__no_person.bmp", {"values": "stored"}, 0),
    ],
)
def test_public_classifiers_predict_expected_class(model, sample, options, expected_class, prepare):
    model = load(require_public_file(f"models/{model}.tflite"))
    value, _ = prepare(model, str(require_public_file(f"samples/{sample}")), **options)
    assert Executor(compile_model(model)).invoke({model.graph.inputs[0]: value})[0].argmax() == expected_class


PCM = np.int16([0, 256, -512, 1024, -32768, 16384, 768])


@pytest.fixture
def save_wav(tmp_path):
    def save_wav(samples=PCM, rate=8000):
        wavfile.write(tmp_path / "x.wav", rate, samples)
        return str(tmp_path / "x.wav")

    return save_wav


@pytest.mark.parametrize(
    "samples", [PCM, np.int32(PCM) << 16, np.uint8(PCM // 256 + 128), np.float32(PCM / 32768), np.c_[PCM, PCM]]
)
def test_wav_encodings_decode_to_same_waveform(samples, save_wav, prepare):
    assert_array_equal(
        prepare(make_identity_model((None, None)), save_wav(samples))[0], np.float32([PCM / 32768]), strict=True
    )
    assert_array_equal(prepare(make_identity_model((7,), T.INT16), save_wav(samples))[0], PCM, strict=True)


def test_long_audio_splits_into_frames(save_wav):
    padded = [*PCM, 0]
    for dims, options, starts in (((1, 4), {}, (0, 4)), ((1, None), {"window": 4, "hop": 2}, (0, 2, 4))):
        prepared = prepare_inputs(make_identity_model(dims, T.INT16), [save_wav()], InputOptions(**options))
        assert [frame[0].tolist() for frame in prepared.frames] == [[padded[start : start + 4]] for start in starts]
        assert "padded with 1 zero" in prepared.notes[0]


def test_stereo_input_keeps_channels(save_wav, prepare):
    stereo = np.c_[PCM, PCM[::-1]]
    assert_array_equal(prepare(make_identity_model((1, 7, 2), T.INT16), save_wav(stereo))[0][0], stereo)
    assert_array_equal(prepare(make_identity_model((1, 2, None), T.INT16), save_wav(stereo))[0][0], stereo.T)


def test_resampling_preserves_tone_and_sets_rate_input(save_wav):
    builder = GraphBuilder()
    model = builder.build_model(builder.add_input((None,)), builder.add_input((), T.INT64, name="sr"))
    tone = np.float32(np.sin(np.arange(800) * 0.1))
    (frame,) = prepare_inputs(model, [save_wav(tone)], InputOptions(sample_rate=4000)).frames
    assert_allclose(frame[0][20:-20], tone[::2][20:-20], atol=0.01)
    assert frame[1] == 4000


def test_audio_for_spectrogram_input_raises(save_wav, prepare):
    with pytest.raises(InputError, match="spectrogram"):
        prepare(make_identity_model((1, 49, 10, 1)), save_wav())
