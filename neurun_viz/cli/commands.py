"""The program and its commands."""

import io
import os
import re
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import CompletionItem, get_completion_class

from neurun_viz.cli.exit_codes import ExitCode
from neurun_viz.cli.options import (
    FILE,
    as_json,
    compile_options,
    history_option,
    input_options,
    make_launch_config,
    model_options,
    run_options,
    session_options,
    stream_options,
    tolerance_option,
)
from neurun_viz.cli.output import print_message, print_result, print_tracebacks
from neurun_viz.core.support.errors import InternalError, LimitError, NeurunError, UnknownNameError
from neurun_viz.core.support.files import check_writable
from neurun_viz.core.support.gc_control import defer_gc

if TYPE_CHECKING:
    from neurun_viz.core.compiler import Plan
    from neurun_viz.core.console.launch_config import LaunchConfig

DEFAULT_EXAMPLE = "example:digits"
_model_argument = click.argument("model", type=FILE)


class _CliCommand(click.Command):
    def make_context(self, *args: Any, **options: Any) -> click.Context:
        """Help and the version use `print_result`, because click exits with 1 on a closed pipe."""
        text = io.StringIO()
        try:
            with redirect_stdout(text):
                return super().make_context(*args, **options)
        finally:
            print_result(text.getvalue().splitlines())


class _CliSubcommand(_CliCommand):
    """Adds --traceback."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.params.append(click.Option(["--traceback"], is_flag=True, help="Print each error's traceback."))

    def invoke(self, ctx: click.Context) -> Any:
        with print_tracebacks() if ctx.params.pop("traceback") else nullcontext():
            return super().invoke(ctx)


class _CliGroup(_CliCommand, click.Group):
    """Treats arguments that do not start with a command as those of `view`."""

    command_class = _CliSubcommand

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        first = args[0] if args else ""
        if first not in (*self.commands, "-h", "--help", "--version") and (args or not ctx.resilient_parsing):
            if re.fullmatch(r"[a-z]+", first) and not os.path.lexists(first) and not ctx.resilient_parsing:
                raise UnknownNameError("command or file", first, self.commands)
            args = ["view", *args]
        return super().parse_args(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        return super().shell_complete(ctx, incomplete) or [CompletionItem(incomplete, type="file")]

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_CliGroup,
    subcommand_metavar="[MODEL] | COMMAND MODEL",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="neurun-viz")
def program() -> None:
    """A terminal debugger for .tflite, .circle, nnpackage and .onnx models.

    With no command it opens MODEL in the TUI; with no MODEL, a built-in example. Wherever a MODEL goes,
    example:digits, example:digits-int8, example:digits-nan and example:loop work too.

    Exit status: 0 success, 1 a finding (a breakpoint or a divergence), 2 an error.
    """


def format_cli_option(name: str, value: object) -> str:
    """Translate a Python parameter and its value to command-line syntax; see `format_option`."""
    name, _, field = name.partition(".")
    options = {option.name: option for command in program.commands.values() for option in command.params}
    option = options.get(name, click.Option([f"--{name.replace('_', '-')}"]))
    flag = max(option.opts, key=len)
    if field:
        value = {field: "N" if value in (None, ...) else value}
    match value:
        case None | True:
            return flag
        case dict():
            return " ".join(f"{flag} {key}={_format_value(name, item)}" for key, item in value.items())
    return f"{flag} {(option.metavar or 'N') if value is ... else _format_value(name, value)}"


def _format_value(name: str, value: object) -> str:
    items = value if isinstance(value, tuple | list) else [value]
    separator = "x" if name == "shapes" else ","
    return separator.join(f"{item:g}" if isinstance(item, float) else str(item) for item in items)


def _compile_for_diagram(launch: LaunchConfig) -> Plan:
    from neurun_viz.core.inputs.assumed_shapes import describe_assumed_shapes

    model, assumed_shapes = launch.bind_shapes(launch.load_model())
    print_message(*describe_assumed_shapes(assumed_shapes))
    return launch.compile_plan(model)


@program.command()
@click.argument("model", type=FILE, required=False)
@session_options
def view(model: str | None, **options: Any) -> None:
    """Open the TUI. With no terminal, print the graph as text."""
    from neurun_viz.core import render
    from neurun_viz.tui import has_terminal, run_app

    if model is None:
        model, options["target"] = DEFAULT_EXAMPLE, options["target"] or "acl_cl"
    if not has_terminal():
        print_result(
            [render.render_text(_compile_for_diagram(make_launch_config(model=model, **options)), render.View())]
        )
        return
    render.start_layout_worker()
    # Textual delays each repaint until its next tick.
    os.environ.setdefault("TEXTUAL_FPS", "240")
    with defer_gc(freeze=True):
        from neurun_viz.tui.app import DebuggerApp

        app = DebuggerApp(make_launch_config(model=model, **options))
    run_app(app)


@program.command()
@_model_argument
@as_json
@model_options
def info(as_json: bool, **options: Any) -> None:
    """Inputs, outputs, operations, parameters, MACs, and what cannot run."""
    from neurun_viz.core.reports.info import build_info_report, format_info
    from neurun_viz.core.reports.json_text import to_json

    launch = make_launch_config(**options)
    model = launch.load_model()
    report = build_info_report(model, *launch.bind_shapes(model))
    print_result([to_json(report)] if as_json else format_info(model, report))


@program.command()
@_model_argument
@as_json
@compile_options
@input_options
@model_options
def plan(as_json: bool, **options: Any) -> None:
    """States, passes, placements with their reasons, and memory."""
    from neurun_viz.core.reports.json_text import to_json
    from neurun_viz.core.reports.plan import build_plan_report, format_plan

    launch = make_launch_config(**options)
    model, assumed_shapes = launch.bind_shapes(launch.load_model())
    compiled = launch.compile_plan(model)
    report = build_plan_report(compiled, assumed_shapes)
    print_result([to_json(report)] if as_json else format_plan(compiled, report))


@program.command()
@_model_argument
@click.option(
    "-o", "--output", required=True, type=FILE, help="A .svg, .png, .pdf or .dot; for --state all, a directory."
)
@click.option("--state", help="none, lowered, linearized, compiled (the default), a pass, or all.")
@click.option("--graph", type=int, help="Draw only this subgraph.")
@click.option("--range", "span", metavar="FIRST:LAST", help="Draw only these operations.")
@click.option("--around", metavar="OPERATION", help="Draw only the neighborhood of an operation.")
@click.option("--radius", type=click.IntRange(0), default=2, help="Neighborhood radius in edges (default 2).")
@click.option("--fold", type=click.IntRange(0), metavar="DEPTH", help="Fold name scopes and collapse repeated blocks.")
@click.option("--zoom", type=click.Choice(["overview", "compact", "normal", "full"]), help="The level of detail.")
@click.option("--overlay", metavar="NAME", help="Run the model and color by time, macs, bytes, range or saturation.")
@compile_options
@input_options
@model_options
def export(
    output: str,
    state: str | None,
    graph: int | None,
    span: str | None,
    around: str | None,
    radius: int,
    fold: int | None,
    zoom: str | None,
    overlay: str | None,
    **options: Any,
) -> None:
    """Draw a state of the Plan, or all of them."""
    from neurun_viz.core import render

    render.start_layout_worker()
    from neurun_viz.cli.run import compute_overlay
    from neurun_viz.core.replay.names import NameResolver

    launch, is_all_states = make_launch_config(**options), (state or "").lower() == "all"
    render.check_destination(output, is_directory=is_all_states)
    compiled, marks = compute_overlay(launch, overlay) if overlay else (_compile_for_diagram(launch), render.Marks())
    names, center, index_range = NameResolver(compiled), None, None
    if around is not None:
        graph, center = names.find_operation(around)
    if span is not None:
        if (match := re.fullmatch(r"#?(\d+)(?::|-|\.\.)#?(\d+)", span)) is None:
            raise NeurunError(f"--range: expected two operation indices such as 10:40, got {span!r}")
        index_range = int(match[1]), int(match[2])
    level = render.Zoom[zoom.upper()] if zoom else None
    diagram_view = render.View(None if is_all_states else state, graph, index_range, center, radius, fold, zoom=level)
    paths = (render.export_all if is_all_states else render.export)(compiled, Path(output), diagram_view, marks)
    print_message(*(f"wrote {path}" for path in paths), *render.get_export_warnings(paths))


@program.command()
@_model_argument
@click.option("--dump", metavar="FILE.npz", type=FILE, help="Write every input and computed operand, by key.")
@as_json
@run_options
@input_options
@compile_options
@model_options
def run(dump: str | None, as_json: bool, **options: Any) -> int:
    """Run the model and summarize its outputs."""
    from neurun_viz.cli.run import HEADLESS_HISTORY, open_session, run_to_end
    from neurun_viz.core.reports.json_text import to_json
    from neurun_viz.core.reports.results import RunResults
    from neurun_viz.core.reports.run import build_run_report, format_outputs, has_nan

    if dump is not None:
        check_writable(dump, "npz")
    session = open_session(make_launch_config(history_bytes=HEADLESS_HISTORY, **options))
    debugger, results = session.debugger, RunResults(session.debugger)
    stop = run_to_end(debugger, dump, results)
    if as_json:
        print_result([to_json(build_run_report(results, session.labeler))])
    elif stop is not None and stop.kind == "breakpoint":
        print_result(str(stop).splitlines())
    else:
        print_result(format_outputs(results, session.labeler))
        if stop is None and not options["breakpoints"] and has_nan(results):
            print_message("an output contains NaN; --break nan finds its origin")
    if stop is not None and stop.kind == "failure":
        supplies = " ".join(f"--supply {label}=FILE" for label in stop.get_output_labels(debugger.names))
        hint = ""
        if supplies and not isinstance(stop.error, LimitError):
            hint = f" To continue, provide its outputs with {supplies}."
        if isinstance(stop.error, InternalError):
            hint += " --traceback shows the cause."
        print_message(f"error: {stop.message.rstrip('.')}.{hint}")
        return ExitCode.ERROR
    return ExitCode.SUCCESS if stop is None else ExitCode.FINDING


@program.command()
@_model_argument
@click.option("-c", "--command", "lines", metavar="COMMAND", multiple=True, help="Execute these commands and exit.")
@session_options
def debug(lines: tuple[str, ...], **options: Any) -> int:
    """The TUI's console without the TUI."""
    from neurun_viz.cli.console import run_console
    from neurun_viz.cli.run import open_session

    return run_console(open_session(make_launch_config(**options)), lines)


@program.command()
@_model_argument
@click.argument("reference", type=FILE)
@as_json
@click.option("--csv", metavar="FILE", type=FILE, help="Write each pair's metrics.")
@click.option("--svg", metavar="FILE.svg", type=FILE, help="Draw the graph, colored by local error.")
@click.option("--harm", is_flag=True, help="Also rank layers by the output's sensitivity to their error.")
@tolerance_option
@input_options
@stream_options
@compile_options
@history_option
@model_options
def compare(as_json: bool, csv: str | None, svg: str | None, harm: bool, **options: Any) -> int:
    """Find the first operation that diverges from a reference.

    REFERENCE is another model, a dump from a device (an .npz or a directory, by key), litert or
    onnxruntime. --input also takes a directory of independent samples.
    """
    from neurun_viz.cli.compare import run_comparison

    return run_comparison(make_launch_config(**options), as_json=as_json, csv=csv, svg=svg, harm=harm)


@program.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that sets up completion in a shell."""
    completion_class = get_completion_class(shell)
    assert completion_class is not None
    print_result([completion_class(program, {}, "neurun-viz", "_NEURUN_VIZ_COMPLETE").source()])
