"""Describes the causes of a layer's quantization error: clipping, unused levels, outliers."""

from collections.abc import Iterator, Sequence

import numpy as np

from neurun_viz.core.compare.base.graph_structure import get_family
from neurun_viz.core.compare.base.model_run import ModelRun
from neurun_viz.core.compare.base.tensor import ComparedTensor
from neurun_viz.core.compare.diff.weights import extract_layer_weights
from neurun_viz.core.ir import Operation
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.tensors.statistics import compute_level_usage, find_channel_axis, format_percentage
from neurun_viz.core.tensors.values import format_number

_MIN_CLIPPED_FRACTION = 0.001
_LOW_LEVEL_FRACTION = 1 / 8
# Outliers dominate if this quantile of the magnitudes is below this fraction of their maximum.
_OUTLIER_QUANTILE, _OUTLIER_RATIO = 0.99, 1 / 4
# Channels are imbalanced if the largest peak exceeds these multiples of the median or 10th percentile.
_MAX_MEDIAN_RATIO, _MAX_DECILE_RATIO = 8, 20
_MIN_LEVEL_SAMPLES, _MIN_OUTLIER_SAMPLES = 8, 200


def collect_evidence(
    run: ModelRun, group: Sequence[Operation], result: ComparedTensor, expected: ComparedTensor
) -> list[str]:
    """`expected` is the other model's value, in the shape of `result`."""
    for operation in reversed(group):
        # If the group ends in a dequantize, examine its quantized input.
        if result.quantization is None and get_family(operation) == "dequantize":
            source = run.get_tensor(operation.inputs[0] or 0)
            result = source if source and source.stored.shape == result.stored.shape else result
    messages = list(_describe_output(run, group, result, expected)) if result.quantization else []
    layer = extract_layer_weights(run, group)
    if layer is not None and layer.weights.operand.dtype.is_integer:
        quantization, matrix = layer.weights.quantization, layer.matrix
        if quantization is not None and quantization.is_per_tensor:
            peaks = np.abs(matrix).max(axis=1)
            messages += _describe_imbalance(peaks, "the weights' output channels", quantization.scale)
            messages += _describe_outliers(matrix, "the weights")
        if layer.weights.operand.dtype.bits < 8:
            messages.append(f"the weights are {layer.weights.operand.dtype}")
        inputs = (run.get_tensor(index) for index in run.structure.get_data_inputs(group[0]))
        if (source := next(inputs, None)) is not None and source.is_real and not source.max_scale:
            messages += _describe_outliers(source.real, "the dynamically quantized input")
    return messages


def _describe_output(
    run: ModelRun, group: Sequence[Operation], result: ComparedTensor, expected: ComparedTensor
) -> Iterator[str]:
    usage, (low, high), values = compute_level_usage(result.operand, result.stored), result.real_range, expected.real
    if usage is None or not np.isfinite(values).all():
        return
    ranges = f"value range {_format_range(values.min(), values.max())}, quantization range {_format_range(low, high)}"
    clipped = np.count_nonzero((values < low - result.max_scale) | (values > high + result.max_scale)) / values.size
    if clipped >= _MIN_CLIPPED_FRACTION:
        yield f"{format_percentage(clipped)} of the values are clipped: {ranges}"
    level_span = round(float(np.ptp(result.real)) / result.max_scale) + 1
    has_few_levels = values.size >= _MIN_LEVEL_SAMPLES and level_span <= min(usage.available, 256) * _LOW_LEVEL_FRACTION
    used = f"{usage.used:,} of {usage.available:,} levels are used"
    if has_few_levels:
        yield f"only {used}: {ranges}"
    elif values.size >= usage.available:
        yield used
    else:
        yield f"its {values.size:,} values span {level_span:,} of {usage.available:,} levels"
    for index in run.structure.get_data_inputs(group[-1]) if level_span <= usage.available / 2 else ():
        source = run.get_tensor(index)
        if source is not None and source.quantization == result.quantization:
            input_range = _format_range(source.real.min(), source.real.max())
            scale = format_number(result.max_scale, 3)
            yield f"its scale {scale} is inherited from its input %{index}, with value range {input_range}"
            break
    if not has_few_levels:
        yield from _describe_outliers(values.clip(low, high), "the result")
    axis = find_channel_axis(result.operand, values.ndim)
    if not result.is_per_channel and axis is not None and values.size >= 16 * values.shape[axis]:
        peaks = np.abs(np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])).max(axis=0)
        yield from _describe_imbalance(peaks, "the result's channels", result.max_scale)


def _describe_outliers(values: Array, label: str) -> Iterator[str]:
    magnitudes = np.abs(values[values != 0])
    if magnitudes.size >= _MIN_OUTLIER_SAMPLES:
        quantile, peak = float(np.quantile(magnitudes, _OUTLIER_QUANTILE)), float(magnitudes.max())
        if quantile < _OUTLIER_RATIO * peak:
            yield (
                f"outliers dominate the range of {label}: {format_percentage(_OUTLIER_QUANTILE)} of the nonzero values "
                f"are within ±{format_number(quantile, 3)}, but the peak is {format_number(peak, 3)}"
            )


def _describe_imbalance(peaks: Array, label: str, scale: float) -> Iterator[str]:
    peak = float(peaks.max())
    if len(peaks) < 2 or not peak:
        return
    nonzero_peaks = peaks[peaks > 0]
    median, decile = float(np.median(peaks)), float(np.quantile(nonzero_peaks, 0.1, method="lower"))
    if peak > _MAX_MEDIAN_RATIO * median or peak > _MAX_DECILE_RATIO * decile:
        low_count = np.count_nonzero(peaks < 4 * scale)
        yield (
            f"{label} are imbalanced under one scale: max peak {format_number(peak, 3)}, "
            f"median {format_number(median, 3)}; {low_count:,} of {len(peaks):,} stay below 4 LSB"
        )


def _format_range(low: float, high: float) -> str:
    return f"{format_number(float(low), 3)} to {format_number(float(high), 3)}"
