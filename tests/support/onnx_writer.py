"""Writes small ONNX models."""

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper


def make_value_info(name, value):
    value = np.asarray(value)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def make_onnx_model(nodes, inputs, outputs, constants=None, opset=21, versions=None, **fields):
    """`inputs` and `constants` map names to arrays; `outputs` are names, with types left to inference."""
    graph = helper.make_graph(
        nodes,
        "main",
        [make_value_info(name, value) for name, value in inputs.items()],
        [ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()],
    )
    domains = {node.domain for node in nodes} - {""}
    imports = {"": opset, **dict.fromkeys(sorted(domains), 1), **(versions or {})}
    opsets = [helper.make_opsetid(*entry) for entry in imports.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, **fields)


def make_single_node_model(type, arguments, *, outputs=1, constant=(), opset=21, domain="", version=1, **attributes):
    """Return a one-node model and its inputs. The `arguments` at the slots in `constant` are initializers."""
    names = ["" if value is None else f"x{slot}" for slot, value in enumerate(arguments)]
    values = {name: np.asarray(value) for name, value in zip(names, arguments, strict=True) if name}
    constants = {name: value for name, value in values.items() if int(name[1:]) in constant}
    inputs = {name: value for name, value in values.items() if name not in constants}
    results = [f"y{slot}" for slot in range(outputs)]
    node = helper.make_node(type, names, results, domain=domain, **attributes)
    return make_onnx_model([node], inputs, results, constants, opset, {domain: version} if domain else None), inputs
