"""Per-operation metrics (time, MACs, bytes, range, saturation) as graph overlays."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from neurun_viz.core.analysis.overlay import Overlay
from neurun_viz.core.ir import Graph, Operand, OperandRef, Operation, OperationRef
from neurun_viz.core.ops import registry
from neurun_viz.core.ops.site import Site
from neurun_viz.core.replay.timeline import Timeline
from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.text import format_bytes, format_count, format_seconds
from neurun_viz.core.tensors.statistics import compute_level_usage, compute_statistics, format_percentage
from neurun_viz.core.tensors.values import format_number, get_real_values


def count_macs(graph: Graph, operation: Operation, get_dims: Callable[[Operand], Dims | None]) -> int | None:
    """Return the multiply-accumulate count, or None if `get_dims` returns None for an operand."""
    definition = registry.find_definition(operation)
    if definition is None or definition.macs is None:
        return 0
    inputs, outputs = (
        [() if index is None else get_dims(graph.operands[index]) for index in indices]
        for indices in (operation.inputs, operation.outputs)
    )
    if None in inputs or None in outputs:
        return None
    try:
        return definition.macs(Site(graph, operation), [d or () for d in inputs], [d or () for d in outputs])
    except NeurunError, ValueError, IndexError, ArithmeticError, TypeError:
        return None  # The operands or attributes are invalid, which the run reports.


def _build_time_overlay(timeline: Timeline) -> Overlay:
    seconds: defaultdict[OperationRef, float] = defaultdict(float)
    for step in timeline.iter_invocation_steps():
        for graph, operation_index, _ in step.step_id.stack:
            if operation_index is not None:
                seconds[graph, operation_index] += step.seconds
    return Overlay.from_metrics("time in numpy", seconds, format_seconds)


def _build_macs_overlay(timeline: Timeline) -> Overlay:
    metrics = {}
    for graph, operation in _iter_operations(timeline):
        if macs := count_macs(graph, operation, partial(_get_dims, timeline, graph)):
            metrics[graph.index, operation.index] = macs
    return Overlay.from_metrics("MACs", metrics, lambda macs: f"{format_count(macs)} MACs")


def _build_bytes_overlay(timeline: Timeline) -> Overlay:
    metrics: defaultdict[OperationRef, int] = defaultdict(int)
    for graph, operation in _iter_operations(timeline):
        for operand in (graph.operands[index] for index in operation.outputs if index is not None):
            size = operand.byte_size
            if size is None and (value := timeline.get_value((graph.index, operand.index))) is not None:
                size = value.nbytes
            if size is not None:
                metrics[graph.index, operation.index] += size
    return Overlay.from_metrics("bytes written", metrics, format_bytes)


def _build_range_overlay(timeline: Timeline) -> Overlay:
    def format_peak(peak: float) -> str:
        return f"±{format_number(peak, 3)}" if math.isfinite(peak) else "NaN or Inf"

    return Overlay.from_metrics("largest magnitude", _measure_outputs(timeline, _compute_peak), format_peak)


def _build_saturation_overlay(timeline: Timeline) -> Overlay:
    return Overlay.from_metrics("saturation", _measure_outputs(timeline, compute_saturation), format_percentage)


def _compute_peak(timeline: Timeline, ref: OperandRef) -> float | None:
    named_value = timeline.get_operand_value(ref)
    summary = compute_statistics(named_value.operand, named_value.value)
    if summary is None or not summary.count:
        return None
    if summary.nans or summary.infinities:
        return math.inf
    return max(abs(float(summary.minimum)), abs(float(summary.maximum)))


def compute_saturation(timeline: Timeline, ref: OperandRef) -> float | None:
    """Return the fraction of a computed, quantized operand's elements at a limit of its range."""
    named_value = timeline.get_operand_value(ref)
    usage = compute_level_usage(named_value.operand, named_value.value)
    if usage is None or named_value.operand.definition is None:
        return None
    # Converters fold a ReLU into the range of most operations, but not into that of a QUANTIZE.
    producer = ref[0], named_value.operand.definition
    operation = timeline.names.get_operation(producer)
    traits = registry.get_traits(operation)
    if usage.lowest_is_zero and traits.family == "quantize" and traits.dialect == registry.TFLITE.name:
        source = operation.inputs[0]
        if source is not None and (quantization := named_value.operand.quantization) is not None:
            input_value = timeline.get_operand_value((ref[0], source), timeline.find_completion_step(producer))
            is_clipped = get_real_values(input_value.operand, input_value.value) < -quantization.scales.max() / 2
            return usage.saturation + float(np.mean(is_clipped))
    return usage.saturation


OVERLAY_BUILDERS: dict[str, Callable[[Timeline], Overlay]] = {
    "time": _build_time_overlay,
    "macs": _build_macs_overlay,
    "bytes": _build_bytes_overlay,
    "range": _build_range_overlay,
    "saturation": _build_saturation_overlay,
}
RUNTIME_OVERLAYS = ("time", "range", "saturation")


def _iter_operations(timeline: Timeline) -> Iterator[tuple[Graph, Operation]]:
    for plan in timeline.plan.graphs:
        for operation_index in plan.order:
            yield plan.graph, plan.graph.operations[operation_index]


def _get_dims(timeline: Timeline, graph: Graph, operand: Operand) -> Dims | None:
    if operand.shape.static_dims is not None:
        return operand.shape.static_dims
    value = timeline.get_value((graph.index, operand.index))
    return None if value is None else value.shape


def _measure_outputs(
    timeline: Timeline, compute_metric: Callable[[Timeline, OperandRef], float | None]
) -> dict[OperationRef, float]:
    """Apply `compute_metric` to each operation's first output, caching the result per step."""
    metrics = {}
    for graph in range(len(timeline.plan.graphs)):
        for step in timeline.iter_activation_steps(graph):
            cache = step.metric_cache = step.metric_cache or {}
            if compute_metric not in cache:
                assert step.operation is not None
                index = next((index for index in step.operation.outputs if index is not None), None)
                metric = None if index is None else compute_metric(timeline, (step.graph, index))
                cache[compute_metric] = {} if metric is None else {(step.graph, step.operation.index): metric}
            metrics.update(cache[compute_metric])
    return metrics
