import numpy as np
import pytest
from PIL import Image

from neurun_viz.core.inputs import InputOptions, prepare_inputs


@pytest.fixture
def save(tmp_path):
    """Write bytes, text, an image, an array or a mapping of arrays, and return the path."""

    def save(name, content, **options):
        path = tmp_path / name
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        elif isinstance(content, Image.Image):
            content.save(path, **options)
        elif isinstance(content, dict):
            np.savez(path, **content)
        else:
            np.save(path, content)
        return str(path)

    return save


@pytest.fixture
def prepare():
    """Return the first input's value in the only frame, and its note."""

    def prepare(model, *sources, **options):
        prepared = prepare_inputs(model, sources, InputOptions(**options))
        (frame,) = prepared.frames
        return frame[model.graph.inputs[0]], prepared.notes[0]

    return prepare
