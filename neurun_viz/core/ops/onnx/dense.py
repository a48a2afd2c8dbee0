"""Matrix multiplication operators."""

import math
from collections.abc import Sequence

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Expr, Load
from neurun_viz.core.kernels.indexing import normalize_indices
from neurun_viz.core.kernels.precision import compute_in_float32, upcast_half
from neurun_viz.core.ops.contraction import IntegerParams, MatMul, make_matmul_counter
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import Formula, downcast_result
from neurun_viz.core.ops.nodes import Add, annotate
from neurun_viz.core.ops.onnx.linear_stages import build_multiplier, center_input, requantize
from neurun_viz.core.ops.registry import BYTES, FLOATS, ONNX, OperationTraits
from neurun_viz.core.ops.roles import BIAS, MATRIX
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.slots import MATMUL_WEIGHTS, QUANTIZED_MATMUL, WeightSlots
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit, check_mac_limit

_TYPES = (*FLOATS, DataType.INT32, DataType.INT64, DataType.UINT32, DataType.UINT64)
GEMM_TRAITS: OperationTraits = {
    "types": _TYPES,
    "input_roles": (MATRIX, MATRIX, BIAS),
    "output_roles": (MATRIX,),
    "macs": make_matmul_counter("transA"),
}


class AddBias(Add):
    """Unidirectional broadcasting: the bias broadcasts to the product's shape."""

    name = "Add"
    note = "with the bias"

    def compute(self, left: Array, right: Array) -> Array:  # type: ignore[override]  # Add.compute is a ufunc.
        return left + np.broadcast_to(upcast_half(right), left.shape)


def apply_scale(value: Expr, factor: float) -> Expr:
    def multiply(x: Array) -> Array:
        upcast = upcast_half(x)
        multiplier = int(factor) if x.dtype.kind in "iu" and factor.is_integer() else float(factor)
        return np.asarray(upcast * multiplier).astype(upcast.dtype, copy=False)

    return value if factor == 1 else Formula("Scaled", multiply, f"{{0}} × {factor:g}", value)


def add_bias(site: Site, value: Expr, slot: int) -> Expr:
    return AddBias(value, Load(slot)) if site.has_input(slot) else value


def to_per_row(parameter: Array, operand: Array | None = None) -> Array:
    if parameter.size == 1:
        return parameter.reshape(())
    return parameter[:, None] if parameter.ndim == 1 else parameter


def to_per_column(parameter: Array, operand: Array | None = None) -> Array:
    return parameter.reshape(()) if parameter.size == 1 else parameter


@ONNX.tree("MatMul", Kind.DENSE, types=_TYPES, macs=make_matmul_counter(), weight_slots=MATMUL_WEIGHTS)
def matmul(site: Site) -> Expr:
    site.require_inputs(1)
    return downcast_result(site, MatMul(Load(0), Load(1)))


def build_gemm(site: Site, alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0) -> Expr:
    if site.get_input(1).shape.rank not in (2, None):
        raise KernelError(f"B: expected rank 2, got shape {site.get_input(1).shape.dims_text}")
    product = apply_scale(MatMul(Load(0), Load(1), (bool(transA), bool(transB))), alpha)
    return AddBias(product, apply_scale(Load(2), beta)) if site.has_input(2) and beta else product


@ONNX.tree("Gemm", Kind.DENSE, **GEMM_TRAITS | {"ignores": ("broadcast",), "weight_slots": WeightSlots(1, 2, -1, -2)})
def gemm(site: Site, *, alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0) -> Expr:
    return downcast_result(site, build_gemm(site, alpha, beta, transA, transB))


def build_int_matmul(site: Site, left: tuple[int, int], right: tuple[int, int]) -> MatMul:
    """`left` and `right` are (matrix slot, zero point slot) pairs."""
    return MatMul(
        center_input(site, *left, to_per_row), center_input(site, *right, to_per_column), integer_params=IntegerParams()
    )


@ONNX.tree("MatMulInteger", Kind.DENSE, since=10, types=BYTES, macs=make_matmul_counter(), weight_slots=MATMUL_WEIGHTS)
def matmul_integer(site: Site) -> Expr:
    return build_int_matmul(site, (0, 2), (1, 3))


@ONNX.tree(
    "QLinearMatMul",
    Kind.DENSE,
    since=10,
    types=BYTES,
    macs=make_matmul_counter(),
    weight_slots=WeightSlots(3, None, -1, -2),
    quantized_slots=QUANTIZED_MATMUL,
)
def qlinear_matmul(site: Site) -> Expr:
    def get_multiplier(a: Array, b: Array, y: Array) -> Array:
        return to_per_row(a) * to_per_column(b) / y.reshape(())

    product = annotate(build_int_matmul(site, (0, 2), (3, 5)), "accumulator, before requantization")
    return requantize(site, product, build_multiplier(site, get_multiplier, 1, 4, 6), 7)


@ONNX.kernel("GroupedMatMul", Kind.DENSE, since=29, types=FLOATS, macs=make_matmul_counter())
@compute_in_float32
def grouped_matmul(
    x: Array, weights: Array, group_indices: Array, bias: Array | None = None, *, transB: int = 0
) -> Array:
    matrices = weights.swapaxes(1, 2) if transB else weights
    if (x.ndim, weights.ndim, group_indices.ndim) != (2, 3, 2) or len(group_indices) != len(x):
        raise KernelError(f"expected shapes M×K, G×K×N, M×S, got {x.shape}, {weights.shape}, {group_indices.shape}")
    shape = (*group_indices.shape, matrices.shape[2])
    check_allocation_limit(shape, x.itemsize)
    result = np.empty(shape, x.dtype)
    for group in np.unique(normalize_indices(group_indices, len(weights), allow_negative=False)):
        rows, columns = np.nonzero(group_indices == group)
        result[rows, columns] = x[rows] @ matrices[group]
    return result if bias is None else result + bias[group_indices]


def _get_label_sizes(equation: str, shapes: Sequence[Dims]) -> dict[str | int, int]:
    """Return sizes by subscript label. Ellipsis axes are labeled by negative index."""
    sizes: dict[str | int, int] = {}
    for term, dims in zip(equation.replace(" ", "").partition("->")[0].split(","), shapes, strict=False):
        head, _, tail = term.partition("...")
        labels: list[str | int] = [*head, *range(len(head) + len(tail) - len(dims), 0), *tail]
        for label, size in zip(labels, dims, strict=False):
            sizes[label] = size if sizes.get(label, 1) == 1 else sizes[label]
    return sizes


def _count_einsum_macs(site: Site, inputs: Sequence[Dims], outputs: Sequence[Dims]) -> int:
    equation = str(site.operation.attributes.get("equation", ""))
    return math.prod(_get_label_sizes(equation, inputs).values()) if len(inputs) > 1 else 0


@ONNX.kernel("Einsum", Kind.DENSE, since=12, macs=_count_einsum_macs)
@compute_in_float32
def einsum(*operands: Array, equation: str) -> Array:
    equation = equation.replace(" ", "")
    terms, arrow, output_labels = equation.partition("->")
    sizes = _get_label_sizes(equation, [operand.shape for operand in operands])
    output_dims = [
        size
        for label, size in sizes.items()
        if isinstance(label, int) or (label in output_labels if arrow else terms.count(label) == 1)
    ]
    check_allocation_limit(output_dims, operands[0].itemsize)
    check_mac_limit(math.prod(sizes.values()))
    return np.asarray(np.einsum(equation, *operands, optimize=True)).astype(operands[0].dtype, copy=False)
