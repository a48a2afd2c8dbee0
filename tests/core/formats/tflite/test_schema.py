import inspect

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from assets import make_schema
from neurun_viz.core.formats import load_bytes
from tests.support.tflite_writer import TfliteWriter

TABLES = [
    name
    for union in (schema.BuiltinOptions, schema.BuiltinOptions2)
    for name in vars(union)
    if "Options" in name and vars(getattr(schema, f"{name}T")())
]


def make_operator_model(type="ADD", options=None, **fields):
    writer = TfliteWriter()
    operator = writer.add_operator(type, [writer.add_input([1])], [writer.add_output([1])], options, **fields)
    writer.add_graph()
    return writer, operator


def load_operation(writer):
    return load_bytes(writer.to_bytes()).graph.operations[0]


def test_schema_json_is_up_to_date():
    assert make_schema.TABLE.read_text() == make_schema.render_json()


@pytest.mark.parametrize("table", TABLES)
def test_options_match_litert_writer(table):
    writer, operator = make_operator_model(options=table)
    options = operator.builtinOptions or operator.builtinOptions2
    written = {}
    for index, (name, default) in enumerate(vars(options).items()):
        accessor = inspect.getsource(getattr(getattr(schema, table), name[0].upper() + name[1:]))
        if default is None:
            value = f"text{index}" if ".String(" in accessor else [1, 0, 1]
        elif isinstance(default, float):
            value = index + 0.5
        elif "BoolFlags" in accessor:
            value = not default
        else:
            is_code = "Int8Flags" in accessor or "SubgraphIndex" in name or "ompar" in name or "Func" in name
            value = 1 if is_code else index + 2
        setattr(options, name, value)
        written[name.lower()] = value

    operation = load_operation(writer)

    read = {name.replace("_", ""): value for name, value in operation.attributes.items()}
    subgraph_fields = {name for name in written if name.endswith("subgraphindex")}
    assert set(read) == set(written) - subgraph_fields
    assert list(operation.subgraphs.values()) == [1] * len(subgraph_fields)
    second_members = {
        name for enum in vars(schema).values() if inspect.isclass(enum) for name, v in vars(enum).items() if v == 1
    }
    for name, value in read.items():
        if isinstance(value, str) and written[name] == 1:
            assert value in second_members
        else:
            assert (list(value) if isinstance(value, tuple | bytes) else value) == written[name], name


def test_absent_fields_use_schema_defaults():
    writer, _ = make_operator_model("CONV_2D", "Conv2DOptions", stride_w=2, fused_activation_function="RELU6")
    assert load_operation(writer).attributes == {
        "padding": "SAME",
        "stride_w": 2,
        "stride_h": 0,
        "fused_activation_function": "RELU6",
        "dilation_w_factor": 1,
        "dilation_h_factor": 1,
        "quantized_bias_type": "FLOAT32",
    }
    assert load_operation(make_operator_model("CONV_2D")[0]).attributes == {}


def test_builtin_names_match_litert():
    writer = TfliteWriter()
    names = [name for name in vars(schema.BuiltinOperator) if name.isupper()]
    for name in names:
        writer.add_operator(name, [], [])
    assert [op.type for op in load_bytes(writer.to_bytes()).graph.operations.values()] == names


def test_unknown_builtin_code_loads():
    writer, _ = make_operator_model()
    writer.model.operatorCodes[0].builtinCode = 999
    model = load_bytes(writer.to_bytes())
    assert (model.graph.operations[0].type, model.faults) == ("BUILTIN_999", ())


def test_custom_options_become_attributes():
    options = {"limit": 10, "scale": 0.5, "exact": True, "mode": "fast", "sizes": [1, 2], "inner": {"a": 1}}
    operation = load_operation(make_operator_model("Mine", custom=bytes(flexbuffers.Dumps(options)))[0])
    assert (operation.dialect, operation.type) == ("tflite.custom", "Mine")
    assert operation.attributes == options | {"sizes": (1, 2), "inner": (("a", 1),)}


@pytest.mark.parametrize("content", [b"\x01", b"machine code\xff\x24\x01", bytes(flexbuffers.Dumps([1, 2]))])
def test_other_custom_options_stay_bytes(content):
    assert load_operation(make_operator_model("Mine", custom=content)[0]).attributes == {"custom_options": content}


def test_mutated_custom_options_never_raise():
    original = bytes(flexbuffers.Dumps({"a": [1, [2.5, "x"], {"b": b"blob"}], "text": "some words", "n": -3}))
    rng = np.random.default_rng(0)
    kinds = set()
    for _ in range(400):
        content = np.frombuffer(original, np.uint8).copy()
        content[rng.integers(len(content), size=2)] = rng.integers(256, size=2)
        attributes = load_operation(make_operator_model("Mine", custom=content.tobytes())[0]).attributes
        kinds.add("custom_options" in attributes)
    assert kinds == {True, False}
