"""Computes the groups, their static differences and their thresholds, once, at the first frame."""

import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from functools import reduce
from itertools import chain

from neurun_viz.core.compare.base.graph_structure import GraphStructure
from neurun_viz.core.compare.base.model_run import ModelRun
from neurun_viz.core.compare.base.tensor import ComparedTensor
from neurun_viz.core.compare.diff.differences import Difference, find_differences
from neurun_viz.core.compare.diff.scales import find_inconsistent_scales, find_requantized_operands
from neurun_viz.core.compare.pairing.pair import Pair
from neurun_viz.core.compare.references.base import Reference
from neurun_viz.core.compare.results import Comparison, PairResult
from neurun_viz.core.compare.verdict.group_traits import compute_group_traits
from neurun_viz.core.compare.verdict.thresholds import Threshold
from neurun_viz.core.inputs.conversion import get_valid_quantization
from neurun_viz.core.ir import Operation
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.text import escape_unprintable, format_dims

Thresholds = dict[int, Threshold]
"""By the model's operand index."""


def prepare_comparison(
    comparison: Comparison, run: ModelRun, reference: Reference, random_inputs: Set[int]
) -> Thresholds:
    """Fill in the comparison's pairs and differences."""
    pairs, structure, graph = reference.find_pairs(run), run.structure, run.graph
    results = [pair for pair in pairs if structure.get_producer(pair.model_index) is not None]
    _check_comparable(results, run, reference)
    paired = {pair.model_index for pair in pairs}
    shape_matched = {pair.model_index for pair in pairs if pair.shapes_match}
    comparison.inputs = [
        (p, reference.get_key(run, p.reference_index)) for p in pairs if structure.get_producer(p.model_index) is None
    ]
    comparison.unpaired = [graph.keys[index] for index in structure.computed_operands if index not in paired]
    comparison.unpaired_in_reference = reference.find_unpaired_keys(pairs)

    groups = structure.build_groups((pair.model_index for pair in results), shape_matched)
    traits = compute_group_traits(run, shape_matched, reference.find_unknown_inputs(random_inputs))
    thresholds = {}
    for pair in results:
        group, dtype = groups[pair.model_index], graph.operands[pair.model_index].dtype
        keys = graph.keys[pair.model_index], reference.get_key(run, pair.reference_index)
        comparison.rows.append(PairResult(pair, *keys, group[-1], group))
        quantizes = dtype.is_integer and dtype.bits <= 8 and structure.kinds[group[-1].index] is Kind.QUANTIZATION
        thresholds[pair.model_index] = Threshold(traits[pair.model_index], is_quantizer=quantizes)
    if reference.run is not None:
        _apply_reference_model(comparison, thresholds, pairs, run, reference.run)
    return thresholds


def describe_shape_mismatch(model_tensor: ComparedTensor, reference_tensor: ComparedTensor) -> str:
    actual, expected = (format_dims(tensor.stored.shape) for tensor in (model_tensor, reference_tensor))
    return f"shape mismatch: {actual} in the model, {expected} in the reference"


def _apply_reference_model(
    comparison: Comparison, thresholds: Thresholds, pairs: Sequence[Pair], run: ModelRun, reference_run: ModelRun
) -> None:
    rows = comparison.rows
    structure = run.structure
    shape_matched = {pair.reference_index for pair in pairs if pair.shapes_match}
    groups = reference_run.structure.build_groups((row.pair.reference_index for row in rows), shape_matched)
    traits = compute_group_traits(reference_run, shape_matched)
    rescaled, is_edit = find_requantized_operands(pairs, run, reference_run)
    differences_by_operand: dict[int, list[Difference]] = {}
    for row in rows:
        index, row.reference_group = row.pair.model_index, groups[row.pair.reference_index]
        row.operation = _find_main_operation(structure, row.group, index)
        differences_by_operand[index] = list(
            _find_pair_differences(row, run, reference_run, index in rescaled, is_edit)
        )
    stale = find_inconsistent_scales(run, chain.from_iterable(differences_by_operand.values()))
    for row in rows:
        index, reference_traits = row.pair.model_index, traits[row.pair.reference_index]
        if index in stale and get_valid_quantization(reference_run.graph.operands[row.pair.reference_index]) is None:
            differences_by_operand[index].append(Difference(row.operation.index, "quantisation", stale[index]))
        edits = [difference for difference in differences_by_operand[index] if difference.is_edit]
        model_traits = thresholds[index].traits
        row.operation = run.graph.operations[edits[0].operation] if edits else row.operation
        is_same = (
            (model_traits.rounding_count, model_traits.integer_weights)
            == (reference_traits.rounding_count, reference_traits.integer_weights)
            and not any(rescaled.intersection(operation.inputs) for operation in row.group)
            and (
                not model_traits.rounding_count
                or [op.type for op in row.group] == [op.type for op in row.reference_group]
            )
        )
        thresholds[index] = replace(
            thresholds[index], traits=model_traits | reference_traits, is_same_precision=is_same, is_edited=bool(edits)
        )
    _merge_sibling_thresholds(rows, thresholds, structure, reference_run.structure)
    comparison.differences = list(dict.fromkeys(chain.from_iterable(differences_by_operand.values())))

    unpaired_outputs = set(run.graph.outputs).intersection(structure.computed_operands).difference(thresholds)
    if unpaired_outputs and not {pair.reference_index for pair in pairs}.issuperset(reference_run.graph.outputs):
        comparison.incomplete = f"output {run.graph.keys[min(unpaired_outputs)]} matches no reference output in shape"


def _find_pair_differences(
    row: PairResult, run: ModelRun, reference_run: ModelRun, is_rescaled: bool, is_edit: bool
) -> Iterator[Difference]:
    a, b = run.graph.operands[row.pair.model_index], reference_run.graph.operands[row.pair.reference_index]
    max_scale = max(
        float(quantization.scales.max()) if (quantization := get_valid_quantization(o)) else 0.0 for o in (a, b)
    )
    yield from find_differences(run, row.group, reference_run, row.reference_group, max_scale)
    if is_rescaled:
        text = f"%{a.index} has {a.quantization} here, {b.quantization} in the reference"
        yield Difference(row.operation.index, "quantisation" if is_edit else "calibration", text)
    elif a.dtype is not b.dtype:
        # Reports group equal messages, so this one must differ from that for a constant.
        text = f"the result is {a.dtype} here, {b.dtype} in the reference"
        yield Difference(row.operation.index, "precision", text, f"%{a.index}")


def _merge_sibling_thresholds(rows: list[PairResult], thresholds: Thresholds, *structures: GraphStructure) -> None:
    """Give all results of one operation, such as an LSTM, the loosest of their thresholds.

    The other model may compute them in sequence, and no value can be replaced between them.
    """
    for side, structure in enumerate(structures):
        siblings: defaultdict[Operation | None, list[int]] = defaultdict(list)
        for row in rows:
            indices_by_side = row.pair.model_index, row.pair.reference_index
            siblings[structure.get_producer(indices_by_side[side])].append(row.pair.model_index)
        for indices in (indices for indices in siblings.values() if len(indices) > 1):
            traits = reduce(operator.or_, (thresholds[index].traits for index in indices))
            is_same = all(thresholds[index].is_same_precision for index in indices)
            for index in indices:
                thresholds[index] = replace(thresholds[index], traits=traits, is_same_precision=is_same)


def _check_comparable(results: Sequence[Pair], run: ModelRun, reference: Reference) -> None:
    shape_mismatch = None
    for pair in results:
        actual, expected = run.get_tensor(pair.model_index), reference.get_tensor(pair.reference_index)
        if actual is None or expected is None or pair.align_tensor(expected, actual) is not None:
            return
        shape_mismatch = (
            shape_mismatch or f"at {run.graph.keys[pair.model_index]}, {describe_shape_mismatch(actual, expected)}"
        )
    failure = run.failure or (reference.run.failure if reference.run else None)
    names = f"{run.plan.model.name} and {reference.name}"
    if reason := shape_mismatch or (failure and failure.message):
        raise NeurunError(escape_unprintable(f"{names} cannot be compared: {reason}"))
    raise NeurunError(escape_unprintable(f"{names} have no results that match in name, structure or shape"))


def _find_main_operation(structure: GraphStructure, group: Sequence[Operation], end: int) -> Operation:
    """Return the operation to which the group's error is attributed."""
    layers = [operation for operation in group if structure.is_layer(operation)]
    fused = structure.chains[end].operations if end in structure.chains else ()
    return layers[-1] if layers else next((op for op in fused if op in group), group[-1])
