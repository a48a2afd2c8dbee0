"""Non-interactive execution of a model."""

from contextlib import nullcontext

import click

from neurun_viz.cli.exit_codes import ExitCode
from neurun_viz.cli.output import print_message, show_progress
from neurun_viz.cli.resource_limits import limit_cpu_time
from neurun_viz.core.analysis.operation_metrics import OVERLAY_BUILDERS
from neurun_viz.core.compiler import Plan
from neurun_viz.core.console.launch_config import LaunchConfig
from neurun_viz.core.console.normalization_trials import run_candidates
from neurun_viz.core.console.session import Session
from neurun_viz.core.debug.debugger import Debugger
from neurun_viz.core.debug.dump import open_dump
from neurun_viz.core.debug.stops import Stop
from neurun_viz.core.inputs.normalization import AmbiguousNormalizationError
from neurun_viz.core.render.scene.view import Marks
from neurun_viz.core.reports.info import format_caveats
from neurun_viz.core.reports.results import RunResults
from neurun_viz.core.runtime import Step
from neurun_viz.core.support.errors import parse_choice
from neurun_viz.core.support.text import format_plural

# Enough to explain a breakpoint without recomputation, except in very large models.
HEADLESS_HISTORY = 256 << 20


def open_session(launch: LaunchConfig) -> Session:
    """Like `LaunchConfig.open_session`, but report an ambiguous normalization with each candidate's result."""
    try:
        return launch.open_session()
    except AmbiguousNormalizationError as error:
        print_message(f"error: {error.message}. Pass the options of the one that it was trained with:")
        width = max(len(candidate.description) for candidate in error.candidates)
        for candidate, result in run_candidates(launch, error.candidates):
            print_message(f"  {candidate.description:<{width}}  {candidate.arguments}", f"  {'':<{width}}  → {result}")
        raise click.exceptions.Exit(ExitCode.ERROR) from error


def run_to_end(debugger: Debugger, dump_path: str | None = None, results: RunResults | None = None) -> Stop | None:
    """Run with notes and progress on stderr, retaining only the current frame in memory."""
    timeline, frame_count = debugger.timeline, len(debugger.timeline.invocations)
    printed_notes = [*debugger.plan.notes, *debugger.notes, *format_caveats(debugger.plan.model)]
    print_message(*printed_notes)
    with (
        open_dump(dump_path, debugger) if dump_path else nullcontext() as dump,
        show_progress() as update,
        limit_cpu_time(debugger.plan.model.limits) as restart_timer,
    ):

        def on_step(step: Step) -> None:
            if dump is not None:
                dump.record(step)
            if frame_count > 1 and results is not None and timeline.step_id.is_end:
                results.record_frame()
            if frame_count > 1 and not step.step_id.stack:
                timeline.discard_earlier_frames()
                restart_timer()
            update(lambda: f"frame {debugger.frame + 1:,} of {frame_count:,}, step {debugger.position:,}")

        debugger.on_step = on_step
        stop = debugger.run()
    print_message(*(note for note in debugger.notes if note not in printed_notes))
    if dump is not None:
        print_message(f"wrote {format_plural(dump.array_count, 'array')} to {dump_path}")
    return stop


def compute_overlay(launch: LaunchConfig, overlay: str) -> tuple[Plan, Marks]:
    compute_metric = OVERLAY_BUILDERS[parse_choice(overlay, "overlay", OVERLAY_BUILDERS)]
    debugger = open_session(launch).debugger
    if (stop := run_to_end(debugger)) is not None:
        print_message(f"the run is incomplete: {stop.message}")
    return debugger.plan, Marks(overlay=compute_metric(debugger.timeline))
