"""Finds differences in operations, attributes and weights between paired operation groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from neurun_viz.core.compare.base.graph_structure import get_family, get_fused_activation
from neurun_viz.core.compare.base.metrics import compute_max_magnitude, measure_array_error
from neurun_viz.core.compare.base.model_run import ModelRun
from neurun_viz.core.compare.base.tensor import ComparedTensor, is_narrow_float
from neurun_viz.core.compare.diff.weights import LayerWeights, extract_layer_weights, get_stored_constant
from neurun_viz.core.ir import Operation
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.text import format_dims
from neurun_viz.core.tensors.values import format_attribute, format_number, is_numeric

OperationGroup = Sequence[Operation]
Topic = Literal["operations", "attributes", "weights", "quantisation", "calibration", "precision"]

# Relative to the largest weight. Folding changes weights because Keras raises a small epsilon.
_FOLDING_TOLERANCE, _NARROW_FLOAT_TOLERANCE = 1e-3, 4e-3
# Quantizers may shift a bias to compensate for weight rounding.
_BIAS_TOLERANCE = 0.02
_WINDOW_ATTRIBUTES = {
    "strides": ("stride_h", "stride_w"),
    "dilations": ("dilation_h_factor", "dilation_w_factor"),
    "kernel_shape": ("filter_height", "filter_width"),
}


@dataclass(frozen=True)
class Difference:
    operation: int
    topic: Topic
    message: str
    location: str = ""
    """The operand that differs. Reports group the differences that vary only in it."""

    @property
    def text(self) -> str:
        return f"{self.location}: {self.message}" if self.location else self.message

    @property
    def is_edit(self) -> bool:
        """Whether it changes the computation, not just its representation or precision."""
        return self.topic in ("attributes", "weights", "quantisation")


def format_group(group: OperationGroup) -> str:
    names = [f"{op.type}({activation})" if (activation := get_fused_activation(op)) else op.type for op in group]
    return "+".join(names if len(names) <= 6 else [*names[:2], f"…{len(names) - 4} more…", *names[-2:]])


def find_differences(
    model_run: ModelRun, actual: OperationGroup, reference_run: ModelRun, expected: OperationGroup, output_scale: float
) -> Iterator[Difference]:
    """`output_scale` is added to the bias tolerance; it is 0 if the models have the same precision."""
    if [(op.dialect, op.type) for op in actual] == [(op.dialect, op.type) for op in expected]:
        for a, b in zip(actual, expected, strict=True):
            yield from _diff_attributes(a, a.attributes, b.attributes, bool(output_scale))
            yield from _diff_constants(model_run, a, reference_run, b, output_scale)
        return
    first, second = extract_layer_weights(model_run, actual), extract_layer_weights(reference_run, expected)
    if _list_families(model_run, actual) != _list_families(reference_run, expected):
        message = f"{format_group(actual)} here, {format_group(expected)} in the reference"
        yield Difference((first.operation if first else actual[-1]).index, "operations", message)
    if first and second:
        yield from _diff_window(first.operation, second.operation)
        yield from _diff_layers(first, second, output_scale)
    elif get_family(actual[-1]) == get_family(expected[-1]):
        yield from _diff_window(actual[-1], expected[-1])


def _list_families(run: ModelRun, group: OperationGroup) -> list[str]:
    """Return the format-independent family of each operation and fused activation in `group`."""
    families = []
    for operation in group:
        families.append("move" if run.structure.kinds[operation.index] is Kind.MOVEMENT else get_family(operation))
        if activation := get_fused_activation(operation):
            families.append(activation.lower())
    return families


def _diff_attributes(
    operation: Operation, actual: Any, expected: Any, is_quantized: bool = False
) -> Iterator[Difference]:
    for name in sorted((actual.keys() | expected.keys()) - {"intermediates", "asymmetric_quantize_inputs"}):
        a, b = actual.get(name), expected.get(name)
        if not (np.array_equal(a, b) if isinstance(a, np.ndarray) else repr(a) == repr(b)):
            actual_text, expected_text = ("unset" if value is None else format_attribute(value) for value in (a, b))
            # The output's quantization range can replace a fused activation.
            is_equivalent = a is None or b is None or (is_quantized and name == "fused_activation_function")
            topic: Topic = "operations" if is_equivalent else "attributes"
            yield Difference(operation.index, topic, f"{name} is {actual_text} here, {expected_text} in the reference")


def _diff_window(a: Operation, b: Operation) -> Iterator[Difference]:
    actual, expected = _get_window(a), _get_window(b)
    shared = [name for name in actual.keys() & expected.keys() if len(actual[name]) == len(expected[name])]
    return _diff_attributes(a, {name: actual[name] for name in shared}, {name: expected[name] for name in shared})


def _get_window(operation: Operation) -> dict[str, tuple[Any, ...]]:
    attributes = operation.attributes
    paired = {
        name: tuple(map(attributes.get, keys)) for name, keys in _WINDOW_ATTRIBUTES.items() if keys[0] in attributes
    }
    return paired | {name: attributes[name] for name in _WINDOW_ATTRIBUTES if isinstance(attributes.get(name), tuple)}


def _diff_constants(
    model_run: ModelRun, a: Operation, reference_run: ModelRun, b: Operation, output_scale: float
) -> Iterator[Difference]:
    for slot, (index, reference_index) in enumerate(zip(a.inputs, b.inputs, strict=False)):
        actual = get_stored_constant(model_run, index)
        expected = get_stored_constant(reference_run, reference_index)
        if actual is None or expected is None or not (is_numeric(actual.stored) and is_numeric(expected.stored)):
            continue
        label = f"input {slot} (%{index})"
        if actual.stored.shape != expected.stored.shape:
            shapes = f"{format_dims(actual.stored.shape)} here, {format_dims(expected.stored.shape)}"
            yield Difference(a.index, "operations", f"shape {shapes} in the reference", label)
        elif actual.has_same_encoding(expected):
            if not actual.is_identical(expected):
                yield from _diff_values(a, label, actual.real, expected.real, 0.0)
        elif actual.stored.dtype == expected.stored.dtype and np.array_equal(actual.stored, expected.stored):
            scales = f"{actual.quantization} here, {expected.quantization}"
            yield Difference(a.index, "weights", f"{label} has the same integers, but {scales} in the reference")
        elif actual.is_real and expected.is_real:
            values = _clip_to_common_range(actual, expected)
            tolerance = _get_tolerance(actual, expected, values[1])
            if actual.stored.ndim == 1 and (actual.max_scale or expected.max_scale):
                tolerance += _get_bias_tolerance(values[1], output_scale)
            yield from list(_diff_values(a, label, *values, tolerance)) or _diff_precision(a, label, actual, expected)


def _diff_layers(first: LayerWeights, second: LayerWeights, output_scale: float) -> Iterator[Difference]:
    operation, suffix = first.operation, " after folding" if first.is_folded or second.is_folded else ""
    if (len(first.gain), first.weights.stored.size) != (len(second.gain), second.weights.stored.size):
        shapes = (format_dims(layer.weights.stored.shape) for layer in (first, second))
        yield Difference(operation.index, "operations", "weights are {} here, {} in the reference".format(*shapes))
        return
    label, changes = f"the weights{suffix}", []
    if first.weights.is_real and second.weights.is_real:
        actual, expected = first.matrix, second.matrix
        gain = max(float(np.abs(layer.gain).max()) for layer in (first, second))
        tolerance = _get_tolerance(first.weights, second.weights, expected, gain)
        tolerance += _FOLDING_TOLERANCE * compute_max_magnitude(expected)
        changes = list(_diff_values(operation, label, actual, expected, tolerance))
        if changes and not any(_diff_values(operation, label, np.sort(actual), np.sort(expected), tolerance)):
            # For example, flattened from NCHW instead of NHWC. A wrong order shows in the outputs.
            changes = [Difference(operation.index, "operations", f"{label} are equal but permuted")]
    yield from changes or _diff_precision(operation, "the weights", first.weights, second.weights)
    if first.bias is not None and second.bias is not None:
        peak = max(compute_max_magnitude(second.bias), 0.01 * compute_max_magnitude(second.matrix[:, :64]))
        tolerance = _get_tolerance(first.weights, second.weights, second.bias, 0.0)
        tolerance += max(first.bias_scale, second.bias_scale)
        tolerance += _FOLDING_TOLERANCE * peak
        if first.weights.max_scale or second.weights.max_scale:
            tolerance += _get_bias_tolerance(second.bias, output_scale)
        yield from _diff_values(operation, f"the bias{suffix}", first.bias, second.bias, tolerance)


def _diff_values(
    operation: Operation, label: str, actual: Array, expected: Array, tolerance: float
) -> Iterator[Difference]:
    error = measure_array_error(actual, expected)
    if error.max_error > tolerance or error.nonfinite_count:
        with np.errstate(invalid="ignore"):
            count = np.count_nonzero(~(np.abs(np.subtract(actual, expected, dtype=np.float64)) <= tolerance))
        detail = "some are NaN or Inf" if error.nonfinite_count else f"max error {format_number(error.max_error, 3)}"
        text = f"{label}: {count:,} of {actual.size:,} values differ, {detail}"
        yield Difference(operation.index, "weights", f"{text} (peak {format_number(error.reference_peak, 3)})")


def _diff_precision(
    operation: Operation, label: str, actual: ComparedTensor, expected: ComparedTensor
) -> list[Difference]:
    if actual.stored.dtype == expected.stored.dtype:
        return []
    text = f"{actual.operand.dtype} here, {expected.operand.dtype} in the reference"
    return [Difference(operation.index, "precision", text, label)]


def _clip_to_common_range(actual: ComparedTensor, expected: ComparedTensor) -> tuple[Array, Array]:
    """Clip each tensor to the other's quantization range, since a quantizer may clip outliers."""
    return (
        actual.real.clip(*expected.real_range) if expected.max_scale else actual.real,
        expected.real.clip(*actual.real_range) if actual.max_scale else expected.real,
    )


def _get_tolerance(actual: ComparedTensor, expected: ComparedTensor, values: Array, gain: float = 1.0) -> float:
    is_narrow = is_narrow_float(actual.operand) or is_narrow_float(expected.operand)
    relative = _NARROW_FLOAT_TOLERANCE if is_narrow else 1e-7
    return 1.01 * gain * max(actual.max_scale, expected.max_scale) + relative * compute_max_magnitude(values)


def _get_bias_tolerance(bias: Array, output_scale: float) -> float:
    return output_scale + _BIAS_TOLERANCE * compute_max_magnitude(bias)
