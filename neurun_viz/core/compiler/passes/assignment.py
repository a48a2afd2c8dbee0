"""Backend assignment: a Placement for each operation, and a StorageLocation for each operand."""

from dataclasses import replace

from neurun_viz.core.compiler.passes.context import PassContext, UnsupportedGraphError, define_pass
from neurun_viz.core.compiler.passes.support import find_unsupported_reason
from neurun_viz.core.compiler.plan import GraphPlan, Placement, State, StorageLocation
from neurun_viz.core.compiler.storage import get_layout, get_required_location
from neurun_viz.core.compiler.target import Backend, Override, Target, normalize_name
from neurun_viz.core.ir import Graph, Operation
from neurun_viz.core.ops import registry
from neurun_viz.core.support.text import escape_unprintable, format_plural


def _summarize(context: PassContext) -> str:
    counts = ((backend.name, context.counters[backend.name]) for backend in context.settings.target.backends)
    parts = [f"{format_plural(count, 'operation')} on {name}" for name, count in counts if count]
    return ", ".join(parts) or "no operations"


@define_pass("backend-assignment", State.LOWERED, _summarize)
def assign_backends(plan: GraphPlan, context: PassContext) -> GraphPlan:
    """Report a change for each operation that does not get the default placement."""
    folded, constants = _find_constants(plan)
    selector = _BackendSelector(plan.graph, context, constants)
    placements = {
        op_index: selector.assign(plan.graph.operations[op_index], op_index in folded) for op_index in plan.order
    }
    context.counters.update(placement.backend for placement in placements.values())
    locations = _assign_locations(plan, placements, context.settings.target)
    return replace(plan, placements=placements, locations=locations, folded=folded)


def _find_constants(plan: GraphPlan) -> tuple[frozenset[int], set[int]]:
    """Return the constant-foldable operations, and the operands with compile-time values."""
    graph, folded = plan.graph, set()
    constants = {i for i, operand in graph.operands.items() if operand.constant and not operand.is_variable}
    constants.difference_update(graph.inputs)
    for op_index in plan.order:
        operation = graph.operations[op_index]
        if all(index is None or index in constants for index in operation.inputs):
            definition = registry.find_definition(operation)
            outputs = [index for index in operation.outputs if index is not None]
            if definition and definition.is_pure and not any(graph.operands[i].is_variable for i in outputs):
                folded.add(op_index)
                constants.update(outputs)
    return frozenset(folded), constants


def _assign_locations(plan: GraphPlan, placements: dict[int, Placement], target: Target) -> dict[int, StorageLocation]:
    """Locate graph inputs on the host, and other operands with their producer or first consumer."""
    graph, host = plan.graph, StorageLocation(target.host.name)
    locations = dict.fromkeys((*graph.inputs, *graph.captures), host)
    for op_index in plan.order:
        operation, placement = graph.operations[op_index], placements[op_index]
        for index in (*operation.inputs, *operation.outputs):
            if index is not None and index not in locations:
                operand = graph.operands[index]
                location = get_required_location(operand, placement, target)
                locations[index] = StorageLocation(placement.backend) if operand.is_variable else location
    return dict.fromkeys(graph.operands, host) | locations


class _BackendSelector:
    def __init__(self, graph: Graph, context: PassContext, constants: set[int]) -> None:
        self._graph, self._context, self._constants = graph, context, constants
        self._target = context.settings.target
        self._overrides = list(map(self._index_overrides, (context.settings.overrides, self._target.overrides)))
        first = self._target.backends[0]
        rank = "only" if len(self._target.backends) == 1 else "first"
        self._default_placement = self._make_placement(first, f"the target's {rank} backend supports it")

    def assign(self, operation: Operation, is_folded: bool) -> Placement:
        placement = self._select_backend(operation, is_folded)
        if placement.layout != self._context.layout and self._needs_model_layout(operation, placement):
            layout = self._context.layout
            detail = f"in the model's {layout}, since {escape_unprintable(operation.type)} depends on element order"
            placement = Placement(placement.backend, layout, f"{placement.reason}; {detail}")
        if placement is not self._default_placement:
            description = f"{self._context.format_operation(operation)} {placement.reason}"
            self._context.report("changed", description, operation=operation.index)
        return placement

    def _select_backend(self, operation: Operation, is_folded: bool) -> Placement:
        reasons, candidates = [], self._target.backends
        if override := self._find_override(operation):
            requested = self._target.backends_by_name[override.backend]
            label = f"the override {escape_unprintable(override.text)}"
            if (reason := self._check_support(requested, operation)) is None:
                return self._make_placement(requested, label)
            reasons.append(f"{label} cannot apply, as {reason}")
            candidates = tuple(backend for backend in candidates if backend is not requested)
        if is_folded:
            return self._make_placement(self._target.host, "its inputs are all constant, so it is computed once")
        for backend in candidates:
            if (reason := self._check_support(backend, operation)) is None:
                return self._make_placement(backend, "; ".join(reasons)) if reasons else self._default_placement
            reasons.append(reason)
        label = self._context.format_operation(operation)
        raise UnsupportedGraphError(f"no backend of {self._target.name} supports {label}: {'; '.join(reasons)}")

    def _check_support(self, backend: Backend, operation: Operation) -> str | None:
        return find_unsupported_reason(backend, self._graph, operation, self._constants, self._context.prefix)

    def _make_placement(self, backend: Backend, reason: str) -> Placement:
        return Placement(backend.name, backend.layout or self._context.layout, f"on {backend.name}: {reason}")

    def _needs_model_layout(self, operation: Operation, placement: Placement) -> bool:
        listed = self._target.backends_by_name[placement.backend].model_layout_operations
        operands = (self._graph.operands[i] for i in (*operation.inputs, *operation.outputs) if i is not None)
        return normalize_name(operation.type) in listed and any(map(get_layout, operands))

    def _index_overrides(self, overrides: tuple[Override, ...]) -> dict[int | str | None, Override]:
        main = self._context.model.main
        return {
            override.operation if override.type is None else normalize_name(override.type): override
            for override in overrides
            if override.operation is None or self._context.graph == (main if override.graph is None else override.graph)
        }

    def _find_override(self, operation: Operation) -> Override | None:
        """Precedence: the caller's overrides, then the target's; within each, index, type, then `*`."""
        for overrides in filter(None, self._overrides):
            for key in (operation.index, normalize_name(operation.type), None):
                if key in overrides:
                    return overrides[key]
        return None
