"""REDUCE_WINDOW: a reduction over a window that slides along every axis."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from neurun_viz.core.kernels.rearrange import to_int_list
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import TFLITE
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError, UnsupportedError
from neurun_viz.core.support.limits import check_allocation_limit

_FUNCTIONS: dict[str, np.ufunc] = {
    "ADD": np.add,
    "MUL": np.multiply,
    "MINIMUM": np.minimum,
    "MAXIMUM": np.maximum,
    "ALL": np.logical_and,
    "ANY": np.logical_or,
}


@TFLITE.kernel("REDUCE_WINDOW", Kind.POOLING, keeps_axes=True)
def reduce_window(
    x: Array, initial: Array, window: Array, strides: Array, dilations: Array, *, reduce_function: str
) -> Array:
    if reduce_function not in _FUNCTIONS:
        raise UnsupportedError(f"unsupported reduce_function {reduce_function}")
    window_shape, stride_list, dilation_list = parameters = [to_int_list(p) for p in (window, strides, dilations)]
    if any(len(values) != x.ndim or min(values, default=1) < 1 for values in parameters):
        raise KernelError(f"expected {x.ndim} positive sizes, strides and dilations, got {parameters}")
    spans = [(count - 1) * dilation + 1 for count, dilation in zip(window_shape, dilation_list, strict=True)]
    dims = [max((size - span) // stride + 1, 0) for size, span, stride in zip(x.shape, spans, stride_list, strict=True)]
    if 0 in dims:
        return np.empty(dims, x.dtype)
    check_allocation_limit((math.prod(dims), *window_shape), x.itemsize)
    windows = sliding_window_view(x, spans)[tuple(slice(None, None, stride) for stride in stride_list + dilation_list)]
    window_axes = tuple(range(x.ndim, 2 * x.ndim))
    return _FUNCTIONS[reduce_function].reduce(windows, window_axes, initial=initial.item()).astype(x.dtype)
