"""Bounds the remaining steps of the active loops and calls, so that a limit stops them early."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from neurun_viz.core.compiler.plan import Plan
from neurun_viz.core.ir import Operation
from neurun_viz.core.ops import registry
from neurun_viz.core.ops.control import Branch, Call, Control, FunctionCall
from neurun_viz.core.ops.onnx.control_flow import BatchedScan, Loop, Scan, SequenceMap
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.tflite.control_flow import While
from neurun_viz.core.runtime.frame import Frame
from neurun_viz.core.runtime.interventions import Interventions
from neurun_viz.core.runtime.loop_analysis import UNBOUNDED, UNKNOWN, AnalysisScope, Bounds, LoopCounter
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import LimitError, suppress_operand_errors
from neurun_viz.core.support.options import format_option

Values = Sequence[Array | None]

_ZERO, _ONE = Bounds(0, 0), Bounds(1, 1)
# Bounds the time of one forecast. Beyond it, graphs are analyzed without their arguments.
_MAX_ANALYSES = 2_000
# Keeps the recursion within Python's stack, whatever the nesting limit is.
_MAX_CALL_DEPTH = 100


class _Repetition(NamedTuple):
    """A control operation's work: `call_count` times `steps`, and `final_steps` once."""

    call_count: Bounds
    steps: Bounds
    final_steps: Bounds = _ZERO


def check_forecast(
    plan: Plan, frames: Sequence[Frame], interventions: Interventions, called_steps: int, inner_iterations: int
) -> None:
    """Raise a LimitError if the calls in `frames` must exceed a limit, or are a nest that might not end."""
    if _has_changed_subgraphs(plan, frames[0].program.graph.index, interventions):
        return
    limits, forecast, steps = plan.model.limits, _Forecast(plan), Bounds.make_exact(called_steps)
    extrapolated_steps = UNBOUNDED
    for outer, inner in pairwise(frames):
        assert inner.caller is not None
        caller, operation = inner.caller, outer.program[outer.position].operation
        label = f"{plan.model.get_graph_prefix(outer.program.graph.index)}{operation}"
        if "body" in operation.subgraphs:
            site = Site(outer.program.graph, operation)
            repetition = forecast.analyze_control(site, caller.control, caller.inputs, caller.call)
            remaining = repetition.call_count.decrement()
            if remaining.minimum == UNBOUNDED:
                raise LimitError(
                    f"the condition of {label} is always true, so it exceeds the iterations limit",
                    hint=f"No {format_option('limits.iterations', ...)} is large enough; check the loop's condition.",
                )
            iteration_count = caller.call.iteration + remaining.minimum + 1
            if iteration_count - 1 > limits.iterations:
                limits.check("iterations", iteration_count, f"iterations that {label} needs at least")
            steps += remaining * repetition.steps
            if not outer.loop_depth and (completed := caller.call.iteration):
                extrapolated_steps = called_steps * (completed + repetition.call_count.maximum) // completed
        # The current operation of each frame except the last is the caller of the next.
        remaining_operations = inner.program.order[inner.position + (inner is not frames[-1]) :]
        steps += forecast.count_called_steps(AnalysisScope(inner.program.graph, inner.values), remaining_operations)
    limits.check("steps", steps.minimum, "steps that the loops and calls of this frame need at least")
    if min(steps.maximum, extrapolated_steps) > limits.steps:
        limits.check("nested_iterations", inner_iterations, "inner iterations of nested loops with no known end")


def _has_changed_subgraphs(plan: Plan, main: int, interventions: Interventions) -> bool:
    """An edit or a registered function can end a loop earlier than its graph implies."""
    patched = (patch.key for patches in interventions.patches.values() for patch in patches)
    keys = (*patched, *interventions.constants, *(ref for _, ref in interventions.supplied))
    return any(not isinstance(key, str) and key[0] != main for key in keys) or any(
        operation.type in interventions.functions and registry.find_definition(operation) is not None
        for graph in (plan.model.graphs if interventions.functions else ())
        for operation in graph.operations.values()
    )


class _Forecast:
    """Counts steps as the executor does: one for each call, and one for each operation of the callee."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._without_arguments: dict[int, Bounds] = {}
        self._call_stack: list[int] = []
        self._analysis_count = 0

    def count_called_steps(self, scope: AnalysisScope, operation_indices: Sequence[int]) -> Bounds:
        """Return the steps inside the subgraphs that these operations call."""
        total = _ZERO
        for operation in map(scope.graph.operations.__getitem__, operation_indices):
            if operation.subgraphs:
                site, steps = Site(scope.graph, operation), UNKNOWN
                with suppress_operand_errors():
                    if isinstance(control := registry.build(site), Control):
                        repetition = self.analyze_control(site, control, [*map(scope.get_value, operation.inputs)])
                        steps = repetition.call_count * repetition.steps + repetition.final_steps
                total += steps
        return total

    def analyze_control(self, site: Site, control: Control, inputs: Values, call: Call | None = None) -> _Repetition:
        """With `call`, the count starts at that iteration."""
        explicit_count = len(inputs) - site.operation.capture_count
        inputs, captured = inputs[:explicit_count], inputs[explicit_count:]
        match control:
            case Loop():
                return self._analyze_loop(site.operation, control, inputs, captured, call)
            case While():
                return self._analyze_while(control, call.arguments if call else inputs)
            case Scan() | BatchedScan() | SequenceMap():
                count = _count_scanned(site, control, inputs, call.iteration if call else 0)
                return _Repetition(count, self._count_steps(self._bind(control.body, (), captured)))
            case FunctionCall():
                arguments = [v for v, index in zip(inputs, site.operation.inputs, strict=False) if index is not None]
                return _Repetition(_ONE, self._count_steps(self._bind(control.graph, arguments, captured)))
            case Branch():
                graphs = [control.then_graph, control.else_graph]
                if inputs[0] is not None and inputs[0].size == 1:
                    del graphs[bool(inputs[0].item())]
                steps = [self._count_steps(self._bind(graph, inputs[1:], captured)) for graph in graphs]
                return _Repetition(_ONE, Bounds(min(b.minimum for b in steps), max(b.maximum for b in steps)))
        callees = (self._bind(graph, (), ()) for graph in site.operation.subgraphs.values())
        return _Repetition(Bounds(0, 1), sum(map(self._count_steps, callees), _ZERO))

    def _analyze_loop(
        self, operation: Operation, loop: Loop, inputs: Values, captured: Values, call: Call | None
    ) -> _Repetition:
        graph, first_iteration = self._plan.graphs[loop.body].graph, call.iteration if call else 0
        trip_count, condition = [*inputs, None, None][:2]
        trip_count_index, condition_index = [*operation.inputs[: len(inputs)], None, None][:2]
        carried = call.arguments[2:] if call else inputs[2:]
        invariants = self._select_invariants(loop.body, carried, input_offset=2, output_offset=1)
        body = self._bind(loop.body, [None, np.array(True), *invariants], captured)
        counters = body.find_counters(graph.inputs[2:], graph.outputs[1:], carried)
        counters |= {index: LoopCounter(first_iteration, 1) for index in graph.inputs[:1]}
        # The body's condition decides on the next iteration.
        count = body.count_while(next(iter(graph.outputs), None), counters) + _ONE
        if trip_count_index is not None:
            allowed = UNKNOWN if trip_count is None else Bounds.make_exact(int(trip_count.item()) - first_iteration)
            count = count.combine(allowed, min)
        if condition_index is not None and call is None:
            count *= Bounds(0, 1) if condition is None else Bounds.make_exact(bool(condition.item()))
        return _Repetition(count, self._count_steps(body))

    def _analyze_while(self, loop: While, carried: Values) -> _Repetition:
        invariants = self._select_invariants(loop.body, carried)
        condition, body = self._bind(loop.condition, invariants, ()), self._bind(loop.body, invariants, ())
        in_body = body.find_counters(body.graph.inputs, body.graph.outputs, carried)
        pairs = zip(condition.graph.inputs, body.graph.inputs, strict=False)
        counters = {index: in_body[body_index] for index, body_index in pairs if body_index in in_body}
        count = condition.count_while(next(iter(condition.graph.outputs), None), counters)
        condition_steps = self._count_steps(condition)
        return _Repetition(count, condition_steps + self._count_steps(body), condition_steps)

    def _select_invariants(self, body: int, carried: Values, input_offset: int = 0, output_offset: int = 0) -> Values:
        """Return `carried`, with None for each value that the body may change."""
        scope = self._bind(body, (), ())
        ports = zip(scope.graph.inputs[input_offset:], scope.graph.outputs[output_offset:], carried, strict=False)
        return [value if scope.is_copy_of(output, index) else None for index, output, value in ports]

    def _bind(self, graph_index: int, arguments: Values, captured: Values) -> AnalysisScope:
        graph = self._plan.graphs[graph_index].graph
        known = dict(zip(graph.inputs, arguments, strict=False))
        known |= {index: captured[position] for index, position in graph.captures.items() if position < len(captured)}
        return AnalysisScope(graph, known)

    def _count_steps(self, scope: AnalysisScope) -> Bounds:
        """Return the steps of one call. Most graphs need no arguments for that, and are analyzed once."""
        graph = scope.graph
        if graph.index in self._call_stack or len(self._call_stack) > _MAX_CALL_DEPTH:
            return UNKNOWN
        direct_steps = Bounds.make_exact(len(graph.operations) + 1)
        order = self._plan.graphs[graph.index].order
        self._call_stack.append(graph.index)
        try:
            if graph.index not in self._without_arguments:
                self._without_arguments[graph.index] = self.count_called_steps(AnalysisScope(graph, {}), order)
            called = self._without_arguments[graph.index]
            if called.minimum < called.maximum and self._analysis_count < _MAX_ANALYSES:
                self._analysis_count += 1
                called = self.count_called_steps(scope, order)
        finally:
            self._call_stack.pop()
        return direct_steps + called


def _count_scanned(
    site: Site, control: Scan | BatchedScan | SequenceMap, inputs: Values, completed_count: int
) -> Bounds:
    """Return the number of iterations after the first `completed_count`."""
    if isinstance(control, SequenceMap):
        return UNKNOWN if inputs[0] is None else Bounds.make_exact(len(inputs[0]) - completed_count)
    shape = site.get_input(len(inputs) - 1).shape.static_dims if inputs[-1] is None else inputs[-1].shape
    if shape is None:
        return UNKNOWN
    if isinstance(control, Scan):
        return Bounds.make_exact(shape[control.input_axes[-1]] - completed_count)
    # Opset 8 accepts a shorter sequence length for each batch item.
    max_count = Bounds.make_exact(shape[0] * shape[1] - completed_count)
    return Bounds(0, max_count.maximum) if site.has_input(0) else max_count
