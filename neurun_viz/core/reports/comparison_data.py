"""A Comparison as JSON data and as CSV."""

import csv
import io
import re
from typing import Any

from neurun_viz.core.compare.base.metrics import to_decibels
from neurun_viz.core.compare.results import Comparison, Divergence, ErrorAccumulator, PairResult
from neurun_viz.core.support.text import escape_unprintable

_ERROR_KINDS = ("total", "local", "inherited", "harm")
_METRICS = ("max_error", "steps", "sqnr_db", "mean_sqnr_db", "cosine")
_COLUMNS = ("operation", "type", "operand", "reference", "paired_by", "diverges", "reason", "rank")


def build_comparison_report(comparison: Comparison) -> dict[str, Any]:
    ranks = {row.pair.model_index: rank for rank, row in enumerate(comparison.ranking, 1)}
    keys = comparison.model.graph.keys
    return {
        "model": comparison.model.name,
        "reference": comparison.reference,
        "reference_kind": comparison.kind,
        "samples": comparison.samples,
        "frames": comparison.frames,
        "first_divergence": _serialize_divergence(comparison.first_divergence),
        "incomplete": comparison.incomplete,
        "inputs": [
            {"operand": keys[pair.model_index], "reference": key, "paired_by": pair.method}
            for pair, key in comparison.inputs
        ],
        "operands": [_serialize_pair(comparison, row, ranks.get(row.pair.model_index)) for row in comparison.rows],
        "ranking": [_serialize_rank(row, row.local) for row in comparison.ranking],
        "harm_ranking": [_serialize_rank(row, row.harm) for row in comparison.harm_ranking],
        "unpaired": {"model": comparison.unpaired, "reference": comparison.unpaired_in_reference},
        "differences": [
            {"operation": entry.operation, "topic": entry.topic, "text": entry.text} for entry in comparison.differences
        ],
        "top1_agreement": {key: dict(vars(agreement)) for key, agreement in comparison.agreement.items()},
        "notes": comparison.notes,
    }


def format_comparison_csv(comparison: Comparison) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*_COLUMNS, *(f"{kind}_{metric}" for kind in _ERROR_KINDS for metric in _METRICS), "evidence"])
    for entry in build_comparison_report(comparison)["operands"]:
        metrics = ((entry[kind] or {}).get(metric) for kind in _ERROR_KINDS for metric in _METRICS)
        cells = [*(entry[column] for column in _COLUMNS), *metrics, "; ".join(entry["evidence"])]
        writer.writerow([_escape_cell(cell) if isinstance(cell, str) else cell for cell in cells])
    return text.getvalue()


def _escape_cell(cell: str) -> str:
    """Spreadsheets evaluate a cell that starts with = + - or @ as a formula, and may split one at ';'."""
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])", r"\1'", escape_unprintable(cell))


def _serialize_pair(comparison: Comparison, row: PairResult, rank: int | None) -> dict[str, Any]:
    return {
        "graph": comparison.model.main,
        "operation": row.operation.index,
        "type": row.operation.type,
        "operand": row.key,
        "index": row.pair.model_index,
        "reference": row.reference_key,
        "paired_by": row.pair.method,
        "transposed_by": row.pair.permutation,
        "group": [{"operation": op.index, "type": op.type} for op in row.group],
        "reference_group": [{"operation": op.index, "type": op.type} for op in row.reference_group],
        **{name: _serialize_errors(getattr(row, name)) for name in _ERROR_KINDS},
        "rank": rank,
        "diverges": row.divergence is not None,
        "reason": row.divergence.reason if row.divergence else row.skip_reason,
        "evidence": row.evidence or [],
    }


def _serialize_errors(errors: ErrorAccumulator) -> dict[str, Any] | None:
    """All metrics except the mean are those of the worst frame or sample."""
    if (worst := errors.worst) is None:
        return None
    return {
        "max_error": worst.max_error,
        "rms_error": worst.rms_error,
        "steps": worst.lsb_error,
        "sqnr_db": worst.sqnr,
        "mean_sqnr_db": to_decibels(errors.mean),
        "cosine": worst.cosine,
        "nonfinite": worst.nonfinite_count,
        **vars(errors.worst_sample_id),
    }


def _serialize_rank(row: PairResult, errors: ErrorAccumulator) -> dict[str, Any]:
    return {
        "operation": row.operation.index,
        "type": row.operation.type,
        "operand": row.key,
        "mean_sqnr_db": to_decibels(errors.mean),
    }


def _serialize_divergence(divergence: Divergence | None) -> dict[str, Any] | None:
    if divergence is None:
        return None
    return {name: value for name, value in vars(divergence).items() if name != "sample_id"} | vars(divergence.sample_id)
