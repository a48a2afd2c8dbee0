"""Seeded random choices, sizes and values."""

import zlib
from functools import wraps

import numpy as np
import pytest


def parametrize_seeds(count):
    """Runs a test `count` times, each with its own generator as `rng`."""

    def decorate(test):
        @wraps(test)
        def run_seeded(rng, **parameters):
            test(np.random.default_rng([rng, zlib.crc32(repr(sorted(parameters.items())).encode())]), **parameters)

        return pytest.mark.parametrize("rng", range(count))(run_seeded)

    return decorate


def choose(rng, *choices):
    return choices[rng.integers(len(choices))]


def draw_sizes(rng, count, low, high):
    return rng.integers(low, high + 1, count).tolist()


def draw_dims(rng, rank, max_size=5):
    return draw_sizes(rng, rank, 1, max_size)


def draw_array(rng, shape, dtype="float32", deviation=1):
    """Integers span their type; floats are normal."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))
    drawn = rng.random(shape) < 0.5 if dtype.kind == "b" else rng.normal(0, deviation, shape)
    return np.asarray(drawn).astype(dtype)
