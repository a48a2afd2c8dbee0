"""Writes a run's values to an .npz as they are computed, so that they need not all fit in memory."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from neurun_viz.core.debug.debugger import Debugger
from neurun_viz.core.runtime import Step
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.files import StrPath, write_atomically


class DumpWriter:
    """Stores the main graph's values by key; in a sequence as frameN/KEY and frameN/variables/NAME."""

    def __init__(self, archive: zipfile.ZipFile, debugger: Debugger) -> None:
        self._archive = archive
        self._debugger = debugger
        self._graph = debugger.plan.model.graph
        self._is_sequence = len(debugger.timeline.invocations) > 1
        self.array_count = 0

    def record(self, step: Step) -> None:
        prefix = f"frame{step.step_id.invocation}/" if self._is_sequence else ""
        for key, value in step.writes.items():
            if not isinstance(key, str) and key[0] == self._graph.index and key[1] in self._graph.operands:
                self._write_array(prefix + _sanitize_entry_name(self._graph.keys[key[1]], key[1]), value)
        if self._is_sequence and self._debugger.timeline.step_id.is_end:
            for position, (name, value) in enumerate(self._debugger.variables().items()):
                self._write_array(f"{prefix}variables/{_sanitize_entry_name(name, position)}", value)

    def _write_array(self, name: str, value: Array) -> None:
        if value.dtype.hasobject:
            for position, item in enumerate(value.flat):
                if item is not None:
                    self._write_array(f"{name}[{position}]", item)
            return
        with self._archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
            np.lib.format.write_array(entry, value, allow_pickle=False)
        self.array_count += 1


def _sanitize_entry_name(name: str, index: int) -> str:
    """A zip entry's name ends at a NUL, has at most 65,535 bytes, and becomes a path on extraction."""
    has_parent_reference = ".." in name.replace("\\", "/").split("/")
    return f"%{index}" if has_parent_reference or "\0" in name or len(name.encode(errors="replace")) > 65_000 else name


@contextmanager
def open_dump(path: StrPath, debugger: Debugger) -> Iterator[DumpWriter]:
    """Yield a writer that has recorded the inputs. Pass each later step to its `record`."""
    with write_atomically(path, "npz") as stream, zipfile.ZipFile(stream, "w") as archive:
        dump = DumpWriter(archive, debugger)
        dump.record(debugger.timeline.last_step)
        yield dump
