"""Models with unsafe names, an infinite loop or large weights."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from onnx import TensorProto, helper, numpy_helper

from tests.support.onnx_text import parse_onnx
from tests.support.tflite_writer import TfliteWriter

UNSAFE_NAMES = {
    "escapes": "\x1b]0;taken\x07\x1b[2J\x9b31m\u202e\0\r\nforged".encode(),
    "markup": b'[/b][link=x]{0}%s$(a)[@click=app.quit]\\N\\G"];<script>&lt;</td>]]><!--\\',
    "paths": b"../../escaped/=cmd|x,y",
    "scripts": "名前/вес/وزن/e\u0301😀\ufffe".encode(),
    "invalid": b"a\xff\xfe\xed\xa0\x80z",
    "huge": b"<long/" * 12_000,
    "empty": b"",
}


def build_named_tflite(text):
    """RELU, ADD, then a custom operation. Two operands have the same name."""
    writer = TfliteWriter()
    writer.graph.name = writer.model.description = text
    x = writer.add_input([1, 4], name=text and text + b"x")
    rectified = writer.add_tensor([1, 4], name=text)
    total = writer.add_output([1, 4], name=text and text + b"y")
    writer.add_operator("RELU", [x], [rectified])
    writer.add_operator("ADD", [rectified, writer.add_constant(np.ones(4, "f4"), name=text)], [total], "AddOptions")
    readable = text.decode(errors="replace")
    options = bytes(flexbuffers.Dumps({readable.encode("ascii", "ignore").decode().replace("\0", ""): readable}))
    writer.add_operator(text, [total], [writer.add_output([1, 4], name=text)], custom=options)
    writer.model.metadata = [schema.MetadataT(name=text, buffer=0)]
    port = [schema.TensorMapT(name=text, tensorIndex=x)]
    writer.model.signatureDefs = [schema.SignatureDefT(inputs=port, outputs=[], signatureKey=text)]
    return writer.to_bytes()


def build_named_onnx(text):
    """The same operations, after one that copies a string."""
    # Protobuf writes only valid UTF-8, so a placeholder of the same length is replaced afterward.
    name = "Q" * len(text)
    x, y, s = (name + letter for letter in "xys")
    nodes = [
        helper.make_node("Relu", [x], [name + "r"], name=name),
        helper.make_node("Add", [name + "r", name + "c"], [y], name=name, doc_string=name),
        helper.make_node("Identity", [name + "t"], [s], name=name),
        helper.make_node(name, [y], [name + "z"], name=name, domain=name + "d", **{name or "a": name}),
    ]
    outputs = [helper.make_tensor_value_info(key, TensorProto.FLOAT, None) for key in (y, name + "z")]
    graph = helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, [name, 4])],
        [*outputs, helper.make_tensor_value_info(s, TensorProto.STRING, [1])],
        [
            numpy_helper.from_array(np.ones(4, "f4"), name + "c"),
            helper.make_tensor(name + "t", TensorProto.STRING, [1], [text.decode(errors="replace").encode()]),
        ],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(name + "d", 1)]
    model = helper.make_model(graph, opset_imports=opsets, producer_name=name, doc_string=name, ir_version=10)
    helper.set_model_props(model, {name: name})
    return model.SerializeToString().replace(name.encode(), text)


def build_infinite_loop_onnx():
    """Return a model that loops until it reaches a limit."""
    # A computed condition, since a constant one is rejected immediately.
    body = "body (int64 i, bool c, float u) => (bool d, float v) { v = Sin(u)\nd = Equal(v, v) }"
    return parse_onnx(
        f'main (float x) => (float y) <bool c = {{1}}> {{ y = Loop("", c, x) <body = {body}> }}'
    ).SerializeToString()


def build_large_tflite():
    """Return a model large enough that its weights are read lazily from the file."""
    writer = TfliteWriter()
    x, rectified = writer.add_input([1, 2200]), writer.add_tensor([1, 2200])
    writer.add_operator("RELU", [x], [rectified])
    weights = writer.add_constant(np.ones((2200, 2200), "f4"))
    writer.add_operator("FULLY_CONNECTED", [rectified, weights, None], [writer.add_output([1, 2200])])
    return writer.to_bytes()
