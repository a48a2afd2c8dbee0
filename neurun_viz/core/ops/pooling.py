"""Expression nodes for pooling of any format and rank."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from neurun_viz.core.ir.expression import Apply, Expr, Load, Node
from neurun_viz.core.kernels.pooling import count_window_elements, divide_rounding, get_dtype_min, reduce_windows
from neurun_viz.core.kernels.precision import upcast_half
from neurun_viz.core.kernels.window import Window, WindowGeometry, compute_geometry, get_spatial_shape
from neurun_viz.core.ops.elementwise import Formula
from neurun_viz.core.support.arrays import Array, Dims


@dataclass(frozen=True)
class Pool:
    """If `kernel` is None, the pooling is global."""

    kernel: Dims | None = None
    window: Window = field(default_factory=Window)
    channels_last: bool = False

    def get_geometry(self, x: Array) -> WindowGeometry:
        sizes = get_spatial_shape(x.shape, self.channels_last)
        return compute_geometry(self.window, sizes, sizes if self.kernel is None else self.kernel)

    def compute_max(self, x: Array, combine: np.ufunc = np.maximum) -> Array:
        return self._reduce(upcast_half(x), combine, get_dtype_min(x)).astype(x.dtype, copy=False)

    def compute_sum(self, x: Array) -> Array:
        return self._reduce(x.astype(np.int64) if x.dtype.kind in "iu" else upcast_half(x), np.add, 0)

    def build_average(self, x: Expr, count_include_pad: bool = False) -> Node:
        """Build the mean over each window of `x`, which has the shape of input 0."""

        def count_elements(value: Array) -> Array:
            counts = count_window_elements(self.get_geometry(value), count_include_pad)
            return counts[..., None] if self.channels_last else counts

        total = Apply("WindowSum", self.compute_sum, x, note="sum of each window")
        count = Apply("WindowSize", count_elements, Load(0), note="elements in each window")
        return Formula("Divide", _divide_by_count, "{0} / {1}", total, count, note="mean of each window")

    def _reduce(self, x: Array, combine: np.ufunc, fill: float) -> Array:
        return reduce_windows(x, self.get_geometry(x), 1 if self.channels_last else 2, combine, fill)


def _divide_by_count(total: Array, count: Array) -> Array:
    """Integers round to nearest."""
    return divide_rounding(total, count) if total.dtype.kind == "i" else total / count.astype(total.dtype)


def apply_float_function(name: str, function: Callable[[Array], Array], x: Expr) -> Node:
    return Apply(name, lambda value: function(upcast_half(value)), x, elementwise=True)
