"""The user's changes to a run: edits, supplied outputs and Python functions. Replays repeat them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neurun_viz.core.ir import OperandRef, Operation
from neurun_viz.core.runtime.steps import StepId, ValueKey
from neurun_viz.core.support.arrays import Array, make_read_only
from neurun_viz.core.support.errors import KernelError

UserFunction = Callable[..., Any]

_registered_functions: dict[str, UserFunction] = {}


def register_operation(type: str, function: UserFunction | None) -> None:
    """Compute every operation of this type as `function(*inputs, **attributes)`; None unregisters it.

    It returns an array, or a tuple with one per output, in the outputs' dtypes. An existing Debugger
    copies it at its next move, and keeps it after it is unregistered.
    """
    if function is None:
        _registered_functions.pop(type, None)
    else:
        _registered_functions[type] = function


@dataclass(frozen=True, eq=False)
class Patch:
    """New values for all or part of an operand or variable."""

    key: ValueKey
    step_id: StepId | None
    """The step whose result it changes; None for a constant, which changes for the whole run."""
    index: Any
    values: Array

    def apply(self, value: Array) -> Array:
        if self.index is Ellipsis:
            return self.values
        # A string dtype may need to widen.
        patched = value.astype(np.promote_types(value.dtype, self.values.dtype))
        try:
            patched[self.index] = self.values
        except (IndexError, ValueError) as error:
            raise KernelError(f"an edit no longer matches its operand's shape ({error})", hint="Undo it.") from error
        return make_read_only(patched)


@dataclass
class Interventions:
    patches: dict[StepId, list[Patch]] = field(default_factory=dict)
    constants: dict[OperandRef, Array] = field(default_factory=dict)
    supplied: dict[tuple[StepId | None, OperandRef], Array] = field(default_factory=dict)
    """Outputs that replace an operation's own: at one step or, under None, at every execution."""
    functions: dict[str, UserFunction] = field(default_factory=_registered_functions.copy)
    """By operation type. Each run has its own copy, so that replays are deterministic."""
    cached_results: dict[StepId, Sequence[Array]] = field(default_factory=dict)
    """Results of registered functions. They may be stateful, so a replay must not call them again."""

    def get_supplied_outputs(self, step_id: StepId, graph: int, operation: Operation) -> list[Array | None] | None:
        """Return None if no output is supplied. Supplying only some is an error."""
        values = {
            index: self.supplied.get((step_id, (graph, index)), self.supplied.get((None, (graph, index))))
            for index in operation.outputs
            if index is not None
        }
        missing = [f"%{index}" for index, value in values.items() if value is None]
        if len(missing) == len(values):
            return None
        if missing:
            raise KernelError(f"{', '.join(missing)} must be supplied too")
        return [None if index is None else values[index] for index in operation.outputs]

    def get_new_functions(self) -> dict[str, UserFunction]:
        return {type: new for type, new in _registered_functions.items() if self.functions.get(type) is not new}

    def call_registered_function(self, step_id: StepId, operation: Operation, inputs: Sequence[Any]) -> Sequence[Array]:
        if step_id not in self.cached_results:
            copied_inputs = [None if value is None else value.copy() for value in inputs]
            try:
                result = self.functions[operation.type](*copied_inputs, **operation.attributes)
                is_output_list = type(result) is list and len(operation.outputs) > 1
                results = result if isinstance(result, tuple) or is_output_list else (result,)
                self.cached_results[step_id] = [np.array(value, order="C") for value in results]
            except Exception as error:
                raise KernelError(f"the registered function raised {error!r}") from error
        return self.cached_results[step_id]
