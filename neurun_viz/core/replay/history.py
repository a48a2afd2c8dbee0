"""The steps of a run. Values are retained up to a budget; the rest are recomputed from checkpoints."""

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Callable

import numpy as np

from neurun_viz.core.runtime import Checkpoint, Executor, Location, Step, StepId, ValueKey, configure_execution
from neurun_viz.core.support.arrays import Array

DEFAULT_BUDGET = 1 << 30

# Python's overhead per array and entry, which dominates in long loops over scalars.
_ARRAY_OVERHEAD = 256
_HEAP_BLOCK_BYTES = 31 << 20
_MIN_GROWTH_BYTES = 256 << 10


class History:
    """A time is a count of steps: the state at time t is the one after steps[:t].

    The executor stays at the latest time. Queries about an earlier time only read the records.
    """

    def __init__(self, make_executor: Callable[[], Executor], advance: Callable[[Executor], Step], budget: int) -> None:
        self.executor = make_executor()
        self.steps: list[Step] = []
        self.budget = budget
        self._make_executor = make_executor
        self._advance = advance
        self._writer_index: defaultdict[ValueKey, list[int]] = defaultdict(list)
        self._indexed_step_count = 0
        self._entries: defaultdict[int, list[int]] = defaultdict(list)
        self._retained: deque[tuple[int, int]] = deque()
        self._retained_bytes = 0
        self._checkpoints: list[tuple[int, Checkpoint]] = [(0, self.executor.create_checkpoint())]
        self._next_growth_bytes = _MIN_GROWTH_BYTES
        self._checkpoint_bytes = 0
        self._checkpoint_interval_bytes = budget // 8
        self._bytes_since_checkpoint = 0
        self._replay: tuple[int, Executor] | None = None

    @property
    def nbytes(self) -> int:
        return self._retained_bytes + self._checkpoint_bytes

    def get_step_id(self, time: int) -> StepId:
        """Return the ID of the next step at `time`."""
        if time < len(self.steps) and self.steps[time].step_id.stack:
            return self.steps[time].step_id
        if time == len(self.steps):
            return self.executor.step_id
        # The next step starts an invocation, so this one has reached its end.
        last = self.steps[time - 1]
        graph = last.step_id.stack[0].graph if last.step_id.stack else last.graph
        return StepId(last.step_id.invocation, (Location(graph, None, 0),))

    def run_step(self) -> Step:
        """Run one more step. Call within `configure_execution`."""
        step = self._advance(self.executor)
        self._bytes_since_checkpoint += self._retain_values(self._record_step(step))
        if self._bytes_since_checkpoint > self._checkpoint_interval_bytes:
            self._add_checkpoint()
        if self._next_growth_bytes < self._retained_bytes < self.budget - _HEAP_BLOCK_BYTES:
            self._grow_heap()
        return step

    def find_last_write(self, key: ValueKey, time: int) -> int | None:
        """Return the index of the last step before `time` that wrote `key`."""
        return _find_last_before(self._get_writer_index().get(key, []), time)

    def find_last_entry(self, graph: int, time: int) -> int | None:
        return _find_last_before(self._entries.get(graph, []), time)

    def find_invocation_start(self, invocation: int) -> int:
        """Return the index of the first step of `invocation`, or the step count if it has not begun."""
        return bisect_left(self.steps, invocation, key=lambda step: step.step_id.invocation)

    def list_variable_names(self) -> list[str]:
        return [key for key, times in self._get_writer_index().items() if isinstance(key, str) and times]

    def get_written_value(self, key: ValueKey, index: int) -> Array:
        """Return the value that step `index` wrote to `key`, recomputing it if it was evicted."""
        writes = self.steps[index].writes
        return writes[key] if key in writes else self._recompute_step(index)[key]

    def truncate(self, time: int) -> None:
        """Discard all steps from `time` on, so that they run again."""
        if time >= len(self.steps):
            return
        self._checkpoints = [entry for entry in self._checkpoints if entry[0] <= time]
        self._update_checkpoint_bytes()
        self._replay = None
        if len(self._checkpoints) == 1:
            self._checkpoint_interval_bytes, self._bytes_since_checkpoint = self.budget // 8, 0
        start, checkpoint = self._checkpoints[-1]
        with configure_execution(self.executor.plan.model.limits):
            self.executor.restore_checkpoint(checkpoint)
            for _ in range(start, time):
                self._advance(self.executor)
        del self.steps[time:]
        for times in (*self._get_writer_index().values(), *self._entries.values()):
            del times[bisect_left(times, time) :]
        self._retained = deque(entry for entry in self._retained if entry[0] < time)
        self._retained_bytes = sum(size for _, size in self._retained)

    def discard_earlier_steps(self) -> None:
        """Discard all steps except the latest, which began an invocation. For forward-only streams."""
        start = self.steps[-1]
        for collection in (self.steps, self._writer_index, self._entries, self._retained):
            collection.clear()
        self._checkpoints, self._replay = [(1, self.executor.create_checkpoint())], None
        self._retained_bytes = self._checkpoint_bytes = self._bytes_since_checkpoint = self._indexed_step_count = 0
        # It cannot be recomputed, so it is exempt from eviction, together with the current variables.
        start.writes.update(self.executor.variables)
        self._record_step(start)

    def _get_writer_index(self) -> dict[ValueKey, list[int]]:
        """Return the indices of the steps that wrote each key. Updated lazily, so a plain run skips it."""
        for index in range(self._indexed_step_count, len(self.steps)):
            for key in self.steps[index].writes:
                self._writer_index[key].append(index)
        self._indexed_step_count = len(self.steps)
        return self._writer_index

    def _record_step(self, step: Step) -> int:
        index = len(self.steps)
        self.steps.append(step)
        if step.entered is not None:
            self._entries[step.entered].append(index)
        return index

    def _retain_values(self, index: int) -> int:
        size = 0
        for value in self.steps[index].writes.values():
            size += _get_array_bytes(value)
        self._retained.append((index, size))
        self._retained_bytes += size
        self._evict_values()
        return size

    def _evict_values(self) -> None:
        # The newest step is retained even if it alone exceeds the budget: it is about to be read.
        while self._retained_bytes + self._checkpoint_bytes > self.budget and len(self._retained) > 1:
            oldest, freed = self._retained.popleft()
            self._get_writer_index()  # Index its keys before they are discarded.
            self.steps[oldest].writes = {}
            self._retained_bytes -= freed

    def _grow_heap(self) -> None:
        """Avoid most page faults of the next results: 10% of the CPU time of MobileNetV2's first run.

        numpy requests huge pages for a block this large. After glibc has unmapped a block of up to 32 MiB,
        it serves the next from its heap and retains it when freed. Other allocators are unaffected.
        """
        for _ in range(2):
            np.empty(_HEAP_BLOCK_BYTES, np.uint8)
        self._next_growth_bytes = self._retained_bytes + _HEAP_BLOCK_BYTES // 2

    def _add_checkpoint(self) -> None:
        self._bytes_since_checkpoint = 0
        checkpoint = self.executor.create_checkpoint()
        self._checkpoints.append((len(self.steps), checkpoint))
        self._checkpoint_bytes += _get_checkpoint_bytes(checkpoint)
        while self._checkpoint_bytes > self.budget // 4 and len(self._checkpoints) > 1:
            self._checkpoints = self._checkpoints[::2]
            self._update_checkpoint_bytes()
            self._checkpoint_interval_bytes = 2 * self._checkpoint_interval_bytes + 1
        self._evict_values()

    def _update_checkpoint_bytes(self) -> None:
        # The first checkpoint cannot be evicted, so it does not count.
        self._checkpoint_bytes = sum(_get_checkpoint_bytes(checkpoint) for _, checkpoint in self._checkpoints[1:])

    def _recompute_step(self, index: int) -> dict[ValueKey, Array]:
        """Replay in a second executor, caching the intermediate steps, which are often requested next."""
        start, checkpoint = self._checkpoints[bisect_right(self._checkpoints, index, key=lambda c: c[0]) - 1]
        time, executor = self._replay or (-1, self._make_executor())
        self._replay = None
        with configure_execution(executor.plan.model.limits):
            if not start <= time <= index:
                time = start
                executor.restore_checkpoint(checkpoint)
            for replayed in range(time, index + 1):
                writes = self._advance(executor).writes
                if writes and not self.steps[replayed].writes:
                    self.steps[replayed].writes = writes
                    self._retain_values(replayed)
        self._replay = index + 1, executor
        return writes


def _get_array_bytes(value: Array) -> int:
    size = value.nbytes + _ARRAY_OVERHEAD
    if value.dtype.hasobject:
        size += sum(_get_array_bytes(item) for item in value.flat if item is not None)
    return size


def _get_checkpoint_bytes(checkpoint: Checkpoint) -> int:
    size = sum(value.nbytes for value in checkpoint.variables.values())
    for saved in checkpoint.frames:
        size += sum(value.nbytes for value in (*saved.frame.values.values(), *saved.arena_values.values()))
        size += _ARRAY_OVERHEAD * (1 + len(saved.frame.values))
    return size


def _find_last_before(times: list[int], time: int) -> int | None:
    position = bisect_left(times, time)
    return times[position - 1] if position else None
