"""Fault injection for the comparison tests."""

from dataclasses import replace

import numpy as np

import neurun_viz as nv
from neurun_viz.core.ir import Constant, Graph, Quantization


def replace_operand(model, index, **fields):
    graph = model.graph.clone()
    graph.update_operand(index, **fields)
    return replace(model, graphs=(graph, *model.graphs[1:]), binder=None)


def transform_constant(model, index, transform):
    return replace_operand(
        model, index, constant=Constant.from_array(transform(model.graph.operands[index].constant.value.copy()))
    )


def multiply_scale(model, index, factor):
    old = model.graph.operands[index].quantization
    scales = old.scales * np.float32(factor)
    return replace_operand(model, index, quantization=Quantization(scales, old.zero_points, old.axis))


def rename_operands(model, name=lambda operand: ""):
    old, graph = model.graph, Graph()
    for operand in old.operands.values():
        graph.add_operand(replace(operand, name=name(operand)))
    for operation in old.operations.values():
        graph.add_operation(operation)
    graph.inputs, graph.outputs = old.inputs, old.outputs
    return replace(model, graphs=(graph, *model.graphs[1:]), signatures={}, binder=None)


def dump_values(model, inputs=None, seed=0):
    """Return every input and result by key, as in a device dump."""
    debugger = nv.Debugger(nv.compile(model), inputs, seed=seed)
    assert debugger.run() is None
    graph = model.graph
    indices = [i for i, operand in graph.operands.items() if i in graph.inputs or operand.definition is not None]
    return {graph.keys[index]: debugger.value(f"%{index}") for index in indices}


def find_weighted_layers(model):
    """Return the operations whose weights no other operation uses."""
    operands = model.graph.operands
    kinds = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "Conv", "Gemm", "MatMul")
    return [
        operation
        for operation in model.graph.operations.values()
        if operation.type in kinds
        and all(operands[i].is_constant and len(operands[i].uses) == 1 for i in operation.inputs[1:] if i)
    ]


def inject_fault(model, rng, kind):
    """Return the model with a fault of `kind` in a random layer, and that layer's operation index."""
    operands, candidates = model.graph.operands, find_weighted_layers(model)
    biased = [op for op in candidates if len(op.inputs) > 2 and op.inputs[2] is not None]
    if kind == "bias":
        kind, candidates = ("bias", biased) if biased else ("weight", candidates)
    operation = candidates[rng.integers(len(candidates))]
    weights, result = operands[operation.inputs[1]], operands[operation.outputs[0]]
    factor = rng.uniform(1.1, 2) ** rng.choice([-1, 1])
    if kind == "scale" and weights.quantization is not None:
        return multiply_scale(model, rng.choice([weights.index, result.index]), factor), operation.index
    if kind == "scale":
        return transform_constant(model, weights.index, lambda w: w * w.dtype.type(factor)), operation.index

    def perturb_values(values):
        # Up to 1% of the weights, and at least one, change by at least half the peak magnitude.
        count = rng.integers(1, values.size // (100 if kind == "weight" else 8) + 2)
        indices = rng.choice(values.size, count, replace=False)
        size = np.abs(values.astype(np.float64)).max() * rng.uniform(0.5, 1)
        if values.dtype.itemsize == 1:
            values.flat[indices] ^= 0x40
        else:
            values.flat[indices] += (size * rng.choice([-1, 1], count)).astype(values.dtype)
        return values

    return transform_constant(model, operation.inputs[1 if kind == "weight" else 2], perturb_values), operation.index


def write_corrupted_dump(model, rng, path, seed):
    """Write a dump with up to 1% of one result corrupted, and return its producer's operation index."""
    values, graph = dump_values(model, seed=seed), model.graph
    results = [o for o in graph.operands.values() if o.definition is not None]
    operand = results[rng.integers(len(results))]
    value = values[graph.keys[operand.index]] = values[graph.keys[operand.index]].copy()
    indices = rng.choice(value.size, rng.integers(1, value.size // 100 + 2), replace=False)
    if value.dtype.kind == "f":
        value.flat[indices] += value.dtype.type(0.05 * np.abs(value).max() + 1e-3)
    else:
        value.flat[indices] ^= 0x10
    np.savez(path, **values)
    return operand.definition
