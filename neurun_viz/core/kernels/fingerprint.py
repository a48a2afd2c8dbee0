"""FarmHash Fingerprint64, vectorized over keys of equal length. All arithmetic wraps in uint64."""

import numpy as np

from neurun_viz.core.support.arrays import Array

_K0, _K1, _K2 = (np.uint64(k) for k in (0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F))
_CHUNK = 64


def fingerprint64(keys: Array) -> Array:
    """Hash each row of `keys`. A row must have at least 4 bytes."""
    length = keys.shape[1]
    if length > _CHUNK:
        return _hash_long_keys(keys)
    multiplier = _K2 + np.uint64(2 * length)
    if length < 8:
        return _hash_pair(length + (_load_word(keys, 0, 4) << 3), _load_word(keys, -4, 4), multiplier)
    first, last = _load_word(keys, 0), _load_word(keys, -8)
    if length <= 16:
        first += _K2
        left, right = _rotate_right(last, 37) * multiplier + first, (_rotate_right(first, 25) + last) * multiplier
        return _hash_pair(left, right, multiplier)
    first *= _K1 if length <= 32 else _K2
    second = _load_word(keys, 8)
    left, right = _mix_words(first, second, last * multiplier, _load_word(keys, -16) * _K2, _K2)
    digest = _hash_pair(left, right, multiplier)
    if length <= 32:
        return digest
    tail_first = (left + _load_word(keys, -32)) * multiplier
    tail_second = (digest + _load_word(keys, -24)) * multiplier
    left, right = _mix_words(_load_word(keys, 16) * multiplier, _load_word(keys, 24), tail_first, tail_second, first)
    return _hash_pair(left, right, multiplier)


def _hash_long_keys(keys: Array) -> Array:
    seed, zero = np.full(len(keys), 81, np.uint64), np.zeros(len(keys), np.uint64)
    y = seed * _K1 + 113
    state = [seed * _K2 + _load_word(keys, 0), y, _shift_mix(y * _K2 + 113) * _K2, zero, zero, zero, zero]
    chunks, rest = divmod(keys.shape[1] - 1, _CHUNK)
    for start in range(0, chunks * _CHUNK, _CHUNK):
        state = _hash_chunk(state, keys[:, start : start + _CHUNK], _K1, 1)
    x, y, z, v0, v1, w0, w1 = state
    multiplier = _K1 + ((z & 0xFF) << 1)
    v0 = v0 + w0 + rest
    x, y, z, v0, v1, w0, w1 = _hash_chunk([x, y, z, v0, v1, w0 + rest + v0, w1], keys[:, -_CHUNK:], multiplier, 9)
    left, right = _hash_pair(v0, w0, multiplier) + _shift_mix(y) * _K0 + z, _hash_pair(v1, w1, multiplier) + x
    return _hash_pair(left, right, multiplier)


def _hash_chunk(state: list[Array], chunk: Array, multiplier: Array | np.uint64, weight: int) -> list[Array]:
    x, y, z, v0, v1, w0, w1 = state
    words = np.ascontiguousarray(chunk).view("<u8").T
    x = _rotate_right(x + y + v0 + words[1], 37) * multiplier ^ w1 * weight
    y = _rotate_right(y + v1 + words[6], 42) * multiplier + v0 * weight + words[5]
    z = _rotate_right(z + w0, 33) * multiplier
    v = _compute_weak_hash(words[:4], v1 * multiplier, x + w0)
    w = _compute_weak_hash(words[4:], z + w1, y + words[2])
    return [z, y, x, *v, *w]


def _compute_weak_hash(words: Array, a: Array, b: Array) -> tuple[Array, Array]:
    start = a + words[0]
    total = start + words[1] + words[2]
    return total + words[3], _rotate_right(b + start + words[3], 21) + _rotate_right(total, 44) + start


def _mix_words(a: Array, b: Array, c: Array, d: Array, salt: Array | np.uint64) -> tuple[Array, Array]:
    return _rotate_right(a + b, 43) + _rotate_right(c, 30) + d, a + _rotate_right(b + salt, 18) + c


def _hash_pair(u: Array, v: Array, multiplier: Array | np.uint64) -> Array:
    return _shift_mix((v ^ _shift_mix((u ^ v) * multiplier)) * multiplier) * multiplier


def _shift_mix(x: Array) -> Array:
    return x ^ x >> 47


def _rotate_right(x: Array, bits: int) -> Array:
    return x >> bits | x << 64 - bits


def _load_word(keys: Array, offset: int, size: int = 8) -> Array:
    return keys[:, offset:][:, :size].copy().view(f"<u{size}")[:, 0].astype(np.uint64)
