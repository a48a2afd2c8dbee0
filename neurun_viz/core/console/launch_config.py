"""The launch options, and the stages that turn them into a Model, a Plan and a Session."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from neurun_viz.core.compiler import Plan, compile_model
from neurun_viz.core.console.session import Session
from neurun_viz.core.debug.assignment import read_operand_value
from neurun_viz.core.debug.debugger import Debugger
from neurun_viz.core.formats import load
from neurun_viz.core.inputs import InputOptions, PreparedInputs, get_bound_shapes, prepare_inputs, read_labels
from neurun_viz.core.inputs.assumed_shapes import bind_assumed_shapes
from neurun_viz.core.inputs.normalization import AmbiguousNormalizationError
from neurun_viz.core.ir import Model
from neurun_viz.core.ir.initializers import promote_named_initializers
from neurun_viz.core.replay.history import DEFAULT_BUDGET
from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.diagnostics import Diagnostic
from neurun_viz.core.support.errors import InputError, LimitError, UnknownNameError
from neurun_viz.core.support.limits import DEFAULT_LIMITS, Limits
from neurun_viz.examples import EXAMPLES, Example

if TYPE_CHECKING:
    from neurun_viz.core.compare.references.base import Reference

EXAMPLE_PREFIX = "example:"
_INPUT_ERRORS = (InputError, LimitError, UnknownNameError)


@dataclass(frozen=True)
class LaunchConfig:
    model: str
    """A path, or example:NAME."""
    signature: str | None = None
    limits: Limits = DEFAULT_LIMITS
    target: str | None = None
    planner: str | None = None
    overrides: Sequence[str] = ()
    no_compile: bool = False
    inputs: Sequence[str] = ()
    input_options: InputOptions = field(default_factory=InputOptions)
    feedback: Mapping[str, str] = field(default_factory=dict)
    supplies: Mapping[str, str] = field(default_factory=dict)
    breakpoints: Sequence[str] = ()
    labels: str | None = None
    history_bytes: int = DEFAULT_BUDGET
    reference: str | None = None
    """A model, a dump or a runtime name."""
    tolerance: float = 1.0

    @property
    def example(self) -> Example | None:
        return _find_example(self.model)

    def load_model(self) -> Model:
        model = load(self.example.model if self.example else self.model, signature=self.signature, limits=self.limits)
        model = promote_named_initializers(model, [*self.feedback.values(), *self.input_options.shapes])
        return model.bind(get_bound_shapes(model, self.input_options))

    def compile_plan(self, model: Model) -> Plan:
        return compile_model(model, self.target, self.planner, overrides=self.overrides, interpret=self.no_compile)

    def open_reference(self, model: Model) -> Reference:
        return open_named_reference(self.reference or "", model, self.input_options.dtype)

    def read_inputs(self, model: Model, reference: Reference | None = None) -> PreparedInputs:
        """Read the input files. With `reference`, the inputs are valid for both sides."""
        sources = self.inputs or ([str(self.example.input)] if self.example else [])
        read = partial(prepare_inputs, sources=sources, options=self._get_input_options(model))
        try:
            return read(model) if reference is None else reference.prepare_inputs(model, read)
        except AmbiguousNormalizationError as error:
            # Any normalization is valid if both sides get the same values, but a dump has a fixed one.
            if reference is None or reference.kind == "dump":
                raise
            candidate = error.candidates[0]
        inputs = replace(self, input_options=candidate.apply(self.input_options)).read_inputs(model, reference)
        note = f"no normalization is specified, so both sides use {candidate.arguments}"
        return replace(inputs, diagnostics=(*inputs.diagnostics, Diagnostic(note)))

    def load_plan(self) -> Plan:
        """Compile for display, with the shapes of the provided inputs if those can be read."""
        model = self.load_model()
        with suppress(*_INPUT_ERRORS):
            if self.inputs and not self.reference:
                model = _bind_input_shapes(model, self._read_inputs_for_shapes(model))
        return self.compile_plan(model)

    def bind_shapes(self, model: Model) -> tuple[Model, dict[str, Dims]]:
        """Return the model with the input shapes that a run would have, and by key those that are assumed."""
        if self.inputs and not self.reference:
            inputs = self._read_inputs_for_shapes(model)
            bound_model, missing = _bind_input_shapes(model, inputs), inputs.random
        else:
            bound_model = bind_assumed_shapes(model, self._get_input_options(model))
            missing = frozenset(model.graph.inputs)
        return bound_model, {
            model.graph.keys[index]: dims
            for index in model.graph.inputs
            if index in missing and model.graph.operands[index].shape.static_dims is None
            if (dims := bound_model.graph.operands[index].shape.static_dims) is not None
        }

    def open_session(self, plan: Plan | None = None, *, defer_input_error: bool = False) -> Session:
        """Open a session, reusing `plan` if provided.

        An error in the inputs is deferred to the debugger's `input_error` with `defer_input_error`, or if
        it only concerns random inputs: viewing never depends on running.
        """
        model = self.load_model() if plan is None else plan.model
        reference = self.open_reference(model) if self.reference else None
        input_error = None
        try:
            inputs = self.read_inputs(model, reference)
        except _INPUT_ERRORS as error:
            is_user_input = self.inputs or self.reference or isinstance(error, UnknownNameError)
            if is_user_input and not defer_input_error:
                raise
            inputs, input_error = PreparedInputs([{}], (), frozenset()), error
        debugger = self.create_debugger(model, inputs, plan)
        debugger.input_error = input_error
        labels = self.labels or (self.example and self.example.labels)
        session = Session(debugger, read_labels(labels) if labels else ())
        if reference is not None and input_error is None:
            session.set_reference(reference, self.tolerance)
        if reference is None or input_error is None:
            for condition in self.breakpoints:
                session.add_breakpoint(condition)
        return session

    def _get_input_options(self, model: Model) -> InputOptions:
        # `load_model` has validated `dims`, and the dimension names that it bound are no longer in `model`.
        dim_names = {size for index in model.graph.inputs for size in model.graph.operands[index].shape.dims or ()}
        dims = {name: size for name, size in self.input_options.dims.items() if name in dim_names}
        return replace(self.input_options, dims=dims)

    def _read_inputs_for_shapes(self, model: Model) -> PreparedInputs:
        """Shapes do not depend on pixel values, so any normalization and alpha mode is valid."""
        options = replace(self.input_options, alpha="drop")
        try:
            return replace(self, input_options=options).read_inputs(model)
        except AmbiguousNormalizationError as error:
            return replace(self, input_options=error.candidates[0].apply(options)).read_inputs(model)

    def create_debugger(self, model: Model, inputs: PreparedInputs, plan: Plan | None = None) -> Debugger:
        debugger = Debugger(
            plan or self.compile_plan(_bind_input_shapes(model, inputs)),
            inputs,
            feedback=self.feedback,
            history_bytes=self.history_bytes,
            seed=self.input_options.seed,
        )
        for key, path in self.supplies.items():
            operand = debugger.names.get_operand(debugger.names.find_operand(key))
            value, note = read_operand_value(operand, path)
            debugger.supply(key, value, always=True)
            diagnostic = Diagnostic(f"supplied from {Path(path).name}, {note}", location=key)
            debugger.inputs = replace(debugger.inputs, diagnostics=(*debugger.inputs.diagnostics, diagnostic))
        return debugger


def open_named_reference(name: str, model: Model, raw_type: str | None = None) -> Reference:
    from neurun_viz.core.compare.driver import open_reference

    example = _find_example(name)
    return open_reference(example.model if example else name, model, raw_type)


def _find_example(text: str) -> Example | None:
    if not text.startswith(EXAMPLE_PREFIX):
        return None
    name = text.removeprefix(EXAMPLE_PREFIX)
    if name not in EXAMPLES:
        raise UnknownNameError("example", name, EXAMPLES)
    return EXAMPLES[name]


def _bind_input_shapes(model: Model, inputs: PreparedInputs) -> Model:
    return model.bind({index: value.shape for index, value in inputs.frames[0].items()})
