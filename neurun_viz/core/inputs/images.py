"""Reads an image file in the size, color mode and layout of an input."""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from neurun_viz.core.inputs.array_files import wrap_read_errors
from neurun_viz.core.inputs.image_processor import ImageProcessor, ImageSize, read_image_processor
from neurun_viz.core.inputs.input_spec import ConvertedInput, InputSpec
from neurun_viz.core.inputs.pixel_values import scale_pixels, scale_samples
from neurun_viz.core.inputs.preprocessor_config import CONFIG_NAME
from neurun_viz.core.ir import DataType
from neurun_viz.core.support.diagnostics import Diagnostic, Note
from neurun_viz.core.support.options import format_option
from neurun_viz.core.support.text import format_dims, format_plural

if TYPE_CHECKING:
    from PIL.Image import Image

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_MODE_NAMES = {"1": "bilevel", "L": "gray", "LA": "gray and alpha", "P": "palette", "F": "float", "I": "int32"}
_EXIF_ORIENTATION_TAG = 0x0112


@dataclass(frozen=True)
class _ImageLayout:
    axes: str
    """A subset of the letters NHWC, in the input's order."""
    sizes: dict[str, int | None]
    note: Note


def accepts_image(spec: InputSpec) -> bool:
    return (spec.shape.rank or 0) >= 3 and _infer_image_layout(spec) is not None


def load_image(path: Path, spec: InputSpec) -> ConvertedInput:
    shape = spec.shape
    if spec.operand.dtype is DataType.UINT8 and shape.rank == 1 and shape.static_dims is None:
        encoded = np.frombuffer(path.read_bytes(), np.uint8)
        return ConvertedInput(encoded, [f"{encoded.size:,} encoded bytes, which the model decodes"])
    image_layout = _infer_image_layout(spec) if spec.operand.dtype.bits else None
    if image_layout is None:
        raise spec.label.make_error(f"a non-image tensor {spec.operand.dtype} {shape.dims_text}", "an image")
    notes: list[Note] = []
    processor, channel_count = read_image_processor(spec.model), image_layout.sizes.get("C", 1) or 3
    image, has_pixel_range = _read_image(path, channel_count, spec, notes)
    if spec.options.resize == "auto":
        image = _apply_processor(image, processor, spec, notes)
    size = (image_layout.sizes["W"] or image.width, image_layout.sizes["H"] or image.height)
    batch = image_layout.sizes.get("N") or 1
    _check_size(size, channel_count * batch, spec)
    pixels = np.asarray(_resize_image(image, size, spec, notes))
    if pixels.ndim == 2:
        planes = [pixels] * min(channel_count, 3) + [np.full_like(pixels, 255)] * (channel_count - 3)
        pixels = np.stack(planes, axis=-1)
    if channel_count >= 3:
        is_bgr = spec.options.bgr or processor.bgr
        pixels = pixels[..., [2, 1, 0, 3][:channel_count]] if is_bgr else pixels
        notes.append("BGR order" if is_bgr else f"RGB order ({format_option('bgr', True)} swaps it)")
    scale = scale_pixels if has_pixel_range else scale_samples
    scaled, values, description = scale(pixels, spec, processor.normalization)
    order = "".join(axis for axis in "NHWC" if axis not in image_layout.axes) + image_layout.axes
    stack = np.broadcast_to(scaled, (batch, *scaled.shape)).transpose(["NHWC".index(axis) for axis in order])
    array = stack.reshape(shape.static_dims or stack.shape[4 - len(image_layout.axes) :])
    notes += filter(None, [image_layout.note, f"repeated {batch} times" if batch > 1 else None, description])
    value, conversion_notes = spec.convert_signal(array, values)
    return ConvertedInput(value, notes + conversion_notes)


def _infer_image_layout(spec: InputSpec) -> _ImageLayout | None:
    shape, layout = spec.shape, spec.options.layout.upper()
    declared = (None,) * 4 if shape.dims is None else shape.dims
    dims = [size if isinstance(size, int) else None for size in declared]
    if shape.rank in (1, 2) and dims[:-1] in ([], [1], [None]) and dims[-1]:
        side = math.isqrt(dims[-1])
        is_square = side >= 8 and side * side == dims[-1] and shape.static_dims is not None
        return _ImageLayout("HW", {"H": side, "W": side}, "flattened row by row") if is_square else None
    if layout != "AUTO":
        orders = [layout]
    elif shape.axes == "NCHW" or (shape.axes != "NHWC" and spec.is_onnx):
        orders = ["NCHW", "NHWC"]
    else:
        orders = ["NHWC", "NCHW"]
    orders_by_rank = {4: orders, 3: [*(axes[1:] for axes in orders), "NHW"], 2: ["HW"]}
    candidates = []
    for axes in orders_by_rank.get(len(dims), []):
        sizes = dict(zip(axes, dims, strict=True))
        if sizes.get("C", 1) in (*_MODES, None) and 0 not in dims and (axes != "NHW" or dims[0] in (1, None)):
            candidates.append((axes, sizes))
    if not candidates:
        return None
    # A static channel count is stronger evidence than a dynamic axis.
    axes, sizes = min(candidates, key=lambda candidate: candidate[1].get("C", 1) is None)
    is_known = layout != "AUTO" or shape.axes == axes or len(candidates) == 1 or len(dims) < 4
    hint = None if is_known else f"assumed; {format_option('layout')} changes it"
    return _ImageLayout(axes, sizes, Diagnostic(f"as {axes}", hint=hint))


def _read_image(path: Path, channel_count: int, spec: InputSpec, notes: list[Note]) -> tuple[Image, bool]:
    """Return the upright image in the input's color mode, and whether its values range from 0 to 255."""
    from PIL import Image, ImageOps

    with wrap_read_errors(path, "image", Image.DecompressionBombError), warnings.catch_warnings(action="ignore"):
        # EPS is excluded: Pillow would pass it to Ghostscript, which runs it as a program.
        Image.init()
        with Image.open(path, formats=[name for name in Image.OPEN if name != "EPS"]) as opened:
            # Pillow widens a 16-bit PGM to mode I.
            is_16_bit = opened.mode.startswith("I;16") or (opened.mode, opened.format) == ("I", "PPM")
            name = "16-bit gray" if is_16_bit else _MODE_NAMES.get(opened.mode, opened.mode)
            notes.append(f"{name} image, {_format_size(opened.size)}")
            if getattr(opened, "n_frames", 1) > 1:
                notes.append("first frame only")
            if opened.getexif().get(_EXIF_ORIENTATION_TAG, 1) in range(2, 9):
                notes.append("EXIF orientation applied")
            image = ImageOps.exif_transpose(opened)
        if (is_16_bit or image.mode in ("1", "L", "LA", "F", "I")) != (channel_count == 1):
            notes.append("converted to gray" if channel_count == 1 else "gray copied to each channel")
        if is_16_bit:
            # Pillow's own conversion would clip 16-bit values at 255.
            notes.append("0 to 65535 scaled to 0 to 255")
            return Image.fromarray(np.asarray(image).astype(np.float32) / np.float32(257)), True
        if image.mode in ("F", "I"):
            return image, False
        if image.has_transparency_data:
            image = image.convert("RGBA")
            image = image if channel_count == 4 else _remove_alpha(image, spec, notes)
        elif channel_count == 4:
            notes.append("opaque alpha added")
        return image.convert(_MODES[channel_count]), True


def _remove_alpha(image: Image, spec: InputSpec, notes: list[Note]) -> Image:
    """The colors under transparent pixels are arbitrary, so the user must choose a background."""
    from PIL import Image

    background = spec.options.alpha
    transparent_count = sum(image.getchannel("A").histogram()[:255])
    if not transparent_count or background == "drop":
        notes.append("alpha dropped")
        return image
    if background == "auto":
        hint = (
            f"Pass {format_option('alpha', 'white')} or black for a background, "
            f"or {format_option('alpha', 'drop')} to ignore transparency."
        )
        raise spec.label.make_error("an opaque image", format_plural(transparent_count, "transparent pixel"), hint)
    notes.append(f"composited on {background}")
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image)


def _format_size(size: ImageSize) -> str:
    return f"{size[0]} wide and {size[1]} high"


def _check_size(size: ImageSize, plane_count: int, spec: InputSpec) -> None:
    byte_count = math.prod(size) * plane_count * 8
    spec.limits.check("run_bytes", byte_count, f"bytes for an image of {format_dims(size)}")


def _apply_processor(image: Image, processor: ImageProcessor, spec: InputSpec, notes: list[Note]) -> Image:
    if (size := processor.get_resized_size(image.size)) != image.size:
        _check_size(size, 4, spec)
        image = image.resize(size, processor.resample)
        notes.append(f"resized to {_format_size(size)} ({CONFIG_NAME})")
    if (size := processor.crop_size or size) != image.size:
        _check_size(size, 4, spec)
        left, top = (image.width - size[0]) // 2, (image.height - size[1]) // 2
        image = image.crop((left, top, left + size[0], top + size[1]))
        notes.append(f"center cropped to {_format_size(size)} ({CONFIG_NAME})")
    return image


def _resize_image(image: Image, size: ImageSize, spec: InputSpec, notes: list[Note]) -> Image:
    from PIL import Image, ImageOps

    if image.size == size:
        return image
    mode, bilinear = spec.options.resize, Image.Resampling.BILINEAR
    if mode == "none":
        raise spec.label.make_error(f"an image {_format_size(size)}", _format_size(image.size))
    description = f"resized bilinearly to {_format_size(size)}"
    if image.width * size[1] == image.height * size[0]:
        notes.append(description)
    elif mode == "crop":
        notes.append(f"center cropped and {description}")
        return ImageOps.fit(image, size, bilinear)
    elif mode == "pad":
        notes.append(f"padded with black and {description}")
        with wrap_read_errors(spec.label, "image to pad"):
            return ImageOps.pad(image, size, bilinear)
    else:
        notes.append(f"{description}, stretched ({format_option('resize', 'crop')} or pad keeps the aspect ratio)")
    return image.resize(size, bilinear)
