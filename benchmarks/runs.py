"""Run time with every intermediate tensor retained, relative to each format's runtimes."""

import statistics
from collections.abc import Mapping
from pathlib import Path

from benchmarks import engines
from benchmarks.engines import Loader, Timing, measure_runs
from benchmarks.models import ModelCatalog
from benchmarks.report import (
    MissingRequirementError,
    Section,
    format_milliseconds,
    format_number,
    format_table,
    require_packages,
)

PRODUCT = "neurun-viz"
# Below this peer time, the ratio mostly measures our Python overhead for each operation.
_MIN_PEER_SECONDS = 0.001

type Timings = Mapping[str, Mapping[str, Timing | None]]
"""By model name, then by runtime. None means that the runtime does not run the model."""


def measure_tflite(catalog: ModelCatalog) -> Section:
    require_packages("ai-edge-litert")
    peers = {
        "LiteRT reference kernels": engines.load_litert_reference,
        "LiteRT optimized kernels": engines.load_litert_optimized,
    }
    return summarize_timings(_measure_models(catalog.find_models(".tflite"), peers))


def measure_onnx(catalog: ModelCatalog) -> Section:
    require_packages("onnxruntime")
    peers = {"ONNX Runtime": engines.load_onnxruntime, "ONNX Runtime, all tensors": engines.load_onnxruntime_preserving}
    return summarize_timings(_measure_models(catalog.find_models(".onnx"), peers))


def measure_minilm(catalog: ModelCatalog) -> Section:
    peers = {"onnx.reference": engines.load_onnx_reference}
    return Section(_format_timings(_measure_models(catalog.select_models("MiniLM"), peers)))


def summarize_timings(timings: Timings) -> Section:
    """Report time ratios to each peer. The headline covers the first peer."""
    peers = [runtime for runtime in next(iter(timings.values())) if runtime != PRODUCT]
    rows, failures = [], []
    for peer in peers:
        for min_seconds, suffix in ((0.0, ""), (_MIN_PEER_SECONDS, " that take it 1 ms or more")):
            for run in Timing._fields:
                if ratios := _compute_ratios(timings, peer, run, min_seconds):
                    rows.append([peer, f"{len(ratios)}{suffix}", run, *_format_ratios(ratios)])
        peer_models = [name for name, row in timings.items() if row[peer] is not None]
        failures += [name for name in peer_models if timings[name][PRODUCT] is None]
    if not (later_ratios := _compute_ratios(timings, peers[0], "later")):
        raise MissingRequirementError(f"no model runs on both {PRODUCT} and {peers[0]}")
    later_mean, later_best, later_worst, _ = _format_ratios(later_ratios)
    first_mean, first_best, first_worst, _ = _format_ratios(_compute_ratios(timings, peers[0], "first"))
    headline = (
        f"{later_mean} times the time of {peers[0]} after the first run (geometric mean of "
        f"{len(later_ratios)} models; {later_best} to {later_worst}), and {first_mean} times in the first "
        f"({first_best} to {first_worst})"
    )
    paragraphs = [
        format_table(["Peer", "Models", "Run", "Geometric mean", "Best", "Worst", "Worst model"], rows),
        f"Of {len(timings)} models, {len(later_ratios)} run on both {PRODUCT} and {peers[0]}. "
        f"Models that a peer runs and {PRODUCT} does not: {', '.join(dict.fromkeys(failures)) or 'none'}.",
        "<details><summary>Times by model</summary>",
        _format_timings({name: row for name, row in timings.items() if any(row.values())}),
        "</details>",
    ]
    return Section("\n\n".join(paragraphs), headline)


def _measure_models(paths: Mapping[str, Path], peers: Mapping[str, Loader]) -> Timings:
    loaders = {PRODUCT: engines.load_neurun_viz, **peers}
    return {
        name: {runtime: measure_runs(loader, path) for runtime, loader in loaders.items()}
        for name, path in paths.items()
    }


def _compute_ratios(timings: Timings, peer: str, run: str, min_seconds: float = 0.0) -> dict[str, float]:
    """Return our time over the peer's, by model name. `run` is a field of Timing."""
    return {
        name: getattr(row[PRODUCT], run) / getattr(row[peer], run)
        for name, row in timings.items()
        if row[PRODUCT] and row[peer] and row[peer].later >= min_seconds
    }


def _format_ratios(ratios: Mapping[str, float]) -> list[str]:
    """Return the geometric mean, the minimum, the maximum, and the model that has the maximum."""
    values = ratios.values()
    summary = statistics.geometric_mean(values), min(values), max(values)
    return [*map(format_number, summary), max(ratios, key=ratios.__getitem__)]


def _format_timings(timings: Timings) -> str:
    rows = [[name, *map(_format_timing, row.values())] for name, row in timings.items()]
    return format_table(["Model; ms, later (first)", *next(iter(timings.values()))], rows)


def _format_timing(timing: Timing | None) -> str:
    if timing is None:
        return "fails"
    return f"{format_milliseconds(timing.later)} ({format_milliseconds(timing.first)})"
