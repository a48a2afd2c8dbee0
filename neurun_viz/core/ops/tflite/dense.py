"""FULLY_CONNECTED and BATCH_MATMUL."""

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.ops.contraction import IntegerParams, MatMul, make_matmul_counter
from neurun_viz.core.ops.convolution import make_weight_counter
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import TFLITE
from neurun_viz.core.ops.roles import BIAS, MATRIX
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.slots import MATMUL_WEIGHTS, WeightSlots
from neurun_viz.core.ops.tflite.schemes import TYPES, WeightedLayer
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError, UnsupportedError


@TFLITE.tree(
    "FULLY_CONNECTED",
    Kind.DENSE,
    types=TYPES,
    input_roles=(None, MATRIX, BIAS),
    macs=make_weight_counter(1, 0),
    weight_slots=WeightSlots(1, 2, 0, -1),
)
def fully_connected(
    site: Site,
    *,
    fused_activation_function: str = "NONE",
    weights_format: str = "DEFAULT",
    keep_num_dims: bool = False,
    asymmetric_quantize_inputs: bool = False,
    quantized_bias_type: str = "FLOAT32",
    quant_spec: object = (),
) -> Expr:
    if weights_format != "DEFAULT":
        raise UnsupportedError(f"unsupported weights_format {weights_format} (supported: DEFAULT)")
    if quant_spec:
        raise UnsupportedError("unsupported attribute 'quant_spec'")
    return WeightedLayer(
        site,
        lambda x, weights, integers: MatMul(x, weights, (False, True), integers),
        channel_axis=0,
        activation=fused_activation_function,
        bias_type=quantized_bias_type,
        build_input=None if keep_num_dims else lambda: Apply("Reshape", _flatten_batch, Load(0), Load(1)),
        dynamic_axes=(-1,),
        asymmetric=asymmetric_quantize_inputs,
        float_requantize=not site.get_input(1).is_sparse,
        allows_float_output=True,
    ).build_tree()


def _flatten_batch(x: Array, weights: Array) -> Array:
    if weights.ndim != 2 or x.size % max(weights.shape[1], 1):
        raise KernelError(f"input shape {list(x.shape)} does not match weights shape {list(weights.shape)}")
    return x.reshape(-1, weights.shape[1])


def _describe_ignored_scales(site: Site) -> str | None:
    quantization, output_type = site.get_input(1).quantization, site.get_output().dtype
    if quantization is None or quantization.is_per_tensor or output_type not in (DataType.INT8, DataType.INT16):
        return None
    return "every element equals the zero point: LiteRT's reference kernel reads per-channel scales as 0"


@TFLITE.tree(
    "BATCH_MATMUL",
    Kind.DENSE,
    types=tuple(dtype for dtype in TYPES if dtype is not DataType.UINT8),
    macs=make_matmul_counter("adj_x", "adjoint_lhs"),
    caveat=_describe_ignored_scales,
    weight_slots=MATMUL_WEIGHTS,
)
def batch_matmul(
    site: Site,
    *,
    adj_x: bool = False,
    adj_y: bool = False,
    adjoint_lhs: bool = False,
    adjoint_rhs: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Expr:
    # Circle names these attributes adjoint_lhs and adjoint_rhs.
    adj_x, adj_y = adj_x or adjoint_lhs, adj_y or adjoint_rhs
    if (site.get_input().dtype, site.get_output().dtype) == (DataType.INT8, DataType.INT32):
        _require_no_zero_points(site)
        return MatMul(Load(0), Load(1), (adj_x, adj_y), IntegerParams())
    return WeightedLayer(
        site,
        lambda x, weights, integers: MatMul(x, weights, (False, adj_y), integers),
        channel_axis=-2 if adj_y else -1,
        build_input=(lambda: Apply("Transpose", lambda x: x.swapaxes(-1, -2), Load(0))) if adj_x else None,
        dynamic_axes=(-1,),
        asymmetric=asymmetric_quantize_inputs,
        clamps_floats=False,
        per_tensor_only=True,
        allows_float_output=True,
    ).build_tree()


def _require_no_zero_points(site: Site) -> None:
    for operand in (site.get_input(0), site.get_input(1), site.get_output()):
        if (actual := operand.quantization) is not None and actual.zero_points.any():
            raise KernelError(f"int32 output requires zero point 0, but %{operand.file_index} has {actual}")
