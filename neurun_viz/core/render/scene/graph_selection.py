"""Resolves a View to the graph, snapshot and operations of a Plan that it selects."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from neurun_viz.core.compiler.plan import Allocation, Arena, PassChange, Plan, Snapshot, State
from neurun_viz.core.compiler.target import normalize_name
from neurun_viz.core.ir import Operand, Operation
from neurun_viz.core.ops.registry import get_kind, get_unsupported_reason
from neurun_viz.core.ops.site import Site
from neurun_viz.core.render import palette
from neurun_viz.core.render.labels import sanitize_label
from neurun_viz.core.render.scene.elements import EFFECT_SIGNS, Effect, Zoom
from neurun_viz.core.render.scene.view import View
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.text import format_bytes, format_plural


class GraphSelection:
    """The selected operations of one graph in one snapshot."""

    def __init__(self, plan: Plan, view: View) -> None:
        self.plan, self.view, self.model = plan, view, plan.model
        self.zoom = Zoom.NORMAL if view.zoom is None else Zoom(view.zoom)
        self.passes, self.is_single_pass = _select_snapshots(plan, view.state)
        self.snapshot = self.passes[-1]
        self.state = self.snapshot.state
        self.index = view.get_graph_index(plan.model)
        if not 0 <= self.index < len(self.snapshot.graphs):
            last = len(self.snapshot.graphs) - 1
            raise NeurunError(f"graph {self.index} not found: the model has graphs 0 to {last}")
        self.graph_plan = self.snapshot.graphs[self.index]
        self.graph = self.graph_plan.graph
        self.prefix = plan.model.get_graph_prefix(self.index)
        self.order = self.graph_plan.order
        self.positions = dict(zip(self.order, range(len(self.order)), strict=True))
        self.operations = self._select_operations()
        """The selected operation indices, in execution order."""

    @property
    def stage(self) -> str:
        return f"{self.state.name}, after {self.snapshot.name}" if self.is_single_pass else self.state.name

    @property
    def graph_title(self) -> str:
        return f"g{self.index} {sanitize_label(self.graph.name, keep_end=True)}".strip()

    @property
    def operation_summary(self) -> str:
        total = format_plural(len(self.order), "operation")
        return total if len(self.operations) == len(self.order) else f"{len(self.operations):,} of {total}"

    @property
    def has_lifetimes(self) -> bool:
        return bool(self.graph_plan.lifetimes and self.operations)

    @property
    def includes_lifetimes(self) -> bool:
        """Whether an export includes the lifetime chart."""
        return self.has_lifetimes if self.view.timeline is None else self.view.timeline

    @cached_property
    def changes(self) -> list[PassChange]:
        """The pass changes, except those to operations outside the selection."""
        excluded = self.positions.keys() - self.operations
        indexes = (_get_snapshot_index(self.plan, snapshot) for snapshot in self.passes)
        changes = (change for index in indexes for change in index.changes[self.index])
        return [change for change in changes if change.operation not in excluded]

    @cached_property
    def change_counts(self) -> str:
        """Counts only the changes that the diagram marks."""
        return format_change_counts(c for c in self.changes if c.operation is not None or c.operand is not None)

    @cached_property
    def operation_effects(self) -> dict[int, Effect]:
        return _merge_effects([(change.operation, change.effect) for change in self.changes])

    @cached_property
    def operand_effects(self) -> dict[int, Effect]:
        return _merge_effects([(change.operand, change.effect) for change in self.changes])

    @cached_property
    def removed(self) -> dict[int, list[Operation]]:
        """The operations that the passes removed, keyed by the next remaining operation."""
        start = next(i for i, step in enumerate(self.plan.snapshots) if step is self.passes[0])
        if start == 0 or not self.order or "removed" not in self.operation_effects.values():
            return {}
        before = self.plan.snapshots[start - 1].graphs[self.index]
        removed_operations: dict[int, list[Operation]] = {}
        successor = self.order[-1]
        for index in reversed(before.order):
            if index in self.positions:
                successor = index
            else:
                removed_operations.setdefault(successor, []).append(before.graph.operations[index])
        return removed_operations

    @cached_property
    def backends(self) -> dict[str, str]:
        """Colors by backend name, identical in every graph. The first color is reserved for cpu."""
        names = _get_snapshot_index(self.plan, self.snapshot).backends
        ranked = ["cpu", *sorted(names - {"cpu"})]
        return {n: palette.BACKENDS[i % len(palette.BACKENDS)] for i, n in enumerate(ranked) if n in names}

    @cached_property
    def colors_by_backend(self) -> bool:
        """After LOWERED, a single backend would give all nodes one color, so they are colored by kind."""
        return len(self.backends) > 1 or (self.state is State.LOWERED and bool(self.backends))

    def get_operands(self, indices: Iterable[int | None]) -> list[Operand]:
        """Skips omitted optional slots."""
        return [self.graph.operands[index] for index in indices if index is not None]

    def get_operation(self, position: int) -> Operation:
        """`position` indexes the selected operations."""
        return self.graph.operations[self.operations[position]]

    def get_color(self, operation: Operation) -> str:
        placement = self.graph_plan.placements.get(operation.index)
        if placement and self.colors_by_backend:
            return self.backends[placement.backend]
        return palette.KINDS[get_kind(operation).value]

    @cached_property
    def legend(self) -> dict[str, str]:
        if self.colors_by_backend:
            return {sanitize_label(name): color for name, color in self.backends.items()}
        operations = (self.graph.operations[index] for index in self.operations)
        samples = {(op.dialect, op.type, bool(op.subgraphs)): op for op in operations}
        kinds = {get_kind(operation).value for operation in samples.values()}
        return {kind: color for kind, color in palette.KINDS.items() if kind in kinds}

    def resolve_operation(self, operation: int) -> int:
        """Map a compiler-inserted operation that this snapshot lacks to the operation it was added for."""
        if operation not in self.positions:
            for snapshot in self.plan.snapshots:
                candidate = snapshot.graphs[self.index].graph.operations.get(operation)
                if candidate and candidate.origin is not None:
                    return candidate.origin
        return operation

    def get_errors(self, operation: Operation) -> list[str]:
        messages = list(self._faults.get(("operation", operation.index), ()))
        if self._faults:
            for operand in (*operation.inputs, *operation.outputs):
                messages += self._faults.get(("operand", operand), ())
        if messages:
            return [f"fault: {message}" for message in dict.fromkeys(messages)]
        reason = get_unsupported_reason(Site(self.graph, operation))
        return [f"cannot run: {reason}"] if reason else []

    @cached_property
    def warnings(self) -> list[str]:
        messages = [f"Not compiled: {self.plan.reason}"] if self.state is State.NOT_COMPILED else []
        faults = [fault.message for fault in self.model.faults if fault.graph == self.index]
        messages += [f"Fault: {message}" for message in faults[:3]]
        if len(faults) > 3:
            messages.append(f"and {format_plural(len(faults) - 3, 'more fault')}")
        return messages

    @cached_property
    def allocations(self) -> dict[int, Allocation]:
        return {i: allocation for arena in self.graph_plan.arenas for i, allocation in arena.allocations.items()}

    def format_arena_summary(self, arena: Arena) -> str:
        peak = "" if arena.peak_operation is None else f", peak at {self.prefix}#{arena.peak_operation}"
        sizes = f"{format_bytes(arena.size)}, lower bound {format_bytes(arena.lower_bound)}"
        return f"{sanitize_label(arena.backend)} arena {sizes}{peak}"

    @cached_property
    def _faults(self) -> dict[tuple[str, int | None], list[str]]:
        messages: dict[tuple[str, int | None], list[str]] = {}
        for fault in self.model.faults:
            key = ("operand", fault.operand) if fault.operation is None else ("operation", fault.operation)
            if fault.graph == self.index and key[1] is not None:
                messages.setdefault(key, []).append(fault.message)
        return messages

    def _select_operations(self) -> tuple[int, ...]:
        view, selected = self.view, self.order
        if view.span is not None:
            first, last = sorted(map(self._find_nearest_position, view.span))
            selected = selected[first : last + 1]
        if view.around is not None:
            center = self.resolve_operation(view.around)
            if center not in self.positions:
                raise NeurunError(f"operation {self.prefix}#{center} not found in {self.stage}")
            neighborhood = self._find_neighborhood(center, view.radius)
            selected = tuple(index for index in selected if index in neighborhood)
        return selected

    def _find_nearest_position(self, operation: int) -> int:
        """ONNX operation indices have gaps, so a range bound may be missing or beyond the last index."""
        if operation in self.positions:
            return self.positions[operation]
        assert self.view.span is not None
        low, high = sorted(self.view.span)
        in_range = [i for i in self.order if low <= i <= high and self.graph.operations[i].origin is None]
        if not in_range:
            raise NeurunError(f"no operation found from {self.prefix}#{low} to {self.prefix}#{high}")
        return self.positions[min(in_range) if operation == low else max(in_range)]

    def _find_neighborhood(self, center: int, radius: int) -> set[int]:
        visited, frontier = {center}, {center}
        for _ in range(radius):
            reached: set[int | None] = set()
            for operation in map(self.graph.operations.__getitem__, frontier):
                reached.update(operand.definition for operand in self.get_operands(operation.inputs))
                reached.update(use.operation for output in self.get_operands(operation.outputs) for use in output.uses)
            frontier = {index for index in reached if index is not None} - visited
            if not frontier:
                break
            visited |= frontier
        return visited


def select_graphs(plan: Plan, view: View) -> list[GraphSelection]:
    """Select the graph that `view` specifies, or by default all graphs with the main graph first."""
    first = GraphSelection(plan, view)
    if view.graph is not None or view.span is not None or view.around is not None:
        return [first]
    other_graphs = [GraphSelection(plan, replace(view, graph=i)) for i in range(len(plan.graphs)) if i != first.index]
    return [first, *(other for other in other_graphs if not view.timeline or other.has_lifetimes)]


def format_change_counts(changes: Iterable[PassChange]) -> str:
    """Format as in "+3 added, −1 removed"."""
    counts = Counter(change.effect for change in changes)
    return ", ".join(f"{sign}{counts[effect]:,} {effect}" for effect, sign in EFFECT_SIGNS.items() if counts[effect])


def find_state(plan: Plan, view: View) -> State | None:
    """Return None if `plan` has no state or pass named `view.state`."""
    try:
        return _select_snapshots(plan, view.state)[0][-1].state
    except NeurunError:
        return None


class _SnapshotIndex:
    """Data collected from all graphs of a snapshot, cached in the Plan."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.backends = {placement.backend for graph in snapshot.graphs for placement in graph.placements.values()}
        self.changes: list[list[PassChange]] = [[] for _ in snapshot.graphs]
        for change in snapshot.changes:
            self.changes[change.graph].append(change)


def _get_snapshot_index(plan: Plan, snapshot: Snapshot) -> _SnapshotIndex:
    key = _SnapshotIndex, snapshot.name
    if key not in plan.cache:
        plan.cache[key] = _SnapshotIndex(snapshot)
    return plan.cache[key]


def _select_snapshots(plan: Plan, requested: State | str | None) -> tuple[list[Snapshot], bool]:
    """Return the snapshots of the `requested` state or pass, and whether it names a single pass."""
    last = plan.snapshot(requested or plan.state)
    if isinstance(requested, str) and normalize_name(requested) != normalize_name(last.state.value):
        return [last], True
    return [snapshot for snapshot in plan.snapshots if snapshot.state is last.state], False


def _merge_effects(changes: list[tuple[int | None, Effect]]) -> dict[int, Effect]:
    effects: dict[int, Effect] = {}
    for index, effect in changes:
        if index is not None and (effect != "changed" or index not in effects):
            effects[index] = effect
    return effects
