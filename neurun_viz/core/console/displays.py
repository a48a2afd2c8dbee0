"""The displayed slice of a value, and the plain text of each display mode."""

from typing import Any

import numpy as np

from neurun_viz.core.console.session import DisplayMode, Selection, Session
from neurun_viz.core.ir import OperationRef
from neurun_viz.core.ops.registry import get_caveat, get_unsupported_reason
from neurun_viz.core.ops.site import Site
from neurun_viz.core.replay.timeline import NamedValue
from neurun_viz.core.reports.properties import OperationProperty, PropertyKind
from neurun_viz.core.reports.run import format_elements
from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.text import format_table
from neurun_viz.core.tensors.heatmaps import (
    build_contact_sheet,
    build_heatmap,
    format_shade_legend,
    format_shades,
    get_default_plane,
)
from neurun_viz.core.tensors.slicing import Index, format_index, is_in_bounds
from neurun_viz.core.tensors.statistics import (
    Statistics,
    compute_channel_statistics,
    compute_histogram,
    compute_statistics,
    format_percentage,
    require_channel_axis,
)
from neurun_viz.core.tensors.values import describe_type, format_attribute, format_number

_TILE_SIZE, _TILES_PER_ROW, _MAX_TILES = 8, 5, 40


def get_selected_index(selection: Selection, tensor: NamedValue) -> Index | None:
    """Always read the slice through this: a step, an edit or a new frame can change the value's shape."""
    selected = selection.slice
    return selected.index if selected and selected.applies_to(tensor.name, tensor.value.shape) else None


def get_selected_element(selection: Selection, tensor: NamedValue) -> Dims | None:
    """Return the selected element's coordinates, or None if they are out of bounds."""
    element = selection.element
    return element if element is not None and is_in_bounds(element, tensor.value.shape) else None


def get_displayed_index(selection: Selection, tensor: NamedValue) -> Index:
    """Return the selected slice, or else the default plane through the selected element."""
    if (index := get_selected_index(selection, tensor)) is not None:
        return index
    plane = get_default_plane(tensor.operand, tensor.value.shape)
    if (element := get_selected_element(selection, tensor)) is None:
        return plane
    return tuple(
        coordinate if isinstance(entry, int) else entry for entry, coordinate in zip(plane, element, strict=True)
    )


def get_displayed_element(selection: Selection, tensor: NamedValue) -> Dims:
    """Return the selected element, or else the first element of the displayed slice."""
    if (element := get_selected_element(selection, tensor)) is not None:
        return element
    index, dims = get_displayed_index(selection, tensor), tensor.value.shape
    return tuple(
        entry if isinstance(entry, int) else next(iter(range(size)[entry]), 0)
        for entry, size in zip(index, dims, strict=True)
    )


def format_display(display: DisplayMode, tensor: NamedValue, index: Any) -> list[str]:
    """An `index` of None selects the default plane for a heatmap, and otherwise the whole value."""
    operand, value = tensor.operand, tensor.value
    value_index, plane = (..., get_default_plane(operand, value.shape)) if index is None else (index, index)
    if display == "values":
        return format_elements(operand, value, value_index)
    if display == "heatmap":
        image = build_heatmap(operand, value, plane, 32, 40)
        return [*format_shades(image), format_shade_legend(image, 4)]
    if display == "sheet":
        return _format_contact_sheet(tensor)
    if display == "histogram":
        return format_histogram(tensor, value_index, 16, 40) + _require_statistics(tensor, value_index).format_lines()
    return format_table(build_channel_table(tensor), right_aligned=range(9))


def format_slice_title(tensor: NamedValue, index: Any) -> str:
    index_text = "" if index is ... else format_index(index, tensor.axes)
    return f"{tensor.name}{index_text}: {describe_type(tensor.operand, tensor.value)}"


def build_channel_table(tensor: NamedValue) -> list[list[str]]:
    """Return a header row, then one row of statistics per channel."""
    axis = require_channel_axis(tensor.operand, tensor.value.ndim)
    rows = [[tensor.axes[axis] if tensor.axes else f"axis {axis}", "min", "max", "mean", "std", "zeros"]]
    for channel, summary in enumerate(compute_channel_statistics(tensor.operand, tensor.value, axis)):
        metrics = (summary.minimum, summary.maximum, summary.mean, summary.deviation)
        zeros = format_percentage(summary.zeros / (summary.count or 1))
        if (levels := summary.levels) is not None:
            extra = {
                "levels": str(levels.used),
                "lowest": format_percentage(levels.fraction_at_lowest),
                "highest": format_percentage(levels.fraction_at_highest),
            }
        else:
            extra = {"NaN": str(summary.nans), "Inf": str(summary.infinities)}
        rows[0][6:] = extra
        rows.append([str(channel), *(format_number(f, 3) for f in metrics), zeros, *extra.values()])
    return rows


def get_operation_properties(session: Session, ref: OperationRef) -> list[OperationProperty]:
    operation, plan = session.names.get_operation(ref), session.plan
    placement = plan.graphs[ref[0]].placements.get(ref[1])
    site = Site(session.names.get_graph(ref), operation)
    faults = (fault for fault in plan.model.faults if (fault.graph, fault.operation) == ref)
    properties: list[tuple[str, str | None, PropertyKind]] = [
        ("cannot run", get_unsupported_reason(site), "problem"),
        ("caveat", get_caveat(site), "problem"),
        *(("fault", fault.message, "problem") for fault in faults),
        *_get_comparison_properties(session, ref),
        ("name", operation.name, "detail"),
        *((name, format_attribute(value), "attribute") for name, value in operation.attributes.items()),
        *((role, f"g{graph}", "detail") for role, graph in operation.subgraphs.items()),
        ("placement", placement.reason if placement else None, "placement"),
    ]
    return [(name, text, kind) for name, text, kind in properties if text]


def _get_comparison_properties(session: Session, ref: OperationRef) -> list[OperationProperty]:
    if session.comparison is None or (row := session.comparison.find_pair_result(ref)) is None:
        return []
    from neurun_viz.core.reports.comparison import describe_pair

    return describe_pair(session.comparison.comparison, row)


def format_operation(session: Session, ref: OperationRef) -> list[str]:
    names, operation = session.names, session.names.get_operation(ref)
    rows = [(name, text) for name, text, _ in get_operation_properties(session, ref)]
    for prefix, indices in (("in", operation.inputs), ("out", operation.outputs)):
        for slot, index in enumerate(indices):
            if index is not None:
                operand_ref = ref[0], index
                operand = names.get_operand(operand_ref)
                value = None if operand.is_constant else session.timeline.get_value(operand_ref)
                parts = names.format_operand_title(operand_ref), describe_type(operand, value), operand.quantization
                rows.append((f"{prefix}{slot}", "  ".join(str(part) for part in parts if part)))
    return [names.format_operation(ref), *(f"  {line}" for line in format_table(rows))]


def _format_contact_sheet(tensor: NamedValue) -> list[str]:
    plane = get_default_plane(tensor.operand, tensor.value.shape)
    tiles = build_contact_sheet(tensor.operand, tensor.value, plane, _TILE_SIZE, _TILE_SIZE)
    tile_lines = [
        [f"{channel:<{2 * _TILE_SIZE}}", *(r.ljust(2 * _TILE_SIZE) for r in format_shades(t))]
        for channel, t in enumerate(tiles[:_MAX_TILES])
    ]
    lines = [
        "  ".join(parts).rstrip()
        for start in range(0, len(tile_lines), _TILES_PER_ROW)
        for parts in zip(*tile_lines[start : start + _TILES_PER_ROW], strict=True)
    ]
    suffix = f"; the first {_MAX_TILES} of {len(tiles):,} channels" if len(tiles) > _MAX_TILES else ""
    return [*lines, format_shade_legend(tiles[0], 4) + suffix]


def _require_statistics(tensor: NamedValue, index: Any) -> Statistics:
    summary = compute_statistics(tensor.operand, tensor.value, index)
    if summary is None or not summary.count:
        raise NeurunError(f"{tensor.name} contains no numeric data")
    return summary


def format_histogram(tensor: NamedValue, index: Any, bin_count: int, bar_width: int) -> list[str]:
    bins = compute_histogram(tensor.operand, tensor.value, _require_statistics(tensor, index), bin_count, index)
    lengths = np.ceil(bins.counts / bins.counts.max(initial=1) * bar_width).astype(int)
    entries = zip(bins.edges.tolist(), bins.counts.tolist(), lengths.tolist(), strict=False)
    rows = [(format_number(edge, 4), f"{count:,}", "█" * length) for edge, count, length in entries]
    return format_table([("from", "count", ""), *rows], right_aligned={0, 1})
