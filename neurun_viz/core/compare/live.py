"""A comparison that tracks a Debugger's edits, frames and position."""

from dataclasses import dataclass, field

from neurun_viz.core.analysis.findings import Finding
from neurun_viz.core.analysis.overlay import Overlay
from neurun_viz.core.compare.base.tensor import ComparedTensor
from neurun_viz.core.compare.comparer import Comparer
from neurun_viz.core.compare.driver import create_model_run
from neurun_viz.core.compare.references.base import Reference
from neurun_viz.core.compare.results import Comparison, Divergence, PairResult
from neurun_viz.core.debug.breakpoints import ResultBreakpoint
from neurun_viz.core.debug.debugger import Debugger
from neurun_viz.core.ir import OperationRef
from neurun_viz.core.replay.timeline import NamedValue, NoValueError, Timeline
from neurun_viz.core.support.errors import NeurunError


@dataclass
class _CachedComparison:
    comparison: Comparison
    divergences: dict[tuple[int, int], Divergence] = field(default_factory=dict)
    """By frame and operand index."""
    rows: dict[int, PairResult] = field(default_factory=dict)
    """By the index of each operation in the result's group."""
    overlays: dict[str, Overlay] = field(default_factory=dict)


class LiveComparison:
    """Covers the whole run regardless of the Debugger's position, and is recomputed after an edit."""

    def __init__(self, debugger: Debugger, reference: Reference, tolerance: float = 1.0) -> None:
        self.reference = reference
        self._debugger, self._tolerance, self._with_sensitivity = debugger, tolerance, False
        self._cache_key = self._compute_cache_key()
        try:
            self._cached_result = self._run_comparison()
        except BaseException:
            reference.close()
            raise

    @property
    def comparison(self) -> Comparison:
        return self._current_result.comparison

    def enable_sensitivity(self) -> None:
        self._with_sensitivity = True

    def get_overlay(self, error_kind: str, _: Timeline) -> Overlay:
        result = self._current_result
        if error_kind not in result.overlays:
            result.overlays[error_kind] = result.comparison.overlay(error_kind)
        return result.overlays[error_kind]

    def find_pair_result(self, ref: OperationRef) -> PairResult | None:
        return self._current_result.rows.get(ref[1]) if ref[0] == self._run.graph.index else None

    def find_divergence(self, frame: int, index: int) -> Divergence | None:
        return self._current_result.divergences.get((frame, index))

    def get_reference_value(self, actual: NamedValue) -> NamedValue:
        """Return the paired reference value in the current frame, aligned to the shape of `actual`."""
        comparison, graph = self.comparison, self._run.graph.index
        pair = next((pair for pair in comparison.pairs if (graph, pair.model_index) == actual.ref), None)
        if pair is None:
            raise NoValueError(f"{actual.name} has no paired operand in {self.reference.name}")
        self._run.goto_frame(self._debugger.frame)
        self.reference.sync_frame(self._run)
        expected = self.reference.get_tensor(pair.reference_index)
        aligned = expected and pair.align_tensor(expected, ComparedTensor(actual.operand, actual.value))
        if aligned is None:
            raise NoValueError(f"{self.reference.name} has no value of this shape for {actual.name}")
        return NamedValue(self.reference.get_key(self._run, pair.reference_index), aligned.operand, aligned.stored)

    @property
    def _current_result(self) -> _CachedComparison:
        if (cache_key := self._compute_cache_key()) != self._cache_key:
            self._cache_key = cache_key
            try:
                self._cached_result = self._run_comparison()
            except NeurunError as error:
                empty = Comparison(
                    self._debugger.plan.model, self.reference.name, self.reference.kind, incomplete=str(error)
                )
                self._cached_result = _CachedComparison(empty)
        return self._cached_result

    def _compute_cache_key(self) -> object:
        return tuple(self._debugger.edits), len(self._debugger.timeline.invocations), self._with_sensitivity

    def _run_comparison(self) -> _CachedComparison:
        debugger = self._debugger
        comparer = Comparer(debugger.plan.model, self.reference, self._tolerance, self._with_sensitivity)
        self._run, result = create_model_run(debugger), _CachedComparison(comparer.comparison)
        for divergence in comparer.compare_sample(self._run, None, debugger.inputs.random):
            result.divergences[divergence.sample_id.frame or 0, divergence.index] = divergence
        for row in sorted(result.comparison.rows, key=lambda row: (row.divergence is not None, row.local.mean)):
            result.rows.update((operation.index, row) for operation in row.group)
        return result


class OnDivergence(ResultBreakpoint):
    """Stops after the last operation of a divergent group, when the wrong value can be inspected."""

    text = "divergence"

    def __init__(self, live: LiveComparison) -> None:
        self.live = live

    def check_result(self, timeline: Timeline, ref: OperationRef) -> Finding | None:
        for index in timeline.names.get_operation(ref).outputs if ref[0] == timeline.plan.model.main else ():
            if index is not None and (divergence := self.live.find_divergence(timeline.step_id.invocation, index)):
                responsible_operation = ref[0], divergence.operation
                message = f"{timeline.names.format_operation(responsible_operation)} diverges: {divergence.reason}"
                return Finding(responsible_operation, message, (ref[0], index))
        return None
