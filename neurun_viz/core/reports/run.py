"""The `run` report: the outputs, and the reason for any stop."""

from typing import Any

import numpy as np

from neurun_viz.core.analysis.labeling import Labeler
from neurun_viz.core.analysis.provenance import contains_match, is_nan
from neurun_viz.core.analysis.series import format_series_plot
from neurun_viz.core.ir import DataType, Operand
from neurun_viz.core.kernels.precision import upcast_to_native
from neurun_viz.core.reports.info import format_caveats
from neurun_viz.core.reports.predictions import Prediction, predict_classes, predict_detections
from neurun_viz.core.reports.results import NamedValues, RunResults
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.tensors.classification import is_real
from neurun_viz.core.tensors.statistics import compute_statistics
from neurun_viz.core.tensors.values import describe_type, format_array, format_number, get_real_values, is_quantized

_MAX_JSON_VALUES = 4096
_MAX_TEXT_VALUES = 16
_MAX_TEXT_DETECTIONS = 25


def build_run_report(results: RunResults, labeler: Labeler) -> dict[str, Any]:
    debugger, (frame, values) = results.debugger, results.get_reported_frame()
    outputs = {}
    for ref, output in _select_outputs(results, values).items():
        outputs[debugger.names.get_key(ref)] = info = _serialize_output(output.operand, output.value)
        if prediction := predict_classes(output, labeler, results):
            info |= prediction.json_fields
        if extents := results.extents.get(ref):
            info["frame"] = frame
            info["by_frame"] = dict(zip(("min", "mean", "max"), zip(*extents, strict=True), strict=True))
    report = {
        "outputs": outputs,
        "stopped": debugger.stopped and debugger.stopped.to_json(),
        "frames": debugger.frame + 1,
        "notes": [*debugger.notes, *format_caveats(debugger.plan.model)],
    }
    if tables := _tabulate_detections(values, labeler):
        report["detections"] = [row for table in tables for row in table.json_fields["detections"]]
    return report


def format_outputs(results: RunResults, labeler: Labeler) -> list[str]:
    debugger, (frame, values) = results.debugger, results.get_reported_frame()
    in_frame = f", in frame {frame}" if len(debugger.timeline.invocations) > 1 else ""
    if frame != debugger.frame:
        in_frame += ", the last without padding"
    lines = []
    for ref, output in _select_outputs(results, values).items():
        operand, value = output.operand, output.value
        lines.append(f"{debugger.names.format_operand_title(ref)}: {describe_type(operand, value)}{in_frame}")
        details = format_summary(operand, value)
        summary = compute_statistics(operand, value)
        has_numbers = summary is not None and summary.nans < value.size
        if has_numbers and (prediction := predict_classes(output, labeler, results)):
            details += prediction.format_block()
        if extents := results.extents.get(ref):
            details += format_series_plot(np.array(extents, np.float64))
        lines += [f"  {line}" for line in details]
    for table in _tabulate_detections(values, labeler):
        lines += table.format_block()
    return lines


def has_nan(results: RunResults) -> bool:
    """Whether an output has NaN in the reported frame, or in any recorded one."""
    outputs = _select_outputs(results, results.get_reported_frame()[1])
    return results.has_recorded_nan or any(contains_match(output.value, is_nan) for output in outputs.values())


def format_summary(operand: Operand, value: Array) -> list[str]:
    """Format all elements of a small value, or the statistics of a large one."""
    summary = compute_statistics(operand, value) if value.size > _MAX_TEXT_VALUES else None
    return format_elements(operand, value) if summary is None else ["  ".join(summary.format_lines()[:2])]


def format_elements(operand: Operand, value: Array, index: Any = ...) -> list[str]:
    """Format the elements; for a quantized operand, both the stored and the real values."""
    stored = format_array(np.asarray(value[index]))
    if not is_quantized(operand):
        return stored
    blocks = {"stored": stored, "real": format_array(np.asarray(get_real_values(operand, value, index)))}
    return [
        f"{'' if line_index else title:<7}{line}"
        for title, block in blocks.items()
        for line_index, line in enumerate(block)
    ]


def _select_outputs(results: RunResults, values: NamedValues) -> NamedValues:
    return {ref: values[ref] for ref in results.debugger.timeline.output_refs if ref in values}


def _tabulate_detections(values: NamedValues, labeler: Labeler) -> list[Prediction]:
    tables = (predict_detections(d, values, labeler, _MAX_TEXT_DETECTIONS) for d in labeler.model.detectors)
    return [table for table in tables if table is not None]


def _serialize_output(operand: Operand, value: Array) -> dict[str, Any]:
    dtype = DataType.from_numpy(value.dtype) if operand.dtype is DataType.UNKNOWN else operand.dtype
    info: dict[str, Any] = {"dtype": str(dtype), "shape": value.shape}
    if (summary := compute_statistics(operand, value)) is not None:
        info |= {"min": summary.minimum, "max": summary.maximum, "mean": summary.mean}
        info |= {"nans": summary.nans, "infinities": summary.infinities}
    if value.size <= _MAX_JSON_VALUES:
        info["values"] = upcast_to_native(value).tolist() if is_real(value) else [format_number(x) for x in value.flat]
    return info
