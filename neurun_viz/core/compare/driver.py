"""Opens the reference, lists the input samples, and runs the comparison."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from neurun_viz.core.compare.base.model_run import ModelRun
from neurun_viz.core.compare.comparer import Comparer
from neurun_viz.core.compare.references.base import Reference
from neurun_viz.core.compare.references.dump import DumpReference
from neurun_viz.core.compare.references.model import ModelReference
from neurun_viz.core.compare.references.runner import RunnerReference
from neurun_viz.core.compare.results import Comparison, SampleId
from neurun_viz.core.compiler import Plan, compile_model
from neurun_viz.core.debug.debugger import Debugger
from neurun_viz.core.formats import load
from neurun_viz.core.inputs.file_types import INPUT_SUFFIXES
from neurun_viz.core.ir import Model
from neurun_viz.core.runners.registry import RUNTIMES
from neurun_viz.core.support.errors import InputError, UnknownNameError
from neurun_viz.core.support.files import StrPath

Sample = tuple[str | None, Debugger]
"""The sample's name (None if it is the only one), and a Debugger with its inputs."""


def open_reference(name: StrPath | Model | Plan, model: Model, raw_type: str | None = None) -> Reference:
    """`name` is a runtime's name, the path of a dump or a model, a Model or a Plan."""
    if isinstance(name, Model | Plan):
        return ModelReference(name if isinstance(name, Plan) else compile_model(name))
    if isinstance(name, str) and name.lower() in RUNTIMES:
        return RunnerReference(name.lower(), model)
    path = Path(name)
    if isinstance(name, str) and re.fullmatch(r"[\w-]+", name) and not path.exists():
        raise UnknownNameError("runtime or file", name, RUNTIMES)
    if _is_dump(path):
        return DumpReference(path, model, raw_type)
    reference_model = load(path, limits=model.limits)
    # Select the reference's signature of the same name, if it has one.
    for signature, entry in model.signatures.items():
        if entry.graph == model.main and signature in reference_model.signatures:
            reference_model = reference_model.with_signature(signature)
    return ModelReference(compile_model(reference_model))


def create_model_run(debugger: Debugger) -> ModelRun:
    """Return a separate run with the Debugger's inputs and edits, and half of its memory budget."""
    timeline, original = debugger.timeline, debugger.timeline.interventions
    interventions = replace(original, supplied=dict(original.supplied), cached_results={})
    return ModelRun(timeline.plan, timeline.invocations, interventions, timeline.history.budget // 2, timeline.seed)


def compare_samples(
    reference: Reference,
    samples: Iterable[Sample],
    *,
    tolerance: float = 1.0,
    with_sensitivity: bool = False,
    on_progress: Callable[[SampleId, float], None] | None = None,
) -> Comparison:
    """`on_progress` receives the current sample and frame, and the fractional count of completed samples."""
    comparer = None
    try:
        for name, debugger in samples:
            if comparer is None:
                comparer = Comparer(debugger.plan.model, reference, tolerance, with_sensitivity)
                comparer.comparison.notes += debugger.inputs.notes
            elif reference.kind == "dump":
                raise InputError("a dump records one sample, so it cannot be compared on several samples")
            if on_progress is not None:
                comparer.on_progress = on_progress
            deque(comparer.compare_sample(create_model_run(debugger), name, debugger.inputs.random), 0)
    finally:
        reference.close()
    if comparer is None:
        raise InputError("there are no samples to compare on")
    return comparer.comparison


class SampleSources:
    """Iterates over the sources, replacing each DIRECTORY or NAME=DIRECTORY with its next file."""

    def __init__(self, sources: Sequence[str]) -> None:
        self._sources = sources
        self._directories: dict[int, tuple[str, list[Path]]] = {}
        self.notes: list[str] = []
        for source_index, source in enumerate(sources):
            name, equals, path_text = ("", "", source) if Path(source).exists() else source.partition("=")
            if path_text and (directory := Path(path_text).expanduser()).is_dir():
                self._directories[source_index] = name + equals, self._list_input_files(directory)
        if len({len(files) for _, files in self._directories.values()}) > 1:
            counts = ", ".join(
                f"{sources[source_index]} has {len(files):,}" for source_index, (_, files) in self._directories.items()
            )
            raise InputError(f"the input directories have different sample counts: {counts}")

    def __len__(self) -> int:
        return max((len(files) for _, files in self._directories.values()), default=1)

    def __iter__(self) -> Iterator[tuple[str | None, list[str]]]:
        for sample_index in range(len(self)):
            sources = list(self._sources)
            for source_index, (prefix, files) in self._directories.items():
                sources[source_index] = f"{prefix}{files[sample_index]}"
            yield next((files[sample_index].name for _, files in self._directories.values()), None), sources

    def _list_input_files(self, directory: Path) -> list[Path]:
        try:
            files = sorted(path for path in directory.iterdir() if path.is_file() and not path.name.startswith("."))
        except OSError as error:
            raise InputError(f"cannot read {directory}: {error.strerror}") from error
        file_types = {path: INPUT_SUFFIXES.get(path.suffix.lower()) for path in files}
        # Next to images, audio or arrays, a text file is a list of labels or a README.
        ignored_types = {None} if set(file_types.values()) <= {None, "text"} else {None, "text"}
        samples = [path for path in files if file_types[path] not in ignored_types]
        if not samples:
            raise InputError(f"{directory} contains no input files")
        if ignored_names := [path.name for path in files if file_types[path] in ignored_types]:
            suffix = " and more" if len(ignored_names) > 3 else ""
            self.notes.append(f"{directory}: ignored {', '.join(ignored_names[:3])}{suffix}")
        return samples


def _is_dump(path: Path) -> bool:
    """An nnpackage is also a directory or a zip file."""
    if path.is_dir():
        return not any(name.name.upper() == "MANIFEST" for name in path.glob("[Mm]*/*"))
    if path.suffix.lower() == ".npz":
        return True
    if INPUT_SUFFIXES.get(path.suffix.lower()) in ("npy", "image"):
        raise InputError(
            f"{path} is a single array with no operand key",
            hint="Put it in a directory as KEY.npy, or in an .npz under the operand's key.",
        )
    return False
