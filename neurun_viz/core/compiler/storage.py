"""Storage properties of operands: arena eligibility, byte size and axis order."""

from functools import cache

from neurun_viz.core.compiler.plan import GraphPlan, Placement, StorageLocation
from neurun_viz.core.compiler.target import Target
from neurun_viz.core.compiler.target_file import LAYOUTS
from neurun_viz.core.ir import Domain, Model, Operand
from neurun_viz.core.support.arrays import Dims


def get_item_bytes(operand: Operand) -> int:
    """Return numpy's item size: sub-byte types occupy one byte."""
    return (operand.dtype.bits + 7) // 8


def get_stored_bytes(operand: Operand) -> int | None:
    """Return None for a dynamic or non-numeric operand."""
    element_count = operand.shape.element_count
    return None if element_count is None or not operand.dtype.bits else element_count * get_item_bytes(operand)


def is_activation(plan: GraphPlan, operand: Operand) -> bool:
    """Activations are recomputed in every run, and allocated in an arena if their size is static."""
    return operand.definition is not None and operand.definition not in plan.folded and not operand.is_variable


def is_transferable(plan: GraphPlan, operand: Operand) -> bool:
    """Whether the operand must be copied to its consumer's backend. Constants and variables are not."""
    if operand.definition is not None:
        return is_activation(plan, operand) and operand.dtype.bits > 0
    has_value = operand.constant is None and operand.shape.element_count != 0
    return has_value and not operand.is_variable and operand.dtype.bits > 0


def get_layout(operand: Operand) -> str | None:
    """Return the file layout of a rank-4 Feature. Backend layouts apply to no other operand."""
    shape = operand.shape
    return shape.axes if shape.axes in LAYOUTS and shape.domain is Domain.FEATURE else None


def get_model_layout(model: Model) -> str:
    layouts = (get_layout(operand) for operand in model.graph.operands.values())
    return next(filter(None, layouts), "NCHW" if model.format == "onnx" else "NHWC")


def get_required_location(operand: Operand, placement: Placement, target: Target) -> StorageLocation:
    """Return the location in which an operation with `placement` requires `operand`."""
    follows_model = target.backends_by_name[placement.backend].layout != placement.layout
    return _make_location(placement.backend, None if follows_model else get_layout(operand), placement.layout)


@cache
def _make_location(backend: str, axes: str | None, layout: str) -> StorageLocation:
    return StorageLocation(backend, None if axes is None or axes == layout else tuple(map(axes.index, layout)))


def get_stored_layout(operand: Operand, location: StorageLocation) -> str | None:
    axes = get_layout(operand)
    return "".join(axes[axis] for axis in location.axis_order) if axes and location.axis_order else axes


def describe_location(operand: Operand, location: StorageLocation) -> str:
    layout = get_stored_layout(operand, location)
    return f"{location.backend} ({layout})" if layout else location.backend


def get_storage_key(operand: Operand, location: StorageLocation, target: Target) -> tuple[str, Dims | None]:
    """Return a key that is equal for locations with the same address space and byte order."""
    order = location.axis_order
    if order is not None and operand.shape.dims is not None:
        non_unit_axes = tuple(axis for axis in order if operand.shape.dims[axis] != 1)
        order = None if list(non_unit_axes) == sorted(non_unit_axes) else non_unit_axes
    return target.get_address_space(location.backend), order


def find_root_operands(plan: GraphPlan) -> dict[int, int]:
    """Map each sub-tensor to the root operand that owns its memory."""
    roots: dict[int, int] = {}
    operands = plan.graph.operands
    # Reverse order resolves a parent before its children.
    for operation_index in reversed(plan.order):
        if operation_index in plan.in_place:
            for index in plan.graph.operations[operation_index].inputs:
                if index is not None and (info := operands[index].parent_info):
                    roots[index] = roots.get(info.parent, info.parent)
    return roots
