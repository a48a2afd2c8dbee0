"""Reads the settings of a Hugging Face image processor from preprocessor_config.json."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurun_viz.core.inputs.preprocessor_config import CONFIG_NAME, read_preprocessor_config
from neurun_viz.core.ir import Model, Normalization
from neurun_viz.core.support.errors import InputError

type ImageSize = tuple[int, int]
"""Width and height, in Pillow's order."""

_FILTERS, _BILINEAR = range(6), 2
# From this size on, a processor with crop_pct resizes to a square and does not crop.
_MIN_UNCROPPED_SIZE = 384


@dataclass(frozen=True)
class ImageProcessor:
    normalization: Normalization | None = None
    bgr: bool = False
    size: ImageSize | None = None
    shortest_edge: int | None = None
    longest_edge: int | None = None
    crop_size: ImageSize | None = None
    resample: int = _BILINEAR
    """A value of PIL.Image.Resampling."""

    def get_resized_size(self, size: ImageSize) -> ImageSize:
        """Return the size of an image before the center crop."""
        if self.shortest_edge is None:
            return self.size or size
        short, long = sorted(size)
        exact_short: float = self.shortest_edge
        if self.longest_edge is not None:
            exact_short = min(exact_short, self.longest_edge * short / long)
        edges = max(round(exact_short), 1), int(exact_short * long / short)
        return edges if size[0] <= size[1] else edges[::-1]


def read_image_processor(model: Model | None) -> ImageProcessor:
    """Return the model's processor; without a config, one that specifies nothing."""
    config = read_preprocessor_config(model)
    try:
        return ImageProcessor(
            _read_normalization(config),
            bool(config.get("do_flip_channel_order") or config.get("do_flip_channels")),
            **_read_geometry(config),
        )
    except (TypeError, ValueError, KeyError, ArithmeticError) as error:
        raise InputError(f"{CONFIG_NAME}: invalid image settings ({error!r})") from error


@np.errstate(all="raise")
def _read_normalization(config: Mapping[str, Any]) -> Normalization | None:
    normalizes = config.get("do_normalize", "image_mean" in config)
    if normalizes and None in (config.get("image_mean"), config.get("image_std")):
        return None
    # An audio feature extractor has do_normalize too.
    if not config.keys() & {"image_mean", "do_rescale", "do_resize"}:
        return None
    mean, std = (
        np.array(config[key] if normalizes else default, np.float64).ravel()
        for key, default in (("image_mean", 0), ("image_std", 1))
    )
    factor = 1.0
    if config.get("do_rescale", True):
        factor, mean = config.get("rescale_factor", 1 / 255), mean + bool(config.get("rescale_offset"))
    if config.get("include_top"):
        # EfficientNet's processor divides by the deviation a second time.
        std = std * np.array(config["image_std"], np.float64)
    return Normalization(tuple((mean / factor).tolist()), tuple((std / factor).tolist()))


def _read_geometry(config: Mapping[str, Any]) -> dict[str, Any]:
    geometry: dict[str, Any] = {"resample": _FILTERS.index(config.get("resample", _BILINEAR))}
    if config.get("do_center_crop"):
        geometry["crop_size"] = _read_size(config["crop_size"])
    size = config.get("size") if config.get("do_resize", True) else None
    if isinstance(size, int):
        # In older configs a single number is the shortest edge, except for the ViT family.
        kind = str(config.get("image_processor_type") or config.get("feature_extractor_type")).lower()
        is_edge = config.keys() & {"crop_pct", "max_size"} or "crop_size" in geometry
        if is_edge and not kind.startswith(("vit", "deit", "beit")):
            size = {"shortest_edge": size, "longest_edge": config.get("max_size")}
    if not isinstance(size, dict) or "height" in size:
        return geometry | {"size": size and _read_size(size)}
    if not size.get("shortest_edge"):
        return geometry
    square = _read_size(size["shortest_edge"])
    if not config.get("crop_pct"):
        longest_edge = size.get("longest_edge")
        return geometry | {"shortest_edge": square[0], "longest_edge": longest_edge and int(longest_edge)}
    if square[0] >= _MIN_UNCROPPED_SIZE:
        return geometry | {"size": square}
    return geometry | {"shortest_edge": _read_size(square[0] / config["crop_pct"])[0], "crop_size": square}


def _read_size(size: Any) -> ImageSize:
    if isinstance(size, dict):
        size = size["width"], size["height"]
    width, height = map(int, size if isinstance(size, list | tuple) else (size, size))
    if min(width, height) < 1:
        raise ValueError(f"size {size} is not positive")
    return width, height
