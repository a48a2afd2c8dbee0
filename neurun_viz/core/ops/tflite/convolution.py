"""TFLite's convolutions."""

from dataclasses import replace
from functools import partial

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Expr, Load
from neurun_viz.core.kernels.window import Window, WindowGeometry, compute_geometry
from neurun_viz.core.ops.contraction import IntegerParams
from neurun_viz.core.ops.convolution import Conv, TransposeConv, make_weight_counter
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import TFLITE
from neurun_viz.core.ops.roles import BIAS, CHANNELS_LAST, DEPTHWISE_FILTER, FILTER_OHWI
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.slots import WeightSlots
from neurun_viz.core.ops.tflite.schemes import TYPES, WeightedLayer
from neurun_viz.core.ops.tflite.window import make_window
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError


def _make_layer(site: Site, name: str, window: Window, order: Dims, activation: str) -> WeightedLayer:
    def build_node(x: Expr, weights: Expr, integer_params: IntegerParams | None) -> Conv:
        return Conv(name, x, weights, window, order=order, channels_last=True, integer_params=integer_params)

    return WeightedLayer(site, build_node, order[0], activation, symmetric_weights=True)


def _make_transposed_layer(site: Site, name: str, window: Window, order: Dims, activation: str) -> WeightedLayer:
    def resolve_geometry(sizes: Dims, kernel: Dims, output_shape: Array) -> WindowGeometry:
        if output_shape.shape != (len(order),) or len(sizes) != len(kernel) or output_shape.min() < 0:
            raise KernelError(f"invalid output_shape {output_shape} or input rank (expected rank {len(order)})")
        return replace(compute_geometry(window, tuple(output_shape[1:-1].tolist()), kernel), output_shape=sizes)

    def build_node(x: Expr, weights: Expr, integer_params: IntegerParams | None) -> TransposeConv:
        make_node = partial(TransposeConv, resolve_geometry=resolve_geometry, order=order, channels_last=True)
        return make_node(name, x, weights, Load(0), integer_params=integer_params)

    return WeightedLayer(site, build_node, order[1], activation, input_slot=2, symmetric_weights=True)


@TFLITE.tree(
    "CONV_2D",
    Kind.CONVOLUTION,
    types=TYPES,
    input_roles=(CHANNELS_LAST, FILTER_OHWI, BIAS),
    output_roles=(CHANNELS_LAST,),
    macs=make_weight_counter(1, 0),
    weight_slots=WeightSlots(1, 2, 0, -1),
)
@TFLITE.tree(
    "DEPTHWISE_CONV_2D",
    Kind.CONVOLUTION,
    types=TYPES,
    ignores=("depth_multiplier",),  # LiteRT derives it from the shapes too.
    input_roles=(CHANNELS_LAST, DEPTHWISE_FILTER, BIAS),
    output_roles=(CHANNELS_LAST,),
    macs=make_weight_counter(1, -1),
    weight_slots=WeightSlots(1, 2, -1, 0),
)
def conv_2d(
    site: Site,
    *,
    padding: str = "SAME",
    stride_w: int = 0,
    stride_h: int = 0,
    dilation_w_factor: int = 1,
    dilation_h_factor: int = 1,
    fused_activation_function: str = "NONE",
    quantized_bias_type: str = "FLOAT32",
    explicit_padding: Dims = (),
) -> Expr:
    window = make_window(padding, (stride_h, stride_w), (dilation_h_factor, dilation_w_factor), explicit_padding)
    if site.operation.type == "DEPTHWISE_CONV_2D":
        dims = site.get_input(1).shape.static_dims
        if dims and dims[0] != 1:
            raise KernelError(f"depthwise filter: expected size 1 on axis 0, got {dims[0]}")
        return _make_layer(site, "DepthwiseConv2D", window, (3, 0, 1, 2), fused_activation_function).build_tree()
    layer = _make_layer(site, "Conv2D", window, (0, 3, 1, 2), fused_activation_function)
    return replace(layer, bias_type=quantized_bias_type, asymmetric=_is_asymmetric(site)).build_tree()


def _is_asymmetric(site: Site) -> bool:
    """LiteRT's dynamic-range CONV_2D is symmetric only if it has one weight scale and one group."""
    x, weights = site.get_input(0), site.get_input(1)
    if weights.quantization is None or not x.dtype.is_float:
        return False
    scales, inputs, filters = weights.quantization.scales, x.shape.dims, weights.shape.dims
    is_grouped = bool(inputs and filters and isinstance(inputs[-1], int) and inputs[-1] != filters[-1])
    return is_grouped or bool((scales != scales.flat[0]).any())


@TFLITE.tree(
    "TRANSPOSE_CONV",
    Kind.CONVOLUTION,
    types=TYPES,
    typed_slot=2,
    input_roles=(None, FILTER_OHWI, CHANNELS_LAST, BIAS),
    output_roles=(CHANNELS_LAST,),
    macs=make_weight_counter(1, -1, input_slot=2),
    weight_slots=WeightSlots(1, 3, 0, -1),
    shape_slot=0,
    size_slots=(0,),
)
def transpose_conv(
    site: Site,
    *,
    padding: str = "SAME",
    stride_w: int = 0,
    stride_h: int = 0,
    fused_activation_function: str = "NONE",
    quantized_bias_type: str = "FLOAT32",
    explicit_padding: Dims = (),
) -> Expr:
    window = make_window(padding, (stride_h, stride_w), (), explicit_padding)
    layer = _make_transposed_layer(site, "TransposeConv2D", window, (3, 0, 1, 2), fused_activation_function)
    return replace(layer, bias_type=quantized_bias_type).build_tree()


@TFLITE.tree(
    "CONV_3D",
    Kind.CONVOLUTION,
    types=(DataType.FLOAT32,),
    input_roles=(CHANNELS_LAST, FILTER_OHWI, BIAS),
    output_roles=(CHANNELS_LAST,),
    macs=make_weight_counter(1, -1),
    weight_slots=WeightSlots(1, 2, -1, -2),
)
@TFLITE.tree(
    "CONV_3D_TRANSPOSE",
    Kind.CONVOLUTION,
    types=(DataType.FLOAT32,),
    typed_slot=2,
    input_roles=(None, None, CHANNELS_LAST, BIAS),
    output_roles=(CHANNELS_LAST,),
    macs=make_weight_counter(1, -1, input_slot=2),
    size_slots=(0,),
)
def conv_3d(
    site: Site,
    *,
    padding: str = "SAME",
    stride_d: int = 0,
    stride_w: int = 0,
    stride_h: int = 0,
    dilation_d_factor: int = 1,
    dilation_w_factor: int = 1,
    dilation_h_factor: int = 1,
    fused_activation_function: str = "NONE",
) -> Expr:
    dilations = (dilation_d_factor, dilation_h_factor, dilation_w_factor)
    window = make_window(padding, (stride_d, stride_h, stride_w), dilations)
    if site.operation.type == "CONV_3D":
        layer = _make_layer(site, "Conv3D", window, (4, 3, 0, 1, 2), fused_activation_function)
    else:
        layer = _make_transposed_layer(site, "TransposeConv3D", window, (4, 3, 0, 1, 2), fused_activation_function)
    return replace(layer, dynamic_axes=(1, 2, 3, 4)).build_tree()
