"""The Runner protocol, and the proxy that runs a Runner in a worker process."""

import io
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any, Protocol

import numpy as np

from neurun_viz.core.formats.file_model import FileModel
from neurun_viz.core.formats.pipeline import PipelineModel
from neurun_viz.core.ir import Model
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.text import escape_unprintable
from neurun_viz.core.support.worker import LibraryError, WorkerDiedError, WorkerProcess

_CHUNK_BYTES = 4 << 20
_MAX_MESSAGE_LENGTH = 300


class Runner(Protocol):
    """An adapter for one runtime. It is built from a Model, and then pickled to the worker that calls it."""

    def load(self, contents: list[bytes]) -> None:
        """Import the runtime and load the model's files. `contents` can be cleared to free memory."""

    def reset_state(self) -> None:
        """Restore the initial values of the variables."""

    def invoke(self, inputs: Mapping[int, Array]) -> None:
        """Run the main graph on `inputs`, by operand index."""

    def get_value(self, index: int) -> object:
        """Return an operand's value from the last invocation, or None if the runtime has none."""


class RunnerProcess:
    """Isolates a Runner, because some models crash their runtime. After a crash, call `load` again."""

    def __init__(self, name: str, model: Model) -> None:
        self._name, self._model_name = name, model.name
        self._files = _get_file_models(name, model)
        self._worker = WorkerProcess(name, is_stateful=True)

    @property
    def is_loaded(self) -> bool:
        return self._worker.is_started

    def load(self, runner: Runner) -> None:
        """Send the bytes that were opened, because the path may contain another model by now."""
        try:
            for file_index, file in enumerate(self._files):
                for start in range(0, len(file.content), _CHUNK_BYTES):
                    self._call(partial(_append_chunk, file_index, file.content[start : start + _CHUNK_BYTES]))
            self._call_and_check_files(partial(_load_runner, runner))
        except BaseException:
            self.close()
            raise

    def reset_state(self) -> None:
        self._call(partial(_call_runner, "reset_state"))

    def invoke(self, inputs: Mapping[int, Array]) -> None:
        self._call_and_check_files(partial(_call_runner, "invoke", inputs))

    def get_value(self, index: int) -> Array | None:
        return self._call(partial(_get_array, index))

    def close(self) -> None:
        self._worker.stop()

    def _call_and_check_files(self, request: partial[None]) -> None:
        try:
            self._call(request)
        finally:
            # A runtime maps external data, so a modified file explains a crash and invalidates a result.
            for file in self._files:
                for data_file in file.data_files.values():
                    data_file.check_unchanged()

    def _call[R](self, request: partial[R]) -> R:
        try:
            return self._worker.call(request)
        except WorkerDiedError as error:
            raise NeurunError(f"{self._name} crashed on {self._model_name} ({error.reason})") from error
        except LibraryError as error:
            reason = " ".join(str(error).split())[:_MAX_MESSAGE_LENGTH]
            raise NeurunError(escape_unprintable(f"{self._name} cannot run {self._model_name}: {reason}")) from error


def _get_file_models(runtime: str, model: Model) -> list[FileModel]:
    stages = list(model.stages.values()) if isinstance(model, PipelineModel) else [(model, 0)]
    files = []
    for member, subgraph in stages:
        if not isinstance(member, FileModel):
            raise NeurunError(f"{runtime} needs a model that was read from a file, and {member.name} was not")
        if subgraph:
            raise NeurunError(f"{runtime} runs subgraph 0 of {member.name}, but the package calls {subgraph}")
        files.append(member)
    return files


# The rest of this module runs in the worker, which has one Runner.
_buffers: dict[int, io.BytesIO] = defaultdict(io.BytesIO)
_runner: Runner


def _append_chunk(file_index: int, chunk: bytes) -> None:
    _buffers[file_index].write(chunk)


def _load_runner(runner: Runner) -> None:
    global _runner
    _runner = runner
    runner.load([_buffers.pop(file_index).getvalue() for file_index in sorted(_buffers)])


def _call_runner(method: str, *arguments: object) -> Any:
    return getattr(_runner, method)(*arguments)


def _get_array(index: int) -> Array | None:
    value = _runner.get_value(index)
    if not isinstance(value, np.ndarray | np.generic | bytes):
        return None
    array = np.asarray(value)
    return np.array(array.tolist()) if array.dtype.hasobject else array
