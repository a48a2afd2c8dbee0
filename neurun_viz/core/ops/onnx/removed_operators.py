"""Experimental elementwise operators, removed in opset 10, that early exporters emitted."""

from functools import partial

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr
from neurun_viz.core.kernels.activations import softplus
from neurun_viz.core.kernels.precision import compute_in_float32
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import apply_formula, apply_infix, downcast_result
from neurun_viz.core.ops.normalization import broadcast_channels
from neurun_viz.core.ops.registry import ONNX
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.type_rules import infer_identity

_register = partial(ONNX.tree, types=(DataType.FLOAT16, DataType.FLOAT32), type_rule=infer_identity)


@_register("Affine", Kind.ELEMENTWISE)
def affine(site: Site, *, alpha: float = 1.0, beta: float = 0.0) -> Expr:
    return apply_formula(site, compute_in_float32(lambda x: x * alpha + beta), f"{{0}} × {alpha:.7g} + {beta:.7g}")


@_register("Scale", Kind.ELEMENTWISE)
def multiply(site: Site, *, scale: float = 1.0) -> Expr:
    return apply_formula(site, compute_in_float32(lambda x: x * scale), f"{{0}} × {scale:.7g}")


@_register("ImageScaler", Kind.ELEMENTWISE)
def image_scaler(site: Site, *, bias: tuple[float, ...], scale: float = 1.0) -> Expr:
    biases = Apply("Bias", lambda: np.array(bias, np.float32))
    return downcast_result(site, apply_infix(multiply(site, scale=scale), "+", broadcast_channels(biases, 1)))


@_register("ScaledTanh", Kind.ACTIVATION)
def scaled_tanh(site: Site, *, alpha: float, beta: float) -> Expr:
    template = f"{alpha:.7g} × tanh({beta:.7g} × {{0}})"
    return apply_formula(site, compute_in_float32(lambda x: alpha * np.tanh(beta * x)), template)


@_register("ParametricSoftplus", Kind.ACTIVATION)
def parametric_softplus(site: Site, *, alpha: float, beta: float) -> Expr:
    template = f"{alpha:.7g} × log(1 + exp({beta:.7g} × {{0}}))"
    return apply_formula(site, compute_in_float32(lambda x: alpha * softplus(beta * x)), template)
