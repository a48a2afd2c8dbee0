"""Reductions, ARG_MAX, ARG_MIN and CUMSUM."""

from functools import partial

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels import reductions
from neurun_viz.core.kernels.fixed_point import quantize_multiplier
from neurun_viz.core.kernels.reductions import Reducer
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import BOOL, NUMBERS, Formula, load_inputs
from neurun_viz.core.ops.nodes import annotate
from neurun_viz.core.ops.registry import FLOATS, TFLITE
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.tflite.stored_integers import (
    REAL_TYPES,
    add_zero_point,
    center_input,
    get_io_scales,
    get_scale_ratio,
    get_zero_point,
    is_quantized,
    requantize,
)
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError

_INTEGER_TYPES = (DataType.INT32, DataType.INT64)
_TYPES = (*REAL_TYPES, *_INTEGER_TYPES)


@TFLITE.tree("SUM", Kind.REDUCTION, types=_TYPES + BOOL, family="reducesum")
def reduce_sum(site: Site, *, keep_dims: bool = False) -> Expr:
    if not is_quantized(site.get_input()):
        return _build_reduction(site, "Sum", reductions.reduce_sum, keep_dims)
    return requantize(site, _build_accumulator(site, keep_dims), get_scale_ratio(site))


@TFLITE.tree("MEAN", Kind.REDUCTION, types=_TYPES)
def mean(site: Site, *, keep_dims: bool = False) -> Expr:
    if not is_quantized(site.get_input()):
        return _build_reduction(site, "Mean", reductions.reduce_mean, keep_dims)
    factor = get_scale_ratio(site)
    multiplier, shift = map(int, quantize_multiplier(factor))
    result = Formula(
        "Rescale",
        lambda sums, terms: reductions.requantize_mean(sums, max(int(terms), 1), multiplier, shift),
        f"round({{0}} / {{1}} × {factor:.9g})",
        _build_accumulator(site, keep_dims),
        _build_reduction(site, "Count", lambda x, axes, _: np.array(reductions.count_elements(x, axes)), keep_dims),
    )
    return add_zero_point(site, result)


@TFLITE.tree("REDUCE_PROD", Kind.REDUCTION, types=_TYPES + BOOL)
def reduce_prod(site: Site, *, keep_dims: bool = False) -> Expr:
    if not is_quantized(site.get_input()) or site.get_input().quantization is None:
        return _build_reduction(site, "Product", reductions.reduce_prod, keep_dims)
    scales = get_io_scales(site)

    def multiply_values(x: Array, axes: Dims, keepdims: bool) -> Array:
        return reductions.reduce_prod_quantized(x, axes, keepdims, *scales)

    return add_zero_point(site, _build_reduction(site, "Product", multiply_values, keep_dims, center_input(site)))


@TFLITE.tree("REDUCE_MAX", Kind.REDUCTION, types=_TYPES + BOOL)
@TFLITE.tree("REDUCE_ANY", Kind.REDUCTION, types=BOOL)
@TFLITE.tree("REDUCE_MIN", Kind.REDUCTION, types=_TYPES + BOOL)
@TFLITE.tree("REDUCE_ALL", Kind.REDUCTION, types=BOOL)
def reduce_min_max(site: Site, *, keep_dims: bool = False) -> Expr:
    actual, expected = site.get_input().quantization, site.get_output().quantization
    if is_quantized(site.get_input()) and actual != expected:
        raise KernelError(f"input 0: expected quantization {expected}, got {actual}")
    is_max = site.operation.type in ("REDUCE_MAX", "REDUCE_ANY")
    reducer = partial(reductions.reduce_extremum_ignoring_nan, is_max=is_max)
    return _build_reduction(site, "Max" if is_max else "Min", reducer, keep_dims)


@TFLITE.kernel("ARG_MAX", Kind.REDUCTION, types=NUMBERS + BOOL, ignores=("output_type",))
@TFLITE.kernel("ARG_MIN", Kind.REDUCTION, types=NUMBERS + BOOL, ignores=("output_type",))
def arg_min_max(x: Array, axis: Array, *, site: Site) -> Array:
    is_max = site.operation.type == "ARG_MAX"
    indices = reductions.find_extremum_index(x, axis.item(), is_max=is_max)
    return indices.astype(site.get_output().dtype.numpy)


@TFLITE.kernel("CUMSUM", Kind.REDUCTION, types=FLOATS + _INTEGER_TYPES, keeps_axes=True)
def cumsum(x: Array, axis: Array, *, exclusive: bool = False, reverse: bool = False) -> Array:
    return reductions.accumulate(x, axis, np.add, exclusive, reverse)


def _build_reduction(site: Site, name: str, reducer: Reducer, keep_dims: bool, value: Expr | None = None) -> Apply:
    def reduce(x: Array, axes: Array) -> Array:
        return reducer(x, reductions.normalize_reduction_axes(axes, x.ndim), keep_dims)

    load_inputs(site, 2)
    return Apply(name, reduce, value or Load(0), Load(1))


def _build_accumulator(site: Site, keep_dims: bool) -> Expr:
    zero_point = get_zero_point(site.get_input())

    def sum_values(x: Array, axes: Dims, keepdims: bool) -> Array:
        sums = np.add.reduce(x, axes, np.int32, keepdims=keepdims)
        return np.subtract(sums, zero_point * reductions.count_elements(x, axes), dtype=np.int64)

    return annotate(_build_reduction(site, "Sum", sum_values, keep_dims), "accumulator")
