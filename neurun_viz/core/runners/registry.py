"""The runtimes that can be selected by name."""

import importlib.util
import shlex
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from neurun_viz.core.ir import Model
from neurun_viz.core.runners.base import Runner
from neurun_viz.core.runners.litert import create_litert_runner
from neurun_viz.core.runners.onnxruntime import OnnxRuntimeRunner
from neurun_viz.core.support.errors import NeurunError


class Runtime(NamedTuple):
    module: str
    distribution: str
    format: str
    create_runner: Callable[[Model, Sequence[int]], Runner]
    """Takes the model and the indices of the operands whose values will be requested."""


RUNTIMES = {
    "litert": Runtime("ai_edge_litert", "ai-edge-litert", "tflite", create_litert_runner),
    "onnxruntime": Runtime("onnxruntime", "onnxruntime", "onnx", OnnxRuntimeRunner),
}
_LATEST_RUNTIME_PYTHON = (3, 14)
"""The newest Python for which both runtimes had a build when this was released."""


def get_runtime(name: str, model: Model) -> Runtime:
    """Raises NeurunError if the runtime does not read the model's format or is not installed."""
    runtime = RUNTIMES[name]
    if model.format != runtime.format:
        compatible = (other for other, entry in RUNTIMES.items() if entry.format == model.format)
        raise NeurunError(
            f"{name} runs .{runtime.format} files, but {model.name} is {model.format}",
            hint=f"Compare it with {next(compatible, 'another model or a dump')}.",
        )
    if importlib.util.find_spec(runtime.module) is None:
        raise NeurunError(f"{name} is not installed", hint=_describe_installation(runtime.distribution))
    return runtime


def _describe_installation(distribution: str) -> str:
    python = shlex.quote(sys.executable)
    # Environments created by uv or pipx have no pip.
    bootstrap = "" if importlib.util.find_spec("pip") else f"{python} -m ensurepip && "
    hint = f"Install it with: {bootstrap}{python} -m pip install {distribution}"
    if sys.version_info[:2] > _LATEST_RUNTIME_PYTHON:
        current, supported = ("{}.{}".format(*v) for v in (sys.version_info, _LATEST_RUNTIME_PYTHON))
        hint += f" (while it has no build for Python {current}, use neurun-viz on Python {supported})"
    return hint
