"""Common image normalizations, and their detection from a model's quantization and constants."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurun_viz.core.inputs.conversion import get_real_range, get_valid_quantization
from neurun_viz.core.inputs.options import InputOptions
from neurun_viz.core.ir import Model, Normalization, Operand
from neurun_viz.core.ops.registry import get_traits
from neurun_viz.core.support.errors import InputError
from neurun_viz.core.support.options import format_option

# Calibration images rarely reach black and white in every channel, so ranges may differ by this fraction.
_RANGE_TOLERANCE = 0.03
_PIXEL_DIVISORS = (127.5, 128, 255, 256)
_PIXEL_MIDPOINTS = (127, 127.5, 128)


@dataclass(frozen=True)
class NormalizationCandidate:
    description: str
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    bgr: bool = False

    @property
    def arguments(self) -> str:
        """The options that select it, in the syntax of the calling interface."""
        options = {"bgr": self.bgr, "mean": self.mean, "std": self.std}
        return " ".join(format_option(name, value) for name, value in options.items() if value)

    @property
    def normalization(self) -> Normalization:
        return make_normalization(self.mean, self.std)

    def apply(self, options: InputOptions) -> InputOptions:
        return replace(options, mean=self.mean, std=self.std, bgr=self.bgr or options.bgr)


class AmbiguousNormalizationError(InputError):
    """Neither the options nor the model determine an image input's normalization."""

    candidates: Sequence[NormalizationCandidate] = ()


RAW = NormalizationCandidate("0 to 255", None, (1,))
_UNIT = NormalizationCandidate("0 to 1", None, (255,))
_SIGNED = NormalizationCandidate("-1 to 1", (127.5,), (127.5,))
_CENTERED = NormalizationCandidate("-128 to 127", (128,), None)
_BY_CHANNEL_COUNT = {
    1: (NormalizationCandidate("MNIST", (0.1307,), (0.3081,)),),
    3: (
        NormalizationCandidate("ImageNet", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        NormalizationCandidate("CLIP", (0.4815, 0.4578, 0.4082), (0.2686, 0.2613, 0.2758)),
        NormalizationCandidate("Caffe", (103.939, 116.779, 123.68), None, bgr=True),
    ),
}


def make_normalization(mean: Sequence[float] | None, std: Sequence[float] | None) -> Normalization:
    """Return `mean` and `std` for pixels from 0 to 255. Values such as 0.485 and 0.229 are for 0 to 1."""
    mean, std = mean or (0.0,), std or (1.0,)
    unit = 255 if max(std) < 1 and max(mean) <= 1 else 1
    return Normalization(tuple(unit * value for value in mean), tuple(unit * value for value in std))


def list_candidates(model: Model | None, operand: Operand, channel_count: int) -> list[NormalizationCandidate]:
    """Return the common normalizations, the most likely for the model's format first."""
    is_signed = channel_count > 1 and model is not None and model.format != "onnx"
    common = (_SIGNED, _UNIT) if is_signed else (_UNIT, _SIGNED)
    candidates = [*common, RAW, *_BY_CHANNEL_COUNT.get(channel_count, ())]
    if (quantized := find_quantized_input(model, operand)) is not None:
        low, high = get_real_range(quantized)
        std = 255 / (high - low)
        if std >= 1:
            mean, std = round(-low * std, 3), round(std, 3)
            candidates.insert(0, NormalizationCandidate("quantized range", (mean,), (std,)))
    return candidates


def find_quantized_input(model: Model | None, operand: Operand) -> Operand | None:
    """Return the operand if it is quantized per tensor, or else what its only consumer quantizes it to."""
    if model is not None and operand.dtype.is_float and len(operand.uses) == 1:
        consumer = model.graph.operations[operand.uses[0].operation]
        output_index = next(iter(consumer.outputs), None)
        if get_traits(consumer).family == "quantize" and output_index is not None:
            operand = model.graph.operands[output_index]
    quantization = get_valid_quantization(operand)
    return operand if quantization is not None and quantization.is_per_tensor else None


def match_quantized_range(quantized: Operand, channel_count: int, is_onnx: bool) -> NormalizationCandidate | None:
    """Return the common normalization that matches the range of `quantized`, if exactly one does."""
    low, high = get_real_range(quantized)
    tolerance = _RANGE_TOLERANCE * (high - low)
    # A symmetric scheme records only the largest magnitude. TFLite's 8-bit activations are asymmetric.
    is_symmetric = (is_onnx or quantized.dtype.bits > 8) and abs(low + high) < tolerance
    matches = []
    for candidate in (_UNIT, _SIGNED, RAW, _CENTERED, *_BY_CHANNEL_COUNT.get(channel_count, ())):
        extremes = (np.array([[0], [255]]) - candidate.normalization.mean) / candidate.normalization.stddev
        lowest, highest = extremes.min(), extremes.max()
        if is_symmetric:
            lowest, highest = -max(-lowest, highest), max(-lowest, highest)
        if max(abs(lowest - low), abs(highest - high)) <= tolerance:
            matches.append(candidate)
    # Caffe's range is the same in either channel order.
    return matches[0] if len(matches) == 1 and not matches[0].bgr else None


def has_builtin_normalization(model: Model, operand: Operand) -> bool:
    """Whether the input's only consumer scales or centers pixels, for example by dividing by 255."""
    if len(operand.uses) != 1:
        return False
    operation = model.graph.operations[operand.uses[0].operation]
    other_inputs = [model.graph.operands[i] for i in operation.inputs if i is not None and i != operand.index]
    if len(other_inputs) != 1 or other_inputs[0].constant is None or not other_inputs[0].dtype.is_float:
        return False
    expected_values = {
        "div": _PIXEL_DIVISORS,
        "mul": np.reciprocal(_PIXEL_DIVISORS),
        "sub": _PIXEL_MIDPOINTS,
        "add": np.negative(_PIXEL_MIDPOINTS),
    }.get(get_traits(operation).family, ())
    return 0 < (other_inputs[0].shape.element_count or 0) <= 4 and any(
        np.allclose(other_inputs[0].constant.value, value, rtol=1e-3) for value in expected_values
    )
