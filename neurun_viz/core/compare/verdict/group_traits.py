"""Properties of the operations between paired operands that determine the comparison tolerance."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

from neurun_viz.core.compare.base.model_run import ModelRun
from neurun_viz.core.compare.base.tensor import is_narrow_float
from neurun_viz.core.ir import DataType, Operand, Operation
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import get_traits


@dataclass(frozen=True)
class GroupTraits:
    """Accumulated over all operations between a paired operand and its paired ancestors."""

    rounding_count: int = 0
    """The number of unpaired integer roundings on the longest path."""
    has_narrow_floats: bool = False
    has_weights: bool = False
    integer_weights: frozenset[DataType] = frozenset()
    skip_reason: str | None = None
    """Why the group cannot be rerun on other inputs."""
    has_unknown_input: bool = False
    """Whether the group reads an input whose reference value is unknown."""

    def __or__(self, other: GroupTraits) -> GroupTraits:
        return GroupTraits(
            max(self.rounding_count, other.rounding_count),
            self.has_narrow_floats or other.has_narrow_floats,
            self.has_weights or other.has_weights,
            self.integer_weights | other.integer_weights,
            self.skip_reason or other.skip_reason,
            self.has_unknown_input or other.has_unknown_input,
        )


def compute_group_traits(
    run: ModelRun, paired: Container[int], unknown_inputs: Iterable[int] = ()
) -> dict[int, GroupTraits]:
    """Return the traits by operand index. `unknown_inputs` may have other values in the reference."""
    traits = dict.fromkeys(unknown_inputs, GroupTraits(has_unknown_input=True))
    supplied = {index for _, (_, index) in run.interventions.supplied}
    for operation in run.structure.operations:
        inherited = GroupTraits()
        for index in operation.inputs:
            if index in traits and index not in paired and index not in run.structure.shape_operands:
                rounding_count = traits[index].rounding_count + _has_rounding_producer(run, index)
                inherited |= replace(traits[index], rounding_count=rounding_count)
        local = _compute_local_traits(run, operation)
        if supplied.intersection(operation.outputs):
            local = replace(local, skip_reason="its output was supplied")
        total = replace(inherited | local, rounding_count=inherited.rounding_count + local.rounding_count)
        traits.update((index, total) for index in operation.outputs if index is not None)
    return traits


def _compute_local_traits(run: ModelRun, operation: Operation) -> GroupTraits:
    operands, kind = run.graph.operands, run.structure.kinds[operation.index]
    io_operands = [operands[index] for index in operation.inputs + operation.outputs if index is not None]
    subgraph_operands = [
        o for graph_index in operation.subgraphs.values() for o in run.plan.model.graphs[graph_index].operands.values()
    ]
    weights = [operands[index] for index in run.structure.get_constant_inputs(operation)]
    integer_dtypes = frozenset(
        o.dtype
        for o in weights
        if _is_rounded(o) and o.dtype.bits <= 16 and (run.structure.is_layer(operation) or o.quantization)
    )
    has_internal_rounding = bool(integer_dtypes) and (
        kind is Kind.RECURRENT or (kind is not Kind.OTHER and io_operands[0].dtype.is_float)
    )
    has_internal_rounding |= any(map(_is_rounded, subgraph_operands))
    skip_reason = None
    if get_traits(operation).is_random:
        skip_reason = "its output is random"
    elif operation.type in run.interventions.functions:
        skip_reason = "a registered function computes it"
    return GroupTraits(
        int(has_internal_rounding),
        any(map(is_narrow_float, io_operands + subgraph_operands)),
        any(o.dtype.is_float or o.quantization is not None for o in weights),
        integer_dtypes,
        skip_reason,
    )


def _has_rounding_producer(run: ModelRun, index: int) -> bool:
    """Whether the producer of operand `index` rounds values instead of only moving them."""
    structure, operands = run.structure, run.graph.operands
    producer = structure.get_producer(index)
    if producer is None or not (_is_rounded(operands[index]) and structure.is_data(index)):
        return False
    quantizations = (operands[source].quantization for source in structure.get_data_inputs(producer))
    return structure.kinds[producer.index] is not Kind.MOVEMENT or any(
        quantization is not None and quantization != operands[index].quantization for quantization in quantizations
    )


def _is_rounded(operand: Operand) -> bool:
    return operand.dtype.is_integer and (operand.quantization is not None or operand.dtype.bits <= 8)
