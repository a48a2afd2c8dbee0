from dataclasses import replace

import numpy as np
import pytest

from neurun_viz.core.compiler import Lifetime, State, StorageLocation, compile_model
from neurun_viz.core.compiler.verifier import find_plan_faults
from neurun_viz.core.formats import load_bytes
from neurun_viz.core.ir import DataType, Fault, Model, Operation, ParentInfo, Quantization
from neurun_viz.core.support.errors import NeurunError
from tests.support.graphs import GraphBuilder
from tests.support.tflite_writer import TfliteWriter

IMAGE = (1, 4, 4, 2)


def get_operation_types(plan, snapshot=State.COMPILED):
    graph = plan.snapshot(snapshot).graphs[0]
    operations = (graph.graph.operations[index] for index in graph.order)
    return [operation.attributes.get("kind", operation.type) for operation in operations]


def make_fallback_model():
    builder = GraphBuilder()
    return builder.build_model(
        builder.add_pool(builder.add_operation("SIN", builder.add_pool(builder.add_input(IMAGE))))
    )


def test_compile_orders_states_and_preserves_model():
    model = make_fallback_model()
    plan = compile_model(model, "acl_cl")
    states = list(dict.fromkeys(snapshot.state for snapshot in plan.snapshots))
    assert states == [State.NONE, State.LOWERED, State.LINEARIZED, State.COMPILED]
    assert all(snapshot.summary for snapshot in plan.snapshots)
    assert plan.snapshot("LOWERED") is plan.snapshot("Permute elimination")
    assert plan.snapshot("none").graphs[0].graph is model.graph
    assert (len(model.graph.operations), model.graph.outputs) == (3, (3,))
    with pytest.raises(NeurunError, match="Did you mean 'permute-insertion'"):
        plan.snapshot("permute-insert")


def test_cpu_target_inserts_no_operations():
    assert get_operation_types(compile_model(make_fallback_model())) == ["MAX_POOL_2D", "SIN", "MAX_POOL_2D"]


def test_permutes_surround_fallback():
    plan = compile_model(make_fallback_model(), "acl_cl")
    to_nchw, to_nhwc = "NHWC_TO_NCHW", "NCHW_TO_NHWC"
    assert get_operation_types(plan) == [to_nchw, "MAX_POOL_2D", to_nhwc, "SIN", to_nchw, "MAX_POOL_2D", to_nhwc]
    graph = plan.graphs[0]
    assert graph.placements[1].reason == "on cpu: acl_cl does not support SIN"
    assert (graph.locations[1], graph.locations[2]) == (StorageLocation("acl_cl", (0, 3, 1, 2)), StorageLocation("cpu"))
    output = graph.graph.operands[graph.graph.outputs[0]]
    assert (output.origin, output.shape.dims) == (3, IMAGE)
    changes = plan.snapshot("permute-insertion").changes
    assert [(change.effect, change.operation) for change in changes] == [("added", n) for n in (3, 4, 5, 6)]
    assert "%1 is on acl_cl (NCHW), and #1 SIN reads it on cpu (NHWC)" in changes[1].description


def test_verifier_detects_inaccessible_operand():
    plan = compile_model(make_fallback_model(), "acl_cl")
    graph = plan.graphs[0]
    moved = replace(graph, placements={**graph.placements, 0: graph.placements[1]})
    assert list(find_plan_faults(moved, plan.target)) == ["#0 MAX_POOL_2D cannot read %4 from acl_cl"]
    assert "runs before" in next(find_plan_faults(replace(graph, order=graph.order[::-1]), plan.target))


def test_onnx_permutes_for_nhwc_and_copies_for_nchw():
    builder = GraphBuilder(dialect="ai.onnx")
    model = builder.build_model(builder.add_operation("MaxPool", builder.add_input(IMAGE), kernel_shape=(1, 1)))
    assert get_operation_types(compile_model(model, "acl_cl")) == ["COPY", "MaxPool", "COPY"]
    assert get_operation_types(compile_model(model, "acl_neon")) == ["NCHW_TO_NHWC", "MaxPool", "NHWC_TO_NCHW"]


@pytest.mark.parametrize(("dims", "is_retained"), [((1, 1, 1, 8), False), ((1, 2, 4, 1), False), ((1, 2, 1, 4), True)])
def test_redundant_permute_is_eliminated(dims, is_retained):
    builder = GraphBuilder()
    plan = compile_model(
        builder.build_model(builder.add_operation("RESHAPE", builder.add_pool(builder.add_input(dims)), dims=(8,))),
        "acl_cl",
    )
    assert get_operation_types(plan, "permute-insertion")[1:4] == ["MAX_POOL_2D", "NCHW_TO_NHWC", "RESHAPE"]
    assert ("NCHW_TO_NHWC" in get_operation_types(plan)) == is_retained
    assert len(plan.snapshot("permute-elimination").changes) == (not is_retained)


def test_backends_that_share_memory_need_no_copies():
    builder = GraphBuilder()
    dense = builder.add_operation(
        "FULLY_CONNECTED", builder.add_input((1, 2)), builder.add_constant(np.eye(2, dtype=np.float32))
    )
    plan = compile_model(builder.build_model(builder.add_operation("SIN", dense), dense), "xnnpack")
    assert get_operation_types(plan, "permute-insertion").count("COPY") == 2
    assert (get_operation_types(plan), plan.graphs[0].graph.outputs) == (["FULLY_CONNECTED", "SIN"], (3, 2))
    assert "share their memory" in plan.snapshot("permute-elimination").changes[0].description


def test_constant_is_cloned_per_backend():
    builder = GraphBuilder()
    x, shared = builder.add_input((4,)), builder.add_constant(np.ones(4, np.float32))
    y = builder.add_operation(
        "POW", builder.add_operation("POW", builder.add_operation("ADD", x, shared), shared), shared
    )
    model = builder.build_model(y)
    model.graph.update_operand(shared, is_sparse=True)
    plan = compile_model(model, "acl_cl")
    (change,) = plan.snapshot("constant-insertion").changes
    graph = plan.graphs[0].graph
    assert [graph.operations[index].inputs[1] for index in range(3)] == [shared, change.operand, change.operand]
    clone = graph.operands[change.operand]
    assert (clone.origin, clone.constant, clone.is_sparse) == (shared, graph.operands[shared].constant, True)


def test_operand_elimination_retains_inputs_and_intermediates():
    builder = GraphBuilder()
    unused_input = builder.add_input((1,))
    unused = builder.add_operand((1,))
    inner = builder.add_operand((0,))
    plan = compile_model(
        builder.build_model(builder.add_operation("LSTM", builder.add_input((1,)), intermediates=(inner,)))
    )
    assert [change.operand for change in plan.snapshot("unused-operand-elimination").changes] == [unused]
    assert {unused_input, inner} < plan.graphs[0].graph.operands.keys()


def test_arena_contains_only_static_activations():
    builder = GraphBuilder()
    x, state = builder.add_input((3,)), builder.add_operand((3,), is_variable=True)
    widened = builder.add_operation("DEQUANTIZE", builder.add_constant(np.ones(3, np.float16)), dtype=DataType.FLOAT32)
    noise = builder.add_operation("RANDOM_UNIFORM", builder.add_constant(np.array([3], np.int32)), dims=(3,))
    summed = builder.add_operation("ADD_N", x, builder.add_operation("NEG", widened), noise, state)
    dynamic = builder.add_operation("WHERE", summed, dims=(None, 1))
    narrow = builder.add_operation("Mystery", summed, dtype=DataType.INT4)
    plan = compile_model(builder.build_model(dynamic, narrow))
    graph = plan.graphs[0]
    assert (plan.state, graph.folded, graph.dynamic) == (State.COMPILED, {0, 2}, {dynamic})
    sizes = {index: allocation.size for index, allocation in graph.arenas[0].allocations.items()}
    assert sizes == {noise: 12, summed: 12, narrow: 3}
    assert "1 dynamic operand left out" in plan.snapshots[-1].summary


def test_nested_concatenations_share_one_allocation():
    builder = GraphBuilder()
    x = builder.add_input(IMAGE)
    a, b, c = builder.add_pool(x), builder.add_pool(x), builder.add_pool(x)
    inner = builder.add_operation("CONCATENATION", a, b, dims=(1, 4, 4, 4), axis=-1)
    outer = builder.add_operation("CONCATENATION", c, inner, dims=(1, 4, 4, 6), axis=3)
    plan = compile_model(builder.build_model(builder.add_pool(outer), builder.add_pool(a)), "acl_cl")
    graph = plan.graphs[0]
    parents = [graph.graph.operands[index].parent_info for index in (a, b, inner, outer)]
    second = (0, 0, 0, 2)
    assert parents == [ParentInfo(inner, (0,) * 4), ParentInfo(inner, second), ParentInfo(outer, second), None]
    assert graph.in_place == {3, 4}
    allocations = graph.arenas[0].allocations
    assert not allocations.keys() & {a, b, c, inner}
    assert allocations[outer].lifetime == Lifetime(graph.order.index(0), graph.order.index(6))
    assert plan.snapshot("lowered").graphs[0].graph.operands[a].parent_info is None


@pytest.mark.parametrize(
    ("second", "options", "reason"),
    [
        ("same", {}, "%1 is a duplicate input"),
        ("constant", {}, "is a constant"),
        ("other", {"fused_activation_function": "RELU"}, "fused activation"),
        ("other", {"quantization": Quantization.per_tensor(2.0)}, "differ in scale"),
        ("other", {"dtype": DataType.UINT8}, "%1 is int8 and the output uint8"),
        ("other", {"dims": (2, 5)}, "total 4 on axis 1, expected 5"),
        ("other", {"dims": (3, 4)}, "does not match"),
        ("other", {"axis": 2}, "axis 2 is out of range"),
        ("claimed", {}, "another concatenation"),
    ],
)
def test_concatenation_copies_incompatible_inputs(second, options, reason):
    builder = GraphBuilder()
    x = builder.add_input((2, 2), DataType.INT8, quantization=Quantization.per_tensor(1.0))
    a = builder.add_operation("RELU", x)
    b = {"same": a, "constant": builder.add_constant(np.ones((2, 2), np.int8))}.get(second) or builder.add_operation(
        "RELU", x
    )
    if second == "claimed":
        builder.add_operation("CONCATENATION", b, builder.add_operation("RELU", x), dims=(4, 2), axis=0)
    joined = builder.add_operation("CONCATENATION", a, b, **{"dims": (2, 4), "axis": 1, **options})
    graph = compile_model(builder.build_model(joined), "acl_cl").graphs[0]
    index = graph.graph.operands[joined].definition
    assert index not in graph.in_place
    assert graph.graph.operands[a].parent_info is None
    assert reason in graph.placements[index].reason


def test_linearization_reports_reordering():
    builder = GraphBuilder()
    x, a, b = builder.add_input((1,)), builder.add_operand((1,)), builder.add_operand((1,))
    builder.graph.add_operation(Operation(0, "SIN", (a,), (b,)))
    builder.graph.add_operation(Operation(1, "COS", (x,), (a,)))
    plan = compile_model(builder.build_model(b))
    assert plan.graphs[0].order == (1, 0)
    assert [change.operation for change in plan.snapshot("linearization").changes] == [1]


def test_subgraphs_have_separate_arenas_and_overrides():
    graphs = []
    for index in range(2):
        builder = GraphBuilder(index)
        graphs.append(builder.build_model(builder.add_operation("RELU", builder.add_input((16,)))).graph)
    plan = compile_model(Model(tuple(graphs), "tflite"), "acl_cl", overrides=["g1#0=cpu"])
    assert [[arena.backend for arena in graph.arenas] for graph in plan.graphs] == [["acl_cl", "cpu"], ["cpu"]]
    assert plan.arena_bytes == plan.lower_bound_bytes == 4 * 64


def test_invalid_model_is_not_compiled():
    builder = GraphBuilder()
    a, b = builder.add_operand((1,)), builder.add_operand((1,))
    builder.graph.add_operation(Operation(0, "SIN", (a,), (b,)))
    builder.graph.add_operation(Operation(1, "COS", (b,), (a,)))
    plan = compile_model(builder.build_model(b))
    assert (plan.state, plan.graphs[0].order) == (State.NOT_COMPILED, (0, 1))
    assert "depends on itself" in plan.reason
    with pytest.raises(NeurunError, match="never reached LOWERED"):
        plan.snapshot(State.LOWERED)
    assert "short buffer" in compile_model(replace(make_fallback_model(), faults=(Fault("short buffer"),))).reason


def test_recompile_retains_other_settings():
    plan = compile_model(make_fallback_model(), "acl_cl", "bump", overrides=["0=cpu", "2=acl_cl"], interpret=True)
    assert (plan.state, plan.arena_bytes) == (State.NOT_COMPILED, 0)
    plan = plan.recompile(interpret=False)
    assert (plan.target.name, plan.planner, plan.graphs[0].placements[0].backend) == ("acl_cl", "bump", "cpu")
    moved = plan.recompile(target="npu")
    assert moved.graphs[0].placements[0].reason == "on cpu: the override 0=cpu"
    assert moved.notes == ("dropped the override '2=acl_cl': npu has no such backend",)
    with pytest.raises(TypeError, match="planer"):
        plan.recompile(planer="wic")


def test_bind_recompiles_and_caches():
    from onnx import TensorProto, helper

    value_infos = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 4])] for name in "xy"]
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "main", *value_infos)
    plan = compile_model(load_bytes(helper.make_model(graph).SerializeToString()), "acl_cl", "bump")
    assert plan.graphs[0].placements[0].reason == "on cpu: acl_cl requires static shapes, %0 is n×4"
    bound = plan.bind({0: (4, 4)})
    assert (plan.arena_bytes, bound.arena_bytes, bound.planner) == (0, 3 * 64, "bump")
    assert plan.bind({0: (4, 4)}) is bound.bind({0: (4, 4)}) is bound
    assert bound.bind({0: (8, 4)}).arena_bytes == 3 * 128


def test_unknown_operation_falls_back_to_cpu():
    writer = TfliteWriter()
    writer.add_operator("Mystery", [writer.add_input([4])], [writer.add_output([4])], custom=b"")
    plan = compile_model(load_bytes(writer.to_bytes()), "npu")
    assert (plan.state, plan.graphs[0].placements[0].reason) == (State.COMPILED, "on cpu: npu does not support Mystery")
