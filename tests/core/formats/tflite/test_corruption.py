import contextlib
import struct

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from neurun_viz.core.formats import load_bytes
from neurun_viz.core.ir.verifier import find_faults
from neurun_viz.core.support.errors import LimitError, ModelError, NeurunError
from neurun_viz.core.support.limits import Limits
from neurun_viz.examples import EXAMPLES
from tests.support.public_data import get_model_parameters
from tests.support.tflite_writer import TfliteWriter


def make_valid_model():
    """#0 ADD(%0, %1) writes %2, and #1 RELU(%2) writes %3."""
    writer = TfliteWriter()
    inputs = [writer.add_input([2]), writer.add_constant(np.float32([1, 2]))]
    writer.add_operator("ADD", inputs, [writer.add_tensor([2])], "AddOptions")
    writer.add_operator("RELU", [2], [writer.add_output([2])])
    return writer


@pytest.mark.parametrize(
    ("part", "field", "value", "message", "operation", "operand"),
    [
        ("operators[1]", "inputs", [9], "#1 RELU reads %9, which does not exist", 1, None),
        ("operators[1]", "inputs", [-5], "#1 RELU reads %-5, which does not exist", 1, None),
        ("operators[1]", "outputs", [2], "#1 RELU writes %2, which #0 also writes", 1, None),
        ("operators[1]", "outputs", [1], "#1 RELU writes %1, which is a constant", 1, None),
        ("operators[0]", "inputs", [3, 1], "#0 ADD depends on itself through #0, #1", 0, None),
        ("operators[1]", "opcodeIndex", 7, "#1 UNKNOWN has operator code 7, but the file lists only 2", 1, None),
        ("operators[1]", "intermediates", [4], "#1 RELU has an intermediate tensor that does not", 1, None),
        ("operators[0]", "builtinOptionsType", 200, "#0 ADD has unknown options type 200", 0, None),
        ("tensors[1]", "shape", [3], "%1 has 8 bytes of data, expected 12 for 3 float32", None, 1),
        ("tensors[1]", "buffer", 5, "%1 uses buffer 5, but the file has only 2", None, 1),
        ("tensors[1]", "buffer", 0, "%1 is read, but has no producer", None, 1),
        ("tensors[1]", "isVariable", True, "%1 is a variable with stored data", None, 1),
        ("tensors[2]", "shape", [-7], "%2 has invalid shape -7", None, 2),
        ("tensors[2]", "shape", [1 << 30] * 3, "%2 has invalid shape 1073741824×", None, 2),
        ("tensors[2]", "shape", [1] * 99, "%2 has invalid rank 99", None, 2),
    ],
)
def test_invalid_field_loads_with_fault(part, field, value, message, operation, operand):
    writer = make_valid_model()
    setattr(getattr(writer.graph, part[:-3])[int(part[-2])], field, value)
    model = load_bytes(writer.to_bytes())
    fault = model.faults[0]
    assert (fault.message[: len(message)], fault.operation, fault.operand) == (message, operation, operand)
    assert (len(model.graph.operations), len(model.graph.operands)) == (2, 4)


def test_unknown_enum_value_is_fault():
    writer = make_valid_model()
    writer.graph.operators[0].builtinOptions.fusedActivationFunction = 42
    (fault,) = load_bytes(writer.to_bytes()).faults
    assert fault.message == "#0 ADD has unknown fused_activation_function 42"


def test_newer_option_field_is_fault():
    writer = make_valid_model()
    longer = writer.graph.operators[0].builtinOptions = schema.Conv2DOptionsT()
    longer.strideH = 2
    (fault,) = load_bytes(writer.to_bytes()).faults
    assert "sets field 2 of AddOptions" in fault.message


def test_reader_enforces_operation_limit():
    with pytest.raises(LimitError, match="operations in model: 2 is over"):
        load_bytes(make_valid_model().to_bytes(), limits=Limits(operations=1))


def test_model_without_graph_is_rejected():
    writer = make_valid_model()
    writer.model.subgraphs = []
    with pytest.raises(ModelError, match="contains no graph"):
        load_bytes(writer.to_bytes())


def test_invalid_length_error_reports_location():
    content = bytearray(make_valid_model().to_bytes())
    struct.pack_into("<I", content, content.index(b"t2\0") - 4, 0xFFFFFFF0)
    with pytest.raises(ModelError, match="corrupt: graph 0: tensor 2: a vector of 4,294,967,280 items at byte"):
        load_bytes(content)


def test_shared_vectors_exceed_decode_budget():
    builder = flatbuffers.Builder()

    def make_repeated_vector(offset, count):
        builder.StartVector(4, count, 4)
        for _ in range(count):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def make_table(slot, offset):
        builder.StartObject(slot + 1)
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return builder.EndObject()

    tensor = make_table(3, builder.CreateString("x" * 10_000))
    builder.Finish(
        make_table(2, make_repeated_vector(make_table(0, make_repeated_vector(tensor, 3000)), 3000)), b"TFL3"
    )
    with pytest.raises(ModelError, match="overlapping vectors"):
        load_bytes(builder.Output())


def test_every_truncation_is_rejected():
    content = make_valid_model().to_bytes()
    # The last bytes are the padding of a string.
    for size in range(1, len(content) - 4):
        with pytest.raises(ModelError, match=r"truncated|not a"):
            load_bytes(content[:size])


def mutate(content, rng):
    mutant = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        # Prefer structural data, which contains zero bytes more often than weights do.
        for position in rng.integers(8, len(mutant) - 4, 8):
            if 0 in mutant[position : position + 4]:
                break
        if rng.random() < 0.5:
            mutant[position] = rng.integers(256)
        else:
            word = rng.choice([0, 1, 2, -1, -2, 127, 1 << 16, (1 << 31) - 1, -(1 << 31), len(content)])
            struct.pack_into("<i", mutant, position & ~3, word)
    return bytes(mutant)


def load_mutants(content, count):
    """Each mutant must raise NeurunError, or load with its defects reported in `faults`."""
    rng = np.random.default_rng(0)
    outcomes = set()
    for _ in range(count):
        try:
            model = load_bytes(mutate(content, rng), limits=Limits(unpacked_bytes=1 << 24))
        except NeurunError:
            outcomes.add("rejected")
            continue
        outcomes.add("faulty" if model.faults else "loaded")
        model.bind(dict.fromkeys(model.graph.inputs, (2, 3)))
        for graph in model.graphs:
            assert not list(find_faults(graph)) or model.faults
            for operand in graph.operands.values():
                with contextlib.suppress(NeurunError):
                    assert not operand.constant or operand.constant.value.shape == operand.shape.dims
    return outcomes


@pytest.mark.parametrize("name", ["digits-int8", "loop"])
def test_example_mutants_load_or_raise(name):
    assert load_mutants(EXAMPLES[name].model.read_bytes(), 600) == {"rejected", "faulty", "loaded"}


@pytest.mark.slow
@pytest.mark.parametrize("path", get_model_parameters("*.tflite", "*.circle"))
def test_public_model_mutants_load_or_raise(path):
    assert load_mutants(path.read_bytes(), 200 if path.stat().st_size < 1 << 20 else 40)
