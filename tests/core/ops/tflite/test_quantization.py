import numpy as np
import pytest

from tests.support.linear_cases import draw_quantization, draw_scale, pack_int4
from tests.support.oracles import assert_matches_litert
from tests.support.random_values import draw_array
from tests.support.tflite_writer import TfliteWriter

SHAPE = (4, 3, 50)


def build_conversion(type, source, target, source_parameters, target_parameters, table=None, **options):
    writer = TfliteWriter()
    x = writer.add_input(SHAPE, source, **source_parameters)
    y = writer.add_output(SHAPE, target, **target_parameters)
    writer.add_operator(type, [x], [y], table, **options)
    return writer


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("channels", [None, 3])
def test_quantize_and_dequantize(dtype, channels):
    rng = np.random.default_rng(1)
    for _ in range(5):
        parameters = {**draw_quantization(rng, dtype, draw_scale(rng, channels)), "axis": 1}
        real = np.round(draw_array(rng, SHAPE) * 256) / 256
        assert_matches_litert(build_conversion("QUANTIZE", "float32", dtype, {}, parameters), [real])
        if not (channels and dtype == "int16"):
            writer = build_conversion("DEQUANTIZE", dtype, "float32", parameters, {})
            assert_matches_litert(writer, [draw_array(rng, SHAPE, dtype)], tolerance=0)


@pytest.mark.parametrize(
    ("source", "target"),
    [(a, b) for a in ("int8", "uint8") for b in ("int8", "uint8")]
    + [("int16", "int8"), ("int16", "int16"), ("int16", "int32"), ("int32", "int8"), ("int32", "int16")],
)
def test_requantize(source, target):
    rng = np.random.default_rng(2)
    for _ in range(8):
        parameters = [draw_quantization(rng, dtype, draw_scale(rng)) for dtype in (source, target)]
        x = draw_array(rng, SHAPE, source) if "8" in source else (draw_array(rng, SHAPE) * 200).astype(source)
        assert_matches_litert(build_conversion("QUANTIZE", source, target, *parameters), [x])


def test_requantize_changes_only_signedness():
    parameters = {"scale": 0.1, "zero_point": 130}, {"scale": 0.1, "zero_point": 2}
    x = draw_array(np.random.default_rng(3), SHAPE, "uint8")
    assert_matches_litert(build_conversion("QUANTIZE", "uint8", "int8", *parameters), [x])


@pytest.mark.parametrize("dtype", ["float16", "int4"])
def test_dequantize_weights(dtype):
    rng, writer = np.random.default_rng(4), TfliteWriter()
    if dtype == "int4":
        packed = pack_int4(rng.integers(-8, 8, SHAPE))
        weights = writer.add_constant(packed, shape=SHAPE, dtype=dtype, scale=draw_scale(rng, 4))
    else:
        weights = writer.add_constant(draw_array(rng, SHAPE, dtype))
    writer.add_operator("DEQUANTIZE", [weights], [writer.add_output(SHAPE)])
    assert_matches_litert(writer, [], tolerance=0)


@pytest.mark.parametrize(("low", "high", "bits"), [(-1, 1, 8), (0.2, 1.5, 4), (-2, -0.5, 16), (-0.3, 2, 2)])
def test_fake_quant(low, high, bits):
    writer = build_conversion(
        "FAKE_QUANT", "float32", "float32", {}, {}, "FakeQuantOptions", min=low, max=high, num_bits=bits
    )
    assert_matches_litert(writer, [draw_array(np.random.default_rng(5), SHAPE)], tolerance=0)
