"""The `compare` command."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from neurun_viz.cli.exit_codes import ExitCode
from neurun_viz.cli.output import print_message, print_result, show_progress
from neurun_viz.cli.resource_limits import limit_cpu_time
from neurun_viz.core import render
from neurun_viz.core.compare.driver import Sample, SampleSources, compare_samples
from neurun_viz.core.console.launch_config import LaunchConfig
from neurun_viz.core.reports.comparison import format_comparison
from neurun_viz.core.reports.comparison_data import build_comparison_report, format_comparison_csv
from neurun_viz.core.reports.json_text import to_json
from neurun_viz.core.support.files import check_writable, write_atomically

_BAR_WIDTH = 24


def run_comparison(launch: LaunchConfig, *, as_json: bool, csv: str | None, svg: str | None, harm: bool) -> int:
    def check_outputs() -> None:
        if csv is not None:
            check_writable(csv, "csv")
        if svg is not None:
            render.check_destination(svg)

    check_outputs()
    model, samples = launch.load_model(), SampleSources(launch.inputs)
    reference = launch.open_reference(model)
    if svg is not None:
        render.start_layout_worker()
    plan = None

    def open_debuggers() -> Iterator[Sample]:
        nonlocal plan
        for name, sources in samples:
            sample_launch = replace(launch, inputs=sources)
            debugger = sample_launch.create_debugger(model, sample_launch.read_inputs(model, reference), plan)
            # This sample's input files are known only now, and an output may be one of them.
            check_outputs()
            if plan is None:
                print_message(*samples.notes, *debugger.plan.notes, *debugger.notes)
            else:
                print_message(*debugger.inputs.warnings)
            plan = debugger.plan
            yield name, debugger

    with show_progress() as update, limit_cpu_time(model.limits) as restart_timer:

        def on_progress(location: object, completed: float) -> None:
            restart_timer()
            update(partial(_format_progress_bar, str(location), completed / len(samples)))

        comparison = compare_samples(
            reference, open_debuggers(), tolerance=launch.tolerance, with_sensitivity=harm, on_progress=on_progress
        )
    print_message(*reference.notes)
    print_result([to_json(build_comparison_report(comparison))] if as_json else format_comparison(comparison))
    if csv is not None:
        with write_atomically(csv, "csv") as stream:
            stream.write(format_comparison_csv(comparison).encode())
        print_message(f"wrote {csv}")
    if svg is not None and plan is not None:
        render.export(plan, svg, render.View("none"), render.Marks(overlay=comparison.overlay()))
        print_message(f"wrote {svg}")
    if comparison.first_divergence is not None:
        return ExitCode.FINDING
    if comparison.incomplete is not None:
        print_message(f"error: the comparison is incomplete: {comparison.incomplete}")
        return ExitCode.ERROR
    return ExitCode.SUCCESS


def _format_progress_bar(location: str, fraction: float) -> str:
    return f"{'█' * int(fraction * _BAR_WIDTH):░<{_BAR_WIDTH}} {fraction:4.0%}  {location}"
