"""The preprocessor_config.json that Hugging Face repositories keep beside a model."""

import json
from collections.abc import Mapping
from typing import Any

from neurun_viz.core.ir import Model
from neurun_viz.core.support.errors import InputError
from neurun_viz.core.support.files import protect_path

CONFIG_NAME = "preprocessor_config.json"
# A repository keeps converted models in these subdirectories, and the config at its root.
_EXPORT_DIRECTORIES = ("onnx", "tflite", "litert")


def read_preprocessor_config(model: Model | None) -> Mapping[str, Any]:
    """Return the config's keys, or an empty mapping if the model has no config."""
    if model is None or model.path is None:
        return {}
    directory = model.path.absolute().parent
    path = directory / CONFIG_NAME
    if not path.is_file() and directory.name.lower() in _EXPORT_DIRECTORIES:
        path = directory.parent / CONFIG_NAME
    if not path.is_file():
        return {}
    protect_path(path)
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    if not isinstance(config, dict):
        raise InputError(f"{path}: expected a JSON object, got {type(config).__name__}")
    return config
