"""The only operators that are delegated to onnx.reference.

StringNormalizer, StringSplit and RegexFullMatch are excluded because its results differ from ONNX Runtime's:
it strips accents, counts an empty string as one part, and follows Python's regular expressions.
"""

import io
from typing import Any

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ops.checks import require_range
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import FLOATS, ONNX
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError, UnsupportedError
from neurun_viz.core.support.limits import check_allocation_limit

_STRINGS = (DataType.STRING,)
_BYTES = (DataType.UINT8,)
_IMAGE_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")


def _run_reference(site: Site, *inputs: Array | None, **attributes: Any) -> Array:
    from onnx.helper import make_node
    from onnx.reference import ReferenceEvaluator

    feeds = {f"x{slot}": value for slot, value in enumerate(inputs)}
    provided = {name: value for name, value in attributes.items() if value != ()}
    try:
        node = make_node(site.operation.type, list(feeds), ["y"], **provided)
        (output,) = ReferenceEvaluator(node, opsets={"": site.operation.version}).run(None, feeds)
    except Exception as error:
        # onnx.reference and Pillow raise arbitrary exception types for invalid input.
        reason = str(error.__cause__ or error).partition("\n")[0]
        raise KernelError(f"onnx.reference failed: {reason}") from error
    result = np.asarray(output)
    return result.astype(str) if result.dtype == object else result


@ONNX.kernel("DequantizePacked", Kind.OTHER, since=29, types=_BYTES, uses_onnx_reference=True)
def dequantize_packed(x: Array, *, site: Site, format: str, shape: Dims, output_dtype: int = 1) -> Array:
    check_allocation_limit(shape, 8)
    return _run_reference(site, x, format=format, shape=shape, output_dtype=output_dtype)


@ONNX.kernel("Det", Kind.OTHER, since=11, types=FLOATS, uses_onnx_reference=True)
def det(x: Array, *, site: Site) -> Array:
    # LAPACK has no 16-bit floats.
    return _run_reference(site, x.astype(np.float32) if x.itemsize < 4 else x).astype(x.dtype)


@ONNX.kernel("ImageDecoder", Kind.OTHER, since=20, types=_BYTES, uses_onnx_reference=True)
def decode_image(encoded: Array, *, site: Site, pixel_format: str = "RGB") -> Array:
    from PIL import Image

    try:
        # Without `formats`, Pillow passes PostScript to Ghostscript, which executes it.
        with Image.open(io.BytesIO(encoded.tobytes()), formats=_IMAGE_FORMATS) as image:
            check_allocation_limit((*image.size, 4), 1)
    except (OSError, Image.DecompressionBombError) as error:
        raise KernelError(f"encoded_stream: not a readable image in {', '.join(_IMAGE_FORMATS)}") from error
    return _run_reference(site, encoded, pixel_format=pixel_format)


@ONNX.kernel("StringConcat", Kind.OTHER, since=20, types=_STRINGS, uses_onnx_reference=True)
def concatenate_strings(left: Array, right: Array, *, site: Site) -> Array:
    check_allocation_limit(np.broadcast_shapes(left.shape, right.shape), left.itemsize + right.itemsize)
    return _run_reference(site, left, right)


@ONNX.kernel(
    "TfIdfVectorizer", Kind.OTHER, since=9, types=(DataType.INT32, DataType.INT64, *_STRINGS), uses_onnx_reference=True
)
def tf_idf_vectorizer(
    x: Array,
    *,
    site: Site,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Dims,
    ngram_indexes: Dims,
    pool_int64s: Dims = (),
    pool_strings: tuple[str, ...] = (),
    weights: tuple[float, ...] = (),
) -> Array:
    require_range("ngram_counts", np.array(ngram_counts), 0, len(pool_int64s or pool_strings))
    if min(ngram_indexes) < 0:
        raise KernelError(f"ngram_indexes: expected non-negative values, got {min(ngram_indexes)}")
    check_allocation_limit((*x.shape[:-1], max(ngram_indexes) + 1), 64)
    if weights and len(set(ngram_indexes)) < len(ngram_indexes):
        raise UnsupportedError("unsupported combination of weights and duplicate ngram_indexes")
    # The specification indexes weights by pool n-gram; onnx.reference indexes them by output.
    weights_by_output = dict(zip(ngram_indexes, weights, strict=True)) if weights else {}
    return _run_reference(
        site,
        x,
        mode=mode,
        min_gram_length=min_gram_length,
        max_gram_length=max_gram_length,
        # onnx.reference iterates over every skip distance, even beyond the row length.
        max_skip_count=min(max_skip_count, x.size),
        ngram_counts=ngram_counts,
        ngram_indexes=ngram_indexes,
        pool_int64s=pool_int64s,
        pool_strings=pool_strings,
        weights=[weights_by_output.get(index, 1.0) for index in range(max(ngram_indexes) + 1)],
    )
