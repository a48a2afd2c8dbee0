"""Normalization operators. Statistics use at least float32, regardless of `stash_type`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels import reductions
from neurun_viz.core.kernels.normalization import compute_inverse_rms, compute_trailing_mean
from neurun_viz.core.kernels.precision import upcast_half
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import Formula, apply_infix, cast_value, downcast_result, load_inputs, upcast_input
from neurun_viz.core.ops.normalization import apply_affine, broadcast_channels, build_lrn, divide_by_rms, subtract_mean
from neurun_viz.core.ops.onnx.attribute_checks import require_choice
from neurun_viz.core.ops.prepared import ConstantFoldable
from neurun_viz.core.ops.registry import FLOATS, ONNX, OperationTraits
from neurun_viz.core.ops.roles import BIAS, CHANNELS_FIRST
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.type_rules import infer_layer_norm
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError, UnsupportedError

_EPSILON = float(np.float32(1e-5))
_LAYER_NORM = OperationTraits(types=FLOATS, keeps_axes=True, ignores=("stash_type",), type_rule=infer_layer_norm)
_register_nchw = partial(
    ONNX.tree,
    kind=Kind.NORMALIZATION,
    types=FLOATS,
    input_roles=(CHANNELS_FIRST, BIAS, BIAS, BIAS, BIAS),
    output_roles=(CHANNELS_FIRST,),
)


class _Parameter(Formula, ConstantFoldable):
    """Constant-folded when the statistics are constants."""


@_register_nchw("BatchNormalization", since=7)
def batch_normalization(
    site: Site, *, epsilon: float = _EPSILON, momentum: float = 0.9, spatial: int = 1, training_mode: int = 0
) -> Expr:
    """Before opset 14, more than one output selects training mode."""
    loads = load_inputs(site, 5)
    has_statistics = any(output is not None for output in site.operation.outputs[1:])
    if training_mode or (has_statistics and site.operation.version < 14):
        if not spatial or any(output is not None for output in site.operation.outputs[3:]):
            raise UnsupportedError("unsupported in training mode: spatial=0, saved_mean and saved_var")
        return Apply("Train", partial(_normalize_batch, epsilon=epsilon, momentum=momentum), *loads)

    def build_factor() -> Expr:
        template = f"{{0}} / sqrt({{1}} + {epsilon:.7g})"
        parts = upcast_input(site, 1), upcast_input(site, 4)
        return _Parameter("Factor", lambda scale, variance: scale / np.sqrt(variance + epsilon), template, *parts)

    def broadcast(parameter: Expr) -> Expr:
        return broadcast_channels(parameter, 1) if spatial else parameter

    offset = _Parameter("Subtract", np.subtract, "{0} − {1}", Load(2), apply_infix(Load(3), "×", build_factor()))
    result = apply_affine(upcast_input(site), broadcast(build_factor()), broadcast(offset))
    dtype = site.get_input().dtype
    if dtype.is_float and any(site.get_input(slot).dtype is not dtype for slot in (1, 3)):
        return cast_value(result, dtype.numpy)
    return downcast_result(site, result)


@_register_nchw("InstanceNormalization")
def instance_normalization(site: Site, *, epsilon: float = _EPSILON) -> Expr:
    _, scale, bias = load_inputs(site, 3)
    value = divide_by_rms(subtract_mean(upcast_input(site), 2), 2, epsilon)
    return downcast_result(site, apply_affine(value, broadcast_channels(scale, 1), broadcast_channels(bias, 1)))


@_register_nchw("GroupNormalization", ignores=("stash_type",))
def group_normalization(site: Site, *, num_groups: int, epsilon: float = _EPSILON) -> Expr:
    """`scale` and `bias` are per group before opset 21, and per channel from opset 21."""

    def split_groups(x: Array) -> Array:
        if num_groups < 1 or x.shape[1] % num_groups:
            raise KernelError(f"num_groups: expected a divisor of {x.shape[1]} channels, got {num_groups}")
        return x.reshape(len(x), num_groups, x.shape[1] // num_groups, *x.shape[2:])

    def broadcast(parameter: Expr) -> Expr:
        if site.operation.version < 21:
            parameter = Apply("Repeat", lambda p, x: p.repeat(x.shape[1] // num_groups), parameter, Load(0))
        return broadcast_channels(parameter, 1)

    _, scale, bias = load_inputs(site, 3)
    groups = divide_by_rms(subtract_mean(Apply("Group", split_groups, upcast_input(site)), 2), 2, epsilon)
    value = Apply("Ungroup", lambda result, x: result.reshape(x.shape), groups, Load(0))
    return downcast_result(site, apply_affine(value, broadcast(scale), broadcast(bias)))


@ONNX.tree("LayerNormalization", Kind.NORMALIZATION, **_LAYER_NORM)
def layer_normalization(site: Site, *, axis: int = -1, epsilon: float = _EPSILON) -> Expr:
    _, scale = load_inputs(site, 2, optional=1)
    value = divide_by_rms(subtract_mean(upcast_input(site), axis), axis, epsilon)
    return _add_statistics(
        site,
        downcast_result(site, apply_affine(value, scale, Load(2) if site.has_input(2) else None)),
        Mean=lambda x: compute_trailing_mean(x, axis),
        InverseDeviation=lambda x: compute_inverse_rms(x - compute_trailing_mean(x, axis), axis, epsilon),
    )


@ONNX.tree("RMSNormalization", Kind.NORMALIZATION, types=FLOATS, keeps_axes=True, ignores=("stash_type",))
# ONNX Runtime's optimizers emit this older name in the default domain.
@ONNX.tree("SimplifiedLayerNormalization", Kind.NORMALIZATION, **_LAYER_NORM)
def rms_normalization(site: Site, *, axis: int = -1, epsilon: float = _EPSILON) -> Expr:
    """The output has the dtype of `scale`."""
    _, scale = load_inputs(site, 2)
    result = downcast_result(site, apply_affine(divide_by_rms(upcast_input(site), axis, epsilon), scale), slot=1)
    if site.get_input(0).dtype is DataType.FLOAT64 and site.get_input(1).dtype is DataType.FLOAT32:
        result = cast_value(result, np.float32)
    return _add_statistics(site, result, InverseRms=lambda x: compute_inverse_rms(x, axis, epsilon))


@_register_nchw("LRN")
def lrn(site: Site, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Expr:
    return build_lrn(site, 1, (size - 1) // 2, size // 2, bias, alpha / size, beta)


@ONNX.tree("LpNormalization", Kind.NORMALIZATION, types=FLOATS, keeps_axes=True)
def lp_normalization(site: Site, *, axis: int = -1, p: int = 2) -> Expr:
    require_choice("p", p, (1, 2))
    reducer = reductions.reduce_l1 if p == 1 else reductions.reduce_l2
    norm = Apply("Norm", lambda x: reducer(x, (axis,), True), upcast_input(site), note="norm")
    quotient = Formula(
        "Divide",
        lambda x, length: x / np.where(length == 0, np.inf, length),
        "{0} / {1}, or 0 if the norm is 0",
        *load_inputs(site, 1),
        norm,
    )
    return downcast_result(site, quotient)


@ONNX.tree("MeanVarianceNormalization", Kind.NORMALIZATION, since=9, types=FLOATS, keeps_axes=True)
def mean_variance_normalization(site: Site, *, axes: Dims = (0, 2, 3), epsilon: float = 1e-9) -> Expr:
    def compute_mean(x: Array) -> Array:
        return reductions.reduce_mean(x, reductions.normalize_reduction_axes(axes or range(x.ndim), x.ndim), True)

    load_inputs(site, 1)
    value = Apply("Center", lambda x: x - compute_mean(x), upcast_input(site), note="minus the mean")
    return downcast_result(site, Apply("Normalize", lambda x: x / (np.sqrt(compute_mean(x * x)) + epsilon), value))


def _add_statistics(site: Site, result: Expr, **statistics: Callable[[Array], Array]) -> Expr:
    """Append one statistic of input 0 to `result` for each additional output."""
    outputs: list[Expr] = []
    for slot, (name, function) in enumerate(statistics.items(), 1):
        if slot < len(site.operation.outputs):
            is_typed = site.has_output(slot) and site.get_output(slot).dtype.is_float
            dtype = site.get_output(slot).dtype.numpy if is_typed else np.float32
            outputs.append(cast_value(Apply(name, function, upcast_input(site)), dtype))
    return Apply("Outputs", lambda *values: values, result, *outputs) if outputs else result


def _normalize_batch(
    x: Array, scale: Array, bias: Array, mean: Array, variance: Array, *, epsilon: float, momentum: float
) -> tuple[Array, Array, Array]:
    """Return Y, normalized with the batch statistics, and the updated running mean and variance."""
    channels_last = np.moveaxis(upcast_half(x), 1, -1)
    reduced_axes = tuple(range(x.ndim - 1))
    batch_mean = reductions.reduce_mean(channels_last, reduced_axes, False)
    batch_variance = reductions.reduce_mean(np.square(channels_last - batch_mean), reduced_axes, False)
    result = (channels_last - batch_mean) / np.sqrt(batch_variance + epsilon) * scale + bias
    return (
        np.moveaxis(result, -1, 1).astype(x.dtype),
        (upcast_half(mean) * momentum + batch_mean * (1 - momentum)).astype(mean.dtype),
        (upcast_half(variance) * momentum + batch_variance * (1 - momentum)).astype(variance.dtype),
    )
