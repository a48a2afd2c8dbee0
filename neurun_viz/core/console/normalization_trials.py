"""Runs a model under each candidate normalization, so that the user can choose by the results."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from neurun_viz.core.console.launch_config import LaunchConfig
from neurun_viz.core.inputs.normalization import NormalizationCandidate
from neurun_viz.core.reports.results import RunResults
from neurun_viz.core.reports.run import build_run_report
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.text import escape_unprintable
from neurun_viz.core.tensors.values import format_number

_MAX_ENTRIES = 2


def run_candidates(
    config: LaunchConfig, candidates: Sequence[NormalizationCandidate]
) -> Iterator[tuple[NormalizationCandidate, str]]:
    """Yield each candidate with a one-line result."""
    plan = None
    for candidate in candidates:
        options = candidate.apply(config.input_options)
        trial = replace(config, input_options=options, breakpoints=(), reference=None, history_bytes=0)
        try:
            session = trial.open_session(plan)
            plan, stop = session.plan, session.debugger.run()
            report = build_run_report(RunResults(session.debugger), session.labeler)
            result = _summarize_report(report) if stop is None else stop.message
        except NeurunError as error:
            result = error.message
        yield candidate, escape_unprintable(result)


def _summarize_report(report: dict[str, Any]) -> str:
    """Return the top classes or detections if there are any, and otherwise the range of the first outputs."""
    outputs = report["outputs"]
    rankings = [report.get("detections"), *(info.get("top") for info in outputs.values())]
    if ranked := next(filter(None, rankings), None):
        entries = [f"{row['label'] or [row['index']]} {format_number(row['score'], 3)}" for row in ranked]
    else:
        entries = [
            f"{key} {format_number(info['min'], 3)} to {format_number(info['max'], 3)}"
            for key, info in outputs.items()
            if info.get("min") is not None
        ]
    return "; ".join(entries[:_MAX_ENTRIES]) or "no numeric output"
