"""The window attributes of convolution and pooling operators."""

from dataclasses import replace
from typing import Any

from neurun_viz.core.kernels.window import Padding, Window
from neurun_viz.core.ops.onnx.attribute_checks import reject_attributes, require_choice
from neurun_viz.core.support.arrays import Dims

_PADDINGS: dict[str, Padding] = {
    "": "EXPLICIT",
    "NOTSET": "EXPLICIT",
    "VALID": "EXPLICIT",
    "SAME_UPPER": "SAME_UPPER",
    "SAME_LOWER": "SAME_LOWER",
}


def make_window(
    auto_pad: str = "NOTSET", strides: Dims = (), dilations: Dims = (), pads: Dims = (), **unknown: Any
) -> Window:
    reject_attributes(unknown)
    require_choice("auto_pad", auto_pad, _PADDINGS)
    return Window(strides, dilations, _PADDINGS[auto_pad], () if auto_pad == "VALID" else pads)


def make_pool_window(ceil_mode: int = 0, **attributes: Any) -> Window:
    return replace(make_window(**attributes), ceil_mode=bool(ceil_mode), keep_first_window=True)
