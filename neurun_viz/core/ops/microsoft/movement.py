"""QLinearConcat, and the contrib predecessors of standard data movement operators."""

from functools import partial

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels.affine import dequantize, quantize
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.onnx.generators import trilu
from neurun_viz.core.ops.onnx.indexing import gather_nd
from neurun_viz.core.ops.onnx.rearrange import NCHW_TRAITS, concat, unsqueeze
from neurun_viz.core.ops.onnx.warping import grid_sample
from neurun_viz.core.ops.registry import BYTES, MICROSOFT
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.slots import OUTPUT_SLOT, QuantizedSlots
from neurun_viz.core.ops.type_rules import infer_dtype, infer_identity, infer_quantized_concat
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

MICROSOFT.kernel("ExpandDims", Kind.MOVEMENT, reshapes_or_casts=True, type_rule=infer_dtype(0))(unsqueeze)
MICROSOFT.kernel("GatherND", Kind.MOVEMENT, type_rule=infer_dtype(0))(gather_nd)
MICROSOFT.kernel("GridSample", Kind.MOVEMENT, **NCHW_TRAITS | {"type_rule": infer_dtype(0)})(grid_sample)
MICROSOFT.kernel("Trilu", Kind.MOVEMENT, keeps_axes=True, type_rule=infer_identity)(trilu)


@MICROSOFT.tree(
    "QLinearConcat",
    Kind.MOVEMENT,
    types=BYTES,
    typed_slot=2,
    keeps_axes=True,
    quantized_slots=QuantizedSlots(((OUTPUT_SLOT, 0, 1),), variadic_start=2),
    type_rule=infer_quantized_concat,
)
def qlinear_concat(site: Site, *, axis: int) -> Expr:
    count = len(site.operation.inputs)
    if count % 3 != 2 or None in site.operation.inputs:
        raise KernelError(f"expected 2 + 3n inputs with none omitted, got {count} input slots")
    parts = [
        Apply("Rescale", _rescale, *map(Load, (slot, slot + 1, slot + 2, 0, 1)), note="requantized to the output scale")
        for slot in range(2, count, 3)
    ]
    return Apply("Concat", partial(concat, axis=axis), *parts)


def _rescale(x: Array, scale: Array, zero_point: Array, new_scale: Array, new_zero_point: Array) -> Array:
    old, new = (scale.item(), zero_point.item()), (new_scale.item(), new_zero_point.item())
    if old == new:
        return x
    dequantized = dequantize(np.arange(256, dtype=np.uint8).view(x.dtype), *old)
    table = quantize(dequantized, *new, DataType.from_numpy(x.dtype).value_range, x.dtype, np.rint)
    return table.take(x.view(np.uint8))
