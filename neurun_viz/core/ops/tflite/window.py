"""The padding attributes of TFLite's convolution and pooling operations."""

from neurun_viz.core.kernels.window import Window
from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.errors import KernelError, UnsupportedError


def make_window(padding: str, strides: Dims, dilations: Dims = (), explicit: Dims = ()) -> Window:
    """`explicit` has a (before, after) pair per spatial axis: top, bottom, left, right."""
    if padding == "SAME":
        return Window(strides, dilations, "SAME_UPPER")
    if padding == "VALID":
        return Window(strides, dilations)
    if padding != "EXPLICIT":
        raise UnsupportedError(f"unsupported padding {padding} (supported: SAME, VALID, EXPLICIT)")
    if len(explicit) != 2 * len(strides):
        raise KernelError(f"explicit_padding: expected {2 * len(strides)} values, got {len(explicit)}")
    return Window(strides, dilations, pads=(*explicit[::2], *explicit[1::2]))
