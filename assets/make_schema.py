"""Writes the table of codes and option fields that the .tflite and .circle reader uses.

    python -m assets.make_schema

The facts come from the schemas in ai-edge-litert and circle-schema. Their generated classes take longer
to import than the reader takes to load a model, so the package ships this table instead.
"""

import inspect
import json
import re
from pathlib import Path

from ai_edge_litert import schema_py_generated as litert
from circle_schema.v0_10 import circle

TABLE = Path(__file__).parents[1] / "neurun_viz/core/formats/tflite/schema.json"

_FORMATS = {"Bool": "?", "Int8": "b", "Uint8": "B", "Int32": "i", "Uint32": "I", "Int64": "q", "Float32": "f"}
# Generated code types an enum field as a plain integer.
_ENUM_FIELDS = {
    "padding": "Padding",
    "fused_activation_function": "ActivationFunctionType",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
    "kernel_type": "LSTMKernelType",
    "combiner": "CombinerType",
    "algorithm": "RngAlgorithm",
    "comparison_direction": "StablehloComparisonDirection",
    "compare_type": "StablehloComparisonType",
    "reduce_function": "ReduceWindowFunction",
    "composite_attributes_format": "CustomOptionsFormat",
    "LSHProjectionOptions.type": "LSHProjectionType",
    "MirrorPadOptions.mode": "MirrorPadMode",
    "RoPEOptions.mode": "RoPEMode",
} | dict.fromkeys(
    [
        "quantized_bias_type",
        "in_data_type",
        "out_data_type",
        "output_type",
        "out_type",
        "idx_out_type",
        "key_dtype",
        "value_dtype",
    ],
    "TensorType",
)


def get_enum_members(name):
    """Return an enum's member names by value. Circle's additions have values that TFLite does not use."""
    enums = [getattr(getattr(circle, name), name), getattr(litert, name, object)]
    return {
        value: key
        for enum in enums
        for key, value in vars(enum).items()
        if isinstance(value, int) and not key.startswith("__")
    }


def get_table_fields(table):
    """Return [slot, name, format, default, enum] for each field. Format [i is a vector of i; s is text."""
    module = litert if hasattr(litert, table) else getattr(circle, table)
    entries = []
    for function in (value for name, value in vars(module).items() if name.startswith(f"{table}Add")):
        field = function.__name__.removeprefix(f"{table}Add")
        scalar_type, slot, default = re.search(
            r"Prepend(\w+)Slot\((\d+), .*, (.*)\)", inspect.getsource(function)
        ).groups()
        name = re.sub(r"(?<!^)(?=[A-Z])", "_", field).lower()
        if scalar_type in _FORMATS:
            enum = _ENUM_FIELDS.get(f"{table}.{name}", _ENUM_FIELDS.get(name))
            value = json.loads(default)
            entries.append(
                [int(slot), name, _FORMATS[scalar_type], bool(value) if scalar_type == "Bool" else value, enum]
            )
        else:
            accessor = inspect.getsource(getattr(getattr(module, table), field))
            element = re.search(r"Get\(flatbuffers.number_types.(\w+)Flags", accessor)
            entries.append([int(slot), name, f"[{_FORMATS[element[1]]}" if element else "s", 0, None])
    return entries


def build_schema():
    enums = ["BuiltinOperator", "BuiltinOptions", "BuiltinOptions2", *sorted(set(_ENUM_FIELDS.values()))]
    tables = {*get_enum_members("BuiltinOptions").values(), *get_enum_members("BuiltinOptions2").values()} - {"NONE"}
    return {name: get_enum_members(name) for name in enums} | {name: get_table_fields(name) for name in sorted(tables)}


def render_json():
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in build_schema().items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    TABLE.write_text(render_json())
