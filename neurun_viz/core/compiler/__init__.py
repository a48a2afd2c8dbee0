"""Compiles a Model to a Plan: lowering for a target, linearization and memory planning."""

from neurun_viz.core.compiler.pipeline import compile_model
from neurun_viz.core.compiler.plan import GraphPlan, Lifetime, Plan, Snapshot, State, StorageLocation
from neurun_viz.core.compiler.planners import PLANNERS
from neurun_viz.core.compiler.target import Backend, Target
from neurun_viz.core.compiler.target_file import TARGETS, load_target

__all__ = [
    "PLANNERS",
    "TARGETS",
    "Backend",
    "GraphPlan",
    "Lifetime",
    "Plan",
    "Snapshot",
    "State",
    "StorageLocation",
    "Target",
    "compile_model",
    "load_target",
]
