"""Random operations follow their distributions, are reproducible, and differ between invocations."""

import numpy as np
import pytest
from onnx import TensorProto

from neurun_viz.core.support.errors import NeurunError
from tests.support.onnx_writer import make_single_node_model
from tests.support.oracles import assert_matches_litert, run_neurun
from tests.support.tflite_writer import TfliteWriter

SHAPE = (2, 10_000)
LOGITS = np.log(np.float32([[1, 2, 7], [1, 2, 7]]))


def sample_twice(content, inputs):
    """`run_neurun` also asserts that two executors produce the same values."""
    (first,), (second,) = run_neurun(content, inputs, inputs)
    assert first.shape == SHAPE
    assert not np.array_equal(first, second)
    return np.stack([first, second])


def assert_moments(values, mean, deviation):
    samples = values.astype(np.float64)
    np.testing.assert_allclose([samples.mean(), samples.std()], [mean, deviation], atol=0.02 * deviation)


@pytest.mark.parametrize(
    ("type", "arguments", "attributes", "dtype", "mean", "deviation"),
    [
        ("RandomNormal", [], {"shape": SHAPE, "mean": 3.0, "scale": 2.0, "seed": 1.0}, np.float32, 3, 2),
        ("RandomNormalLike", [np.zeros(SHAPE)], {}, np.float64, 0, 1),
        ("RandomUniform", [], {"shape": SHAPE, "low": -2.0, "high": 4.0, "dtype": 11}, np.float64, 1, 3**0.5),
        ("RandomUniformLike", [np.zeros(SHAPE, int)], {"dtype": TensorProto.FLOAT16}, np.float16, 0.5, 12**-0.5),
        ("Bernoulli", [np.full(SHAPE, 0.2)], {"dtype": TensorProto.BOOL}, bool, 0.2, 0.4),
        ("Multinomial", [LOGITS], {"sample_size": SHAPE[1]}, np.int32, 1.6, 0.44**0.5),
    ],
)
def test_onnx_random_moments(type, arguments, attributes, dtype, mean, deviation):
    model, _ = make_single_node_model(type, arguments, **attributes)
    values = sample_twice(model.SerializeToString(), arguments)
    assert values.dtype == dtype
    assert_moments(values, mean, deviation)
    if "Uniform" in type:
        assert values.max() < attributes.get("high", 1)


@pytest.mark.parametrize(
    ("type", "arguments", "dtype", "mean", "deviation"),
    [
        ("RANDOM_UNIFORM", [np.int32(SHAPE)], "float32", 0.5, 12**-0.5),
        ("RANDOM_STANDARD_NORMAL", [np.int32(SHAPE)], "float32", 0, 1),
        ("MULTINOMIAL", [LOGITS, np.int32(SHAPE[1])], "int64", 1.6, 0.44**0.5),
    ],
)
def test_tflite_random_moments(type, arguments, dtype, mean, deviation):
    writer = TfliteWriter()
    writer.add_operator(
        type, list(map(writer.add_constant, arguments)), [writer.add_output(SHAPE, dtype)], "RandomOptions"
    )
    assert_moments(sample_twice(writer.to_bytes(), []), mean, deviation)


@pytest.mark.parametrize("seeds", [(7, 0), (0, 5), (1234, 5678), (-3, 2**40 + 99)])
@pytest.mark.parametrize(
    ("type", "arguments", "dtype"),
    [
        ("RANDOM_UNIFORM", [np.int32([2, 7])], "float32"),
        ("RANDOM_STANDARD_NORMAL", [np.int32([2, 7])], "float32"),
        ("MULTINOMIAL", [LOGITS, np.int32(7)], "int32"),
    ],
)
def test_seed_attribute_matches_litert(type, arguments, dtype, seeds):
    writer = TfliteWriter()
    inputs, outputs = list(map(writer.add_constant, arguments)), [writer.add_output([2, 7], dtype)]
    writer.add_operator(type, inputs, outputs, "RandomOptions", seed=seeds[0], seed2=seeds[1])
    assert_matches_litert(writer, [], [], [], tolerance=1e-6)


def test_random_rejects_oversized_shape():
    model, _ = make_single_node_model("RandomNormal", [], shape=[1 << 20] * 2)
    with pytest.raises(NeurunError, match="run_bytes"):
        run_neurun(model.SerializeToString(), [])
