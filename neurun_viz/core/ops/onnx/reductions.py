"""Reduce operators, ArgMax, ArgMin and cumulative operators."""

from typing import Unpack

import numpy as np

from neurun_viz.core.kernels import reductions
from neurun_viz.core.kernels.reductions import Reducer, make_saturating
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import BOOL, NUMBERS
from neurun_viz.core.ops.registry import FLOATS, ONNX, OperationTraits
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array, Dims


def _define_reduction(type: str, reducer: Reducer, **traits: Unpack[OperationTraits]) -> None:
    """The axes are an attribute in early opsets and an input in later ones."""

    @ONNX.kernel(type, Kind.REDUCTION, **traits)
    def reduce(
        x: Array, axes_input: Array | None = None, *, axes: Dims = (), keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Array:
        reduced = reductions.normalize_reduction_axes(axes if axes_input is None else axes_input, x.ndim)
        return reducer(x, reduced if reduced or noop_with_empty_axes else tuple(range(x.ndim)), bool(keepdims))


_define_reduction("ReduceSum", make_saturating(reductions.reduce_sum), types=NUMBERS)
# The mean of an empty tensor is undefined; ONNX Runtime returns zero.
_define_reduction(
    "ReduceMean",
    lambda x, *args: (reductions.reduce_mean if x.size else reductions.reduce_sum)(x, *args),
    types=NUMBERS,
    family="mean",
)
_define_reduction("ReduceProd", make_saturating(reductions.reduce_prod), types=NUMBERS, foldable=True)
_define_reduction("ReduceMax", reductions.reduce_max, types=NUMBERS + BOOL)
_define_reduction("ReduceMin", reductions.reduce_min, types=NUMBERS + BOOL)
_define_reduction("ReduceL1", make_saturating(reductions.reduce_l1), types=NUMBERS)
_define_reduction("ReduceL2", make_saturating(reductions.reduce_l2), types=NUMBERS)
_define_reduction("ReduceSumSquare", make_saturating(reductions.reduce_sum_square), types=NUMBERS)
_define_reduction("ReduceLogSum", reductions.reduce_log_sum, types=NUMBERS)
_define_reduction("ReduceLogSumExp", reductions.reduce_log_sum_exp, types=FLOATS)


@ONNX.kernel("ArgMax", Kind.REDUCTION, types=NUMBERS)
@ONNX.kernel("ArgMin", Kind.REDUCTION, types=NUMBERS)
def find_extremum_index(x: Array, *, site: Site, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
    is_max = site.operation.type == "ArgMax"
    indices = reductions.find_extremum_index(x, axis, is_max=is_max, select_last_index=bool(select_last_index))
    # ONNX Runtime returns index 0 if the first element is NaN.
    indices = np.where(np.isnan(x.take(0, axis)), 0, indices)
    return np.expand_dims(indices, axis if keepdims else ()).astype(np.int64, copy=False)


@ONNX.kernel("CumSum", Kind.REDUCTION, types=NUMBERS, keeps_axes=True)
@ONNX.kernel("CumProd", Kind.REDUCTION, types=NUMBERS, keeps_axes=True)
def accumulate(x: Array, axis: Array, *, site: Site, exclusive: int = 0, reverse: int = 0) -> Array:
    combine = np.add if site.operation.type == "CumSum" else np.multiply
    return reductions.accumulate(x, axis, combine, bool(exclusive), bool(reverse))


@ONNX.kernel("LogCumSumExp", Kind.REDUCTION, types=FLOATS, keeps_axes=True)
def log_cum_sum_exp(x: Array, *, axis: int = 0) -> Array:
    return reductions.accumulate(x, np.array(axis), np.logaddexp, False, False)
