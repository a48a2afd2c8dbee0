"""Distinguishes an edited quantization scale from a different calibration."""

from collections.abc import Iterable, Sequence

import numpy as np

from neurun_viz.core.compare.base.model_run import ModelRun
from neurun_viz.core.compare.diff.differences import Difference
from neurun_viz.core.compare.pairing.pair import Pair
from neurun_viz.core.inputs.conversion import get_valid_quantization
from neurun_viz.core.ir import DataType
from neurun_viz.core.ops.registry import get_traits
from neurun_viz.core.tensors.values import format_number

_SCALE_TOLERANCE = 0.02


def find_requantized_operands(pairs: Sequence[Pair], run: ModelRun, reference_run: ModelRun) -> tuple[set[int], bool]:
    """Return the model's operands whose quantization differs from the reference, and whether it is an edit.

    Two calibrations differ in most scales; an edit of one file leaves most unchanged.
    """
    shared = {}
    for pair in pairs:
        actual = get_valid_quantization(run.graph.operands[pair.model_index])
        expected = get_valid_quantization(reference_run.graph.operands[pair.reference_index])
        if actual is not None and expected is not None:
            shared[pair.model_index] = actual == expected
    changed = {index for index, is_same in shared.items() if not is_same}
    return changed, 2 * len(changed) < len(shared)


def find_inconsistent_scales(run: ModelRun, differences: Iterable[Difference]) -> dict[int, str]:
    """Return a message for each operand whose scale is inconsistent with its consumer's bias.

    bias_scale = input_scale × weight_scale. If the weights equal the reference's, a violation shows that
    the input scale was edited after quantization.
    """
    operands, messages, consistent_count = run.graph.operands, {}, 0
    edited = {difference.operation for difference in differences if difference.is_edit}
    for operation in run.structure.operations:
        traits = get_traits(operation)
        has_bias = traits.weight_slots is not None and traits.weight_slots.bias == 2
        if not has_bias or DataType.INT8 not in (traits.types or ()):
            continue
        indices = [index for index in operation.inputs[:3] if index is not None]
        quantizations = [quantization for index in indices if (quantization := get_valid_quantization(operands[index]))]
        if len(quantizations) < 3 or operation.index in edited:
            continue
        source, weights, bias = quantizations
        if source.is_per_tensor and weights.scales.size == bias.scales.size:
            expected = float(np.median(bias.scales / weights.scales))
            if abs(expected - source.scale) <= _SCALE_TOLERANCE * expected:
                consistent_count += 1
            else:
                messages[indices[0]] = (
                    f"%{indices[0]} has scale {format_number(source.scale, 4)}, "
                    f"but the bias of {operation} was quantized for {format_number(expected, 4)}"
                )
    return messages if len(messages) <= consistent_count else {}
