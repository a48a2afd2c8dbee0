"""Control flow, resource variables and hash tables against LiteRT."""

import numpy as np
import pytest

from neurun_viz.core.support.errors import NeurunError
from tests.support.oracles import assert_matches_litert, run_neurun
from tests.support.tflite_writer import TfliteWriter

X = np.array([1.5, -2, 3], np.float32)


def test_if():
    writer = TfliteWriter()
    inputs = [writer.add_input([1], "bool"), writer.add_input([3])]
    writer.add_operator(
        "IF", inputs, [writer.add_output([3])], "IfOptions", then_subgraph_index=1, else_subgraph_index=2
    )
    for type in ("NEG", "SQUARE"):
        writer.add_graph()
        writer.add_operator(type, [writer.add_input([3])], [writer.add_output([3])])
    assert_matches_litert(writer, *([np.array([condition]), X] for condition in (True, False, True)))


def test_while():
    writer = TfliteWriter()

    def make_loop_variables(make):
        return [make([1], "int32"), make([3])]

    graphs = {"cond_subgraph_index": 1, "body_subgraph_index": 2}
    writer.add_operator(
        "WHILE", make_loop_variables(writer.add_input), make_loop_variables(writer.add_output), "WhileOptions", **graphs
    )
    writer.add_graph()
    writer.add_operator(
        "LESS",
        [make_loop_variables(writer.add_input)[0], writer.add_constant(np.int32([4]))],
        [writer.add_output([1], "bool")],
    )
    writer.add_graph()
    (count, x), (incremented, doubled) = (make_loop_variables(writer.add_input), make_loop_variables(writer.add_output))
    writer.add_operator("ADD", [count, writer.add_constant(np.int32([1]))], [incremented], "AddOptions")
    writer.add_operator("ADD", [x, x], [doubled], "AddOptions")
    assert_matches_litert(writer, *([np.int32([start]), X] for start in (0, 3, 4, -5)))


def add_handle(writer, name, container=""):
    index = writer.add_tensor([], "resource")
    writer.add_operator("VAR_HANDLE", [], [index], "VarHandleOptions", shared_name=name, container=container)
    return index


def test_variables_initialize_once_and_persist():
    writer = TfliteWriter()
    x, before = writer.add_input([3]), writer.add_tensor([3])
    writer.add_operator("CALL_ONCE", [], [], "CallOnceOptions", init_subgraph_index=1)
    writer.add_operator("READ_VARIABLE", [add_handle(writer, "total")], [before])
    writer.add_operator("ADD", [before, x], [after := writer.add_output([3])], "AddOptions")
    writer.add_operator("ASSIGN_VARIABLE", [add_handle(writer, "total"), after], [])
    writer.add_operator("READ_VARIABLE", [add_handle(writer, "total", "other")], [writer.add_output([3])])
    writer.add_graph()
    writer.add_operator("ASSIGN_VARIABLE", [add_handle(writer, "total"), writer.add_constant(X * 10)], [])
    writer.add_operator("ASSIGN_VARIABLE", [add_handle(writer, "total", "other"), writer.add_constant(-X)], [])
    assert_matches_litert(writer, [X], [X], [X * 2])


def test_read_variable_rejects_unassigned_variable():
    writer = TfliteWriter()
    writer.add_operator("READ_VARIABLE", [add_handle(writer, "lost")], [writer.add_output([3])])
    with pytest.raises(NeurunError, match="'lost' is read before"):
        run_neurun(writer.to_bytes(), [])


def add_strings(writer, *texts):
    offsets = 4 * (len(texts) + 2) + np.cumsum([0, *map(len, texts)])
    packed = np.int32([len(texts), *offsets]).tobytes() + b"".join(texts)
    return writer.add_constant(np.frombuffer(packed, np.uint8), shape=[len(texts)], dtype="string")


def test_hash_table():
    writer = TfliteWriter()
    table = writer.add_tensor([1], "resource")
    writer.add_operator("HASHTABLE", [], [table], "HashtableOptions", table_id=3, key_dtype=5, value_dtype=4)
    for keys in ([b"pear", b"fig", b"apple", b"fig"], [b"a", b"b", b"c", b"d"]):
        writer.add_operator(
            "HASHTABLE_IMPORT", [table, add_strings(writer, *keys), writer.add_constant(np.int64([7, 8, 9, 10]))], []
        )
    queries = add_strings(writer, b"fig", b"a", b"pear", b"pears", b"apple", b"zucchini")
    writer.add_operator(
        "HASHTABLE_FIND", [table, queries, writer.add_constant(np.int64([-1]))], [writer.add_output([6], "int64")]
    )
    writer.add_operator("HASHTABLE_SIZE", [table], [writer.add_output([1], "int64")])
    assert_matches_litert(writer, [], [])


def test_hashtable_lookup():
    writer = TfliteWriter()
    inputs = [
        writer.add_input([4], "int32"),
        writer.add_constant(np.int32([-11, 0, 1234])),
        writer.add_constant(np.outer(X, X)),
    ]
    writer.add_operator("HASHTABLE_LOOKUP", inputs, [writer.add_output([4, 3]), writer.add_output([4], "uint8")])
    assert_matches_litert(writer, [np.int32([1234, -292, -11, 5000])])
