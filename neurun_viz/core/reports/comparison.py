"""A Comparison as text."""

from collections import Counter
from collections.abc import Iterator
from itertools import compress

from neurun_viz.core.compare.base.metrics import ErrorMetrics
from neurun_viz.core.compare.comparer import DIAGNOSED_LAYER_COUNT
from neurun_viz.core.compare.diff.differences import Difference, format_group
from neurun_viz.core.compare.results import Comparison, ErrorAccumulator, PairResult, format_decibels
from neurun_viz.core.reports.properties import OperationProperty
from neurun_viz.core.reports.sections import truncate_list
from neurun_viz.core.support.text import escape_unprintable, format_plural, format_table, truncate_start
from neurun_viz.core.tensors.statistics import format_percentage
from neurun_viz.core.tensors.values import format_number

_MAX_LISTED = 12
_NAME_WIDTH = 24


def format_comparison(comparison: Comparison) -> list[str]:
    """The verdict comes last, so that it stays visible after a long table."""
    sections = [
        [_format_heading(comparison)],
        format_pair_table(comparison),
        _format_unpaired(comparison),
        format_differences(comparison),
        format_ranking(comparison),
        format_sensitivity(comparison),
        [*_format_agreement(comparison), *format_verdict(comparison)],
    ]
    return [escape_unprintable(line) for section in sections if section for line in ("", *section)][1:]


def format_verdict(comparison: Comparison) -> list[str]:
    lines = [f"incomplete: {comparison.incomplete}"] if comparison.incomplete else []
    divergence = comparison.first_divergence
    compared_count = sum(row.local.count > 0 for row in comparison.rows)
    if divergence is None:
        if lines:
            return lines
        hidden_edits = [
            f"  no effect on this input, but the files differ at {edit}" for edit in _format_edits(comparison)[:1]
        ]
        return [f"no divergence in {format_plural(compared_count, 'pair')}", *hidden_edits]
    row = next(row for row in comparison.rows if row.pair.model_index == divergence.index)
    lines += [
        f"first divergence: {divergence}",
        f"  result %{divergence.index} {truncate_start(divergence.operand, 70)}",
    ]
    if len(row.group) > 1:
        indices = ", ".join(f"#{operation.index}" for operation in row.group[-_MAX_LISTED:])
        ellipsis = "…, " if len(row.group) > _MAX_LISTED else ""
        lines.append(f"  compared as a group: {format_group(row.group)} ({ellipsis}{indices})")
    lines += [f"  {_format_difference(comparison, difference)}" for difference in _find_edits(comparison, row)[:4]]
    count = sum(row.divergence is not None for row in comparison.rows)
    if all(row.divergence and row.pair.method == "shape" for row in comparison.rows):
        lines.append("  the models have nothing in common but the shapes of their inputs and outputs")
    elif count > 1:
        lines.append(f"  {count:,} of {len(comparison.rows):,} pairs diverge")
    return lines


def format_pair_table(comparison: Comparison) -> list[str]:
    is_model = comparison.kind == "model"
    has_lsb = any(row.total.worst and row.total.worst.lsb_error is not None for row in comparison.rows)
    text_columns = ("", "operation", "result", "reference", "paired by")
    header = (*text_columns, "max error", "LSB", "cosine", "SQNR", "local", "worst local", "inherited")
    is_visible = {"reference": is_model, "paired by": is_model, "LSB": has_lsb, "worst local": comparison.frames > 1}
    mask = [is_visible.get(title, True) for title in header]
    rows = [
        list(compress(cells, mask)) for cells in (header, *(_format_cells(row, is_model) for row in comparison.rows))
    ]
    skip_reasons = Counter(row.skip_reason for row in comparison.rows if row.skip_reason)
    return [
        *format_table(rows, right_aligned=range(rows[0].index("max error"), len(rows[0]))),
        *(f"? {format_plural(count, 'pair')} not compared: {reason}" for reason, count in skip_reasons.items()),
    ]


def _format_cells(row: PairResult, is_model: bool) -> list[str]:
    total = row.total.worst
    return [
        "✗" if row.divergence else "?" if row.skip_reason else "",
        f"{row.operation} +{len(row.group) - 1}" if len(row.group) > 1 else str(row.operation),
        f"%{row.pair.model_index}" + ("" if is_model else f" {truncate_start(row.key, _NAME_WIDTH)}"),
        f"%{row.pair.reference_index} {truncate_start(format_group(row.reference_group), _NAME_WIDTH + 6)}",
        row.pair.method,
        *(["–"] * 3 if total is None else [_format_max_error(total), _format_lsb(total), f"{total.cosine:.5f}"]),
        _format_mean(row.total),
        _format_mean(row.local),
        format_decibels(row.local.worst.relative_error) if row.local.worst else "–",
        _format_mean(row.inherited),
    ]


def format_ranking(comparison: Comparison) -> list[str]:
    ranking = comparison.ranking[:DIAGNOSED_LAYER_COUNT]
    lines = ["largest local errors"] if ranking else []
    for rank, row in enumerate(ranking, 1):
        lines.append(f"  {rank}. {row.operation}: SQNR {_format_error(comparison, row.local)}")
        lines += [f"       {line}" for line in row.evidence or ()]
    return lines


def format_sensitivity(comparison: Comparison) -> list[str]:
    ranking = comparison.harm_ranking[:DIAGNOSED_LAYER_COUNT]
    explained = comparison.ranking[:DIAGNOSED_LAYER_COUNT]
    lines = ["highest sensitivity: the output's SQNR with only this layer's error"] if ranking else []
    for rank, row in enumerate(ranking, 1):
        lines.append(f"  {rank}. {row.operation}: {_format_error(comparison, row.harm)}")
        lines += [f"       {line}" for line in row.evidence or () if row not in explained]
    return lines


def format_differences(comparison: Comparison) -> list[str]:
    """List each edit. Differences of representation are grouped and counted."""
    groups: dict[str, list[Difference]] = {}
    for difference in comparison.differences:
        if not difference.is_edit:
            pattern = "" if difference.topic == "calibration" else difference.message
            groups.setdefault(pattern, []).append(difference)
    group_lines = [
        _format_difference(comparison, first) + (f" (and {len(rest):,} similar)" if rest else "")
        for first, *rest in groups.values()
    ]
    lines = truncate_list(_format_edits(comparison), _MAX_LISTED) + truncate_list(group_lines, _MAX_LISTED)
    return ["differences between the files", *(f"  {line}" for line in lines)] if lines else []


def describe_pair(comparison: Comparison, row: PairResult) -> list[OperationProperty]:
    properties: list[OperationProperty] = [("diverges", row.divergence.reason, "problem")] if row.divergence else []
    properties += [("not compared", row.skip_reason, "detail")] if row.skip_reason else []
    properties += [("local error", _format_error(comparison, row.local), "finding")] if row.local.count else []
    for name, errors in (("inherited", row.inherited), ("sensitivity", row.harm)):
        properties += [(name, _format_error(comparison, errors), "detail")] if errors.count else []
    properties += [("differs", difference.text, "finding") for difference in _find_edits(comparison, row)]
    properties += [("evidence", line, "finding") for line in row.evidence or ()]
    if comparison.kind == "model":
        reference = f"{format_group(row.reference_group)} → %{row.pair.reference_index}"
        properties.append(("paired", f"%{row.pair.model_index} with {reference}, by {row.pair.method}", "detail"))
    return properties


def _format_heading(comparison: Comparison) -> str:
    method_counts = Counter(row.pair.method for row in comparison.rows)
    methods = ", ".join(f"{count:,} by {method}" for method, count in method_counts.items())
    parts = [f"{format_plural(len(comparison.rows), 'pair')} ({methods})"]
    if comparison.samples > 1:
        parts.append(format_plural(comparison.samples, "sample"))
    if comparison.frames > comparison.samples:
        parts.append(format_plural(comparison.frames, "frame"))
    legend = "; SQNRs are of the mean error, other metrics of the worst case" if comparison.frames > 1 else ""
    return f"{comparison.model.name} against {comparison.reference}: {', '.join(parts)}{legend}"


def _format_unpaired(comparison: Comparison) -> list[str]:
    lines = []
    for side, keys in (("model", comparison.unpaired), ("reference", comparison.unpaired_in_reference)):
        if keys:
            names = ", ".join(truncate_start(key, _NAME_WIDTH) for key in keys[:3]) + (", …" if len(keys) > 3 else "")
            lines.append(f"unpaired in the {side}: {len(keys):,} ({names})")
    graph, unpaired = comparison.model.graph, set(comparison.unpaired)
    outputs = [graph.keys[index] for index in graph.outputs if graph.keys[index] in unpaired]
    return lines + [f"not compared: the output {truncate_start(key, 60)}" for key in outputs[:_MAX_LISTED]]


def _format_agreement(comparison: Comparison) -> Iterator[str]:
    for key, agreement in comparison.agreement.items():
        counts = f"{agreement.same:,} of {agreement.count:,} ({format_percentage(agreement.same / agreement.count)})"
        yield f"top-1 agreement of {truncate_start(key, 40)}: {counts}"


def _find_edits(comparison: Comparison, row: PairResult) -> list[Difference]:
    """Return the row's edits; for a divergence without any, the differences in its operations."""
    indices = {operation.index for operation in row.group}
    candidates = [difference for difference in comparison.differences if difference.operation in indices]
    edits = [difference for difference in candidates if difference.is_edit]
    return edits or [difference for difference in candidates if row.divergence and difference.topic == "operations"]


def _format_edits(comparison: Comparison) -> list[str]:
    return [_format_difference(comparison, difference) for difference in comparison.differences if difference.is_edit]


def _format_difference(comparison: Comparison, difference: Difference) -> str:
    return f"{comparison.model.graph.operations[difference.operation]}: {difference.text}"


def _format_error(comparison: Comparison, errors: ErrorAccumulator) -> str:
    worst = errors.worst
    if worst is None or worst.is_zero:
        return "exact"
    if comparison.frames == 1:
        lsb = f" ({_format_lsb(worst)} LSB)" if worst.lsb_error else ""
        return f"{_format_mean(errors)}, max error {_format_max_error(worst)}{lsb}"
    worst_case = f"{format_decibels(worst.relative_error)} at worst ({errors.worst_sample_id})"
    return f"{_format_mean(errors)} on average, {worst_case}"


def _format_mean(errors: ErrorAccumulator) -> str:
    return format_decibels(errors.mean) if errors.count else "–"


def _format_max_error(error: ErrorMetrics) -> str:
    return "NaN/Inf" if error.nonfinite_count else format_number(error.max_error, 3)


def _format_lsb(error: ErrorMetrics) -> str:
    return "" if error.lsb_error is None else f"{error.lsb_error:.3g}"
