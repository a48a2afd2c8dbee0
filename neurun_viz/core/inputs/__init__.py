"""Converts files and arrays to a model's input shapes and types, with notes on each conversion."""

from neurun_viz.core.inputs.labels import read_labels
from neurun_viz.core.inputs.options import InputOptions
from neurun_viz.core.inputs.prepare import PreparedInputs, convert_inputs, convert_value, prepare_inputs, read_value
from neurun_viz.core.inputs.shapes import get_bound_shapes

__all__ = [
    "InputOptions",
    "PreparedInputs",
    "convert_inputs",
    "convert_value",
    "get_bound_shapes",
    "prepare_inputs",
    "read_labels",
    "read_value",
]
