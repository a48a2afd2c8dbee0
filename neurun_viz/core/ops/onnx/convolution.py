"""ONNX's convolutions."""

from dataclasses import replace
from typing import Any

import numpy as np

from neurun_viz.core.ir.expression import Apply, Expr, Load, Node
from neurun_viz.core.kernels.activations import sigmoid
from neurun_viz.core.kernels.convolution import Convolution
from neurun_viz.core.kernels.deformation import sample_deformed
from neurun_viz.core.kernels.precision import compute_in_float32, upcast_half
from neurun_viz.core.kernels.transposed_convolution import compute_transposed_geometry
from neurun_viz.core.kernels.window import Window, WindowGeometry, compute_geometry
from neurun_viz.core.ops.checks import require_shape
from neurun_viz.core.ops.contraction import IntegerParams
from neurun_viz.core.ops.convolution import Conv, TransposeConv, make_weight_counter
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import downcast_result
from neurun_viz.core.ops.nodes import Add, annotate
from neurun_viz.core.ops.onnx.attribute_checks import require_choice
from neurun_viz.core.ops.onnx.linear_stages import build_multiplier, center_input, make_per_axis, requantize, to_scalar
from neurun_viz.core.ops.onnx.window import make_window
from neurun_viz.core.ops.registry import BYTES, FLOATS, ONNX, OperationTraits
from neurun_viz.core.ops.roles import BIAS, CHANNELS_FIRST, FILTER_IOHW, FILTER_OIHW
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.slots import QUANTIZED_CONV, WeightSlots
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit

CONV: OperationTraits = {
    "types": FLOATS,
    "input_roles": (CHANNELS_FIRST, FILTER_OIHW, BIAS),
    "output_roles": (CHANNELS_FIRST,),
    "macs": make_weight_counter(1, 0),
}
_INTEGER: OperationTraits = CONV | {"since": 10, "types": BYTES, "input_roles": (CHANNELS_FIRST, FILTER_OIHW)}
QLINEAR_CONV = OperationTraits(
    types=BYTES, macs=make_weight_counter(3, 0), weight_slots=WeightSlots(3, 8, 0, 1), quantized_slots=QUANTIZED_CONV
)
TRANSPOSE_TRAITS: OperationTraits = {
    **CONV,
    "input_roles": (CHANNELS_FIRST, FILTER_IOHW, BIAS),
    "macs": make_weight_counter(1, 0, input_slot=0),
}


def parse_conv(
    site: Site, weight_slot: int, group: int = 1, kernel_shape: Dims = (), **attributes: Any
) -> tuple[str, Window, int]:
    """Return the node name, window and group count from the common convolution attributes."""
    dims = site.get_input(weight_slot).shape.static_dims
    if dims and kernel_shape and dims[2:] != kernel_shape:
        raise KernelError(f"kernel_shape: expected {list(dims[2:])} (from W), got {list(kernel_shape)}")
    return f"Conv{len(dims) - 2}D" if dims else "Conv", make_window(**attributes), group


def reshape_per_channel(values: Array, weights: Array, channels: int) -> Array:
    """Reshape per-channel `values` to broadcast against the channels-first output."""
    require_shape("per-channel bias or scale", values, (channels,))
    return upcast_half(values).reshape(-1, *(1,) * (weights.ndim - 2))


def add_conv_bias(site: Site, product: Node, slot: int, weight_slot: int = 1, transposed_groups: int = 0) -> Node:
    if not site.has_input(slot):
        return product

    def reshape_bias(bias: Array, weights: Array) -> Array:
        return reshape_per_channel(bias, weights, weights.shape[1] * transposed_groups or len(weights))

    return annotate(Add(product, Apply("PerChannel", reshape_bias, Load(slot), Load(weight_slot))), "with the bias")


def build_float_conv(site: Site, **attributes: Any) -> Node:
    name, window, groups = parse_conv(site, 1, **attributes)
    return add_conv_bias(site, Conv(name, Load(0), Load(1), window, groups=groups), 2)


@ONNX.tree("Conv", Kind.CONVOLUTION, **CONV | {"weight_slots": WeightSlots(1, 2, 0, 1)})
def conv(site: Site, **attributes: Any) -> Expr:
    return downcast_result(site, build_float_conv(site, **attributes))


def build_conv_transpose(
    site: Site, bias_slot: int, *pads: Expr, output_padding: Dims = (), output_shape: Dims = (), **attributes: Any
) -> Expr:
    """`pads` is an optional input that overrides the attribute of that name."""
    name, window, groups = parse_conv(site, 1, **attributes)

    def resolve_geometry(sizes: Dims, kernel: Dims, dynamic_pads: Array | None = None) -> WindowGeometry:
        padded = window if dynamic_pads is None else replace(window, pads=tuple(dynamic_pads.tolist()))
        # Some exporters include the batch and channel axes in output_shape.
        spatial_shape = output_shape[2:] if len(output_shape) == len(kernel) + 2 else output_shape
        return compute_transposed_geometry(padded, sizes, kernel, output_padding, spatial_shape)

    product = TransposeConv(
        f"Transpose{name}", Load(0), Load(1), *pads, resolve_geometry=resolve_geometry, groups=groups
    )
    return downcast_result(site, add_conv_bias(site, product, bias_slot, transposed_groups=groups))


@ONNX.tree("ConvTranspose", Kind.CONVOLUTION, **TRANSPOSE_TRAITS | {"weight_slots": WeightSlots(1, 2, 1, 0)})
def conv_transpose(site: Site, **attributes: Any) -> Expr:
    return build_conv_transpose(site, 2, **attributes)


@ONNX.tree("ConvInteger", Kind.CONVOLUTION, **_INTEGER | {"weight_slots": WeightSlots(1, None, 0, 1)})
def conv_integer(site: Site, **attributes: Any) -> Expr:
    name, window, groups = parse_conv(site, 1, **attributes)
    x, weights = center_input(site, 0, 2, to_scalar), center_input(site, 1, 3, make_per_axis(0))
    return Conv(name, x, weights, window, groups=groups, integer_params=IntegerParams())


@ONNX.tree(
    "QLinearConv",
    Kind.CONVOLUTION,
    **_INTEGER
    | QLINEAR_CONV
    | {"input_roles": (CHANNELS_FIRST, None, None, FILTER_OIHW, None, None, None, None, BIAS)},
)
def qlinear_conv(site: Site, *, channels_last: int = 0, **attributes: Any) -> Expr:
    name, window, groups = parse_conv(site, 3, **attributes)
    x, weights = center_input(site, 0, 2, to_scalar), center_input(site, 3, 5, make_per_axis(0))
    if channels_last:
        x = Apply("ChannelsFirst", lambda x: np.moveaxis(x, -1, 1), x)
    product = add_conv_bias(site, Conv(name, x, weights, window, groups=groups, integer_params=IntegerParams()), 8, 3)

    def get_multiplier(x_scale: Array, scales: Array, y_scale: Array, w: Array) -> Array:
        w_scale = scales.reshape(()) if scales.size == 1 else reshape_per_channel(scales, w, len(w))
        return x_scale.reshape(()) * w_scale / y_scale.reshape(())

    result = requantize(site, product, build_multiplier(site, get_multiplier, 1, 4, 6, 3), 7)
    return Apply("ChannelsLast", lambda y: np.moveaxis(y, 1, -1), result) if channels_last else result


@ONNX.tree(
    "DeformConv",
    Kind.CONVOLUTION,
    **CONV | {"since": 19, "input_roles": (CHANNELS_FIRST, FILTER_OIHW, CHANNELS_FIRST, BIAS, CHANNELS_FIRST)},
)
def deform_conv(site: Site, *, offset_group: int = 1, **attributes: Any) -> Expr:
    site.require_inputs(2)
    name, window, groups = parse_conv(site, 1, **attributes)

    def sample(x: Array, weights: Array, offsets: Array, mask: Array | None = None) -> Array:
        geometry = compute_geometry(window, x.shape[2:], weights.shape[2:])
        float_mask = None if mask is None else upcast_half(mask)
        return sample_deformed(upcast_half(x), upcast_half(offsets), float_mask, geometry, offset_group)

    slots = (0, 1, 2, 4) if site.has_input(4) else (0, 1, 2)
    samples = Apply("Sample", sample, *map(Load, slots), note="input sampled at the kernel offsets")
    weights = Apply("Flatten", lambda w: w.reshape(len(w), -1, *(1,) * (w.ndim - 2)), Load(1))
    return downcast_result(site, add_conv_bias(site, Conv(name, samples, weights, Window(), groups=groups), 3))


@ONNX.kernel("CausalConvWithState", Kind.CONVOLUTION, **CONV | {"since": 27})
@compute_in_float32
def causal_conv(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    past: Array | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Array, Array]:
    require_choice("activation", activation, ("none", "silu", "swish"))
    batch, channels, length = x.shape
    window, shape = Window(dilations=(dilation,)), (batch, channels, (weights.shape[-1] - 1) * dilation)
    check_allocation_limit(shape, x.itemsize)
    require_shape("past_state", past, shape)
    padded = np.concatenate([np.zeros(shape, x.dtype) if past is None else past, x], -1)
    y = Convolution(weights, window, channels, channels_last=False)(padded)
    if bias is not None:
        y += reshape_per_channel(bias, weights, channels)
    return y if activation == "none" else y * sigmoid(y), padded[..., length:]
