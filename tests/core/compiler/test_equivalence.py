"""Every target and planner preserves def-use links, avoids overlaps and produces identical values."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neurun_viz.core.compiler import PLANNERS, TARGETS, Backend, State, Target, compile_model
from neurun_viz.core.formats import load
from neurun_viz.core.inputs import prepare_inputs
from neurun_viz.core.runtime.execution_settings import configure_execution
from neurun_viz.core.runtime.executor import Executor
from neurun_viz.core.runtime.steps import StopError
from tests.support.graphs import GraphBuilder
from tests.support.public_data import get_model_parameters

MIXED = Target(
    "mixed",
    (
        Backend("first", "NCHW", sub_tensors=True, shares_memory=True, alignment=1),
        Backend("second", "NCHW", sub_tensors=True, alignment=128),
        Backend("cpu", sub_tensors=True),
    ),
)


def make_random_model(rng):
    builder = GraphBuilder()
    live = [builder.add_input((1, int(rng.integers(1, 3)), 2, int(rng.integers(1, 3)))) for _ in range(2)]
    constants = {}
    for _ in range(rng.integers(1, 25)):
        x = live[-1 - int(rng.integers(min(len(live), 5)))]
        dims, choice = builder.get_dims(x), rng.integers(8)
        peers = [other for other in live if builder.get_dims(other) == dims]
        if choice < 2 and np.prod(dims) < 200:
            axis, parts = int(rng.integers(-3, 4)), rng.permutation(peers)[:3].tolist()
            joined = list(dims)
            joined[axis] *= len(parts)
            live.append(builder.add_operation("CONCATENATION", *parts, dims=tuple(joined), axis=axis))
        elif choice == 2:
            live.append(builder.add_operation("SUB", x, int(rng.choice(peers))))
        elif choice == 3:
            if dims not in constants:
                constants[dims] = [builder.add_constant(rng.random(dims, np.float32))]
                constants[dims].append(builder.add_operation("NEG", constants[dims][0]))
            live.append(builder.add_operation("MUL", x, int(rng.choice(constants[dims]))))
        elif choice == 4:
            transposed = (dims[0], *dims[:0:-1])
            live.append(
                builder.add_operation(
                    "RESHAPE", x, builder.add_constant(np.array(transposed, np.int32)), dims=transposed
                )
            )
        else:
            live.append(builder.add_operation("SIN", x) if choice == 5 else builder.add_pool(x))
    return builder.build_model(live[-1], *rng.choice(live, 2).tolist())


def record_values(plan, inputs):
    """Return the bytes of each write to a file operand, and the outputs or the stop message."""
    executor, values = Executor(plan), []
    with configure_execution(plan.model.limits):
        executor.begin_invocation(inputs)
        try:
            while not executor.finished:
                values += [
                    (key, value.shape, value.tobytes())
                    for key, value in executor.step().writes.items()
                    if not isinstance(key, str) and key[1] in plan.model.graphs[key[0]].operands
                ]
        except StopError as stop:
            return values, str(stop)
        return values, [output.tobytes() for output in executor.get_outputs()]


def check_links(graph):
    uses = {index: set() for index in graph.operands}
    definitions = dict.fromkeys(graph.operands)
    for operation_index, operation in graph.operations.items():
        for slot, index in enumerate(operation.inputs):
            uses[index].add((operation_index, slot))
        definitions |= dict.fromkeys(operation.outputs, operation_index)
    assert uses == {index: set(operand.uses) for index, operand in graph.operands.items()}
    assert definitions == {index: operand.definition for index, operand in graph.operands.items()}


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from(list(PLANNERS)))
def test_random_graph_values_match_interpreter(seed, planner):
    rng = np.random.default_rng(seed)
    model = make_random_model(rng)
    inputs = prepare_inputs(model, []).frames[0]
    expected = record_values(compile_model(model, interpret=True), inputs)
    assert isinstance(expected[1], list)
    random_overrides = [
        f"{operation_index}={rng.choice(list(MIXED.backends_by_name))}" for operation_index in model.graph.operations
    ]
    for target, overrides in (("cpu", ()), ("acl_cl", ()), (MIXED, ()), (MIXED, random_overrides)):
        plan = compile_model(model, target, planner, overrides=overrides)
        assert plan.state is State.COMPILED
        for snapshot in plan.snapshots:
            check_links(snapshot.graphs[0].graph)
        for arena in plan.graphs[0].arenas:
            for a, b in combinations(arena.allocations.values(), 2):
                lifetimes_overlap = a.lifetime.first <= b.lifetime.last and b.lifetime.first <= a.lifetime.last
                assert not (lifetimes_overlap and a.offset < b.offset + b.size and b.offset < a.offset + a.size)
        assert record_values(plan, inputs) == expected


def check_every_plan(path, planners):
    model = load(path)
    inputs = prepare_inputs(model, []).frames[0]
    model = model.bind({index: value.shape for index, value in inputs.items()})
    expected = record_values(compile_model(model, interpret=True), inputs)
    for target in TARGETS:
        for planner in planners:
            assert record_values(compile_model(model, target, planner), inputs) == expected, (target, planner)


@pytest.mark.parametrize(
    "path", get_model_parameters("*split_concat*", "mww__v2_vad*", "*while*", "burn__loop*", "*Resnet_q*")
)
def test_public_model_values_match_across_targets(path):
    check_every_plan(path, ["tight"])


@pytest.mark.slow
@pytest.mark.parametrize("path", get_model_parameters("*.tflite", "*.circle", "*.onnx"))
def test_public_model_values_match_across_planners(path):
    check_every_plan(path, PLANNERS)
