"""The Philox4x32-10 generator, and LiteRT's conversion of its output to floats."""

import numpy as np

from neurun_viz.core.support.arrays import Array

_WORD_MASK = 0xFFFFFFFF
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_INCREMENTS = 0x9E3779B9, 0xBB67AE85


def generate_words(seed: int, stream: int, first_block: int, count: int) -> Array:
    """Return 32-bit words stored in uint64. `count` is rounded up to a multiple of 4, the block size."""
    blocks: Array = np.arange(first_block, first_block + (count + 3) // 4, dtype=np.uint64)
    a: Array = blocks & _WORD_MASK
    b: Array = blocks >> 32
    c, d = np.full_like(blocks, stream & _WORD_MASK), np.full_like(blocks, stream >> 32 & _WORD_MASK)
    for round_index in range(10):
        low_key = (seed + round_index * _KEY_INCREMENTS[0]) & _WORD_MASK
        high_key = ((seed >> 32) + round_index * _KEY_INCREMENTS[1]) & _WORD_MASK
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a = second >> 32 ^ b ^ low_key
        b = second & _WORD_MASK
        c = first >> 32 ^ d ^ high_key
        d = first & _WORD_MASK
    return np.stack([a, b, c, d], axis=1).ravel()


def to_uniform_float32(words: Array) -> Array:
    """A float32 in [0, 1) for each word."""
    return (words & 0x7FFFFF).astype(np.float32) * 2**-23


def to_uniform_float64(words: Array) -> Array:
    """A float64 in [0, 1) for each pair of words."""
    return ((words[::2] & 0xFFFFF) << 32 | words[1::2]) * 2.0**-52


def to_normal_float32(words: Array) -> Array:
    """A float32 for each word, by the Box-Muller transform."""
    radius = np.sqrt(-2 * np.log(np.maximum(to_uniform_float32(words[::2]), 1e-7)))
    angle = (2 * np.pi * to_uniform_float32(words[1::2]).astype(np.float64)).astype(np.float32)
    return np.stack([np.sin(angle) * radius, np.cos(angle) * radius], axis=1).ravel()
