"""The interface of the reference that a model is compared with."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Set
from functools import lru_cache

from neurun_viz.core.compare.base.model_run import ModelRun
from neurun_viz.core.compare.base.tensor import ComparedTensor
from neurun_viz.core.compare.pairing.pair import Pair
from neurun_viz.core.inputs import PreparedInputs
from neurun_viz.core.ir import Model
from neurun_viz.core.support.arrays import LazySequence

InputReader = Callable[[Model], PreparedInputs]
"""Converts the user's input sources to a model's inputs."""


def create_lazy_frames[F](frame_count: int, create_frame: Callable[[int], F]) -> Sequence[F]:
    """Cache the last two frames, because creating one may read files or requantize."""
    return LazySequence(frame_count, lru_cache(2)(create_frame))


class Reference(ABC):
    """For each sample: `start_sample`, then `sync_frame` and `get_tensor` for each frame."""

    name: str
    kind: str
    run: ModelRun | None = None
    """The reference's run, if the reference is a model whose operations can be rerun."""

    def __init__(self) -> None:
        self.notes: list[str] = []

    def prepare_inputs(self, model: Model, read_inputs: InputReader) -> PreparedInputs:
        """Return inputs for `model` that the reference can use too."""
        return read_inputs(model)

    @abstractmethod
    def start_sample(self, run: ModelRun) -> None:
        """Start a sample with the variables reset."""

    @abstractmethod
    def sync_frame(self, run: ModelRun) -> None:
        """Go to the current frame of `run`."""

    @abstractmethod
    def find_pairs(self, run: ModelRun) -> list[Pair]:
        """Return the input pairs, then the rest in execution order. Called at the first frame."""

    @abstractmethod
    def get_tensor(self, index: int) -> ComparedTensor | None:
        """Return the value for a pair's `reference_index`, or None if this frame has none."""

    def get_key(self, run: ModelRun, index: int) -> str:
        return (self.run or run).graph.keys[index]

    def find_unpaired_keys(self, pairs: Sequence[Pair]) -> list[str]:
        """Return the keys of the reference's values that are in no pair."""
        return []

    def find_unknown_inputs(self, random_inputs: Set[int]) -> list[int]:
        """Return the randomly generated inputs whose values the reference does not record."""
        return []

    def close(self) -> None:
        """Release any file or process. The reference can be started again afterward."""
        self.run = None
