"""TFLite feature extraction for audio and text: RFFT2D, LSH_PROJECTION and SKIP_GRAM."""

from collections.abc import Iterator

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.kernels.fingerprint import fingerprint64
from neurun_viz.core.kernels.rearrange import to_int_list
from neurun_viz.core.ops.checks import require_rank, require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import TFLITE
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError, UnsupportedError
from neurun_viz.core.support.limits import active_limits, check_allocation_limit


@TFLITE.kernel("RFFT2D", Kind.OTHER, types=(DataType.FLOAT32,), size_slots=(1,))
def rfft2d(x: Array, fft_length: Array) -> Array:
    lengths = to_int_list(fft_length)
    if len(lengths) != 2 or x.ndim < 2:
        raise KernelError(f"expected 2 fft_length values and input rank ≥ 2, got {lengths} and rank {x.ndim}")
    check_allocation_limit((*x.shape[:-2], *lengths), 16)
    return np.fft.rfft2(x[..., : lengths[0], :].astype(np.float64), lengths).astype(np.complex64)


@TFLITE.kernel("LSH_PROJECTION", Kind.OTHER, types=(DataType.FLOAT32,))
def lsh_projection(seeds: Array, x: Array, weights: Array | None = None, *, type: str) -> Array:
    """Each seed yields one bit: the sign of the weighted sum of its hashes with the input rows."""
    require_rank("hash", seeds, 2)
    require_shape("weights", weights, x.shape[:1])
    if type not in ("DENSE", "SPARSE") or x.dtype.kind == "S" or not x.ndim:
        raise UnsupportedError(f"unsupported {type} projection of a {x.dtype} input of rank {x.ndim}")
    if seeds.shape[1] > 32:
        raise KernelError(f"hash: expected at most 32 bits, got {seeds.shape[1]}")
    rows = x.reshape(len(x), -1).view(np.uint8)
    check_allocation_limit((seeds.size, len(rows), rows.shape[1] + 8), 1)
    keys = np.empty((seeds.size, len(rows), 4 + rows.shape[1]), np.uint8)
    keys[..., :4], keys[..., 4:] = seeds.reshape(-1, 1, 1).view(np.uint8), rows
    hashes = fingerprint64(keys.reshape(-1, keys.shape[2])).view(np.int64).reshape(keys.shape[:2])
    bits = (hashes * (1.0 if weights is None else weights.astype(np.float64))).sum(1) > 0
    if type == "DENSE":
        return bits.astype(np.int32)
    count, width = seeds.shape
    signatures = bits.reshape(seeds.shape) @ (1 << np.arange(width)[::-1])
    return (signatures + (np.arange(count) << width)).astype(np.int32)


@TFLITE.kernel("SKIP_GRAM", Kind.OTHER, types=(DataType.STRING,), dynamic_shape=True)
def skip_gram(text: Array, *, ngram_size: int, max_skip_size: int = 0, include_all_ngrams: bool = False) -> Array:
    sentence: bytes = text.item(0)
    if sentence[:1].isspace():
        raise UnsupportedError("unsupported leading whitespace in the input: LiteRT drops the first word")
    words = sentence.split()
    if not 0 < ngram_size <= len(words):
        return np.array([], "S")
    ngrams = []
    for iteration, indices in enumerate(_iter_skip_grams(len(words), ngram_size, max_skip_size)):
        active_limits.get().check("iterations", iteration, "n-grams")
        if include_all_ngrams or len(indices) == ngram_size:
            ngrams.append(b" ".join(words[position] for position in indices))
    return np.array(ngrams, "S")


def _iter_skip_grams(count: int, max_length: int, max_skip: int) -> Iterator[list[int]]:
    """Yield ascending index lists with gaps of at most `max_skip`, in depth-first postorder."""
    path: list[int] = []
    choices = [iter(range(count))]
    while choices:
        if (position := next(choices[-1], None)) is not None:
            path.append(position)
            end = min(position + max_skip + 2, count) if len(path) < max_length else 0
            choices.append(iter(range(position + 1, end)))
            continue
        choices.pop()
        if path:
            yield path.copy()
            path.pop()
