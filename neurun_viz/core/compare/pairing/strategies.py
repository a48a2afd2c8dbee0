"""Pairs the operands of two models: by name, then by values, then by structure."""

from collections.abc import Container, Sequence
from itertools import product

from neurun_viz.core.compare.base.graph_structure import GraphStructure, get_family
from neurun_viz.core.compare.base.metrics import measure_error
from neurun_viz.core.compare.base.model_run import ModelRun
from neurun_viz.core.compare.base.tensor import ComparedTensor
from neurun_viz.core.compare.pairing.pair import Pair, create_pair
from neurun_viz.core.compare.pairing.value_matcher import ValueMatcher
from neurun_viz.core.inputs.conversion import get_valid_quantization
from neurun_viz.core.ir import DataType
from neurun_viz.core.ops.registry import get_traits
from neurun_viz.core.ops.slots import QUANTIZED_OUTPUT

_CONVERSION_FAMILIES = ("quantize", "dequantize", "cast")


def pair_operands(model_run: ModelRun, reference_run: ModelRun, inputs: Sequence[Pair]) -> list[Pair]:
    """Return the pairs in the model's execution order. Both runs must be at the end of their first frame."""
    pairs = _pair_by_name(model_run, reference_run)
    unambiguous = {pair.reference_index for pair in pairs.values() if _is_unambiguous(pair, model_run, reference_run)}
    covers_one_model = model_run.structure.chains.keys() <= pairs.keys() or unambiguous.issuperset(
        reference_run.structure.chains
    )
    if len(unambiguous) < len(pairs) or not covers_one_model:
        pairs = ValueMatcher(model_run, reference_run, inputs, pairs, unambiguous).find_pairs()
    _pair_outputs(model_run, reference_run, pairs)
    return [*inputs, *(pairs[index] for index in model_run.structure.computed_operands if index in pairs)]


def _pair_by_name(model_run: ModelRun, reference_run: ModelRun) -> dict[int, Pair]:
    model_names, reference_names = _index_by_name(model_run), _index_by_name(reference_run)
    pairs = {}
    # Execution order minimizes recomputation of values evicted from the history.
    for name in filter(reference_names.__contains__, model_names):
        index = _follow_quantize(model_run.structure, model_names[name], reference_names)
        reference_index = _follow_quantize(reference_run.structure, reference_names[name], model_names)
        a, b = model_run.get_tensor(index), reference_run.get_tensor(reference_index)
        if a is None or b is None or a.is_real != b.is_real or a.operand.dtype is DataType.RESOURCE:
            continue
        pair = create_pair(a, b, "name")
        if pair.shapes_match or (a.stored.size != b.stored.size and _have_same_head(pair, model_run, reference_run)):
            pairs[index] = pair
    return pairs


def _index_by_name(run: ModelRun) -> dict[str, int]:
    keys = run.graph.keys
    return {keys[i]: i for i in run.structure.computed_operands if keys[i] == run.graph.operands[i].name}


def _follow_quantize(structure: GraphStructure, index: int, other_names: dict[str, int]) -> int:
    """A quantizer leaves the name on the value before its QuantizeLinear, which may replace a ReLU."""
    consumer = structure.get_sole_consumer(index)
    if consumer is None or get_traits(consumer).quantized_slots != QUANTIZED_OUTPUT or consumer.inputs[0] != index:
        return index
    result = consumer.outputs[0]
    if result is None or structure.graph.keys[result] in other_names:
        return index
    return result if get_valid_quantization(structure.graph.operands[result]) else index


def _have_same_head(pair: Pair, model_run: ModelRun, reference_run: ModelRun) -> bool:
    a, b = model_run.structure.chains.get(pair.model_index), reference_run.structure.chains.get(pair.reference_index)
    return a is not None and b is not None and get_family(a.head) == get_family(b.head)


def _is_unambiguous(pair: Pair, model_run: ModelRun, reference_run: ModelRun) -> bool:
    """A converter may leave a fused group's name on its first result, and exporters number their operands."""
    model_chain = model_run.structure.chains.get(pair.model_index)
    reference_chain = reference_run.structure.chains.get(pair.reference_index)
    if model_chain and reference_chain:
        tails = model_chain.get_successors(pair.model_index), reference_chain.get_successors(pair.reference_index)
        if len({any(get_family(op) not in _CONVERSION_FAMILIES for op in tail) for tail in tails}) > 1:
            return False
    a = model_run.structure.get_producer(pair.model_index)
    b = reference_run.structure.get_producer(pair.reference_index)
    is_same_family = a is not None and b is not None and get_family(a) == get_family(b)
    return pair.shapes_match and (is_same_family or not model_run.graph.keys[pair.model_index].lstrip("t_").isdigit())


def _pair_outputs(model_run: ModelRun, reference_run: ModelRun, pairs: dict[int, Pair]) -> None:
    """Pair the remaining outputs by shape and relative error, so that a faulty output is still compared."""
    model_outputs = _get_unpaired_outputs(model_run, pairs)
    reference_outputs = _get_unpaired_outputs(reference_run, {pair.reference_index for pair in pairs.values()})
    errors = {
        pair: measure_error(a, b.to_layout(pair.permutation, a.stored.shape)).relative_error
        for a, b in product(model_outputs.values(), reference_outputs.values())
        if a.is_real == b.is_real and (pair := create_pair(a, b, "shape")).shapes_match
    }
    for pair in sorted(errors, key=errors.__getitem__):
        if pair.model_index in model_outputs and pair.reference_index in reference_outputs:
            pairs[pair.model_index] = pair
            del model_outputs[pair.model_index], reference_outputs[pair.reference_index]
    if pairs and len(model_outputs) == 1 == len(reference_outputs):
        (index,), (reference_index,) = model_outputs, reference_outputs
        pairs[index] = Pair(index, reference_index, "shape", shapes_match=False)


def _get_unpaired_outputs(run: ModelRun, paired: Container[int]) -> dict[int, ComparedTensor]:
    indices = (index for index in run.graph.outputs if index not in paired and run.structure.get_producer(index))
    return {index: tensor for index in indices if (tensor := run.get_tensor(index))}
