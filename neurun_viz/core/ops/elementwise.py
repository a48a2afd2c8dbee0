"""The elementwise expression node, and builders for operations that consist of one such node."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import DTypeLike

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels.precision import upcast_half
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.nodes import downcast
from neurun_viz.core.ops.registry import FLOATS, Dialect, OperationTraits
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.errors import KernelError

SIGNED = (DataType.INT8, DataType.INT16, DataType.INT32, DataType.INT64)
INTEGERS = (*SIGNED, DataType.UINT8, DataType.UINT16, DataType.UINT32, DataType.UINT64)
NUMBERS = (*FLOATS, *INTEGERS)
BOOL = (DataType.BOOL,)
_HALF = (DataType.FLOAT16, DataType.BFLOAT16)

Function = Callable[..., Any]


class Formula(Apply):
    """An elementwise function with a formula."""

    def __init__(self, name: str, function: Function, template: str, *args: Expr, note: str = "") -> None:
        super().__init__(name, function, *args, note=note, elementwise=True)
        self.template = template


_OPERATORS = {
    "+": ("Add", np.add),
    "−": ("Subtract", np.subtract),
    "×": ("Multiply", np.multiply),
    "/": ("Divide", np.divide),
}


def apply_infix(left: Expr, operator: str, right: Expr, note: str = "") -> Formula:
    name, function = _OPERATORS[operator]
    return Formula(name, function, f"{{0}} {operator} {{1}}", left, right, note=note)


def cast_value(value: Expr, dtype: DTypeLike, note: str = "") -> Formula:
    target = np.dtype(dtype)
    return Formula("Convert", lambda x: x.astype(target, copy=False), f"{target}({{0}})", value, note=note)


def upcast_input(site: Site, slot: int = 0) -> Expr:
    """Load input `slot`, upcasting half precision to float32. `downcast_result` is the inverse."""
    dtype = site.get_input(slot).dtype
    if dtype is DataType.UNKNOWN:
        return Formula("Widen", upcast_half, "{0}", Load(slot))
    return cast_value(Load(slot), np.float32) if dtype in _HALF else Load(slot)


def downcast_result(site: Site, value: Expr, slot: int = 0) -> Expr:
    """Cast `value` to the dtype of input `slot`, which may be unknown until run time."""
    dtype = site.get_input(slot).dtype
    if dtype is DataType.UNKNOWN:
        return Apply("Narrow", lambda result, x: result.astype(x.dtype, copy=False), value, Load(slot))
    return downcast(value, dtype)


def load_inputs(site: Site, count: int, optional: int = 0) -> list[Load]:
    """Validate the input count, and return a Load for each of the `count` required inputs."""
    input_count = len(site.operation.inputs)
    if input_count > count + optional:
        raise KernelError(f"expected at most {count + optional} inputs, got {input_count}")
    site.require_inputs(*range(count))
    return [Load(slot) for slot in range(count)]


def require_same_type(site: Site, slots: Sequence[int]) -> None:
    """numpy would promote mixed types, which no runtime does."""
    types = dict.fromkeys(site.get_input(slot).dtype for slot in slots)
    types.pop(DataType.UNKNOWN, None)
    if len(types) > 1:
        raise KernelError(f"inputs must have one type, got {' and '.join(map(str, types))}")


def apply_formula(site: Site, function: Function, template: str, arity: int = 1) -> Formula:
    """Build the operation as a single node over `arity` inputs of the same dtype."""
    loads = load_inputs(site, arity)
    require_same_type(site, range(arity))
    return Formula(site.operation.type, function, template, *loads)


def define_formula(
    dialect: Dialect,
    type: str,
    function: Function,
    template: str,
    kind: Kind = Kind.ELEMENTWISE,
    **traits: Unpack[OperationTraits],
) -> None:
    """Register an operation without attributes: binary if `template` contains {1}, otherwise unary."""
    arity = 2 if "{1}" in template else 1
    dialect.tree(type, kind, **traits)(lambda site: apply_formula(site, function, template, arity))


def join_placeholders(site: Site, separator: str) -> str:
    return separator.join(f"{{{slot}}}" for slot in range(len(site.operation.inputs)))


def apply_variadic(site: Site, function: Function, template: str) -> Formula:
    return apply_formula(site, function, template, max(len(site.operation.inputs), 1))


def build_select(site: Site, condition: Expr) -> Formula:
    _, *choices = load_inputs(site, 3)
    require_same_type(site, (1, 2))
    return Formula("Select", np.where, "{1} if {0} else {2}", condition, *choices)
