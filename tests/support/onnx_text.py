"""ONNX models from onnx's textual syntax."""

from onnx import parser

from neurun_viz.core.formats import load_bytes


def parse_onnx(text, opset=21):
    """`text` is a graph and then any functions. They may use the domains `local` and `custom`."""
    imports = f'opset_import: ["": {opset}, "local": 1, "custom": 1, "com.microsoft": 1]'
    functions = text.replace("\nfunction ", f'\n<domain: "local", {imports}>\n')
    return parser.parse_model(f"<ir_version: 10, {imports}>\n{functions}")


def load_onnx(model, **options):
    """Load a ModelProto, or the text of one."""
    return load_bytes((parse_onnx(model) if isinstance(model, str) else model).SerializeToString(), **options)


def find_operand(graph, name):
    (operand,) = (operand for operand in graph.operands.values() if operand.name == name)
    return operand
