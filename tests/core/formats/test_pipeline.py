import json

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import neurun_viz as nv
from neurun_viz.core.support.errors import ModelError
from neurun_viz.examples import EXAMPLES
from tests.core.formats.test_nnpackage import write_directory, write_zip
from tests.support.command_line import run_cli
from tests.support.tflite_writer import TfliteWriter

X = np.float32([1.3, -2.6, 5.1, 0.4])
CHAIN = {"pkg-inputs": ["0:0:0"], "pkg-outputs": ["1:0:0"], "model-connect": [{"from": "0:0:0", "to": ["1:0:0"]}]}
INT8 = {"dtype": "int8", "scale": 0.1, "zero_point": -3}


def make_doubler(shape=(4,), signature=None, **details):
    writer = TfliteWriter()
    x, y = writer.add_input(shape, name="x", **details), writer.add_output(shape, name="y", **details)
    writer.add_operator("ADD", [x, x], [y], "AddOptions")
    for tensor in writer.graph.tensors:
        tensor.shapeSignature = signature
    return writer.to_bytes()


def make_subtractor():
    writer = TfliteWriter()
    inputs = [writer.add_input([4], name=name) for name in "ab"]
    writer.add_operator("SUB", inputs, [writer.add_output([4], name="difference")], "SubOptions")
    return writer.to_bytes()


def make_accumulator():
    writer = TfliteWriter()

    def add_handle():
        handle = writer.add_tensor([], "resource")
        writer.add_operator("VAR_HANDLE", [], [handle], "VarHandleOptions", container="", shared_name="sum")
        return handle

    x, y, previous = writer.add_input([4], name="x"), writer.add_output([4], name="y"), writer.add_tensor([4])
    writer.add_operator("CALL_ONCE", [], [], "CallOnceOptions", init_subgraph_index=1)
    handle = add_handle()
    writer.add_operator("READ_VARIABLE", [handle], [previous])
    writer.add_operator("ADD", [x, previous], [y], "AddOptions")
    writer.add_operator("ASSIGN_VARIABLE", [handle, y], [])
    writer.add_graph()
    writer.add_operator("ASSIGN_VARIABLE", [add_handle(), writer.add_constant(np.zeros(4, np.float32))], [])
    return writer.to_bytes()


@pytest.fixture
def write_package(tmp_path):
    def write(models, connections=CHAIN, write_files=write_directory):
        files = {f"m{index}.tflite": content for index, content in enumerate(models)}
        manifest = json.dumps({"models": list(files)} | connections).encode()
        return write_files(tmp_path / "package", files | {"metadata/MANIFEST": manifest})

    return write


def run_litert(content, *inputs):
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def run_package(path, inputs, target=None):
    debugger = nv.Debugger(nv.compile(nv.load(path), target), inputs)
    assert debugger.run() is None and not debugger.timeline.history.executor.notes
    comparison = nv.compare(path, "litert", inputs)
    assert comparison.first_divergence is None and comparison.incomplete is None
    return debugger


@pytest.mark.parametrize("write_files", [write_directory, write_zip])
@pytest.mark.parametrize("target", ["cpu", "acl_cl"])
def test_pipeline_follows_connections_in_any_model_order(write_package, write_files, target):
    connections = {
        "pkg-inputs": ["0:0:1", "1:0:0"],
        "pkg-outputs": ["2:0:0", "0:0:0", "1:0:0"],
        "model-connect": [{"from": "1:0:0", "to": ["0:0:0", "2:0:0"]}],
    }
    path = write_package([make_subtractor(), make_doubler(), make_doubler()], connections, write_files)
    outputs = run_package(path, {"x": X, "b": -X}, target).outputs
    assert list(outputs) == ["m2.tflite/y", "difference", "m1.tflite/y"]
    np.testing.assert_array_equal(list(outputs.values()), [4 * X, 2 * X + X, 2 * X])


def test_pipeline_preserves_operation_indices(write_package):
    loop = EXAMPLES["loop"].model.read_bytes()
    single_model = nv.load(EXAMPLES["loop"].model)
    inputs = nv.prepare_inputs(single_model, []).frames[0]
    ports = {
        f"pkg-{role}": [f"{model}:0:{i}" for model in (0, 1) for i in range(len(getattr(single_model.graph, role)))]
        for role in ("inputs", "outputs")
    }
    values = [*inputs.values()] * 2
    debugger = run_package(write_package([loop, loop], ports), {f"%{i}": v for i, v in enumerate(values)})
    for actual, expected in zip(debugger.outputs.values(), run_litert(loop, *inputs.values()) * 2, strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert debugger.names.get_operation((4, 1)).subgraphs == {"cond": 5, "body": 6}
    for graph, original in zip(debugger.plan.model.graphs[4:], single_model.graphs, strict=True):
        assert [*map(str, graph.operations.values())] == [*map(str, original.operations.values())]


def test_pipeline_isolates_variables_per_model(write_package):
    debugger = run_package(write_package([make_accumulator()] * 2), [{"x": np.ones(4, np.float32)}] * 3)
    assert debugger.value("y").tolist() == [1 + 2 + 3] * 4


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, INT8),
        (INT8, {}),
        (INT8, INT8 | {"scale": 0.25}),
        (INT8, {"dtype": "uint8", "scale": 0.3, "zero_point": 128}),
    ],
)
def test_connection_preserves_real_values(write_package, first, second):
    def encode(real, details):
        if not details:
            return real
        return (np.round(real / details["scale"]) + details["zero_point"]).astype(details["dtype"])

    models = [make_doubler(**first), make_doubler(**second)]
    (intermediate,) = run_litert(models[0], encode(X, first))
    real = (intermediate.astype(np.float32) - first.get("zero_point", 0)) * first.get("scale", 1)
    debugger = run_package(write_package(models), {"x": encode(X, first)})
    np.testing.assert_array_equal(debugger.value("y"), *run_litert(models[1], encode(real, second)), strict=True)
    assert bool(debugger.plan.model.notes) == bool(first and second)


@pytest.mark.parametrize(
    ("first", "second", "input_shape", "output_shape"),
    [
        ({}, {"shape": (1, 4)}, (4,), (1, 4)),
        ({}, {"shape": (1,), "signature": [-1]}, (4,), (4,)),
        ({"shape": (1,), "signature": [-1]}, {"shape": (1,), "signature": [-1]}, (4,), (4,)),
    ],
)
def test_shapes_propagate_across_connections(write_package, first, second, input_shape, output_shape):
    path = write_package([make_doubler(**first), make_doubler(**second)])
    actual = run_package(path, {"x": X.reshape(input_shape)}).value("y")
    np.testing.assert_array_equal(actual, 4 * X.reshape(output_shape), strict=True)


def make_edges(*edges):
    return {"model-connect": [{"from": source, "to": [target]} for source, target in edges]}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (make_edges(), r"input 1:0:0 \(x of package/m1.tflite\) is not connected"),
        ({"pkg-inputs": []}, "input 0:0:0 .* is not connected"),
        ({"pkg-outputs": []}, "pkg-outputs is missing or empty"),
        ({"pkg-outputs": "1:0:0"}, "pkg-outputs must be a list"),
        ({"pkg-outputs": ["1:0"]}, "expects \"MODEL:SUBGRAPH:POSITION\", got '1:0'"),
        ({"pkg-outputs": ["2:0:0"]}, "output 2:0:0 does not exist: the package has 2 models"),
        ({"pkg-outputs": ["1:1:0"]}, "has 1 subgraph"),
        (make_edges(("0:0:0", "1:0:1")), "input 1:0:1 does not exist.* has 1 input"),
        ({"model-connect": [{"from": "0:0:0"}]}, 'expects "from" and "to"'),
        ({"pkg-inputs": ["0:0:0", "1:0:0"]}, "input 1:0:0 has two sources"),
        ({"pkg-inputs": []} | make_edges(("0:0:0", "1:0:0"), ("1:0:0", "0:0:0")), "has the cycle"),
    ],
)
def test_invalid_connections_are_rejected(write_package, changes, cause):
    with pytest.raises(ModelError, match=cause):
        nv.load(write_package([make_doubler()] * 2, CHAIN | changes))


@pytest.mark.parametrize(("details", "cause"), [({"shape": (5,)}, "shape"), ({"dtype": "int32"}, "dtype")])
def test_incompatible_ports_are_rejected(write_package, details, cause):
    assert (
        f"{cause} mismatch" in run_cli("run", write_package([make_doubler(), make_doubler(**details)])).get_error_line()
    )


def test_signature_opens_one_model_for_comparison(write_package):
    path = write_package([make_doubler()] * 2, write_files=write_zip)
    result = run_cli("compare", path, "litert", "--signature", "m1.tflite")
    assert result.exit_code == 0 and "#0 ADD" in result.out
    assert "Did you mean 'm1.tflite'" in run_cli("run", path, "--signature", "m1.tflit").get_error_line()
