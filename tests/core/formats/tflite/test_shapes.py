import pytest

from neurun_viz.core.formats import load_bytes
from tests.support.tflite_writer import TfliteWriter


def declare_tensor(writer, signature, role="tensor", dtype="float32"):
    """A tensor as the converter writes it: 1 in the shape for each -1 of the signature."""
    index = getattr(writer, f"add_{role}")([abs(size) for size in signature], dtype)
    writer.graph.tensors[index].shapeSignature = list(signature)
    writer.graph.tensors[index].hasRank = True
    return index


def make_chain_model(*steps):
    """From a [-1, 4] input through (type, output signature) steps."""
    writer = TfliteWriter()
    value = declare_tensor(writer, [-1, 4], "input")
    for type, signature in steps:
        source, value = value, declare_tensor(writer, signature)
        writer.add_operator(type, [source], [value])
    writer.graph.outputs = [value]
    return writer


def get_dims(model, graph=0):
    return [operand.shape.dims for operand in model.graphs[graph].operands.values()]


def test_dynamic_batch_uses_default_size():
    model = load_bytes(make_chain_model(("RELU", [-1, 4]), ("RESHAPE", [-1, 2, 2])).to_bytes())
    assert get_dims(model) == [(1, 4), (1, 4), (1, 2, 2)]
    assert model.resizable_axes == {(0, 0): (0,)}


@pytest.mark.parametrize("type", ["WHERE", "RESHAPE", "SPACE_TO_BATCH_ND", "CONCATENATION", "SEGMENT_SUM"])
def test_placeholder_dimension_propagates_as_dynamic(type):
    model = load_bytes(make_chain_model((type, [-1, 2]), ("ABS", [-1, 2]), ("SUM", [2])).to_bytes())
    assert get_dims(model) == [(1, 4), (None, 2), (None, 2), (2,)]


@pytest.mark.parametrize(("from_shape", "expected"), [(True, (1, 3)), (False, (None, 3))])
def test_only_shape_derived_sizes_are_static(from_shape, expected):
    writer = make_chain_model()
    size = declare_tensor(writer, [2], "tensor" if from_shape else "input", "int32")
    if from_shape:
        writer.add_operator("SHAPE", [0], [size])
    writer.add_operator("FILL", [size, writer.add_constant(1.0)], [result := declare_tensor(writer, [-1, 3], "output")])
    assert get_dims(load_bytes(writer.to_bytes()))[result] == expected


def test_missing_rank_is_unknown():
    writer = make_chain_model(("SUM", []))
    writer.add_operator("ABS", [0], [writer.add_tensor([])])
    assert get_dims(load_bytes(writer.to_bytes())) == [(1, 4), (), None]


@pytest.fixture
def two_branches():
    writer = make_chain_model(("RELU", [-1, 4]), ("SUM", [4]))
    writer.add_operator("ABS", [declare_tensor(writer, [-1, 3], "input")], [declare_tensor(writer, [-1, 3], "output")])
    return load_bytes(writer.to_bytes())


@pytest.mark.parametrize(
    ("input_dims", "dependent"),
    [((5, 4), [(None, 4), (4,)]), ((1, 6), [(None, None), (None,)]), ((4,), [None, None]), ((), [None, None])],
)
def test_bind_erases_only_dependent_dimensions(two_branches, input_dims, dependent):
    before = get_dims(two_branches)
    bound = two_branches.bind({0: input_dims})
    assert get_dims(bound) == [input_dims, *dependent, (1, 3), (1, 3)]
    assert get_dims(two_branches) == before
    assert get_dims(bound.bind({0: (1, 4)})) == before


def test_bind_propagates_to_subgraphs():
    writer = make_chain_model()
    writer.add_operator(
        "IF",
        [writer.add_constant(True), 0],
        [declare_tensor(writer, [-1, 4])],
        "IfOptions",
        then_subgraph_index=1,
        else_subgraph_index=1,
    )
    writer.add_graph()
    writer.add_operator("ABS", [writer.add_input([1, 4])], [writer.add_output([1, 4])])
    assert get_dims(load_bytes(writer.to_bytes()).bind({0: (1, 9)}), 1) == [(None, None), (None, None)]
