import json
import shlex

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from neurun_viz.core.inputs.normalization import AmbiguousNormalizationError
from neurun_viz.core.ir import DataType, Normalization
from neurun_viz.core.support.errors import InputError
from tests.support.command_line import run_cli
from tests.support.graphs import make_identity_model
from tests.support.onnx_text import parse_onnx

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
IMAGE, SHAPE = Image.fromarray(PIXELS), (1, 12, 16, 3)
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
IMAGENET = (PIXELS / 255 - MEAN) / STD


@pytest.mark.parametrize(
    "model",
    [
        make_identity_model(SHAPE),
        make_identity_model(SHAPE, dialect="ai.onnx"),
        make_identity_model(SHAPE, DataType.UINT8, (0.0125, 131)),
        # A symmetric range of ±1 results from both 0 to 1 and -1 to 1.
        make_identity_model(SHAPE, DataType.INT16, (1 / 32767, 0)),
        make_identity_model(SHAPE, DataType.INT8, (1 / 127, 0), dialect="ai.onnx"),
        # Caffe's range leaves the channel order open.
        make_identity_model(SHAPE, DataType.INT8, (274.741 / 255, -13)),
    ],
)
def test_undetermined_normalization_raises(model, save, prepare):
    with pytest.raises(AmbiguousNormalizationError, match="std"):
        prepare(model, save("x.png", IMAGE))


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point", "expected"),
    [
        (DataType.INT8, 0.018658, -14, IMAGENET),
        (DataType.UINT8, 0.018658, 114, IMAGENET),
        (DataType.INT16, 2.64 / 32767, 0, IMAGENET),
        (DataType.INT8, 0.98 / 255, -128, np.minimum(PIXELS / 255, 0.98)),
        (DataType.INT8, 1, 0, PIXELS - 128.0),
    ],
)
def test_quantized_range_determines_normalization(dtype, scale, zero_point, expected, save, prepare):
    value, _ = prepare(make_identity_model(SHAPE, dtype, (scale, zero_point)), save("x.png", IMAGE))
    assert_allclose((value[0].astype(float) - zero_point) * scale, expected, rtol=0, atol=scale * 0.51)


@pytest.mark.parametrize("model_path", ["model.onnx", "onnx/model.onnx"])
@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"do_normalize": True, "image_mean": MEAN, "image_std": STD}, IMAGENET),
        ({"do_normalize": False, "image_mean": MEAN, "image_std": STD}, PIXELS / 255),
        ({"do_rescale": False, "image_mean": 128, "image_std": 2}, PIXELS / 2 - 64),
        ({"do_rescale": True, "do_flip_channel_order": True}, PIXELS[..., ::-1] / 255),
        ({"do_rescale": True, "rescale_factor": 1 / 127.5, "rescale_offset": True}, PIXELS / 127.5 - 1),
        (
            {"do_resize": True, "size": {"shortest_edge": 6}, "do_center_crop": True, "crop_size": 4},
            np.asarray(IMAGE.resize((8, 6), Image.BILINEAR))[1:5, 2:6] / 255,
        ),
        (
            {"do_resize": True, "size": 3, "crop_pct": 0.5, "resample": 3},
            np.asarray(IMAGE.resize((8, 6), Image.BICUBIC))[1:4, 2:5] / 255,
        ),
        ({"do_resize": True, "size": 5}, np.asarray(IMAGE.resize((5, 5), Image.BILINEAR)) / 255),
    ],
)
def test_preprocessor_config_is_applied(config, expected, model_path, save, prepare, tmp_path):
    save("preprocessor_config.json", json.dumps(config))
    value, note = prepare(make_identity_model((1, "h", "w", 3), path=tmp_path / model_path), save("x.png", IMAGE))
    assert_allclose(value[0], expected, atol=1e-5)
    assert "preprocessor_config.json" in note


@pytest.mark.parametrize(
    ("config", "model_path", "message"),
    [
        ('{"do_normalize": true, "sampling_rate": 16000}', "model.onnx", "needs a normalization"),
        ('{"do_rescale": true}', "other/model.onnx", "needs a normalization"),
        ('{"image_mean": "x", "image_std": 1}', "model.onnx", "invalid image settings"),
        ('{"do_resize": true, "size": -1}', "model.onnx", "invalid image settings"),
        ("{", "model.onnx", "cannot read"),
    ],
)
def test_unusable_preprocessor_config_raises(config, model_path, message, save, prepare, tmp_path):
    save("preprocessor_config.json", config)
    with pytest.raises(InputError, match=message):
        prepare(make_identity_model(SHAPE, path=tmp_path / model_path), save("x.png", IMAGE))


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_image_without_pixel_range_is_unchanged(dtype, save, prepare):
    samples = (PIXELS[..., 0] * np.float32(3.7) - 300).astype(dtype)
    path, shape = save("x.tiff", Image.fromarray(samples)), (1, 12, 16, 1)

    assert_array_equal(prepare(make_identity_model(shape), path)[0][0, ..., 0], samples)
    assert_allclose(prepare(make_identity_model(shape), path, mean=0.5, std=0.25)[0][0, ..., 0], (samples - 0.5) * 4)
    for model in (
        make_identity_model(shape, DataType.UINT8),
        make_identity_model(shape, DataType.UINT8, (1 / 255, 0)),
        make_identity_model(shape, normalizations={0: Normalization((0,), (255,))}),
    ):
        with pytest.raises(InputError):
            prepare(model, path)


def test_transparent_image_needs_background(save, prepare):
    # Drawing programs save black strokes on a transparent background as black everywhere.
    rgba = np.zeros((12, 16, 4), np.uint8)
    rgba[..., 3] = PIXELS[..., 0]
    path, model = save("x.png", Image.fromarray(rgba)), make_identity_model((1, 12, 16), DataType.UINT8)

    with pytest.raises(InputError, match="alpha='white'"):
        prepare(model, path)
    assert_array_equal(prepare(model, path, alpha="white")[0][0], 255 - PIXELS[..., 0])
    assert not prepare(model, path, alpha="drop")[0].any()
    assert_array_equal(prepare(make_identity_model((1, 12, 16, 4), DataType.UINT8), path)[0][0], rgba)


def test_unit_mean_without_std_raises(save, prepare):
    with pytest.raises(InputError, match=r"mean=\(127\.5,\) std=255"):
        prepare(make_identity_model(SHAPE), save("x.png", IMAGE), mean=0.5)


def test_integral_floats_outside_quantized_range_raise(save, prepare):
    with pytest.raises(InputError, match="values='stored'"):
        prepare(make_identity_model(SHAPE, DataType.UINT8, (1 / 128, 128)), save("x.npy", np.float32(PIXELS)))


def test_flat_values_for_several_dynamic_dimensions_raise(save, prepare):
    with pytest.raises(InputError, match="Pass shapes"):
        prepare(make_identity_model((1, "h", "w", 3), DataType.UINT8), save("x.bin", PIXELS.tobytes()))


@pytest.fixture
def model_path(tmp_path):
    text = "main (float[1,12,16,3] x) => (float[1,3] y) <int64[2] axes = {1, 2}> {"
    onnx.save(parse_onnx(text + "y = ReduceMean<keepdims = 0>(x, axes) }"), tmp_path / "mean.onnx")
    return tmp_path / "mean.onnx"


def test_run_lists_candidates_with_their_results(model_path, save):
    command = ["run", model_path, "--input", save("x.png", IMAGE)]
    result = run_cli(*command)

    assert "normalization" in result.get_error_line() and not result.out
    _, *lines = result.err.splitlines()
    assert len(lines) == 12
    for option_line, result_line in zip(lines[::2], lines[1::2], strict=True):
        arguments = shlex.split(option_line[option_line.index("--") :])
        (best, *_) = json.loads(run_cli(*command, *arguments, "--json").out)["outputs"]["y"]["top"]
        index, score = result_line.replace(";", "").split()[1:3]
        assert (index, float(score)) == (f"[{best['index']}]", pytest.approx(best["score"], rel=0.01))


def test_commands_that_need_no_normalization_proceed(model_path, save, tmp_path):
    arguments = ["--input", save("x.png", IMAGE)]

    assert run_cli("plan", model_path, *arguments).exit_code == 0
    for reference in (model_path, "onnxruntime"):
        result = run_cli("compare", model_path, reference, *arguments)
        assert result.exit_code == 0 and "both sides use --std 255" in result.err
    run_cli("run", model_path, *arguments, "--std", "1", "--dump", tmp_path / "dump.npz")
    assert "normalization" in run_cli("compare", model_path, tmp_path / "dump.npz", *arguments).get_error_line()
