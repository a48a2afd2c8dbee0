"""Dropout: the identity unless `training_mode` is true."""

import numpy as np

from neurun_viz.core.ir.expression import Apply, Expr
from neurun_viz.core.kernels.precision import upcast_half
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import apply_formula, load_inputs
from neurun_viz.core.ops.registry import ONNX
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.state import RunState
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError


@ONNX.tree("Dropout", Kind.OTHER, since=7, keeps_axes=True, ignores=("ratio",))
def dropout_7(site: Site) -> Expr:
    """These opsets leave the mask undefined outside training; ONNX Runtime fills it with zeros."""
    if len(site.operation.outputs) == 1:
        return apply_formula(site, lambda x: x, "{0}")
    is_bool = site.operation.version >= 10
    return Apply("Dropout", lambda x: (x, np.zeros(x.shape, bool if is_bool else x.dtype)), *load_inputs(site, 1))


@ONNX.kernel("Dropout", Kind.OTHER, since=12, keeps_axes=True)
def dropout(
    x: Array,
    ratio: Array | None = None,
    training_mode: Array | None = None,
    *,
    state: RunState,
    seed: int | None = None,
) -> tuple[Array, Array]:
    drop_ratio = 0.5 if ratio is None else float(ratio.item())
    if training_mode is None or not training_mode.item() or drop_ratio == 0:
        return x, np.ones(x.shape, bool)
    if not 0 < drop_ratio < 1:
        raise KernelError(f"ratio: expected a value in [0, 1), got {drop_ratio:g}")
    # With `seed`, the mask matches onnx.reference; each runtime has its own generator.
    generator = state.create_rng() if seed is None else np.random.RandomState(seed % 2**32)
    mask = np.asarray(generator.uniform(0, 1, x.shape) >= drop_ratio)
    return (upcast_half(x) * mask * (1 / (1 - drop_ratio))).astype(x.dtype), mask
