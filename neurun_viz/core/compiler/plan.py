"""The Plan: the compiler's output, with a snapshot after each pass."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal, Unpack

from neurun_viz.core.compiler.settings import CompileArguments, CompilerSettings
from neurun_viz.core.compiler.target import Target, normalize_name
from neurun_viz.core.ir import Graph, Model
from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.errors import NeurunError, UnknownNameError

ChangeKind = Literal["added", "removed", "changed"]

_BOUND_PLAN_CACHE_SIZE = 8


class State(Enum):
    NONE = "none"
    LOWERED = "lowered"
    LINEARIZED = "linearized"
    COMPILED = "compiled"
    NOT_COMPILED = "not_compiled"


@dataclass(frozen=True, slots=True)
class Placement:
    """The backend and layout assigned to an operation."""

    backend: str
    layout: str
    """NHWC or NCHW."""
    reason: str


@dataclass(frozen=True, slots=True)
class StorageLocation:
    """The backend and axis order in which an operand is stored."""

    backend: str
    axis_order: Dims | None = None
    """The permutation from file axes to stored axes; None for the identity."""


@dataclass(frozen=True, slots=True)
class Lifetime:
    """The inclusive range of execution order positions at which an operand is live."""

    first: int
    last: int


@dataclass(frozen=True, slots=True)
class Allocation:
    """A root operand's byte range in an arena. `lifetime` includes the lifetimes of its sub-tensors."""

    offset: int
    size: int
    lifetime: Lifetime


@dataclass(frozen=True)
class Arena:
    backend: str
    size: int
    alignment: int
    allocations: Mapping[int, Allocation]
    """By operand index."""
    lower_bound: int
    """The peak total of live, aligned bytes; independent of the planner."""
    peak_operation: int | None
    live_at_peak: tuple[int, ...]


@dataclass(frozen=True)
class GraphPlan:
    """One graph in one snapshot. Successive passes populate the fields."""

    graph: Graph
    order: tuple[int, ...]
    """Every operation, in execution order."""
    placements: Mapping[int, Placement] = field(default_factory=dict)
    locations: Mapping[int, StorageLocation] = field(default_factory=dict)
    folded: frozenset[int] = frozenset()
    """Constant-folded operations. Their outputs are cached outside the arenas."""
    in_place: frozenset[int] = frozenset()
    """Concatenations whose inputs are all sub-tensors of the output, so they copy no data."""
    lifetimes: Mapping[int, Lifetime] = field(default_factory=dict)
    """By operand index, excluding variables and the outputs of `folded` operations."""
    arenas: tuple[Arena, ...] = ()
    dynamic: frozenset[int] = frozenset()
    """Computed operands of unknown size, which are not allocated in an arena."""


@dataclass(frozen=True, slots=True)
class PassChange:
    effect: ChangeKind
    graph: int
    operation: int | None
    operand: int | None
    description: str


@dataclass(frozen=True)
class Snapshot:
    name: str
    """The pass name, or "model" for the first snapshot."""
    state: State
    """The state to which the pass belongs."""
    graphs: tuple[GraphPlan, ...]
    changes: tuple[PassChange, ...] = ()
    summary: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """Immutable, so that one Plan serves many Debuggers."""

    model: Model
    snapshots: tuple[Snapshot, ...]
    settings: CompilerSettings
    _compile: Callable[[Model, CompilerSettings], Plan]
    reason: str | None = None
    """The cause of the NOT_COMPILED state."""
    cache: dict[Any, Any] = field(default_factory=dict)
    """Prepared kernels and constant-folded outputs, populated lazily by the runtime."""
    _bound: dict[frozenset[tuple[int, Dims]], Plan] = field(default_factory=dict, init=False)

    @property
    def state(self) -> State:
        return self.snapshots[-1].state

    @property
    def states(self) -> list[State]:
        """The states of the snapshots, in order."""
        return list(dict.fromkeys(snapshot.state for snapshot in self.snapshots))

    @property
    def graphs(self) -> tuple[GraphPlan, ...]:
        """The graphs that are executed."""
        return self.snapshots[-1].graphs

    @property
    def target(self) -> Target:
        return self.settings.target

    @property
    def planner(self) -> str:
        return self.settings.planner

    @property
    def notes(self) -> tuple[str, ...]:
        """Settings taken from an nnpackage, and settings that had no effect."""
        return self.settings.notes

    @property
    def arena_bytes(self) -> int:
        return sum(arena.size for graph in self.graphs for arena in graph.arenas)

    @property
    def lower_bound_bytes(self) -> int:
        return sum(arena.lower_bound for graph in self.graphs for arena in graph.arenas)

    def snapshot(self, state_or_pass: State | str) -> Snapshot:
        """Return the last snapshot of a state, or the snapshot after the named pass."""
        snapshots_by_name = {snapshot.name: snapshot for snapshot in self.snapshots}
        snapshots_by_name |= {snapshot.state.value: snapshot for snapshot in self.snapshots}
        name = state_or_pass.value if isinstance(state_or_pass, State) else state_or_pass
        for known, snapshot in snapshots_by_name.items():
            if normalize_name(known) == normalize_name(name):
                return snapshot
        if any(normalize_name(state.value) == normalize_name(name) for state in State):
            detail = f"not compiled ({self.reason})" if self.reason else "compilation succeeded"
            raise NeurunError(f"the plan never reached {name.upper()}: {detail}")
        raise UnknownNameError("state or pass", name, snapshots_by_name)

    def bind(self, shapes: Mapping[int, Dims]) -> Plan:
        """Return the plan compiled for the input `shapes`, or `self` if they are unchanged."""
        key = frozenset((index, tuple(dims)) for index, dims in shapes.items())
        plan = self._bound.pop(key, None)
        if plan is None:
            model = self.model.bind(dict(key))
            if model is self.model:
                return self
            plan = self._compile(model, self.settings)
        self._bound[key] = plan
        for stale in list(self._bound)[:-_BOUND_PLAN_CACHE_SIZE]:
            self._bound.pop(stale, None)
        return plan

    def recompile(self, **changes: Unpack[CompileArguments]) -> Plan:
        """Compile the same model with a different `target`, `planner`, `overrides` or `interpret`."""
        return self._compile(self.model, self.settings.with_changes(self.model, changes))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": {}, "_bound": {}}

    def __repr__(self) -> str:
        return f"<Plan of {self.model.name!r}: {self.state.name} for {self.target.name}>"
