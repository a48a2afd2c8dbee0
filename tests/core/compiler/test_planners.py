from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurun_viz.core.compiler import PLANNERS, Lifetime, compile_model
from neurun_viz.core.compiler.planners import Block, compute_extent, compute_peak, plan_first_fit, plan_tight, plan_wic
from neurun_viz.core.compiler.verifier import find_plan_faults
from neurun_viz.core.formats import load
from tests.support.graphs import GraphBuilder
from tests.support.public_data import get_model_parameters

blocks = st.lists(
    st.builds(
        lambda size, first, length: Block(size, first, first + length),
        st.integers(0, 12),
        st.integers(0, 20),
        st.integers(0, 8),
    ),
    max_size=25,
).map(lambda generated: sorted(generated, key=lambda block: block.first))


def has_lifetime_overlap(a, b):
    return a.first <= b.last and b.first <= a.last


def compute_reference_offsets(blocks, order):
    """Reference implementation: try every offset."""
    offsets = {}
    for index in order:
        block, offset = blocks[index], 0
        occupied = {
            byte
            for other, start in offsets.items()
            if has_lifetime_overlap(block, blocks[other])
            for byte in range(start, start + blocks[other].size)
        }
        while occupied.intersection(range(offset, offset + block.size)):
            offset += 1
        offsets[index] = offset
    return [offsets[index] for index in range(len(blocks))]


@given(blocks)
def test_first_fit_and_wic_match_reference(blocks):
    indices = range(len(blocks))
    assert plan_first_fit(blocks) == compute_reference_offsets(blocks, indices)
    assert plan_wic(blocks) == compute_reference_offsets(blocks, sorted(indices, key=lambda index: -blocks[index].size))


@given(blocks)
def test_tight_size_is_between_lower_bound_and_wic(blocks):
    offsets = plan_tight(blocks)
    for (a, a_offset), (b, b_offset) in combinations(zip(blocks, offsets, strict=True), 2):
        assert not (has_lifetime_overlap(a, b) and max(a_offset, b_offset) < min(a_offset + a.size, b_offset + b.size))
    bound = max(sum(b.size for b in blocks if b.first <= time <= b.last) for time in range(30))
    assert (
        compute_peak(blocks)[0] == bound <= compute_extent(blocks, offsets) <= compute_extent(blocks, plan_wic(blocks))
    )


def test_exhausted_search_budget_avoids_overlap(monkeypatch):
    rng = np.random.default_rng(0)
    dense_blocks = [Block(int(rng.integers(1, 99)), time, time + int(rng.integers(60))) for time in range(150)]
    unlimited_offsets = plan_wic(dense_blocks)
    monkeypatch.setattr("neurun_viz.core.compiler.planners._MAX_SEARCH_STEPS", 0)
    monkeypatch.setattr("neurun_viz.core.compiler.planners._MIN_BLOCK_STEPS", 2)
    offsets = plan_wic(dense_blocks)
    assert offsets != unlimited_offsets
    for (a, a_offset), (b, b_offset) in combinations(zip(dense_blocks, offsets, strict=True), 2):
        assert not (has_lifetime_overlap(a, b) and max(a_offset, b_offset) < min(a_offset + a.size, b_offset + b.size))


def make_five_operation_model():
    builder = GraphBuilder()
    a = builder.add_operation(
        "FULLY_CONNECTED", builder.add_input((1, 8)), builder.add_constant(np.eye(8, dtype=np.float32))
    )
    d = builder.add_operation("ADD", builder.add_operation("RELU", a), builder.add_operation("TANH", a))
    return builder.build_model(builder.add_operation("ADD", d, builder.add_constant(np.ones((1, 8), np.float32))))


@pytest.mark.parametrize("planner", PLANNERS)
def test_planner_offsets_for_five_operations(planner):
    plan = compile_model(make_five_operation_model(), planner=planner)
    (arena,) = plan.graphs[0].arenas
    offsets = [allocation.offset for allocation in arena.allocations.values()]
    expected = (160, [0, 32, 64, 96, 128]) if planner == "bump" else (96, [0, 32, 64, 0, 32])
    assert (plan.arena_bytes, offsets) == expected
    assert (plan.lower_bound_bytes, arena.peak_operation, arena.live_at_peak) == (96, 2, (2, 3, 4))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"offset": 16}, "%2 and %3 overlap"),
        ({"offset": 96}, "outside the arena"),
        ({"lifetime": Lifetime(1, 2)}, "%3 is live outside the lifetime"),
        ({"size": 16}, "%3 has no allocation"),
    ],
)
def test_verifier_detects_invalid_allocation(change, message):
    plan = compile_model(make_five_operation_model())
    graph, (arena,) = plan.graphs[0], plan.graphs[0].arenas
    assert not list(find_plan_faults(graph, plan.target))
    invalid = replace(arena, allocations={**arena.allocations, 3: replace(arena.allocations[3], **change)})
    assert message in "\n".join(find_plan_faults(replace(graph, arenas=(invalid,)), plan.target))


def test_overlapping_allocations_abort_compilation(monkeypatch):
    monkeypatch.setitem(PLANNERS, "bump", lambda blocks: [0] * len(blocks))
    with pytest.raises(AssertionError, match=r"memory-planning produced invalid graph 0: .* overlap"):
        compile_model(make_five_operation_model(), planner="bump")


@pytest.mark.parametrize("path", get_model_parameters("*.tflite"))
def test_default_planner_is_within_one_percent_of_bound(path):
    plan = compile_model(load(path))
    bound = 0
    for graph in plan.graphs:
        live = np.zeros(len(graph.order) + 1, np.int64)
        for index, lifetime in graph.lifetimes.items():
            if index not in graph.dynamic:
                operand = graph.graph.operands[index]
                size = operand.shape.element_count * operand.dtype.numpy.itemsize
                live[lifetime.first : lifetime.last + 1] += -(-size // 16) * 16
        bound += live.max()
    assert plan.lower_bound_bytes == bound <= plan.arena_bytes <= 1.01 * bound
    assert plan.arena_bytes <= plan.recompile(planner="wic").arena_bytes
