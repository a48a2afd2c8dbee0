"""SOFTMAX and LOG_SOFTMAX, along the last axis."""

from functools import partial

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr
from neurun_viz.core.kernels.quantized_softmax import Softmax8, exp_int16, normalize_int16, subtract_from_max
from neurun_viz.core.ops import normalization
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import Formula, Function, load_inputs
from neurun_viz.core.ops.registry import BYTES, FLOATS, TFLITE
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.tflite.stored_integers import REAL_TYPES, add_zero_point, get_scale, require_output_params
from neurun_viz.core.support.errors import KernelError


@TFLITE.tree("SOFTMAX", Kind.NORMALIZATION, types=REAL_TYPES, keeps_axes=True)
def softmax(site: Site, *, beta: float = 0.0) -> Expr:
    source, target = site.get_input().dtype, site.get_output().dtype
    if source.is_float:
        return normalization.softmax(site, lambda _: (-1,), beta)
    if target not in (source, DataType.INT16):
        raise KernelError(f"unsupported output type {target} for input type {source}")
    if not 0 < beta < np.inf:
        raise KernelError(f"beta must be finite and positive for a quantized input, got {beta:g}")
    scale = get_scale(site.get_input()) * beta
    if source is DataType.INT16:
        require_output_params(site, 1 / 32768, 0)
        exps = _build_exp(site, partial(exp_int16, scale=scale), scale, 15)
        return add_zero_point(site, Apply("DivideBySum", normalize_int16, exps))
    if target is DataType.INT8:
        require_output_params(site, 1 / 256, -128)
    kernel = Softmax8(scale)
    exps = _build_exp(site, kernel.exp, scale, 31)
    probabilities = Apply("DivideBySum", partial(kernel.normalize, bits=target.bits), exps)
    # The probabilities span the full range of the dtype, regardless of the declared scale.
    return add_zero_point(site, probabilities, zero_point=target.value_range[0])


@TFLITE.tree("LOG_SOFTMAX", Kind.NORMALIZATION, types=(*FLOATS, *BYTES), keeps_axes=True)
def log_softmax(site: Site) -> Expr:
    if site.get_input().dtype.is_float:
        return normalization.log_softmax(site, lambda _: (-1,))
    require_output_params(site, 1 / 16, site.get_input().dtype.value_range[1])
    kernel = Softmax8(get_scale(site.get_input()))
    return add_zero_point(site, Apply("LogSoftmax", kernel.log_softmax, _subtract_from_max(site)))


def _subtract_from_max(site: Site) -> Expr:
    return Apply("SubtractFromMax", subtract_from_max, *load_inputs(site, 1), note="maximum minus the input")


def _build_exp(site: Site, exp: Function, scale: float, fractional_bits: int) -> Expr:
    template = f"exp(−{{0}} × {scale:.9g}) × 2^{fractional_bits}, in fixed point"
    return Formula("Exp", exp, template, _subtract_from_max(site), note="before division by the sum")
