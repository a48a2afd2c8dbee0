"""Time of each feature through each interface, on a small model and on large ones."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import neurun_viz as nv
from benchmarks.engines import call_in_new_process
from benchmarks.models import ModelCatalog
from benchmarks.report import Section, format_milliseconds, format_seconds, format_table
from benchmarks.terminal import TimedTerminal, time_command

_MODELS = ("mlperf__pretrainedResnet_quant.tflite", "coral__movenet_single_pose_lightning_ptq.tflite", "Piper")
_FEATURES = ("open", "info", "plan", "export", "run", "run --dump", "debug", "compare")
_DEBUG_SCRIPT = ("next 10", "back 5", "stats")
_DOT_TIMEOUT_SECONDS = 10

type SecondsByFeature = dict[str, float]


def measure_export(catalog: ModelCatalog) -> Section:
    rows = []
    for name, path in catalog.select_models("Kokoro", "Piper").items():
        seconds = time_command("export", path, "-o", catalog.temporary_directory / "graph.svg")
        rows.append([name, f"{seconds:.2f}", format_seconds(_time_plain_dot(path), _DOT_TIMEOUT_SECONDS)])
    return Section(format_table(["Model", "neurun-viz, s", "Plain dot, s"], rows))


def measure_interfaces(catalog: ModelCatalog) -> Section:
    rows = []
    for name, path in catalog.select_models(*_MODELS).items():
        results = {
            "command line": _time_command_line(path, catalog.temporary_directory),
            "Python": call_in_new_process(_time_python_api, path, catalog.temporary_directory),
            "TUI": _time_tui(path, catalog.temporary_directory),
        }
        for interface, seconds in results.items():
            cells = [format_milliseconds(seconds[key]) if key in seconds else "" for key in _FEATURES]
            rows.append([name, interface, *cells])
    return Section(format_table(["Model; ms", "Interface", *_FEATURES], rows))


def _time_command_line(path: Path, output_directory: Path) -> SecondsByFeature:
    return {
        "info": time_command("info", path),
        "plan": time_command("plan", path),
        "export": time_command("export", path, "-o", output_directory / "graph.svg"),
        "run": time_command("run", path),
        "run --dump": time_command("run", path, "--dump", output_directory / "dump.npz"),
        "debug": time_command("debug", path, *(word for line in _DEBUG_SCRIPT for word in ("-c", line))),
        "compare": time_command("compare", path, path),
    }


def _time_python_api(path: Path, output_directory: Path) -> SecondsByFeature:
    seconds: SecondsByFeature = {}

    def time_call[Result](feature: str, function: Callable[[], Result]) -> Result:
        start_time = time.perf_counter()
        result = function()
        seconds[feature] = time.perf_counter() - start_time
        return result

    session = time_call("open", lambda: nv.Session(nv.Debugger(nv.compile(nv.load(path)))))
    time_call("info", lambda: session.execute("info"))
    time_call("plan", lambda: session.execute("plan"))
    time_call("export", lambda: nv.export(session, output_directory / "graph.svg"))
    time_call("run", session.debugger.run)
    session.debugger.restart()
    time_call("debug", lambda: [session.execute(line) for line in _DEBUG_SCRIPT])
    time_call("compare", lambda: nv.compare(session.debugger.plan, path))
    return seconds


def _time_tui(path: Path, output_directory: Path) -> SecondsByFeature:
    with TimedTerminal(path) as terminal:
        terminal.wait_until_idle()
        seconds = {"open": terminal.launch_seconds}
        seconds["export"] = terminal.time_console_command(f"export {output_directory / 'graph.svg'}")
        seconds["run"] = terminal.time_console_command("continue")
        terminal.time_console_command("restart")
        seconds["debug"] = sum(map(terminal.time_console_command, _DEBUG_SCRIPT))
        seconds["compare"] = terminal.time_console_command(f"compare {path}")
        return seconds | {line: terminal.time_console_command(line) for line in ("info", "plan")}


def _time_plain_dot(path: Path) -> float | None:
    """Time Graphviz on one node for each operation and one edge for each use. Return None on timeout."""
    graph = nv.load(path).graph
    nodes = [f'{index} [shape=box label="{operation.type}"]' for index, operation in graph.operations.items()]
    computed = (operand for operand in graph.operands.values() if operand.definition is not None)
    edges = [f"{operand.definition} -> {use.operation}" for operand in computed for use in operand.uses]
    code = "import sys, pygraphviz; pygraphviz.AGraph(string=sys.stdin.read()).draw(format='svg', prog='dot')"
    source = "\n".join(["digraph {", *nodes, *edges, "}"])
    start_time = time.perf_counter()
    try:
        subprocess.run(
            [sys.executable, "-c", code],
            input=source.encode(),
            capture_output=True,
            check=True,
            timeout=_DOT_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return None
    return time.perf_counter() - start_time
