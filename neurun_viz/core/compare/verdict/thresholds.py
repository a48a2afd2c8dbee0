"""The local error that a pair may have, derived from its two groups of operations."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from neurun_viz.core.compare.base.graph_structure import get_family
from neurun_viz.core.compare.base.metrics import ErrorMetrics, measure_array_error
from neurun_viz.core.compare.base.model_run import ModelRun
from neurun_viz.core.compare.base.tensor import ComparedTensor
from neurun_viz.core.compare.diff.weights import extract_layer_weights, get_stored_constant
from neurun_viz.core.compare.verdict.group_traits import GroupTraits
from neurun_viz.core.ir import Operation
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.tensors.statistics import format_percentage
from neurun_viz.core.tensors.values import format_number

# The maximum error, as a fraction of the reference's peak magnitude.
FLOAT_TOLERANCE, NARROW_FLOAT_TOLERANCE, EDITED_TOLERANCE = 1e-3, 1e-2, 1e-6
# Sums that cancel, and the tails of sigmoids, are accurate only to this fraction of their inputs (or of 1).
FLOAT_FLOOR = 1e-6
# RMS error, as a fraction of the reference's RMS.
BASE_NOISE, NOISE_PER_ROUNDING, MAX_NOISE = 0.02, 0.08, 0.3
MAX_CLIPPING, MAX_RANDOM_INPUT_CLIPPING = 0.3, 0.7
# Multiples of the RMS that rounding the weights is expected to cause, and of the result's LSB.
WEIGHT_NOISE, LSB_NOISE = 3.0, 0.75


@dataclass(frozen=True)
class ThresholdContext:
    """The runs and options that a threshold check depends on."""

    sides: Sequence[tuple[ModelRun, Sequence[Operation]]]
    """The model's run and group, then the reference's if it is a model."""
    factor: float
    is_random: bool
    """Random inputs are outside the calibration data, so they are clipped more."""

    def get_dequantized_tensors(self) -> list[ComparedTensor]:
        """Return the quantized input of each group that ends with a dequantization."""
        tensors = []
        for run, group in self.sides:
            last = [op for op in group if run.structure.kinds[op.index] is not Kind.MOVEMENT][-1:]
            tensors += [run.get_tensor(op.inputs[0] or 0) for op in last if get_family(op) == "dequantize"]
        return [tensor for tensor in tensors if tensor is not None]

    def compute_input_peak(self) -> float:
        run, group = self.sides[0]
        tensors = (run.get_tensor(index) for operation in group for index in run.structure.get_data_inputs(operation))
        return max(
            (measure_array_error(t.real, t.real).reference_peak for t in tensors if t and t.is_real), default=1.0
        )


@dataclass(frozen=True)
class Threshold:
    traits: GroupTraits
    """The union of both groups' traits."""
    is_same_precision: bool = True
    is_edited: bool = False
    """The two groups differ in a weight, an attribute or a scale."""
    is_quantizer: bool = False
    """Its integers are rounded real values, although the file gives them no scale."""

    def describe_violation(
        self, actual: ComparedTensor, expected: ComparedTensor, error: ErrorMetrics, context: ThresholdContext
    ) -> str | None:
        """Return a description of how `error` exceeds the threshold, or None if it does not."""
        if error.is_zero:
            return None
        if error.nonfinite_count:
            return f"{error.nonfinite_count:,} of {actual.stored.size:,} elements are NaN or infinite on one side only"
        if not (actual.is_real or expected.is_real or self.is_quantizer):
            # Rounding inside the group can change the outcome of a near tie.
            count, size = np.count_nonzero(actual.real != expected.real), actual.stored.size
            if self.traits.rounding_count and count <= context.factor * self._noise_fraction * size:
                return None
            return f"{count:,} of {size:,} values differ; expected an exact match"
        scale, factor = max(actual.max_scale, expected.max_scale) or float(self.is_quantizer), context.factor
        is_same = self.is_same_precision and actual.quantization == expected.quantization
        if self.is_edited and error.max_error > factor * EDITED_TOLERANCE * error.reference_peak:
            return f"local error of up to {_format_max_error(error)}, where the two files differ"
        # One rounding inside an operation on floats occasionally flips 1 LSB, which is negligible.
        if not is_same or self.traits.rounding_count > (0 if scale else 1):
            return self._describe_noise_violation(actual, expected, error, scale, is_same, context)
        if scale:
            is_within = (error.lsb_error or 0) <= factor
            return None if is_within else f"local error of up to {_format_max_error(error)}; tolerance {factor:g} LSB"
        is_narrow = (
            self.traits.has_narrow_floats
            or self.traits.rounding_count
            or min(actual.stored.itemsize, expected.stored.itemsize) < 4
        )
        tolerance = factor * (NARROW_FLOAT_TOLERANCE if is_narrow else FLOAT_TOLERANCE)
        dequantized = context.get_dequantized_tensors() if self.traits.rounding_count else []
        dequantized_scale = max((tensor.max_scale for tensor in dequantized), default=0.0)
        if error.max_error <= tolerance * error.reference_peak + factor * dequantized_scale:
            return None
        floor = FLOAT_FLOOR * (1000 if self.traits.has_narrow_floats else 1)
        if not self.traits.has_weights and error.max_error <= factor * floor * min(1.0, context.compute_input_peak()):
            return None
        return f"local error of up to {_format_max_error(error)}; tolerance {100 * tolerance:.3g}%"

    @property
    def _noise_fraction(self) -> float:
        return min(MAX_NOISE, BASE_NOISE + NOISE_PER_ROUNDING * math.sqrt(self.traits.rounding_count))

    def _describe_noise_violation(
        self,
        actual: ComparedTensor,
        expected: ComparedTensor,
        error: ErrorMetrics,
        scale: float,
        is_same: bool,
        context: ThresholdContext,
    ) -> str | None:
        tensors = [actual, expected, *context.get_dequantized_tensors()]
        factor, scale = context.factor, max(scale, *(tensor.max_scale for tensor in tensors))
        tolerance = factor * (LSB_NOISE * scale + self._noise_fraction * error.reference_rms)
        if error.rms_error <= tolerance:
            return None
        if not is_same:
            tolerance += factor * WEIGHT_NOISE * sum(_estimate_weight_noise(*side) for side in context.sides)
        low, high = max(t.real_range[0] for t in tensors), min(t.real_range[1] for t in tensors)
        unclipped_error = (
            measure_array_error(actual.real.clip(low, high), expected.real.clip(low, high)) if scale else error
        )
        if unclipped_error.rms_error > tolerance:
            return (
                f"local RMS error of {format_number(unclipped_error.rms_error, 3)} in values of RMS "
                f"{format_number(error.reference_rms, 3)}; quantization explains {format_number(tolerance, 3)}"
            )
        signal_rms = max(error.reference_rms, _compute_rms(actual.real))
        max_clipping = MAX_RANDOM_INPUT_CLIPPING if context.is_random else MAX_CLIPPING
        if error.rms_error > tolerance + factor * max_clipping * signal_rms:
            percentage = format_percentage(min(1.0, error.rms_error / signal_rms))
            return f"clipping to {format_number(low, 3)} to {format_number(high, 3)} removes {percentage} of the RMS"
        return None


def _estimate_weight_noise(run: ModelRun, group: Iterable[Operation]) -> float:
    """Return the expected RMS error in the group's result from quantizing its weights."""
    total = 0.0
    for operation in group:
        layer = extract_layer_weights(run, [operation])
        inputs = [tensor for i in run.structure.get_data_inputs(operation) if (tensor := run.get_tensor(i))]
        if layer is not None and layer.weights.quantization is not None and inputs:
            scales, terms = layer.weights.quantization.scales, layer.weights.stored.size / len(layer.gain)
            signal = _compute_rms(inputs[0].real)
            total += signal * _compute_rms(scales) * math.sqrt(terms / 12)
        else:
            constants = (get_stored_constant(run, index) for index in run.structure.get_constant_inputs(operation))
            total += sum(constant.max_scale for constant in constants if constant) / 3
    return total


def _compute_rms(values: Array) -> float:
    return measure_array_error(values, values).reference_rms


def _format_max_error(error: ErrorMetrics) -> str:
    if error.lsb_error is not None:
        return f"{error.lsb_error:.3g} LSB"
    max_error = format_number(error.max_error, 3)
    if error.max_error >= error.reference_peak:
        return f"{max_error} (the largest value is {format_number(error.reference_peak, 3)})"
    return f"{max_error} ({100 * error.max_error / error.reference_peak:.2g}% of the largest value)"
