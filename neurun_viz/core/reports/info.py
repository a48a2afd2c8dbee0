"""The `info` report: a model's inputs, outputs, operations and faults."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from neurun_viz.core.analysis.operation_metrics import count_macs
from neurun_viz.core.inputs.assumed_shapes import describe_assumed_shapes
from neurun_viz.core.ir import Model
from neurun_viz.core.ops.registry import get_caveat, get_traits, get_unsupported_reason
from neurun_viz.core.ops.site import Site
from neurun_viz.core.reports.sections import join_sections, truncate_list
from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.options import format_option
from neurun_viz.core.support.text import escape_unprintable, format_bytes, format_count, format_plural, format_table

_MAX_LISTED = 20


def build_info_report(
    model: Model, bound_model: Model | None = None, assumed_shapes: Mapping[str, Dims] | None = None
) -> dict[str, Any]:
    """MACs are counted in `bound_model`, whose inputs have the `assumed_shapes`."""
    operations = [(graph, operation) for graph in model.graphs for operation in graph.operations.values()]
    macs = [
        count_macs(graph, operation, lambda operand: operand.shape.static_dims)
        for graph in (bound_model or model).graphs
        for operation in graph.operations.values()
    ]
    constants = {id(o.constant): o for g in model.graphs for o in g.operands.values() if o.is_constant and o.uses}
    # Integer constants that are not quantized are shapes, axes and indices.
    weights = [o for o in constants.values() if o.dtype.is_float or o.quantization or 0 < o.dtype.bits <= 8]
    handles = [o for _, o in operations if get_traits(o).variable_access == "handle"]
    resources = {tuple(map(str, handle.attributes.values())) for handle in handles}
    return {
        "name": model.name,
        "format": model.format,
        "properties": dict(model.properties),
        "inputs": [_serialize_operand(model, index) for index in model.graph.inputs],
        "outputs": [_serialize_operand(model, index) for index in model.graph.outputs],
        "signatures": {name: signature.graph for name, signature in model.signatures.items()},
        "graphs": len(model.graphs),
        "operations": len(operations),
        "operation_types": dict(Counter(operation.type for _, operation in operations).most_common()),
        "variables": len(resources) + sum(o.is_variable for g in model.graphs for o in g.operands.values()),
        "parameters": sum(operand.shape.element_count or 0 for operand in weights),
        "constant_bytes": sum(operand.byte_size or 0 for operand in constants.values()),
        "macs": sum(count or 0 for count in macs),
        "macs_omit": macs.count(None),
        "assumed_shapes": dict(assumed_shapes or {}),
        "cannot_run": _collect_reasons(model, get_unsupported_reason),
        "caveats": _collect_reasons(model, get_caveat),
        "faults": [dict(vars(fault)) for fault in model.faults],
        "notes": list(model.notes),
    }


def format_info(model: Model, info: dict[str, Any]) -> list[str]:
    omitted_count = info["macs_omit"]
    omitted = f" (excludes {format_plural(omitted_count, 'operation')} of unknown shape)" if omitted_count else ""
    properties = {
        "format": info["format"],
        **info["properties"],
        "operations": f"{info['operations']:,}" + (f" in {info['graphs']} graphs" if info["graphs"] > 1 else ""),
        "parameters": f"{info['parameters']:,} ({format_bytes(info['constant_bytes'])} of constants)",
        "MACs": format_count(info["macs"]) + omitted,
        "": "".join(describe_assumed_shapes(info["assumed_shapes"])),
        "variables": info["variables"],
        "signatures": ", ".join(f"{name} (g{graph})" for name, graph in info["signatures"].items()),
    }
    sections = {
        escape_unprintable(info["name"]): format_table(
            (name, str(value)[:200]) for name, value in properties.items() if value
        ),
        "Inputs": format_table(map(_format_operand_row, info["inputs"])),
        "Outputs": format_table(map(_format_operand_row, info["outputs"])),
        "Operations": format_table(
            ((count, type) for type, count in info["operation_types"].items()), right_aligned={0}
        ),
        "Cannot run": _format_reasons(model, info["cannot_run"]),
        "Caveats": _format_reasons(model, info["caveats"]),
        "Faults": _truncate_lines([escape_unprintable(f"g{f['graph']}: {f['message']}") for f in info["faults"]]),
        "Notes": _truncate_lines([escape_unprintable(note) for note in info["notes"]]),
    }
    return join_sections(sections)


def format_caveats(model: Model) -> list[str]:
    return [f"caveat: {line}" for line in _format_reasons(model, _collect_reasons(model, get_caveat))]


def _collect_reasons(model: Model, get_reason: Callable[[Site], str | None]) -> list[dict[str, Any]]:
    return [
        {"graph": graph.index, "operation": operation.index, "type": operation.type, "reason": reason}
        for graph in model.graphs
        for operation in graph.operations.values()
        if (reason := get_reason(Site(graph, operation))) is not None
    ]


def _format_reasons(model: Model, entries: list[dict[str, Any]]) -> list[str]:
    rows = [(f"{model.get_graph_prefix(r['graph'])}#{r['operation']}", r["type"], r["reason"]) for r in entries]
    return _truncate_lines(format_table(rows))


def _truncate_lines(lines: list[str]) -> list[str]:
    suffix = f"; {format_option('as_json')} lists all"
    return truncate_list(lines, _MAX_LISTED, suffix) if len(lines) > _MAX_LISTED + 1 else lines


def _serialize_operand(model: Model, index: int) -> dict[str, Any]:
    operand = model.graph.operands[index]
    quantization = operand.quantization
    return {
        "index": index,
        "key": model.graph.keys[index],
        "dtype": str(operand.dtype),
        "shape": operand.shape.dims,
        "axes": operand.shape.axes,
        "resizable_axes": model.resizable_axes.get((model.main, index), ()),
        "quantization": quantization
        and {"scale": quantization.scales.ravel().tolist(), "zero_point": quantization.zero_points.ravel().tolist()},
        "description": "  ".join(str(part) for part in (operand.dtype, operand.shape.dims_text, quantization) if part),
    }


def _format_operand_row(entry: dict[str, Any]) -> tuple[str, ...]:
    notes = [entry["axes"], *(f"axis {axis} is resizable" for axis in entry["resizable_axes"])]
    return f"%{entry['index']}", entry["key"], entry["description"], ", ".join(filter(None, notes))
