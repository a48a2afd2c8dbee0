"""Small models for tests of the debugger, and functions that create a Debugger."""

from contextlib import contextmanager

import numpy as np

import neurun_viz as nv
from neurun_viz.core.console.launch_config import LaunchConfig
from neurun_viz.core.formats import load_bytes
from tests.support.onnx_text import load_onnx
from tests.support.tflite_writer import TfliteWriter

TARGETS = ["cpu", "acl_cl", "npu", "interpreted"]
FEATURE_SHAPE = (1, 2, 3, 2)
WIDE_SHAPE = (1, 2, 3, 4)


def build_plan(model, target="cpu"):
    """`model` is a Model, a TfliteWriter, or the text of an ONNX model."""
    if isinstance(model, TfliteWriter):
        model = load_bytes(model.to_bytes())
    model = load_onnx(model) if isinstance(model, str) else model
    return nv.compile(model, interpret=True) if target == "interpreted" else nv.compile(model, target)


def create_debugger(model, inputs=None, target="cpu", **options):
    return nv.Debugger(build_plan(model, target), inputs, **options)


def open_example_session(name="digits", target="cpu", **options):
    """A Session on a built-in example."""
    compiled = {"no_compile": True} if target == "interpreted" else {"target": target}
    return LaunchConfig(f"example:{name}", **compiled, **options).open_session()


def add_identity_pool(writer, source, name, shape=FEATURE_SHAPE):
    """Add a 1×1 MAX_POOL_2D, an identity that assigns the Feature domain."""
    result = writer.add_tensor(shape, name=name)
    sizes = dict.fromkeys(("stride_w", "stride_h", "filter_width", "filter_height"), 1)
    writer.add_operator("MAX_POOL_2D", [source], [result], "Pool2DOptions", padding="VALID", **sizes)
    return result


def add_operation(writer, type, name, *inputs, shape=WIDE_SHAPE, dtype="float32", options=None, **fields):
    result = writer.add_tensor(shape, dtype, name=name)
    writer.add_operator(type, inputs, [result], options, **fields)
    return result


def build_stream_model():
    """Sub-tensors, a custom operation (Twice), a resource variable, random numbers and a loop."""
    writer = TfliteWriter()
    x = writer.add_input(FEATURE_SHAPE, name="x")
    writer.add_operator("CALL_ONCE", [], [], "CallOnceOptions", init_subgraph_index=3)
    left = add_identity_pool(writer, x, "left")
    right = add_operation(
        writer, "MUL", "right", left, writer.add_constant(np.float32([2, 3]), name="gain"), shape=FEATURE_SHAPE
    )
    joined = add_operation(writer, "CONCATENATION", "joined", left, right, options="ConcatenationOptions", axis=3)
    doubled = add_operation(
        writer, "Twice", "doubled", add_identity_pool(writer, joined, "pooled", WIDE_SHAPE), custom=b""
    )
    size = writer.add_constant(np.int32(WIDE_SHAPE))
    noise = add_operation(writer, "RANDOM_UNIFORM", "noise", size, options="RandomOptions")
    handle = _add_handle(writer)
    mixed = add_operation(writer, "ADD", "mixed", add_operation(writer, "READ_VARIABLE", "before", handle), doubled)
    results = [writer.add_tensor((), "int32", name="count"), writer.add_tensor(WIDE_SHAPE, name="halved")]
    start = writer.add_constant(np.int32(0), name="start")
    writer.add_operator("WHILE", [start, mixed], results, "WhileOptions", cond_subgraph_index=1, body_subgraph_index=2)
    writer.add_operator("ASSIGN_VARIABLE", [handle, results[1]], [])
    writer.graph.outputs = [add_operation(writer, "ADD", "y", results[1], noise)]

    count, _ = _add_loop_graph(writer, "cond")
    max_count = writer.add_constant(np.int32(3), name="most")
    writer.graph.outputs = [add_operation(writer, "LESS", "go_on", count, max_count, shape=(), dtype="bool")]
    count, value = _add_loop_graph(writer, "body")
    writer.graph.outputs = [
        add_operation(writer, "ADD", "next_count", count, writer.add_constant(np.int32(1)), shape=(), dtype="int32"),
        add_operation(writer, "MUL", "half", value, writer.add_constant(np.float32(0.5), name="factor")),
    ]
    writer.add_graph("init")
    zeros = writer.add_constant(np.zeros(WIDE_SHAPE, np.float32), name="zeros")
    writer.add_operator("ASSIGN_VARIABLE", [_add_handle(writer), zeros], [])
    return writer


def generate_stream_frames(count):
    return [{"x": x} for x in np.random.default_rng(1).normal(size=(count, *FEATURE_SHAPE)).astype(np.float32)]


def multiply_by_two(value, **_):
    return 2 * value


def _add_handle(writer):
    # Converters give the handle the variable's own name.
    options = {"options": "VarHandleOptions", "shared_name": "memory", "container": ""}
    return add_operation(writer, "VAR_HANDLE", "memory", shape=(), dtype="resource", **options)


def _add_loop_graph(writer, name):
    writer.add_graph(name)
    return writer.add_input((), "int32", name=f"{name}_count"), writer.add_input(WIDE_SHAPE, name=f"{name}_value")


@contextmanager
def register_temporarily(type, function):
    nv.register_operation(type, function)
    try:
        yield
    finally:
        nv.register_operation(type, None)


def create_stream_debugger(count=3, target="cpu", **options):
    """Return a Debugger on `build_stream_model`, with the custom operation registered."""
    with register_temporarily("Twice", multiply_by_two):
        return create_debugger(build_stream_model(), generate_stream_frames(count), target, **options)
