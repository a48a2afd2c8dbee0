"""Measures each pair's total, local and inherited error, frame by frame, and accumulates them."""

from collections.abc import Callable, Iterator, Set

import numpy as np

from neurun_viz.core.compare.base.metrics import ErrorMetrics, measure_error
from neurun_viz.core.compare.base.model_run import ModelRun
from neurun_viz.core.compare.base.tensor import ComparedTensor
from neurun_viz.core.compare.pairing.pair import Pair
from neurun_viz.core.compare.references.base import Reference
from neurun_viz.core.compare.results import Comparison, Divergence, PairResult, SampleId, Top1Agreement
from neurun_viz.core.compare.setup import describe_shape_mismatch, prepare_comparison
from neurun_viz.core.compare.verdict.diagnosis import collect_evidence
from neurun_viz.core.compare.verdict.local_error import LocalRuns
from neurun_viz.core.compare.verdict.sensitivity import compute_sensitivity
from neurun_viz.core.compare.verdict.thresholds import Threshold, ThresholdContext
from neurun_viz.core.ir import Model
from neurun_viz.core.runtime import configure_execution
from neurun_viz.core.support.options import format_option
from neurun_viz.core.tensors.classification import is_score_vector

DIAGNOSED_LAYER_COUNT = 5


class Comparer:
    def __init__(self, model: Model, reference: Reference, tolerance: float, with_sensitivity: bool) -> None:
        self.comparison = Comparison(model, reference.name, reference.kind)
        self.on_progress: Callable[[SampleId, float], None] = lambda sample_id, progress: None
        """Called periodically with the fractional count of completed samples."""
        self._reference, self._tolerance, self._with_sensitivity = reference, tolerance, with_sensitivity
        self._thresholds: dict[int, Threshold] = {}

    def compare_sample(self, run: ModelRun, sample: str | None, random_inputs: Set[int]) -> Iterator[Divergence]:
        """Compare one sample lazily, yielding every divergence of every frame.

        `random_inputs` are the indices of the randomly generated inputs.
        """
        comparison, reference, frame_count = self.comparison, self._reference, len(run.invocations)
        self._run, self._is_random = run, bool(random_inputs)
        comparison.samples += 1
        reference.start_sample(run)
        for frame in range(frame_count):
            if run.invocations[frame][1] is not None:
                break
            self._sample_id = SampleId(frame if frame_count > 1 else None, sample)
            self._report_progress(frame)
            run.goto_frame(frame)
            reference.sync_frame(run)
            with configure_execution(run.plan.model.limits):
                self._thresholds = self._thresholds or prepare_comparison(comparison, run, reference, random_inputs)
                if not frame:
                    local = LocalRuns(run, reference, comparison.pairs)
                divergences = self._compare_frame(local)
                self._collect_evidence()
            comparison.frames += 1
            comparison.first_divergence = comparison.first_divergence or next(iter(divergences), None)
            yield from divergences
            if self._failure_message is not None:
                comparison.incomplete = f"{self._sample_id}: {self._failure_message}".removeprefix(": ")
                break
        comparison.notes += [note for note in reference.notes if note not in comparison.notes]

    def _report_progress(self, frames: float) -> None:
        self.on_progress(self._sample_id, self.comparison.samples - 1 + frames / len(self._run.invocations))

    def _compare_frame(self, local: LocalRuns) -> list[Divergence]:
        run, rows, divergences = self._run, self.comparison.rows, []
        local.begin_frame()
        for row_index, row in enumerate(rows):
            if self._with_sensitivity:
                self._report_progress(run.frame + row_index / len(rows))
            actual, expected, *local_tensors = local.pop_tensors(row.pair)
            if actual and expected and (reason := self._measure_pair(row, actual, expected, *local_tensors)):
                location = run.graph.index, row.operation.index, row.operation.type
                divergences.append(Divergence(*location, row.key, row.pair.model_index, reason, self._sample_id))
                row.divergence = row.divergence or divergences[-1]
        local.finish_frame()
        return divergences

    def _measure_pair(
        self,
        row: PairResult,
        actual: ComparedTensor,
        reference_tensor: ComparedTensor,
        local: ComparedTensor | None,
        expected_local: ComparedTensor | None,
    ) -> str | None:
        """Accumulate the pair's errors, and return the reason if it diverges."""
        pair, sample_id, threshold = row.pair, self._sample_id, self._thresholds[row.pair.model_index]
        if (expected := pair.align_tensor(reference_tensor, actual)) is None:
            return describe_shape_mismatch(actual, reference_tensor)
        total = measure_error(actual, expected)
        row.total.add(total, sample_id)
        self._count_agreement(row, actual, expected)
        if threshold.traits.skip_reason is not None or local is None or expected_local is None:
            row.skip_reason = threshold.traits.skip_reason or "it could not be rerun on the other model's values"
            if threshold.traits.skip_reason is None and self._failure_message is None:
                self.comparison.incomplete = self.comparison.incomplete or f"{row.operation}: {row.skip_reason}"
            return None
        aligned = expected if expected_local is reference_tensor else pair.align_tensor(expected_local, local)
        if aligned is None or aligned.stored.shape != local.stored.shape:
            return describe_shape_mismatch(local, aligned or expected_local)
        has_same_shape = local.stored.shape == actual.stored.shape
        local = actual if has_same_shape and local.is_identical(actual) else local
        aligned = expected if has_same_shape and aligned.is_identical(expected) else aligned
        error = total if local is actual and aligned is expected else measure_error(local, aligned)
        reason = threshold.describe_violation(local, aligned, error, self._build_threshold_context(row))
        if reason is not None and threshold.traits.has_unknown_input:
            row.skip_reason = "the dump does not contain its input"
            self.comparison.incomplete = (
                f"{row.operation} cannot be compared: {row.skip_reason}; provide it with {format_option('inputs')}"
            )
            return None
        row.local.add(error, sample_id)
        if has_same_shape:
            row.inherited.add(_compute_inherited_error(actual, expected, local, aligned, total, error), sample_id)
            if self._with_sensitivity and not error.is_zero and actual.is_real:
                row.harm.add(self._compute_sensitivity(pair, reference_tensor, local, aligned), sample_id)
        return reason

    def _compute_sensitivity(
        self, pair: Pair, reference_tensor: ComparedTensor, local: ComparedTensor, aligned: ComparedTensor
    ) -> ErrorMetrics:
        """Inject the error into the higher-precision model, which adds no error of its own downstream."""
        reference_run, error = self._reference.run, local.real.astype(np.float64) - aligned.real
        if reference_run is None or _count_narrow_operands(reference_run) > _count_narrow_operands(self._run):
            return compute_sensitivity(self._run, pair.model_index, -error)
        error_tensor = ComparedTensor.from_real_values(reference_tensor.operand, error)
        error = error_tensor.to_reference_layout(pair.permutation, reference_tensor.stored.shape).stored
        return compute_sensitivity(reference_run, pair.reference_index, error)

    def _build_threshold_context(self, row: PairResult) -> ThresholdContext:
        reference_run = self._reference.run
        sides = [(self._run, row.group), *([(reference_run, row.reference_group)] if reference_run else [])]
        return ThresholdContext(sides, self._tolerance, self._is_random)

    def _count_agreement(self, row: PairResult, actual: ComparedTensor, expected: ComparedTensor) -> None:
        graph, index = self._run.graph, row.pair.model_index
        is_ranked = index in graph.outputs and self.comparison.model.can_contain_class_scores((graph.index, index))
        if is_ranked and is_score_vector(actual.operand, actual.stored):
            agreement = self.comparison.agreement.setdefault(row.key, Top1Agreement())
            agreement.count += 1
            agreement.same += int(np.argmax(actual.real) == np.argmax(expected.real))

    def _collect_evidence(self) -> None:
        """Collect evidence for each top-ranked layer while its worst frame is the current one."""
        ranking, reference_run = self.comparison.ranking, self._reference.run
        for row in ranking[:DIAGNOSED_LAYER_COUNT] + self.comparison.harm_ranking[:DIAGNOSED_LAYER_COUNT]:
            if row.evidence is not None and row.local.worst_sample_id != self._sample_id:
                continue
            actual = self._run.get_tensor(row.pair.model_index)
            expected = self._reference.get_tensor(row.pair.reference_index)
            if actual and expected and actual.is_real and (aligned := row.pair.align_tensor(expected, actual)):
                row.evidence = collect_evidence(self._run, row.group, actual, aligned)
                if reference_run is not None and not row.evidence:
                    transposed = actual.to_reference_layout(row.pair.permutation, expected.stored.shape)
                    evidence = collect_evidence(reference_run, row.reference_group, expected, transposed)
                    row.evidence = [f"in the reference, {line}" for line in evidence]

    @property
    def _failure_message(self) -> str | None:
        if self._run.failure:
            return self._run.failure.message
        reference_run = self._reference.run
        return f"in the reference, {reference_run.failure.message}" if reference_run and reference_run.failure else None


def _count_narrow_operands(run: ModelRun) -> int:
    return sum(0 < operand.dtype.bits <= 16 for operand in run.graph.operands.values())


def _compute_inherited_error(
    actual: ComparedTensor,
    expected: ComparedTensor,
    local: ComparedTensor,
    expected_local: ComparedTensor,
    total: ErrorMetrics,
    error: ErrorMetrics,
) -> ErrorMetrics:
    """Return the total error minus the local error."""
    if error is total:
        return ErrorMetrics(lsb_error=total.lsb_error and 0.0)
    if error.is_zero or not actual.is_real:
        return total
    if expected_local is expected:
        return measure_error(actual, local)
    without_local_error = actual.real - local.real + expected_local.real
    return measure_error(ComparedTensor.from_real_values(expected.operand, without_local_error), expected)
