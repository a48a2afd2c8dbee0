"""An nnpackage's pipeline as plain data, for the worker in which LiteRT runs its models."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from neurun_viz.core.ir import Graph, Quantization
from neurun_viz.core.support.arrays import Array


class PipelineConversion(NamedTuple):
    """An operation between two models of a pipeline."""

    type: str
    dtype: np.dtype[Any]
    dims: tuple[int, ...] | None
    quantization: Quantization | None

    def apply(self, value: Array) -> Array:
        if self.type == "RESHAPE":
            return value.reshape(self.dims)
        assert self.quantization is not None
        scale, zero_point = self.quantization.broadcast_parameters(value.shape)
        if self.type == "DEQUANTIZE":
            return (scale.astype(np.float64) * (value - zero_point)).astype(np.float32)
        scaled, limits = (value / scale).astype(np.float64), np.iinfo(self.dtype)
        rounded = np.trunc(scaled + np.copysign(0.5, scaled))
        return (rounded + zero_point).clip(limits.min, limits.max).astype(self.dtype)


class PipelineStep(NamedTuple):
    inputs: tuple[int | None, ...]
    outputs: tuple[int | None, ...]
    action: int | PipelineConversion
    """The index of the model to run, or a conversion."""


def list_pipeline_steps(graph: Graph, stages: Sequence[int]) -> list[PipelineStep]:
    """`stages` are the indices of the operations that call a model."""
    steps = []
    for operation_index, operation in graph.operations.items():
        action: int | PipelineConversion
        if operation_index in stages:
            action = stages.index(operation_index)
        else:
            source, result = (graph.operands[i] for i in (*operation.inputs, *operation.outputs) if i is not None)
            quantization = result.quantization or source.quantization
            action = PipelineConversion(operation.type, result.dtype.numpy, result.shape.static_dims, quantization)
        steps.append(PipelineStep(operation.inputs, operation.outputs, action))
    return steps
