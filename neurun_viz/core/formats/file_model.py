"""A model with the bytes that it was read from, so that a reference runtime runs exactly the same model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from neurun_viz.core.formats.file_buffer import Buffer, DataFile
from neurun_viz.core.ir import Model


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FileModel(Model):
    content: Buffer
    data_files: Mapping[str, DataFile] = field(default_factory=dict)
    """The external data files, by the `location` in the model."""
