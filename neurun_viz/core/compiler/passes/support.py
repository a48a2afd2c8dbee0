"""Checks an operation against a backend's capabilities and limits."""

from collections.abc import Container

from neurun_viz.core.compiler.storage import get_stored_bytes
from neurun_viz.core.compiler.target import Backend, normalize_name
from neurun_viz.core.ir import Graph, Operand, Operation
from neurun_viz.core.support.text import escape_unprintable


def find_unsupported_reason(
    backend: Backend, graph: Graph, operation: Operation, constants: Container[int], prefix: str
) -> str | None:
    if backend.operations is not None and normalize_name(operation.type) not in backend.operations:
        return f"{backend.name} does not support {escape_unprintable(operation.type)}"
    for index in (*operation.inputs, *operation.outputs):
        if index is not None and (violation := _find_violation(backend, graph.operands[index], index in constants)):
            return f"{backend.name} requires {violation[0]}, {prefix}%{index} {violation[1]}"
    for name, max_value in backend.max_attributes.items():
        value = operation.attributes.get(name, ())
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, int | float) and item > max_value:
                return f"{backend.name} requires {name} up to {max_value}, got {item}"
    return None


def _find_violation(backend: Backend, operand: Operand, is_constant: bool) -> tuple[str, str] | None:
    """Return the violated requirement and the operand's actual property, as message fragments."""
    types, shape = backend.constant_types if is_constant else backend.types, operand.shape
    if types is not None and operand.dtype not in types:
        supported = " or ".join(map(str, types)) or "no"
        return f"{supported} constants" if is_constant else supported, f"is {operand.dtype}"
    if backend.static_shapes and shape.static_dims is None:
        return "static shapes", f"is {escape_unprintable(shape.dims_text)}"
    if backend.max_rank is not None and (shape.rank or 0) > backend.max_rank:
        return f"ranks up to {backend.max_rank}", f"has rank {shape.rank}"
    if backend.max_dimension is not None and any(
        isinstance(size, int) and size > backend.max_dimension for size in shape.dims or ()
    ):
        return f"dimensions up to {backend.max_dimension:,}", f"is {escape_unprintable(shape.dims_text)}"
    if backend.max_bytes is not None and (size := get_stored_bytes(operand) or 0) > backend.max_bytes:
        return f"operands up to {backend.max_bytes:,} bytes", f"has {size:,}"
    return None
