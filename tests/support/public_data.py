"""Locates public models and samples under $NEURUN_VIZ_TEST_DATA. Tests that need them skip if it is unset."""

import os
from pathlib import Path

import pytest

DATA_VARIABLE = "NEURUN_VIZ_TEST_DATA"
# Resolved on import, because tests change the working directory.
DATA_DIRECTORY = Path(os.environ[DATA_VARIABLE]).resolve() if os.environ.get(DATA_VARIABLE) else None


def find_public_models(*patterns):
    """Return the sorted paths in models/ that match any glob pattern."""
    if DATA_DIRECTORY is None:
        return []
    return sorted(path for pattern in patterns for path in (DATA_DIRECTORY / "models").glob(pattern))


def require_public_file(relative_path):
    """Return the path of a public file, or skip the test."""
    if DATA_DIRECTORY is None or not (DATA_DIRECTORY / relative_path).exists():
        pytest.skip(f"requires ${DATA_VARIABLE}/{relative_path}")
    return DATA_DIRECTORY / relative_path


def get_model_parameters(*patterns):
    """Return one pytest parameter for each matching model, or one skipped parameter."""
    skipped = pytest.param(None, marks=pytest.mark.skip(reason=f"requires ${DATA_VARIABLE}/models"))
    return [pytest.param(path, id=path.name) for path in find_public_models(*patterns)] or [skipped]
