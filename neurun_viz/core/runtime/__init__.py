"""The executor. Every run, replay and comparison calls its step()."""

from neurun_viz.core.runtime.execution_settings import configure_execution
from neurun_viz.core.runtime.executor import Checkpoint, Executor
from neurun_viz.core.runtime.interventions import Interventions, Patch, register_operation
from neurun_viz.core.runtime.steps import Location, Step, StepId, StopError, ValueKey

__all__ = [
    "Checkpoint",
    "Executor",
    "Interventions",
    "Location",
    "Patch",
    "Step",
    "StepId",
    "StopError",
    "ValueKey",
    "configure_execution",
    "register_operation",
]
