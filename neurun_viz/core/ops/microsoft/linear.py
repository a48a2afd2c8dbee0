"""ONNX Runtime's fused and channels-last convolution, matrix multiplication and pooling operators."""

from typing import Any

import numpy as np

from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.ops import registry
from neurun_viz.core.ops.contraction import MatMul, make_matmul_counter
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import downcast_result, load_inputs
from neurun_viz.core.ops.fusion import link
from neurun_viz.core.ops.nodes import Add
from neurun_viz.core.ops.onnx.attribute_checks import reject_attributes
from neurun_viz.core.ops.onnx.convolution import (
    CONV,
    TRANSPOSE_TRAITS,
    build_conv_transpose,
    build_float_conv,
)
from neurun_viz.core.ops.onnx.dense import GEMM_TRAITS, apply_scale, build_gemm
from neurun_viz.core.ops.onnx.window import make_pool_window
from neurun_viz.core.ops.pooling import Pool
from neurun_viz.core.ops.registry import BYTES, FLOATS, MICROSOFT, ONNX, OperationTraits
from neurun_viz.core.ops.roles import CHANNELS_LAST
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.state import RunState
from neurun_viz.core.ops.type_rules import infer_as, infer_dtype, infer_fused_matmul
from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.errors import UnsupportedError

_PARAMETER_NAMES = {"LeakyRelu": ("alpha",), "Clip": ("min", "max"), "HardSigmoid": ("alpha", "beta")}
_DYNAMIC_PADS: OperationTraits = {**TRANSPOSE_TRAITS, "input_roles": TRANSPOSE_TRAITS["input_roles"][:2]}
_FUSED_MATMUL = OperationTraits(types=FLOATS, macs=make_matmul_counter("transA"), type_rule=infer_fused_matmul)


def _add_activation(site: Site, value: Expr, activation: str, attributes: dict[str, float]) -> Expr:
    """Apply the ONNX operator `activation` to `value`, in opset 10, where Clip still has attributes."""
    if not activation:
        return downcast_result(site, value)
    definition = registry.lookup(ONNX.name, activation, 10)
    if definition is None or not definition.propagates_domain:
        raise UnsupportedError(f"unsupported fused activation {activation!r}")
    overrides = {"dialect": ONNX.name, "version": 10, "inputs": site.operation.inputs[:1]}
    kernel = link(registry.build_subtree(site, type=activation, attributes=attributes, **overrides))
    result = Apply(activation, lambda x: kernel([x], RunState({}, 0)), value, elementwise=True)
    return downcast_result(site, result)


@MICROSOFT.tree("FusedConv", Kind.CONVOLUTION, **CONV | {"type_rule": infer_as("Conv", 0, 1)})
def fused_conv(
    site: Site, *, activation: str = "", activation_params: tuple[float, ...] = (), **attributes: Any
) -> Expr:
    value = build_float_conv(site, **attributes)
    if site.has_input(3):
        value = Add(value, Load(3))
    parameters = dict(zip(_PARAMETER_NAMES.get(activation, ()), activation_params, strict=True))
    return _add_activation(site, value, activation, parameters)


@MICROSOFT.tree("FusedGemm", Kind.DENSE, **GEMM_TRAITS | {"type_rule": infer_as("Gemm", 0, 1)})
def fused_gemm(site: Site, *, activation: str = "", **attributes: Any) -> Expr:
    names = [name for name in attributes if name.startswith("activation_")]
    parameters = {name.removeprefix("activation_"): attributes.pop(name) for name in names}
    return _add_activation(site, build_gemm(site, **attributes), activation, parameters)


@MICROSOFT.tree("FusedMatMul", Kind.DENSE, **_FUSED_MATMUL)
@MICROSOFT.tree("TransposeMatMul", Kind.DENSE, **_FUSED_MATMUL)
def fused_matmul(
    site: Site, *, alpha: float = 1.0, transA: int = 0, transB: int = 0, transBatchA: int = 0, transBatchB: int = 0
) -> Expr:
    site.require_inputs(1)
    left, right = (
        Apply("BatchFirst", lambda x: np.moveaxis(x, 0, -2), Load(slot)) if is_transposed else Load(slot)
        for slot, is_transposed in enumerate((transBatchA, transBatchB))
    )
    return downcast_result(site, apply_scale(MatMul(left, right, (bool(transA), bool(transB))), alpha))


@MICROSOFT.tree("ConvTransposeWithDynamicPads", Kind.CONVOLUTION, **_DYNAMIC_PADS | {"type_rule": infer_dtype(0)})
def conv_transpose_with_dynamic_pads(site: Site, **attributes: Any) -> Expr:
    reject_attributes(attributes.keys() & {"output_shape"})
    return build_conv_transpose(site, 3, Load(2), **attributes)


@MICROSOFT.tree(
    "NhwcMaxPool",
    Kind.POOLING,
    types=BYTES,
    input_roles=(CHANNELS_LAST,),
    output_roles=(CHANNELS_LAST,),
    type_rule=infer_dtype(0),
)
def nhwc_max_pool(site: Site, *, kernel_shape: Dims, **attributes: Any) -> Expr:
    pool = Pool(kernel_shape, make_pool_window(**attributes), channels_last=True)
    return Apply("NhwcMaxPool", pool.compute_max, *load_inputs(site, 1))
