"""A model with a WHILE loop: square roots by Newton's method."""

import numpy as np

from tests.support.tflite_writer import TfliteWriter

SHAPE = (1, 4)


def build_square_root_loop():
    writer = TfliteWriter()
    writer.model.description = "Square roots by Newton's method"
    number = writer.add_input(SHAPE, name="number")
    guess = _add_binary_operation(
        writer, "MAXIMUM", "first_guess", number, writer.add_constant(np.float32(1), name="one")
    )
    start = writer.add_constant(np.int32(0), name="zero")
    root = writer.add_output(SHAPE, name="root")
    steps = writer.add_output((), "int32", name="steps")
    results = [steps, root, writer.add_tensor(SHAPE, name="newton/number")]
    writer.add_operator(
        "WHILE", [start, guess, number], results, "WhileOptions", cond_subgraph_index=1, body_subgraph_index=2
    )
    _add_condition_graph(writer)
    _add_body_graph(writer)
    return writer


def _add_condition_graph(writer):
    step, guess, number = _add_loop_graph(writer, "cond")
    square = _add_binary_operation(writer, "MUL", "cond/square", guess, guess)
    error = _add_binary_operation(writer, "SUB", "cond/error", square, number)
    axes = writer.add_constant(np.array([0, 1], np.int32), name="cond/axes")
    max_error = writer.add_tensor((), name="cond/worst_error")
    writer.add_operator("REDUCE_MAX", [error, axes], [max_error], "ReducerOptions")
    tolerance = writer.add_constant(np.float32(1e-3), name="cond/tolerance")
    is_above_tolerance = _add_binary_operation(
        writer, "GREATER", "cond/is_far", max_error, tolerance, shape=(), dtype="bool"
    )
    max_steps = writer.add_constant(np.int32(20), name="cond/most_steps")
    is_below_max_steps = _add_binary_operation(writer, "LESS", "cond/has_time", step, max_steps, shape=(), dtype="bool")
    writer.graph.outputs = [
        _add_binary_operation(
            writer, "LOGICAL_AND", "cond/go_on", is_above_tolerance, is_below_max_steps, shape=(), dtype="bool"
        )
    ]


def _add_body_graph(writer):
    step, guess, number = _add_loop_graph(writer, "body")
    quotient = _add_binary_operation(writer, "DIV", "body/quotient", number, guess)
    total = _add_binary_operation(writer, "ADD", "body/sum", guess, quotient)
    next_guess = _add_binary_operation(
        writer, "MUL", "body/next_guess", total, writer.add_constant(np.float32(0.5), name="body/half")
    )
    one = writer.add_constant(np.int32(1), name="body/one")
    next_step = _add_binary_operation(writer, "ADD", "body/next_step", step, one, shape=(), dtype="int32")
    writer.graph.outputs = [next_step, next_guess, number]


def _add_loop_graph(writer, name):
    writer.add_graph(name)
    step = writer.add_input((), "int32", name=f"{name}/step")
    return step, writer.add_input(SHAPE, name=f"{name}/guess"), writer.add_input(SHAPE, name=f"{name}/number")


def _add_binary_operation(writer, type, name, left, right, *, shape=SHAPE, dtype="float32"):
    result = writer.add_tensor(shape, dtype, name=name)
    options = f"{type.title()}Options" if type in ("ADD", "SUB", "MUL", "DIV") else None
    writer.add_operator(type, [left, right], [result], options)
    return result
