import numpy as np

from neurun_viz.core.formats import load, load_bytes
from neurun_viz.core.ir import Domain
from neurun_viz.examples import EXAMPLES
from tests.support.tflite_writer import TfliteWriter

SHAPE = [2, 2, 2, 2]


def load_domains(writer):
    return [operand.shape.domain for operand in load_bytes(writer.to_bytes()).graph.operands.values()]


def add_operation(writer, type, *inputs, shape=SHAPE):
    writer.add_operator(type, inputs, [result := writer.add_tensor(shape)])
    return result


def test_roles_assign_axis_names():
    shapes = {
        o.name: (o.shape.domain.value, str(o.shape)) for o in load(EXAMPLES["digits"].model).graph.operands.values()
    }
    assert shapes["image"] == ("Feature", "N1 H8 W8 C1")
    assert shapes["stem/weights"] == ("Filter", "O16 H3 W3 I1")
    assert shapes["block/spatial/weights"] == ("DepthwiseFilter", "M1 H3 W3 C16")
    assert shapes["stem/bias"] == ("Bias", "C16")
    assert shapes["head/dense/weights"][0] == "Matrix"
    assert shapes["head/flatten/shape"] == ("Tensor", "2")


def test_domains_propagate_except_through_reshape():
    writer = TfliteWriter()
    x, float16_weights = writer.add_input(SHAPE), writer.add_constant(np.ones(SHAPE, np.float16))
    paddings = writer.add_constant(np.zeros((4, 2), np.int32))
    padded = add_operation(writer, "PAD", add_operation(writer, "RELU", x), paddings)
    result = add_operation(writer, "CONV_2D", padded, add_operation(writer, "DEQUANTIZE", float16_weights))
    concatenated = add_operation(
        writer, "CONCATENATION", add_operation(writer, "TANH", result), other := writer.add_input(SHAPE)
    )
    reshaped = add_operation(writer, "RESHAPE", concatenated)

    domains = load_domains(writer)

    assert [domains[index] for index in (x, padded, concatenated, other)] == [Domain.FEATURE] * 4
    assert [domains[index] for index in (float16_weights, paddings, reshaped)] == [
        Domain.FILTER,
        Domain.TENSOR,
        Domain.TENSOR,
    ]


def test_domain_conflict_falls_back_to_tensor():
    writer = TfliteWriter()
    x, weights = writer.add_input(SHAPE), writer.add_input(SHAPE)
    feature = add_operation(writer, "CONV_2D", x, weights)
    mixed = add_operation(writer, "ADD", feature, weights)
    both = writer.add_input(SHAPE)
    add_operation(writer, "CONV_2D", both, both)

    domains = load_domains(writer)

    assert (domains[mixed], domains[both]) == (Domain.TENSOR, Domain.TENSOR)
    assert (domains[feature], domains[weights]) == (Domain.FEATURE, Domain.FILTER)


def test_domains_propagate_through_long_chain():
    writer = TfliteWriter()
    value = writer.add_input(SHAPE)
    for _ in range(1500):
        value = add_operation(writer, "ABS", value)
    add_operation(writer, "MAX_POOL_2D", value)
    assert set(load_domains(writer)) == {Domain.FEATURE}
