"""Computes each operation's result when both models start from the same values.

For each pair, the shared value is that of the lower-precision side, which the other can represent. So one
side usually keeps its own values throughout, and only the other is rerun.
"""

from collections.abc import Callable, Container, Iterator, Sequence

from neurun_viz.core.compare.base.model_run import ModelRun, Rerun
from neurun_viz.core.compare.base.tensor import ComparedTensor
from neurun_viz.core.compare.pairing.pair import Pair
from neurun_viz.core.compare.references.base import Reference

_SharedValueGetter = Callable[[int, ComparedTensor], ComparedTensor | None]
"""Takes an operand index and its local value, and returns the value that later operations read."""


class LocalRuns:
    """Created per sample. In each frame: `begin_frame`, `pop_tensors` for each pair, `finish_frame`."""

    def __init__(self, run: ModelRun, reference: Reference, pairs: Sequence[Pair]) -> None:
        self._run, self._reference, reference_run = run, reference, reference.run
        self._pairs = {pair.model_index: pair for pair in pairs}
        self._pairs_by_reference = {pair.reference_index: pair for pair in pairs}
        self._coarser_in_model: set[int] = set()
        needs_model_rerun = reference_run is None
        for pair in pairs if reference_run is not None else ():
            a, b = run.get_tensor(pair.model_index), reference.get_tensor(pair.reference_index)
            if a is None or b is None or not pair.shapes_match:
                continue
            if a.coarseness > b.coarseness:
                self._coarser_in_model.add(pair.model_index)
            elif a.operand.uses and (a.operand.definition is not None or pair.model_index in run.invocations.feedback):
                needs_model_rerun = True
        self._model_rerun = _LazyRerun(run) if needs_model_rerun else None
        self._reference_rerun = _LazyRerun(reference_run) if reference_run and self._coarser_in_model else None

    def begin_frame(self) -> None:
        self._cached_tensor: tuple[int, ComparedTensor | None] = -1, None
        if self._model_rerun is not None:
            self._model_rerun.begin_frame(self._pairs, self._get_value_for_model)
        if self._reference_rerun is not None:
            self._reference_rerun.begin_frame(self._pairs_by_reference, self._get_value_for_reference)

    def pop_tensors(self, pair: Pair) -> tuple[ComparedTensor | None, ...]:
        """Return the model's and the reference's values, then their local values. Call in pair order."""
        local = self._model_rerun.pop_tensor(pair.model_index) if self._model_rerun else None
        expected_local = self._reference_rerun.pop_tensor(pair.reference_index) if self._reference_rerun else None
        actual = self._run.get_tensor(pair.model_index)
        expected = self._get_reference_tensor(pair.reference_index)
        return (
            actual,
            expected,
            local if self._model_rerun else actual,
            expected_local if self._reference_rerun else expected,
        )

    def finish_frame(self) -> None:
        for rerun in filter(None, (self._model_rerun, self._reference_rerun)):
            rerun.finish_frame()

    def _get_reference_tensor(self, index: int) -> ComparedTensor | None:
        # The rerun has usually just read this value, and reading from a dump or a runtime is slow.
        if self._cached_tensor[0] != index:
            self._cached_tensor = index, self._reference.get_tensor(index)
        return self._cached_tensor[1]

    def _get_value_for_model(self, index: int, local: ComparedTensor) -> ComparedTensor | None:
        pair = self._pairs[index]
        if index in self._coarser_in_model:
            return self._run.get_tensor(index)
        expected = self._get_reference_tensor(pair.reference_index)
        return expected and pair.align_tensor(expected, local)

    def _get_value_for_reference(self, index: int, local: ComparedTensor) -> ComparedTensor | None:
        pair = self._pairs_by_reference[index]
        if pair.model_index not in self._coarser_in_model:
            return self._reference.get_tensor(index)
        actual = self._run.get_tensor(pair.model_index)
        if actual is None or actual.stored.size != local.stored.size:
            return None
        return actual.to_reference_layout(pair.permutation, local.stored.shape)


class _LazyRerun(Rerun):
    """Runs only up to the requested operand, and stores a result only until it is popped."""

    def begin_frame(self, paired: Container[int], get_shared_value: _SharedValueGetter) -> None:
        self._pending: dict[int, ComparedTensor] = {}
        self._steps = self._advance(paired, get_shared_value)

    def pop_tensor(self, index: int) -> ComparedTensor | None:
        while index not in self._pending and next(self._steps, False):
            pass
        return self._pending.pop(index, None)

    def finish_frame(self) -> None:
        """Run to the end, because variables can be written after the last compared operand."""
        for _ in self._steps:
            self._pending.clear()

    def _advance(self, paired: Container[int], get_shared_value: _SharedValueGetter) -> Iterator[bool]:
        constants = self.run.structure.constant_operands
        for index, tensor in self.iterate_results():
            if index in paired:
                value = get_shared_value(index, tensor)
                # Prepared kernels are cached by the identity of their constant arrays.
                if value is not None and not (index in constants and value.is_identical(tensor)):
                    self.replace_value(index, value)
                self._pending[index] = tensor
                yield True
