"""Pairing by values and by structure, for operands whose names do not match."""

import math
import operator
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurun_viz.core.compare.base.graph_structure import COPY_KINDS, FusionChain, GraphStructure, get_family
from neurun_viz.core.compare.base.model_run import ModelRun, Rerun
from neurun_viz.core.compare.base.tensor import ComparedTensor, Permutation, find_permutations, is_narrow_float
from neurun_viz.core.compare.pairing.pair import Pair, create_pair, sample_values
from neurun_viz.core.ops.definition import LINEAR, Kind
from neurun_viz.core.runtime import configure_execution
from neurun_viz.core.support.arrays import Array

# Maximum relative RMS distances at which two values match.
_MAX_FLOAT_DISTANCE = 1e-3
_MAX_ROUNDED_DISTANCE = 0.02
_MAX_LAYER_DISTANCE = 0.15
_MAX_STRUCTURAL_DISTANCE = 0.25
_EQUAL_DISTANCE = 1e-4
# How many operands of equal size to scan on each side of the last match, and how many of those to compare.
_SEARCH_RADIUS, _MAX_CANDIDATES = 128, 6
# Tensors with fewer elements can be close by chance.
_MIN_ELEMENT_COUNT = 8


@dataclass(frozen=True)
class _MatchCandidate:
    reference_index: int
    permutation: Permutation
    distance: float
    residual_distance: float
    """The distance that remains after allowing for 1 LSB and for clipping."""


class ValueMatcher:
    """Reruns the model, replacing each paired operand with the reference's value.

    Every operation then has the same inputs as in the reference, so neither accumulated error nor a fault
    prevents later matches. Only the faulty operation has to be matched by structure.
    """

    def __init__(
        self,
        model_run: ModelRun,
        reference_run: ModelRun,
        inputs: Sequence[Pair],
        name_pairs: dict[int, Pair],
        unambiguous: set[int],
    ) -> None:
        """`unambiguous` are the reference's operands whose pairs in `name_pairs` are final."""
        self._model_run, self._reference_run, self._name_pairs = model_run, reference_run, name_pairs
        self._model_structure, self._reference_structure = model_run.structure, reference_run.structure
        self._pairs = {index: pair for index, pair in name_pairs.items() if index not in self._model_structure.chains}
        self._paired_references: set[int] = set()
        self._reserved = unambiguous
        self._links: defaultdict[int, set[int]] = defaultdict(set)
        self._is_rounded = _has_rounding(self._model_structure) or _has_rounding(self._reference_structure)
        self._last_position = 0
        self._dependency_positions: dict[int, int] = {}
        """By model operand: the last position in the reference's execution order that it depends on."""
        self._by_size: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        self._by_root: defaultdict[int, list[FusionChain]] = defaultdict(list)
        self._moments: dict[int, tuple[float, float]] = {}
        self._positions = {
            index: position for position, index in enumerate(self._reference_structure.computed_operands)
        }
        for index, position in self._positions.items():
            chain, tensor = self._reference_structure.chains.get(index), reference_run.get_tensor(index)
            if chain is not None and tensor is not None and tensor.is_real:
                self._by_size[tensor.stored.size].append((position, index))
                if index == chain.result_index:
                    for root in _get_input_roots(self._reference_structure, chain):
                        self._by_root[root].append(chain)
        for pair in inputs:
            self._record_pair(pair)

    def find_pairs(self) -> dict[int, Pair]:
        rerun, chains = Rerun(self._model_run), self._model_structure.chains
        pending: dict[int, ComparedTensor] = {}
        with configure_execution(self._model_run.plan.model.limits):
            for index, tensor in rerun.iterate_results():
                if index not in chains or tensor.stored.dtype.hasobject:
                    continue
                pending[index] = tensor
                if index == chains[index].result_index:
                    self._match_chain(chains[index], {i: pending.pop(i) for i in chains[index].output_indices})
                    pair = self._pairs.get(index)
                    expected = self._reference_run.get_tensor(pair.reference_index) if pair else None
                    if pair and expected and (aligned := pair.align_tensor(expected, tensor)):
                        rerun.replace_value(index, aligned)
        unused_references = self._reserved - self._paired_references
        return {
            i: pair for i, pair in self._name_pairs.items() if pair.reference_index in unused_references
        } | self._pairs

    def _match_chain(self, chain: FusionChain, tensors: dict[int, ComparedTensor]) -> None:
        similar_chains = list(self._find_similar_chains(chain))
        sources = self._model_structure.get_data_inputs(chain.head)
        source_positions = (self._dependency_positions.get(index, -1) for index in sources)
        self._dependency_positions[chain.result_index] = max(source_positions, default=-1)
        for index, tensor in reversed(tensors.items()):
            name_pair = self._name_pairs.get(index)
            pair = name_pair if name_pair and name_pair.reference_index in self._reserved else None
            if pair is None and tensor.is_real and tensor.stored.size:
                pair = self._match_by_values(chain, index, tensor, similar_chains)
                if index == chain.result_index:
                    pair = (
                        self._extend_to_chain_end(pair)
                        if pair
                        else self._match_by_structure(chain, tensor, similar_chains)
                    )
            if (
                name_pair
                and name_pair.reference_index not in self._paired_references
                and (pair is None or pair.reference_index == name_pair.reference_index)
            ):
                pair = name_pair
            if pair is not None:
                self._pairs[index] = pair
                self._record_pair(pair)

    def _match_by_values(
        self, chain: FusionChain, index: int, tensor: ComparedTensor, similar_chains: list[FusionChain]
    ) -> Pair | None:
        chains, actual_sample = self._reference_structure.chains, sample_values(tensor)
        related = [i for other in similar_chains for i in other.output_indices]
        later = [self._pairs[i] for i in chain.output_indices[chain.output_indices.index(index) :] if i in self._pairs]
        if later:
            # Inside a chain, only operands before the partner of a later result are candidates.
            partner = later[0].reference_index
            results = chains[partner].output_indices if partner in chains else (partner,)
            related = list(results[: results.index(partner)])
        scored_candidates = list(self._score_candidates(tensor, actual_sample, related))
        is_resolved = later or any(candidate.distance <= _EQUAL_DISTANCE for candidate in scored_candidates)
        # A constant tensor cannot be identified by its values.
        if not is_resolved and (np.ptp(actual_sample) or actual_sample.size == 1):
            scored_candidates += self._score_candidates(tensor, actual_sample, self._find_nearest_by_moments(tensor))
        allows_rounding = (
            self._is_rounded and not later and self._name_pairs.keys().isdisjoint(chain.output_indices[:-1])
        )
        matches = []
        for candidate in scored_candidates:
            reference_index = candidate.reference_index
            if candidate.distance <= _MAX_FLOAT_DISTANCE or (
                allows_rounding and self._is_within_tolerance(chain, candidate, similar_chains, actual_sample.size)
            ):
                mismatches = self._compare_chain_families(chain, index, reference_index)
                rank = (
                    max(candidate.distance, _EQUAL_DISTANCE),
                    reference_index not in related,
                    *mismatches,
                    self._positions[reference_index],
                )
                matches.append((rank, Pair(index, reference_index, "values", candidate.permutation)))
        return min(matches, key=lambda entry: entry[0])[1] if matches else None

    def _is_within_tolerance(
        self, chain: FusionChain, candidate: _MatchCandidate, similar_chains: list[FusionChain], element_count: int
    ) -> bool:
        """Rounding perturbs values, so a larger distance requires a closer structural match."""
        reference_chain = self._reference_structure.chains[candidate.reference_index]
        indices = reference_chain.output_indices
        if not all(map(self._is_available, indices[indices.index(candidate.reference_index) :])):
            return False
        if reference_chain in similar_chains:
            return candidate.residual_distance <= _MAX_STRUCTURAL_DISTANCE
        computes = any(self._model_structure.kinds[op.index] not in COPY_KINDS for op in chain.operations)
        if (
            element_count < _MIN_ELEMENT_COUNT
            or not computes
            or self._positions[candidate.reference_index] <= self._dependency_positions[chain.result_index]
        ):
            return False
        is_layer = self._model_structure.is_layer(chain.head) or self._reference_structure.is_layer(
            reference_chain.head
        )
        has_alternative = any(self._is_available(similar_chain.result_index) for similar_chain in similar_chains)
        max_distance = _MAX_LAYER_DISTANCE if is_layer and not has_alternative else _MAX_ROUNDED_DISTANCE
        return candidate.distance <= max_distance

    def _compare_chain_families(self, chain: FusionChain, index: int, reference_index: int) -> tuple[bool, bool]:
        """A tie-breaker for equal values: whether the chains' heads differ, and whether their tails do."""
        reference_chain = self._reference_structure.chains[reference_index]
        tails = (
            [get_family(op) for op in tail]
            for tail in (chain.get_successors(index), reference_chain.get_successors(reference_index))
        )
        return get_family(reference_chain.head) != get_family(chain.head), operator.ne(*tails)

    def _match_by_structure(
        self, chain: FusionChain, tensor: ComparedTensor, similar_chains: list[FusionChain]
    ) -> Pair | None:
        # Different data movement operations on the same values can have different results.
        if self._model_structure.kinds[chain.head.index] is Kind.MOVEMENT:
            inputs = self._model_structure.get_data_inputs(chain.head)
            partners = [self._pairs[index].reference_index if index in self._pairs else None for index in inputs]
            similar_chains = [
                other
                for other in similar_chains
                if other.head.type == chain.head.type
                and self._reference_structure.get_data_inputs(other.head) == partners
            ]
        candidates = self._score_candidates(
            tensor, sample_values(tensor), [other.result_index for other in similar_chains]
        )
        for candidate in sorted(candidates, key=lambda candidate: candidate.distance):
            expected = self._reference_run.get_tensor(candidate.reference_index)
            if expected and (pair := create_pair(tensor, expected, "structure")).shapes_match:
                return pair
        return None

    def _extend_to_chain_end(self, pair: Pair) -> Pair:
        """Move the pair to the end of the reference's chain, if the tail belongs to this layer.

        That applies to the quantization of its result, and to an activation that the model lacks.
        """
        chain = self._reference_structure.chains[pair.reference_index]
        tail = {
            self._reference_structure.kinds[operation.index] for operation in chain.get_successors(pair.reference_index)
        }
        if not tail or not self._is_available(chain.result_index):
            return pair
        # A converter may move any of these after a reshape or a pooling, or decompose them.
        following = list(self._model_structure.iter_compute_consumers(pair.model_index))
        if tail == {Kind.QUANTIZATION} and all(get_family(op) not in ("quantize", "dequantize") for op in following):
            end = self._reference_run.get_tensor(chain.result_index)
            return replace(pair, reference_index=chain.result_index) if end and end.is_real else pair
        if Kind.ACTIVATION in tail and all(
            self._model_structure.is_layer(op) or get_family(op) == "add" for op in following
        ):
            return replace(pair, reference_index=chain.result_index, method="structure")
        return pair

    def _find_similar_chains(self, chain: FusionChain) -> Iterator[FusionChain]:
        """Yield the reference's chains of the same family whose inputs are paired with those of `chain`."""
        linked = [self._links[root] for root in _get_input_roots(self._model_structure, chain)]
        for root in sorted(linked[0]) if linked else ():
            for reference_chain in self._by_root[root]:
                roots = _get_input_roots(self._reference_structure, reference_chain)
                if (
                    get_family(reference_chain.head) == get_family(chain.head)
                    and len(roots) == len(linked)
                    and all(partners.intersection(roots) for partners in linked)
                ):
                    yield reference_chain

    def _find_nearest_by_moments(self, tensor: ComparedTensor) -> list[int]:
        """Return available operands of equal size with the closest mean and standard deviation."""
        bucket = self._by_size[tensor.stored.size]
        middle = bisect_left(bucket, (self._last_position, 0))
        window = [
            i for _, i in bucket[max(0, middle - _SEARCH_RADIUS) : middle + _SEARCH_RADIUS] if self._is_available(i)
        ]
        if len(window) <= _MAX_CANDIDATES:
            return window
        for index in window:
            if index not in self._moments and (expected := self._reference_run.get_tensor(index)):
                self._moments[index] = _compute_moments(expected)
        mean, deviation = _compute_moments(tensor)
        window.sort(key=lambda i: abs(self._moments[i][0] - mean) + abs(self._moments[i][1] - deviation))
        return window[:_MAX_CANDIDATES]

    def _score_candidates(
        self, tensor: ComparedTensor, actual_sample: Array, candidates: list[int]
    ) -> Iterator[_MatchCandidate]:
        # The sample may miss the few outliers that dominate a tensor's norm and determine its scale.
        min_norm = math.hypot(*_compute_moments(tensor)) * math.sqrt(actual_sample.size) if self._is_rounded else 0.0
        for index in filter(self._is_available, dict.fromkeys(candidates)):
            expected = self._reference_run.get_tensor(index)
            if expected is None or not expected.is_real or expected.stored.size != tensor.stored.size:
                continue
            low = max(tensor.real_range[0], expected.real_range[0])
            high = min(tensor.real_range[1], expected.real_range[1])
            scale = max(tensor.max_scale, expected.max_scale)
            for permutation in dict.fromkeys([*find_permutations(expected.stored.shape, tensor.stored.shape), None]):
                values = sample_values(expected, permutation)
                size = max(float(np.linalg.norm(values)), float(np.linalg.norm(actual_sample)), min_norm) or 1.0
                residuals = np.abs(actual_sample.clip(low, high) - values.clip(low, high)) - scale
                distances = (float(np.linalg.norm(d)) / size for d in (actual_sample - values, residuals.clip(0)))
                yield _MatchCandidate(index, permutation, *distances)

    def _is_available(self, index: int) -> bool:
        return index not in self._paired_references and index not in self._reserved

    def _record_pair(self, pair: Pair) -> None:
        self._paired_references.add(pair.reference_index)
        self._last_position = self._positions.get(pair.reference_index, self._last_position)
        self._dependency_positions[pair.model_index] = self._positions.get(pair.reference_index, -1)
        root = self._model_structure.roots.get(pair.model_index, pair.model_index)
        self._links[root].add(self._reference_structure.roots.get(pair.reference_index, pair.reference_index))


def _get_input_roots(structure: GraphStructure, chain: FusionChain) -> list[int]:
    return list(dict.fromkeys(structure.roots.get(index, index) for index in structure.get_data_inputs(chain.head)))


def _compute_moments(tensor: ComparedTensor) -> tuple[float, float]:
    flat = tensor.real.reshape(-1)
    flat = np.abs(flat) if flat.dtype.kind == "c" else flat
    mean = float(flat.sum()) / flat.size
    moments = mean, max(0.0, float(flat @ flat) / flat.size - mean * mean) ** 0.5
    return moments if np.isfinite(moments).all() else (0.0, 0.0)


def _has_rounding(structure: GraphStructure) -> bool:
    operands = structure.graph.operands
    linear = (op for op in structure.operations if structure.kinds[op.index] in LINEAR)
    has_integer_layer = any(operands[i].dtype.is_integer for op in linear for i in structure.get_data_inputs(op))
    return has_integer_layer or any(operand.quantization or is_narrow_float(operand) for operand in operands.values())
