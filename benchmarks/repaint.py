"""Latency from writing a key to the end of the repaint that it causes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.models import ModelCatalog, write_large_tensor_model
from benchmarks.report import Section, format_milliseconds, format_table
from benchmarks.terminal import TimedTerminal

_DOWN, _RIGHT, _PAGE_DOWN, _TAB = "\x1b[B", "\x1b[C", "\x1b[6~", "\t"
_IDLE_SECONDS = 0.08


class Scenario(NamedTuple):
    name: str
    keys: Sequence[str]
    setup_commands: Sequence[str] = ()
    """Executed first, and not timed."""
    tab_count: int = 0
    """Presses of Tab that focus the pane under test."""


# Stepping replays a recorded run, so the latency excludes kernel time.
_SCENARIOS = {
    "Piper": (
        Scenario("stepping", "n" * 60, ["continue", "goto 1500"]),
        Scenario("scrolling the list", [_DOWN, _PAGE_DOWN] * 20),
        Scenario("typing a search", "/Conv\r/Tanh\r/Erf\r/Relu\r/Sqrt\r/Pad\r"),
        Scenario("repeating a search", "f" * 40, ["find Conv"]),
        Scenario("switching state", "[[[]]]" * 7),
        Scenario("stepping with an overlay", "n" * 40, ["goto 3700", "overlay range"]),
        Scenario("scrolling the graph", [_DOWN, _PAGE_DOWN] * 20, ["overlay off", "goto 1500"], tab_count=1),
    ),
    "10 million elements": (
        Scenario("stepping", ("n" * 10 + "p" * 10) * 2, ["continue", "goto 1"]),
        Scenario("repeating a search", "f" * 20, ["goto 12", "find Tanh"]),
        Scenario("switching state", "[[[]]]" * 4),
        Scenario("stepping with an overlay", "p" * 10 + "n" * 10, ["overlay range"]),
        Scenario("scrolling the values", [_DOWN, _RIGHT, _PAGE_DOWN] * 14, ["overlay off"], tab_count=3),
    ),
}


def measure_repaint(catalog: ModelCatalog) -> Section:
    rows = []
    for name in catalog.filter_names(_SCENARIOS):
        with TimedTerminal(_get_model_path(catalog, name)) as terminal:
            terminal.wait_until_idle()
            rows += [[name, *_measure_scenario(terminal, scenario)] for scenario in _SCENARIOS[name]]
    header = ["Model", "Scenario", "Keys", "Median, ms", "p95", "p95 of the last frame"]
    return Section(format_table(header, rows))


def _get_model_path(catalog: ModelCatalog, name: str) -> Path:
    if name == "Piper":
        return catalog.get_path(name)
    return write_large_tensor_model(catalog.temporary_directory / "large_tensors.onnx")


def _measure_scenario(terminal: TimedTerminal, scenario: Scenario) -> list[str]:
    for line in scenario.setup_commands:
        terminal.time_console_command(line)
    terminal.time_keys(_TAB * scenario.tab_count, 0.3)
    frame_times = [terminal.time_keys(key, _IDLE_SECONDS) for key in scenario.keys]
    first_frames, last_frames = ([times[index] for times in frame_times] for index in (0, -1))
    percentiles = *np.percentile(first_frames, (50, 95)), np.percentile(last_frames, 95)
    return [scenario.name, str(len(frame_times)), *map(format_milliseconds, percentiles)]
